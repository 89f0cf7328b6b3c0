"""A score file with several labels a row."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, ScoreKind
from calibayes.data.column_matching import match_columns
from calibayes.data.containers import short_list
from calibayes.data.multilabel import as_flags, as_numbers, checked_label_rows, checked_label_scores
from calibayes.data.rows import Reference, Rows
from calibayes.data.scores import look_like_probabilities, sums_to_one
from calibayes.data.tasks import MULTI_LABEL
from calibayes.errors import BadRow, InputError
from calibayes.io import cells, names, vectors
from calibayes.io.classes import parse_names
from calibayes.io.columns import Column, describe_columns, names_of
from calibayes.io.faults import CLASSES, ReadFault, Setting, format_message, in_file
from calibayes.io.label_pairs import PREDICTED, Pairs, find_pairs, label_columns, no_pairs
from calibayes.io.labels import IdJoin
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoredBatch
from calibayes.io.roles import calibrated_twice
from calibayes.io.tables import Limit, Table, open_table

_CELLS_TO_TELL = 30
_NOT_ONE_HOT = 0.05  # of the rows. Fewer are more likely to be mistakes among one-hot labels.


def has_several_labels(table: Table, options: ReadOptions) -> bool:
    """Whether its first rows have a label for each score, and do not each have exactly one."""
    columns = describe_columns(table)
    plain = {each.key for each in columns if each.content != "lists"}
    has_one_label = bool(plain & {*names.LABELS, names.key(options.label_column)})
    try:
        if (pairs := find_pairs(columns, options, None)) is None:
            return False
        flags = as_numbers(_label_cells([each.head for each in pairs.labels]))
        scores = cells.matrix([each.head for each in pairs.scores])
    except BadRow:
        return False
    except ReadFault:  # which is then reported, unless the file may have one label a row
        return not (has_one_label or plain & names.MAYBE_LABELS or _may_have_one_label(columns))
    is_other = ((flags == 1).sum(axis=1) != 1) | ((flags != 0).sum(axis=1) != 1)
    are_flags = flags.shape == scores.shape and np.mean(np.abs(flags) > 1) < _NOT_ONE_HOT
    is_several = is_other.sum() > max(1, _NOT_ONE_HOT * len(flags))
    if not are_flags or not is_several or sums_to_one(scores).all():
        return False
    if has_one_label:
        table.notes.append(("If it has several labels a row, see ", Setting("multi_label"), "."))
    return not has_one_label


def _may_have_one_label(columns: Sequence[Column]) -> bool:
    """Unless lists or columns that are named as labels show otherwise."""
    lists = [each for each in columns if each.key in names.LABELS and each.content == "lists"]
    named = [each for each in columns if names.prefix_among(each.name, names.ONE_HOT)]
    heads = [each.head for each in lists[:1] or named if each.content != "numbers"]
    return not heads or bool((as_numbers(_label_cells(heads)).sum(axis=1) == 1).all())


class SeveralLabelsFile:
    """An open file. `like` is a model that it must agree with, and `labels` an array of labels."""

    def __init__(
        self,
        path: Path,
        table: Table,
        options: ReadOptions,
        like: Reference | None,
        labels: Path | None,
        limit: Limit,
    ) -> None:
        self.path, self.table, self._options = path, table, options
        self._labels, self._limit = labels, limit
        with in_file(path):
            columns, known = describe_columns(table), like.classes.tolist() if like else None
            if like and not options.columns and PREDICTED in table.names and _was_applied(table):
                raise calibrated_twice(table)
            pairs = find_pairs(columns, options, [] if labels and known is None else known)
            if pairs is None:
                raise no_pairs(columns, known)
            self._pairs, self._width = pairs, None
            first = self._raw(table.head, 0)
            self._width, self.kind = first.shape[1], self._kind_of(first, like)
            self.classes, self._order = self._names(pairs, first.shape[1], like)
        shown = short_list(names_of(pairs.scores), most=2)
        about = f"Read {shown} as {self.kind} of {len(self.classes):,} labels, several to a row."
        table.notes.insert(0, (about,))

    def notes(self, spell: Callable[[Setting], str] = str) -> str:
        return " ".join(format_message(note, spell) for note in dict.fromkeys(self.table.notes))

    def read(self) -> Rows:
        """All rows, with their labels."""
        table, wanted, scores, given = self.table, names_of(self._pairs.labels), [], []
        with in_file(self.path):
            if not wanted and not self._labels:
                raise InputError(
                    "There are no labels: it needs such a column as label_cat for each."
                )
            self._limit.check(table.rows * len(self.classes))
            for start, batch in table.numbered():
                self._limit.check((start + len(batch)) * len(self.classes))
                scores.append(self._checked(self._raw(batch, start), start))
                if not self._labels:
                    given.append(_flag_numbers(table, batch, wanted, start))
            numbers = self._read_labels(self._labels) if self._labels else np.concat(given)
            matrix = np.concat(scores)
            if numbers.shape != matrix.shape:
                raise InputError(
                    f"The scores have the shape {matrix.shape}, the labels {numbers.shape}."
                )
            if (numbers == -1).any() and (numbers == 0).any():
                table.notes.append(("A label of -1 is taken as not known.",))
            labels = numbers[:, self._order]
            matrix, labels, names = checked_label_rows(
                matrix, labels, self.kind, self.classes, is_sure=True
            )
            return Rows(matrix, self.kind, labels, names, np.ones(len(matrix)), MULTI_LABEL)

    def stream(self) -> Iterator[ScoredBatch]:
        """Rows as they come, labelled or not."""
        scored = names_of(self._pairs.scores)
        others = [name for name in self.table.names if name not in set(scored)]
        with in_file(self.path):
            for start, batch in self.table.numbered():
                raw = self._raw(batch, start)
                by_name = dict(zip(scored, raw.T if self._pairs.names else [raw], strict=True))
                yield ScoredBatch(self._checked(raw, start), by_name, batch.select(others))

    def _read_labels(self, path: Path) -> Floats:
        """Read one array, or a column for each label, and join the rows by any shared id."""
        with in_file(path):
            table = open_table(path, self._limit, self._options.encoding)
            columns, wanted = describe_columns(table), table.names
            if len(wanted) > 1:
                lists = [x.name for x in columns if x.content == "lists" and x.key in names.LABELS]
                own = list(map(str, self.classes[np.argsort(self._order)]))
                wanted = lists[:1] or label_columns(columns, self._pairs.names or own)
            flags = np.concat([_flag_numbers(table, x, wanted, at) for at, x in table.numbered()])
        join = IdJoin(self.table, table, path, self._options.id_columns)
        if not join.in_scores:
            return flags
        order = join.order(self.table.read(join.in_scores), table.read(join.in_labels))
        return flags if order is None else flags[order]

    def _raw(self, batch: pa.RecordBatch, start: int) -> Floats:
        with self.table.locating(scored := names_of(self._pairs.scores), start):
            return cells.scores(batch.select(scored).columns, self._width, self.table.trusts_points)

    def _checked(self, raw: Floats, start: int) -> Floats:
        raw = raw / 100 if self._options.scores == "percentages" else raw
        with self.table.locating(names_of(self._pairs.scores), start):
            return checked_label_scores(raw, self.kind, None)[:, self._order]

    def _kind_of(self, first: Floats, like: Reference | None) -> ScoreKind:
        """Most cells decide, so that a bad one is then reported as that."""
        kind, is_inside = self._pairs.declared, np.mean((first >= 0) & (first <= 1)) > 0.9
        is_many = first.size >= _CELLS_TO_TELL
        if said := self._options.scores:
            kind = "logits" if said == "logits" else "probabilities"
        elif kind == "logits" and not like and look_like_probabilities(first.reshape(-1, 1)):
            raise _or_logits("They are called logits, but look like", "probabilities")
        elif (
            kind != "logits"
            and is_many
            and not is_inside
            and 0 <= first.min() <= first.max() <= 100
        ):
            raise _or_logits("They lie in [0, 100], like", "percentages")
        kind = kind or (like.kind if like and not is_many else None)
        kind = kind or ("probabilities" if is_inside else "logits")
        if like and kind != like.kind:
            raise InputError(f"It holds {kind}, but {like.name} was fitted on {like.kind}.")
        return kind

    def _names(
        self, pairs: Pairs, width: int, like: Reference | None
    ) -> tuple[NDArray[Any], Indices]:
        """Return the labels' names, and the position of each among the file's scores."""
        stored = self.table.classes if self.table.classes is not None else self.table.list_names
        given = pairs.names or ([] if stored is None else stored.tolist())
        own = parse_names(list(map(str, given))) if len(given) else list(range(width))
        chosen, order = parse_names(self._options.classes), np.arange(width)
        for each in (own, chosen or own):
            if len(each) != width:
                raise InputError(f"It has scores for {width:,} labels, but {len(each):,} names.")
        if chosen:
            if (places := _positions(chosen, own)) is not None:
                order = places
            elif set(map(names.key, chosen)) & {names.key(x) for x in own if isinstance(x, str)}:
                cause = f"Its scores are for {short_list(own)}, which are not the labels in "
                raise ReadFault(cause, CLASSES, ".")
            own = chosen
        if like is None:
            return np.array(own), order
        known = like.classes.tolist()
        if (places := _positions(known, own)) is not None:
            return like.classes, order[places]
        if len(known) != width or list(range(width)) not in (own, known):
            raise InputError(f"Its {width:,} labels are not the {len(known):,} of {like.name}.")
        return like.classes, order


def _positions(wanted: Sequence[Any], own: Sequence[Any]) -> Indices | None:
    """Return where each wanted label is among the file's own, if both name the same labels."""
    order = match_columns(list(map(str, own)), wanted)
    return None if order is None else np.array(order)


