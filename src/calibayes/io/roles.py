"""Which of a table's columns hold the labels, and which the scores."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from calibayes.data.arrays import ScoreKind
from calibayes.data.containers import short_list
from calibayes.io import ambiguity, candidates, cells, confidence, names
from calibayes.io.columns import Column, find_column, names_of
from calibayes.io.faults import COLUMNS, ID_COLUMNS, LABEL_COLUMN, ReadFault
from calibayes.io.labels import check_label_count
from calibayes.io.options import ReadOptions
from calibayes.io.tables import Table

_NO_SCORES = names.CONFIDENCE | names.DERIVED | names.LABELS | (names.MAYBE_LABELS - {"y"})


@dataclass(frozen=True)
class Roles:
    labels: list[str]  # none, one, or several that are one-hot together
    scores: list[str]
    declared: ScoreKind | None  # by the names of the scores
    predicted: str | None = None  # then `scores` is the one column of its confidence
    guessed: bool = False  # nothing says that they are scores, but that they are numbers
    passed_over: Sequence[str] = ()  # other numbers
    are_calibrated: bool = False  # the scores are the probabilities that `apply` wrote


def assign_roles(
    table: Table,
    columns: Sequence[Column],
    options: ReadOptions,
    classes: Sequence[Any],
    segments: Collection[str],
    has_label_file: bool = False,
) -> Roles:
    """`classes` are a fitted calibrator's, if any. `segments` are neither scores nor labels."""
    ids = {find_column(name, columns, ID_COLUMNS) for name in options.id_columns}
    given = _match_patterns(table.scores or options.columns, columns)
    free = [each for each in columns if each not in ids and each.name not in segments]
    free = [each for each in free if each.name != table.predicted]
    if not table.named and not given:
        free = candidates.with_hidden_scores(free, set())
        if sum(each.is_numeric for each in free) == len(classes) > 2 and len(table.head) <= 5:
            # So few rows can be whole numbers by chance, and the model says that all are scores.
            free = [replace(each, content="numbers") if each.is_numeric else each for each in free]
    if options.label_column is None:
        taken = set() if "*" in options.columns else set(given)
        labels = _label_columns(table, [each for each in free if each not in taken])
        if has_label_file and labels == [_scored_label(free)]:
            labels = []
        if labels and not given and not table.of_arrays:
            ambiguity.check_labels_are_true(labels[0], free, options.classes or classes)
    else:
        labels = [find_column(options.label_column, columns, LABEL_COLUMN)]
    used = set(names_of(labels))
    free = [each for each in free if each.name not in used]

    seen = labels[0].distinct if len(labels) == 1 else set()
    if seen:
        check_label_count(len(seen), labels[0].name)
    if table.scores:
        declared = "probabilities" if table.predicted else given[0].declared
        return Roles(names_of(labels), names_of(given), declared, table.predicted)
    known = {names.key(each) for each in (*classes, *options.classes, *seen)}
    if not table.named:  # then a column's name is its position, and no class
        known = {each for each in known if not names.is_whole(each)}
    predicted = _predicted_column(
        [c for c in columns if c not in ids and c.name not in used], known
    )

    numeric, guessed = [], False
    if options.columns:
        allowed, by_name = set(free), set(options.columns)
        scores = [c for c in given if c in allowed and (c.name in by_name or not c.is_id)]
        if not scores:
            raise ReadFault(COLUMNS, " leaves no column for the scores.")
    elif scores := candidates.calibrated_columns(table, free):
        return Roles(names_of(labels), names_of(scores), "probabilities", are_calibrated=True)
    else:
        free = [c for c in free if c is not predicted]
        free = [c for c in free if table.named or not _looks_like_ids(table, c)]
        free = candidates.with_hidden_scores(free, known)
        numeric = [c for c in free if c.content != "text" and (c.key in known or not _has_use(c))]
        scores, guessed = _scores_or_confidence(table, free, numeric, predicted, known)
    if not scores:
        among = short_list(table.names)
        raise ReadFault(f"No column holds scores, among {among}. Name them with ", COLUMNS, ".")

    if predicted and len(scores) == 1 and predicted is not scores[0]:
        is_called_so = scores[0].key in names.CONFIDENCE and not options.columns
        count = len(classes or options.classes)
        if is_called_so or (
            options.scores != "logits"
            and confidence.is_confidence(table, predicted, scores[0], known, count)
        ):
            return Roles(names_of(labels), names_of(scores), "probabilities", predicted.name)
    chosen = set(scores)
    others = [each.name for each in numeric if each.is_numeric and each not in chosen]
    return Roles(names_of(labels), names_of(scores), scores[0].declared, None, guessed, others)


def calibrated_twice(table: Table) -> ReadFault:
    """Return the error for giving a calibrator the probabilities that `apply` wrote."""
    renamed = any(name.startswith("input_prob") for name in table.names)
    return ReadFault(
        "`apply` wrote this file, so its probabilities are calibrated already, and the model would "
        "calibrate them twice. Use the original file, or name the raw scores with ",
        COLUMNS,
        f", such as {'input_prob*' if renamed else 'logit*'!r}.",
    )


