"""Finding and reading the columns that say whether each answer was right.

Such a label is called a verdict. It has a column of its own, or it follows from comparing the given
answer with the true one.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.confidence import VERDICTS, checked_verdicts
from calibayes.data.containers import short_list
from calibayes.errors import BadRow, InputError
from calibayes.io import answer_names, cells, confidence, names
from calibayes.io.classes import distinct_labels
from calibayes.io.columns import Column, find_column, matching_column, names_of, without
from calibayes.io.confidence import TopClasses
from calibayes.io.faults import LABEL_COLUMN, ReadFault, Setting
from calibayes.io.survey import Survey

_NO_ANSWER = "<no answer>"
_WORDS = frozenset(["correct", "incorrect", "right", "wrong"])  # These need no column name.
_MIN_VERDICTS = 0.9  # A few other cells are mistakes, which reading the rows reports.
_SAMPLE, _MIN_ROWS = 200, 30
_WRAPPED = re.compile(r"""["'(\[]?(.+?)["')\]]?\.?""", re.DOTALL)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


class Grading(NamedTuple):
    """A column of verdicts, or a column of true answers together with the given answers."""

    label: Column
    given: Column | None = None

    @property
    def is_explicit(self) -> bool:
        """Whether the label's name or cells say "correct", so that it is no ordinary class."""
        is_said = answer_names.says_right(self.label.name) or _is_in_words(self.label)
        return is_said and not self.given


def find_grading(survey: Survey) -> Grading | None:
    """Return the columns whose names or cells show whether each answer was right, if there are any.

    The user's choice comes first, and then the columns of an earlier file.
    """
    if label := stated_label(survey):
        if is_verdict(label):
            return Grading(label)
        given = _earlier_given(survey) or _given_answers(survey, label)
        return Grading(label, given) if given else None
    pool, earlier = survey.label_candidates, survey.earlier
    label = matching_column(earlier.label_column, pool) if earlier.label_column else None
    given = _earlier_given(survey)
    if label and (given or not earlier.predicted):
        return Grading(label, given)
    # A grader may accept answers that differ from the true one, so comparing cannot replace it.
    pool = without(pool, earlier.others) if earlier.labels and not earlier.predicted else pool
    verdicts = list(filter(is_verdict, pool))
    plain = [each for each in verdicts if each.key in ("correct", "is_correct")]
    if explicit := plain or [each for each in verdicts if Grading(each).is_explicit]:
        return Grading(_only(explicit))
    # Beside answers that can be compared, a column such as error may report a failed request.
    truth = true_answers(survey, pool)
    given = (given or _given_answers(survey, truth)) if truth else None
    likely = [each for each in verdicts if each.key != "error" and each.content != "nothing"]
    if truth and given and not likely:
        return Grading(truth, given)
    if len(verdicts := likely or verdicts) == 1:
        return Grading(verdicts[0])
    # A cell such as 0.5 should be reported with its line, and not as a missing label column.
    return next((Grading(x) for x in pool if x.key in ("correct", "is_correct")), None)


def as_verdicts(survey: Survey, label: Column) -> Grading | None:
    """Return a column such as label as the verdicts of known answers, unless it may mean more."""
    earlier = survey.earlier
    if earlier.predicted:  # The labels 0 and 1 could be two of the true classes.
        return None
    if label is stated_label(survey):
        return Grading(label)
    is_unclear = label.name in earlier.others or any(map(answer_names.says_wrong, earlier.labels))
    return Grading(label) if holds_flags(label) and not is_unclear else None


def stated_label(survey: Survey) -> Column | None:
    """Return the label column that the user named, or the only column of a label file."""
    if survey.has_label_file:
        return survey.label_candidates[0] if len(survey.label_candidates) == 1 else None
    name = survey.options.label_column
    return find_column(name, survey.columns, LABEL_COLUMN) if name else None


def true_answers(survey: Survey, pool: Sequence[Column]) -> Column | None:
    """Return the column that most likely holds the true answers or classes, if there is one."""
    discrete = [each for each in pool if each.is_discrete and not is_verdict(each)]
    discrete = without(discrete, [survey.table.predicted, survey.earlier.predicted])
    return _first_named(discrete, answer_names.TRUE_ANSWERS)


def is_verdict(column: Column) -> bool:
    """Return whether a column's name and cells suggest that it says if each answer was right."""
    is_named = answer_names.says_right(column.name) or answer_names.may_grade(column.name)
    return holds_flags(column) if is_named else _is_in_words(column)


def holds_flags(column: Column) -> bool:
    """Return whether nearly all of a column's first filled cells mean yes or no."""
    words = _first_words(column)
    return sum(each in VERDICTS for each in words) >= _MIN_VERDICTS * len(words)


def follows_verdicts(score: Column, label: Column, grading: Grading) -> bool:
    """Return whether a score predicts right answers far better than a two-class `label`."""
    try:
        values, (_, classes) = (
            cells.numbers(score.head, 1),
            distinct_labels(cells.labels(label.head)),
        )
        graded = cells.labels(grading.label.head)
        if grading.given:
            top = compare_answers(graded, grading.given.head, [])
            right = (top.labels == top.predicted).astype(np.int64)
        else:
            right = parse_verdicts(graded, grading.label.name)
    except InputError:  # Reading the rows reports the bad cell with its line number.
        return False
    if len(values) < _MIN_ROWS:
        return False
    with np.errstate(invalid="ignore", divide="ignore"):
        _, of_class, of_verdict = np.corrcoef([values[:, 0], classes, right])[0]
    return bool(of_verdict > max(2 * abs(of_class), 3 / np.sqrt(len(values))))


def parse_verdicts(labels: NDArray[Any], column: str) -> Indices:
    """Return 1 for each right answer and 0 for each wrong one, from a column such as is_error."""
    distinct, index = distinct_labels(labels)
    words = np.array(list(map(cells.label_key, distinct)))
    try:
        found = checked_verdicts(words, len(words))
    except BadRow as bad:
        raise BadRow(bad.rule, int((index == bad.row).argmax()), distinct[bad.row]) from None
    is_flipped = answer_names.says_wrong(column) & ~np.isin(words, list(_WORDS))
    return np.asarray(np.where(is_flipped, 1 - found, found)[index])


def compare_answers(truth: NDArray[Any], given: pa.Array, notes: list[str]) -> TopClasses:
    """Return the true and the given answers as positions in one list. No answer is a wrong one."""
    if missing := np.count_nonzero(is_blank := cells.gaps(text := cells.text(given))):
        notes.append(f"Counted {missing:,} row(s) without an answer as wrong.")
        is_literal = np.asarray(pc.is_in(text, pa.array(list(map(str, set(truth))))))
        given = pc.if_else(is_blank & ~is_literal, _NO_ANSWER, text)
    return confidence.top_class(_bare(truth), _bare(cells.labels(given)), notes)


def no_verdicts(survey: Survey) -> ReadFault:
    """Return the error for a file of confidences that does not say which answers were right."""
    cause = "No column says whether each answer was right"
    if truth := true_answers(survey, survey.label_candidates):
        return ReadFault(
            f"{cause}. The column {truth.name!r} seems to hold the true answers or classes, which "
            "say that only beside the model's own answers, and only if those need no grader. Add "
            "a column called correct, with 1 or 0, or the model's answers in a column called "
            f"{survey.earlier.predicted or 'predicted'}."
        )
    return ReadFault(
        f"{cause}, among {short_list(survey.table.names, 30)}. Call that column correct, name it "
        f"with {LABEL_COLUMN}, or give its file with {Setting('labels')}."
    )


def _bare(answers: NDArray[Any]) -> NDArray[Any]:
    """Return answers such as (B), Paris. and 1,000 without their punctuation."""
    if answers.dtype != object:
        return answers
    distinct, index = distinct_labels(answers)
    found = [each[1] if (each := _WRAPPED.fullmatch(x)) else x for x in distinct]
    found = [x.replace(",", "") if _THOUSANDS.fullmatch(x) else x for x in found]
    return np.asarray(np.array(found, dtype=object)[index])


def _earlier_given(survey: Survey) -> Column | None:
    name = survey.table.predicted or survey.earlier.predicted
    return matching_column(name, survey.columns) if name else None


def _given_answers(survey: Survey, truth: Column) -> Column | None:
    """Return the column of the model's answers, if they can be compared with the true ones."""
    others = without([*survey.free, *survey.features.values()], [truth.name])
    others = [x for x in others if x.is_discrete and x in survey.columns and not x.is_vector]
    given = _first_named(others, answer_names.GIVEN_ANSWERS)
    # Beside answers in free text, a label of 1 or 0 is no answer.
    is_flag = holds_flags(truth) and given and given.content == "text" and not holds_flags(given)
    return None if is_flag else given


def _first_named(columns: Sequence[Column], tiers: Sequence[frozenset[str]]) -> Column | None:
    """Return the column with a name of the first tier that has any, unless several have one."""
    found = next(filter(None, ([x for x in columns if x.key in tier] for tier in tiers)), [])
    return found[0] if len(found) == 1 else None


def _only(verdicts: Sequence[Column]) -> Column:
    if len(verdicts) > 1:
        raise ReadFault(
            f"The columns {short_list(names_of(verdicts))} could each say whether an answer was "
            f"right. Name one with {LABEL_COLUMN}."
        )
    return verdicts[0]


def _is_in_words(column: Column) -> bool:
    """Return whether a column holds words such as correct and incorrect, and is no prediction."""
    if column.content != "text" or names.is_predicted(column.name):
        return False
    words = _first_words(column)
    is_mostly = sum(each in _WORDS for each in words) >= _MIN_VERDICTS * len(words)
    return is_mostly and bool(set(words) & (_WORDS - {"right"}))


def _first_words(column: Column) -> list[str]:
    filled = (x for x in cells.in_python(column.head[:_SAMPLE]) if not cells.is_gap(x))
    return [cells.label_key(str(each).strip()[:20]) for each in filled]
