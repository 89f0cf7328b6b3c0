"""Inferring the score and label columns of a table in which each row has exactly one class."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from calibayes.data.containers import short_list
from calibayes.io import ambiguity, candidates, cells, confidence, names
from calibayes.io.columns import Column, find_column, names_of, without
from calibayes.io.faults import COLUMNS, LABEL_COLUMN, ReadFault
from calibayes.io.labels import check_label_count
from calibayes.io.plan import Plan
from calibayes.io.survey import Survey
from calibayes.io.tables import Table

_NO_SCORES = names.CONFIDENCE | names.DERIVED | names.LABELS | (names.MAYBE_LABELS - {"y"})


def assign_roles(survey: Survey) -> Plan:
    """Infer which columns hold the labels and which hold the scores."""
    table, columns, options, classes = survey.table, survey.columns, survey.options, survey.classes
    free = without(survey.free, [table.predicted])
    given = match_patterns(table.scores or options.columns, columns)
    if not table.named and not given:
        free = candidates.with_hidden_scores(free, set())
        if sum(each.is_numeric for each in free) == len(classes) > 2 and len(table.head) <= 5:
            # In so few rows, scores can be whole numbers by chance. The model needs every column.
            free = [replace(each, content="numbers") if each.is_numeric else each for each in free]
    if options.label_column is None:
        taken = [] if "*" in options.columns else names_of(given)
        labels = _label_columns(table, without(free, taken))
        if survey.has_label_file and labels == [_scored_label(free)]:
            labels = []
        if labels and not given and not table.of_arrays:
            ambiguity.check_labels_are_true(labels[0], free, options.classes or classes)
    else:
        labels = [find_column(options.label_column, columns, LABEL_COLUMN)]
    free, plan_with = without(free, names_of(labels)), partial(survey.plan, labels=labels)

    seen = labels[0].distinct if len(labels) == 1 else set()
    if seen:
        check_label_count(len(seen), labels[0].name)
    if table.predicted:
        return plan_with(given, declared="probabilities", predicted=table.predicted)
    if table.scores:
        return plan_with(given)
    known = {names.key(each) for each in (*classes, *options.classes, *seen)}
    if not table.named:  # Without a header, a column's name is its position and not a class.
        known = {each for each in known if not names.is_whole(each)}
    taken = [*names_of(labels), *survey.ids, *survey.feature_columns, *survey.sampling.apart]
    predicted = _predicted_column(without(columns, taken), known)

    numeric, is_guessed = [], False
    if options.columns:
        allowed, by_name = set(free), set(options.columns)
        scores = [c for c in given if c in allowed and (c.name in by_name or not c.is_id)]
        if not scores:
            raise ReadFault(f"{COLUMNS} matches only columns of ids, labels, segments or features.")
    elif scores := candidates.calibrated_columns(table, free):
        return plan_with(scores, declared="probabilities", is_calibrated=True)
    else:
        free = [c for c in free if c is not predicted and not _is_unnamed_id(table, c)]
        free = candidates.with_hidden_scores(free, known)
        numeric = [c for c in free if c.content != "text" and (c.key in known or _may_be_score(c))]
        scores, is_guessed = _scores_or_confidence(table, free, numeric, predicted, known)
    sure = [each for each in free if each.key in names.CONFIDENCE and each not in scores]
    if sure and not (scores and (options.columns or survey.task or _are_likely(scores, known))):
        raise ambiguity.lone_confidence(sure[0], labels, is_fitted=bool(survey.task))
    if not scores:
        among = short_list(table.names)
        raise ReadFault(f"No column holds scores, among {among}. Name them with {COLUMNS}.")

    if predicted and len(scores) == 1 and predicted is not scores[0]:
        count = len(classes or options.classes)
        if (scores[0].key in names.CONFIDENCE and not options.columns) or (
            options.scores != "logits"
            and confidence.is_confidence(table, predicted, scores[0], known, count)
        ):
            return plan_with(scores, declared="probabilities", predicted=predicted.name)
    candidates.note_ignored(table, without(numeric, names_of(scores)))
    return plan_with(scores, is_guessed=is_guessed)


def match_patterns(patterns: Sequence[str], columns: Sequence[Column]) -> list[Column]:
    """Return the columns that the names or glob patterns select, in the order of the patterns."""
    found, exact = [], {each.name: each for each in columns}
    for pattern in patterns:
        if pattern in exact:
            found.append(exact[pattern])
        else:
            matches = [each for each in columns if fnmatchcase(each.name, pattern)]
            found += matches or [find_column(pattern, columns, COLUMNS)]
    return list(dict.fromkeys(found))


def _label_columns(table: Table, columns: Sequence[Column]) -> list[Column]:
    """Return the column of true labels, several one-hot columns, or none."""
    if table.of_arrays and (found := [each for each in columns if each.name == "labels"]):
        return found
    possible = [each for each in columns if each.content not in ("numbers", "nothing")]
    if not table.named:
        found = [x for x in possible if x.is_discrete and not _is_unnamed_id(table, x)]
    else:
        found = [each for each in possible if each.key in names.LABELS]
        # Beside a column called true or y, the column called label may hold the predictions.
        if [each.key for each in found] == ["label"]:
            found += [each for each in possible if each.key in ("true", "y")]
        if len(found) == 2 and (guess := _scored_label(columns)) in found:
            found = [each for each in found if each is not guess]
        found = found or [each for each in possible if each.key in names.MAYBE_LABELS]
        keys = {each.key for each in columns}  # BigQuery ML and Vertex AI predict x as predicted_x.
        found = found or [each for each in possible if f"predicted_{each.key}" in keys]
        # A label such as 0.5 should be reported as a bad cell, and not as a missing label column.
        found = found or [each for each in columns if each.key in names.LABELS]
    if len(found) > 1:
        cause = f"The columns {short_list(names_of(found))} could each hold the labels."
        raise ReadFault(f"{cause} Name the right one with {LABEL_COLUMN}.")
    hot = [each for each in possible if names.prefix_among(each.name, names.ONE_HOT)]
    hot = [each for each in hot if set(map(cells.as_number, each.distinct)) <= {0, 1}]
    return found or (hot if len(hot) > 1 else [])


def _scored_label(columns: Sequence[Column]) -> Column | None:
    """Return a text column such as `label` that is paired with a `score`, as in transformers."""
    keys = {each.key for each in columns if each.content == "numbers"}
    texts = (each for each in columns if each.content == "text" and each.key.endswith("label"))
    return next((each for each in texts if f"{each.key.removesuffix('label')}score" in keys), None)


def _is_unnamed_id(table: Table, column: Column) -> bool:
    """Return whether a column of a file without a header seems to hold ids, since none repeats."""
    is_possible = not table.named and column.is_discrete and len(table.head) > len(table.names)
    return is_possible and len(column.distinct) == len(table.head)


def _predicted_column(columns: Sequence[Column], known: set[str]) -> Column | None:
    """Return the column of predicted classes, found by its name and its cells, if there is one."""
    discrete = [each for each in columns if each.is_discrete]
    usual = [each for each in discrete if each.key in names.PREDICTED]
    # If another column has the true labels, "label" holds the predictions, as in PyCaret 2.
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


def _may_be_score(column: Column) -> bool:
    """Return False if a numeric column is empty or is named as something other than a score."""
    if column.key in names.PREDICTED:
        return column.content in ("numbers", "lists")
    is_empty = column.content == "nothing" and not column.prefix
    is_id = column.is_id and column.content != "numbers"
    return not (is_empty or is_id or column.key in _NO_SCORES)


def _are_likely(scores: Sequence[Column], known: set[str]) -> bool:
    """Return False for a single column such as latency, which is a score only by elimination."""
    words = set(scores[0].key.split("_"))
    is_named = words & {*known, *names.SCORES, *names.NO_CLASS, *names.SUMMARIES, "odds"}
    return len(scores) > 1 or bool(is_named) or scores[0].is_vector or scores[0].key in known


def _scores_or_confidence(
    table: Table,
    free: Sequence[Column],
    numeric: Sequence[Column],
    predicted: Column | None,
    known: set[str],
) -> tuple[list[Column], bool]:
    """Return the score columns, and whether they were chosen only because they hold numbers.

    If the table has a predicted class and its confidence, the other numeric columns count as
    features, unless their names or values show that they are the scores of all classes.
    """
    own = [each for each in free if each.key in names.CONFIDENCE]
    own += [c for c in numeric if c.key in names.OF_THE_PREDICTION and c.content != "lists"]
    if not predicted or not own:
        return candidates.score_columns(table, numeric, known)
    others = [each for each in numeric if each not in own]
    named = [each for each in others if candidates.is_named_as_a_score(each, known)]
    if len(named) > 1 or any(each.content == "lists" for each in named):
        scores, is_guessed = candidates.score_columns(table, others, known)
        if scores[0].content == "lists" or len(scores) >= max(len(predicted.distinct), 2):
            return scores, is_guessed
    else:
        with suppress(ReadFault):  # Several groups of feature columns raise an ambiguity error.
            scores, is_guessed = candidates.score_columns(table, others, known)
            is_several = len(scores) > 1 or (scores and scores[0].content == "lists")
            if is_several and (scores[0].declared or confidence.is_top_score(own[0], scores)):
                return scores, is_guessed
    return own[:1], False