def _match_patterns(patterns: Sequence[str], columns: Sequence[Column]) -> list[Column]:
    found, exact = [], {each.name: each for each in columns}
    for pattern in patterns:
        if pattern in exact:
            found.append(exact[pattern])
        else:
            matches = [each for each in columns if fnmatchcase(each.name, pattern)]
            found += matches or [find_column(pattern, columns, COLUMNS)]
    return list(dict.fromkeys(found))


def _label_columns(table: Table, columns: Sequence[Column]) -> list[Column]:
    if table.of_arrays and (found := [each for each in columns if each.name == "labels"]):
        return found
    possible = [each for each in columns if each.content not in ("numbers", "nothing")]
    if not table.named:
        found = [each for each in possible if not _looks_like_ids(table, each)]
        found = [each for each in found if each.content != "lists"]
    else:
        found = [each for each in possible if each.key in names.LABELS]
        if [each.key for each in found] == ["label"]:  # beside these, it may be the prediction
            found += [each for each in possible if each.key in ("true", "y")]
        if len(found) == 2 and (guess := _scored_label(columns)) in found:
            found = [each for each in found if each is not guess]
        found = found or [each for each in possible if each.key in names.MAYBE_LABELS]
        keys = {each.key for each in columns}  # BigQuery ML and Vertex AI predict x as predicted_x
        found = found or [each for each in possible if f"predicted_{each.key}" in keys]
        # A bad cell, such as 0.5, is better reported as that than as a missing column.
        found = found or [each for each in columns if each.key in names.LABELS]
    if len(found) > 1:
        cause = f"The columns {short_list(names_of(found))} could each hold the labels."
        raise ReadFault(f"{cause} Name one with ", LABEL_COLUMN, ".")
    hot = [each for each in possible if names.prefix_among(each.name, names.ONE_HOT)]
    hot = [each for each in hot if set(map(cells.as_number, each.distinct)) <= {0, 1}]
    return found or (hot if len(hot) > 1 else [])


def _scored_label(columns: Sequence[Column]) -> Column | None:
    """Return a column such as label or result_label that has its own score, as in transformers."""
    keys = {each.key for each in columns if each.content == "numbers"}
    for each in columns:
        start = each.key.removesuffix("label")
        if each.content == "text" and start != each.key and f"{start}score" in keys:
            return each
    return None


def _looks_like_ids(table: Table, column: Column) -> bool:
    """For a column without a name: no value comes twice."""
    rows, is_discrete = len(table.head), column.content in ("whole numbers", "text")
    return is_discrete and rows > len(table.names) and len(column.distinct) == rows


def _predicted_column(columns: Sequence[Column], known: set[str]) -> Column | None:
    """By a usual name, or else by a likely name and cells that are classes."""
    discrete = [each for each in columns if each.content in ("whole numbers", "text")]
    usual = [each for each in discrete if each.key in names.PREDICTED]
    # Once another column has the labels, "label" is the prediction, as in PyCaret 2.
    likely = [each for each in discrete if names.is_predicted(each.name) or each.key == "label"]
    likely = [each for each in likely if not each.score_word and each.key not in names.SCORES]
    likely = [each for each in likely if names.bare_class_in(each.name) not in known]
    if not usual and (scored := _scored_label(columns)):
        return scored
    for each in (*usual, *likely):
        if each.content == "text" and cells.hidden_content(each.head) != "text":
            continue
        if each.key in names.PREDICTED or known & {names.key(cell) for cell in each.distinct}:
            return each
    return None


def _has_use(column: Column) -> bool:
    """Another use than as a score."""
    if column.key in names.PREDICTED:
        return column.content not in ("numbers", "lists")
    is_empty = column.content == "nothing" and not column.prefix
    return is_empty or (column.is_id and column.content != "numbers") or column.key in _NO_SCORES


def _scores_or_confidence(
    table: Table,
    free: Sequence[Column],
    numeric: Sequence[Column],
    predicted: Column | None,
    known: set[str],
) -> tuple[list[Column], bool]:
    """Beside a prediction and its own score, other numbers are features unless they show more."""
    own = [each for each in free if each.key in names.CONFIDENCE]
    own += [c for c in numeric if c.key in names.OF_THE_PREDICTION and c.content != "lists"]
    if not predicted or not own:
        return candidates.score_columns(table, numeric, known)
    others = [each for each in numeric if each not in own]
    named = [each for each in others if candidates.is_named_as_a_score(each, known)]
    if len(named) > 1 or any(each.content == "lists" for each in named):
        scores, guessed = candidates.score_columns(table, others, known)
        if scores[0].content == "lists" or len(scores) >= max(len(predicted.distinct), 2):
            return scores, guessed
    else:
        with suppress(ReadFault):  # several groups of features
            scores, guessed = candidates.score_columns(table, others, known)
            is_several = len(scores) > 1 or (scores and scores[0].content == "lists")
            if is_several and (
                scores[0].declared or confidence.give_the_confidence(scores, own[0])
            ):
                return scores, guessed
    return own[:1], False