def _was_applied(table: Table) -> bool:
    """Return whether the predicted labels follow probabilities, as in the output of `apply`."""
    return table.names[table.names.index(PREDICTED) - 1].startswith("prob")


def _or_logits(cause: str, kind: str) -> ReadFault:
    either = Setting("scores", kind), "; if they are log-odds, ", Setting("scores", "logits"), "."
    return ReadFault(f"What are these scores? {cause} {kind}. If so, ", *either)


def _flag_numbers(
    table: Table, batch: pa.RecordBatch, columns: Sequence[str], start: int
) -> Floats:
    """Checked, but with any -1 left: what that means depends on all the rows."""
    with table.locating(columns, start):
        as_flags(given := _label_cells(batch.select(columns).columns))
    return as_numbers(given)


def _label_cells(columns: Sequence[pa.Array]) -> NDArray[Any]:
    """(n, L), as they are written."""
    if len(columns) == 1 and cells.content_of(lists := columns[0]) == "lists":
        if vectors.is_spark(lists):
            return vectors.as_matrix(lists, None)
        width = vectors.common_length(pc.list_value_length(lists).fill_null(0).to_numpy(), None)
        return np.asarray(lists.flatten().to_numpy(zero_copy_only=False)).reshape(-1, width)
    return np.column_stack([each.to_numpy(zero_copy_only=False) for each in columns])
