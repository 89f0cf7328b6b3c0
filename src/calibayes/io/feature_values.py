"""Reading the feature columns of a file, so that a value is the same in every file format."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.containers import short_list
from calibayes.data.features import MISSING_WORDS, Features, as_text
from calibayes.data.tasks import CLASSES, MULTI_LABEL
from calibayes.errors import BadRow, InputError, suggest
from calibayes.io import answer_names, cells, names
from calibayes.io.answer_labels import holds_flags
from calibayes.io.columns import Column, names_of, without
from calibayes.io.faults import COLUMNS, FEATURES, LABEL_COLUMN, ReadFault
from calibayes.io.feature_columns import (
    ALL,
    feature_name,
    has_single_values,
    is_model_output,
    matching,
)
from calibayes.io.plan import Plan
from calibayes.io.sampling_columns import names_a_subject
from calibayes.io.sampling_values import Part
from calibayes.io.survey import Survey
from calibayes.io.tables import Table

_NUMBER = r"(?i)^[-+\x{2212}]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?(\s*%)?|inf|infinity)$"
#: Each thousands separator, with a number that has it, and one in which it can mean nothing else.
_THOUSANDS = [
    (mark, rf"^-?[1-9]\d{{0,2}}({mark}\d{{3}})+({point}\d+)?$", rf"{mark}\d{{3}}{after}")
    for mark, point, after in (
        (",", "[.]", "[.,]"),
        ("[.]", ",", "[.,]"),
        (r"[\pZ'\x{2019}]", "[.,]", ""),
    )
]
_CODE = r"^0\d+$|^\d{16,}$"  # As a number, such a cell would lose its zeros or its last digits.
_MANY_NUMBERS = 20  # A text column with so many distinct numbers was probably meant as numeric.
_MAX_DISTINCT_SHARE = 0.5  # Above this share of distinct values, a column identifies its rows.


def check_features(survey: Survey, taker: str | None) -> None:
    """Raise ReadFault if a feature has no column, or names the scores or the labels.

    `taker` is the name of the model, or of the other file, that needs the features.
    """
    columns, options, found = [*survey.columns, *survey.beside], survey.options, survey.features
    if lacking := [name for name in survey.needed_features if name not in found]:
        hint = suggest(lacking[0], names_of(columns[:30]))
        raise ReadFault(
            f"The feature column(s) {short_list(lacking)} are missing, and {taker} needs them. "
            f"{hint}"
        )
    for pattern in survey.asked_features:
        if pattern != ALL and not matching(pattern, columns):
            hint = suggest(pattern, names_of(columns[:30]))
            raise ReadFault(f"{FEATURES}: there is no column {pattern!r}. {hint}")
    others = without(columns, survey.feature_columns)
    has_labels = options.label_column or any(map(_is_named_as_labels, others))
    for column in found.values():
        start = f"{FEATURES}: the column {column.name!r}"
        if not has_single_values(column):
            raise ReadFault(f"{start} must hold one value per row.")
        if column.name in options.columns:
            raise ReadFault(f"{start} holds scores, so it cannot also be a feature.")
        is_stated = options.label_column and column.key == names.key(options.label_column)
        is_label = _is_named_as_labels(column) and not has_labels and not survey.needed_features
        if is_stated or is_label:
            raise ReadFault(
                f"{start} holds the labels, which new rows do not have, so it cannot be a feature. "
                f"If another column holds the labels, name that column with {LABEL_COLUMN}."
            )


def _is_named_as_labels(column: Column) -> bool:
    return column.key in names.LABELS or column.key in ("correct", "is_correct")


def check_scores_remain(survey: Survey, plan: Plan) -> None:
    """Refuse score columns that were only guessed, if a feature is named like the scores."""
    if plan.is_guessed and not survey.needed_features:
        for column in filter(is_model_output, survey.features.values()):
            raise ReadFault(
                f"{FEATURES}: the column {column.name!r} seems to hold the scores, so it cannot "
                f"also be a feature. If other columns hold the scores, name them with {COLUMNS}."
            )


def batch_features(survey: Survey, batch: pa.RecordBatch, start: int) -> Features:
    """Return the features of a batch whose first row is row `start` of the surveyed table."""
    return {
        name: _parse(survey.table, batch[x.name], x.name, survey.needed_features.get(name), start)
        for name, x in survey.features.items()
        if x.name in survey.table.names
    }


@dataclass(frozen=True)
class FeatureValues:
    """The parser of a labelled file's feature columns. Its errors name the file's line."""

    survey: Survey
    scored: Part
    labelled: Part

    def columns(self, plan: Plan, taken: Collection[str | None]) -> dict[str, Column]:
        """Return each feature's column. `ALL` leaves out the `taken` columns, and any ids."""
        survey, found = self.survey, dict(self.survey.features)
        if ALL in survey.asked_features:
            columns, of_arrays = [*survey.columns, *survey.beside], survey.table.of_arrays
            free = without(possible_features(survey, plan), [*taken, *names_of([*found.values()])])
            ids = list(filter(self._is_id, free))
            found |= {feature_name(x, columns, of_arrays): x for x in free if x not in ids}
            if not found:
                raise ReadFault(f"{FEATURES}: every column of the file has another role.")
            note = f"The features are {short_list(list(found))}."
            if ids:
                note += f" Left out the ids in {short_list(names_of(ids))}."
            survey.table.notes.append(note)
        return found

    def _part(self, column: Column) -> Part:
        return self.labelled if column in self.survey.beside else self.scored

    def _is_id(self, column: Column) -> bool:
        """Return whether a column identifies rows or people, which `ALL` does not select."""
        if column.key in names.IDS or names.is_index(column.name) or names_a_subject(column.name):
            return column.key not in ("groups", "sample", "image") or self._is_distinct(column)
        return (column.is_id or column.content == "text") and self._is_distinct(column)

    def _is_distinct(self, column: Column) -> bool:
        values = self._part(column).rows[column.name].combine_chunks()
        is_repeated = cells.count_distinct(values) <= _MAX_DISTINCT_SHARE * len(values)
        return not is_repeated and (column.is_id or not _holds_numbers(_plain(values)))

    def values(self, name: str, column: Column) -> NDArray[Any]:
        """Return the value of the feature `name` for every row of scores."""
        table, rows, order = self._part(column)
        values = rows[column.name].combine_chunks()
        is_numeric = self.survey.needed_features.get(name)
        found = _parse(table, values, column.name, is_numeric)
        if is_numeric is None and found.dtype == object and pa.types.is_string(values.type):
            self._note_stray_words(name, _filled(values), table)
        return found[order]

    def _note_stray_words(self, name: str, texts: pa.Array, table: Table) -> None:
        """Add a note if only a few words, such as "unknown", keep a column from being numeric."""
        distinct = without_thousands(texts.unique().drop_null())
        words = distinct.filter(~_matching(distinct, _NUMBER))
        count = np.count_nonzero(~_matching(distinct, _CODE)) - len(words)
        if count >= _MANY_NUMBERS and 0 < len(words) < count / 10:
            place = table.place(pc.index(texts, words[0]).as_py())
            self.survey.table.notes.append(
                f"The feature {name!r} is read as categories, because {place} holds "
                f"{words[0].as_py()[:60]!r}. To read it as numbers, leave such cells empty."
            )


def possible_features(survey: Survey, plan: Plan) -> list[Column]:
    """Return the columns that must be read for the features, before all roles are known.

    Beside a confidence, the model's other outputs are further signals.
    """
    columns = [*survey.columns, *survey.beside] if ALL in survey.asked_features else []
    plain = [x for x in columns if has_single_values(x) and x.key not in names.LABELS]
    if plan.task in (CLASSES.name, MULTI_LABEL.name):
        plain = [each for each in plain if not is_model_output(each)]
        plain = [x for x in plain if not (answer_names.says_right(x.name) and holds_flags(x))]
    else:
        plain = [x for x in plain if not answer_names.needs_the_truth(x.name)]
        plain = [x for x in plain if x.key not in {"answer", answer_names.OUTPUT, *names.PREDICTED}]
    return [*survey.features.values(), *plain]


def _parse(
    table: Table, values: pa.Array, column: str, is_numeric: bool | None, start: int = 0
) -> NDArray[Any]:
    """Return a column as numbers or as text. If `is_numeric` is None, the cells decide."""
    with table.locating([column], start):
        plain = _plain(values)
        if is_numeric is None:
            is_numeric = not pa.types.is_dictionary(values.type) and _holds_numbers(plain)
        return _numbers(plain, table.trusts_points) if is_numeric else _categories(plain)


def _plain(values: pa.Array) -> pa.Array:
    """Return a column as plain numbers or as text, with a null for each missing value."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_duration(values.type):
        raise InputError("A feature cannot be a duration. Convert it to a number, such as days.")
    return values if _is_number_type(values) else _filled(values)


def _filled(values: pa.Array) -> pa.Array:
    texts = cells.text(values)
    return pc.if_else(pc.is_in(texts, pa.array(sorted(MISSING_WORDS))), None, texts)


def _is_number_type(values: pa.Array) -> bool:
    return bool(pa.types.is_integer(values.type) or pa.types.is_floating(values.type))


def _holds_numbers(plain: pa.Array) -> bool:
    if _is_number_type(plain):
        return True
    distinct = without_thousands(plain.unique().drop_null())
    return bool(_matching(distinct, _NUMBER).all() and not _matching(distinct, _CODE).any())


def without_thousands(texts: pa.Array) -> pa.Array:
    """Remove a thousands separator from numbers, if a cell such as 1,234.5 shows what it means."""
    for mark, grouped, certain in _THOUSANDS:
        is_grouped = _matching(texts, grouped)
        if _matching(texts.filter(is_grouped), certain).any():
            return pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)
    return texts


def _matching(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _numbers(plain: pa.Array, trusts_points: bool) -> Floats:
    if _is_number_type(plain):
        return np.asarray(plain.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    rows = np.flatnonzero(plain.is_valid())
    found, texts = np.full(len(plain), np.nan), without_thousands(plain.drop_null())
    flags = pc.index_in(pc.ascii_lower(texts), pa.array(["false", "true"]))
    texts = pc.coalesce(flags.cast(pa.string()), texts)
    try:
        if trusts_points and _matching(texts, ",").any():  # Such a file rarely has decimal commas.
            cells.refuse_thousands([texts], trusts_points=True, min_whole_digits=0)
        found[rows] = cells.quantities(texts, "numeric feature", trusts_points)
    except BadRow as bad:
        raise BadRow(bad.rule, int(rows[bad.row]), *bad.args[2:]) from None
    return found


def _categories(plain: pa.Array) -> NDArray[Any]:
    encoded = plain.dictionary_encode(null_encoding="encode")
    return np.asarray(as_text(np.array(encoded.dictionary.to_pylist(), object))[encoded.indices])
