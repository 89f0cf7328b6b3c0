"""Reading files that hold only each row's predicted class and the confidence in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, softmax
from calibayes.data.sampling import Selection
from calibayes.errors import BadRow, InputError
from calibayes.io import cells, events, names
from calibayes.io.classes import as_class_names, distinct_labels
from calibayes.io.columns import Column
from calibayes.io.faults import ReadFault, Setting
from calibayes.io.tables import Table

_MIN_ROWS = 30
_HALF = 0.49  # With two classes a confidence is at least 0.5, apart from rounding errors.


class TopClasses(NamedTuple):
    """Each row's true and predicted class, as positions in one list of names."""

    labels: Indices
    predicted: Indices
    classes: NDArray[Any]

    def take(self, rows: Selection) -> "TopClasses":
        """Return the rows that an index array, a mask or a slice selects."""
        return TopClasses(self.labels[rows], self.predicted[rows], self.classes)


def is_confidence(
    table: Table, predicted: Column, score: Column, known: set[str], classes: int
) -> bool:
    """Return whether a single score is the predicted class's probability, not the positive's.

    `known` holds the normalised names of the classes. `classes` is their number, or 0 if unknown.
    """
    names_a_class = names.key(score.class_name) in known or names.is_whole(score.class_name)
    if score.content == "lists" or (names_a_class and table.named):
        return False
    written = events.without_respellings(list(predicted.distinct))
    are_classes = any(
        names.key(x) in known or names.without_label(x) in known or events.side_of(x) is not None
        for x in written
    )
    if known and predicted.content == "text" and not are_classes:
        return False  # The column holds something else, such as the bands low, medium and high.
    if max(classes, len(written)) > 2:
        return classes != 2
    if score.declared == "logits":
        return False
    try:
        guesses, index, values = _sample(table, predicted.name, score.name)
    except BadRow:  # Reading the rows reports the bad cell with its line number.
        return False
    if not could_be_confidence(values, index):
        return False
    if len(guesses) > 1 or len(values) >= _MIN_ROWS or score.key in names.OF_THE_PREDICTION:
        return True
    if events.side_of(guesses[0]) != 1:
        raise ReadFault(
            f"The column {score.name!r} could be the probability of the predicted class or of the "
            "event, and these few rows do not show which. If it is the predicted class's, rename "
            f"it to confidence. If it is the event's, {Setting('id_columns', predicted.name)}."
        )
    return False


def is_of_two_classes(table: Table, predicted: str, score: Column) -> bool:
    """Return whether the first rows could be two-class predictions with their probabilities."""
    try:
        guesses, index, values = _sample(table, predicted, score.name)
    except InputError:
        return False
    return len(guesses) <= 2 and could_be_confidence(values, index)


def _sample(table: Table, predicted: str, score: str) -> tuple[list[str], Indices, Floats]:
    """Return sampled rows' distinct predicted classes, each row's index in them, and its score.

    The sample is the first batch. If the file is sorted by class, it also includes the first batch
    that has another prediction.
    """

    def keys(batch: pa.RecordBatch) -> set[str]:
        return set(map(cells.label_key, set(cells.labels(batch[predicted]).tolist())))

    batches, seen = [table.head], keys(table.head)
    if len(seen) == 1 and cells.numbers(table.head[score]).min() >= _HALF:
        other = next((batch for batch in table.batches() if keys(batch) != seen), None)
        batches += [] if other is None else [other]
    spellings, index = distinct_labels(
        np.concatenate([cells.labels(b[predicted]) for b in batches])
    )
    guesses, places = np.unique(list(map(cells.label_key, spellings)), return_inverse=True)
    values = np.concatenate([cells.numbers(batch[score], 1)[:, 0] for batch in batches])
    are_percentages = 1 < values.max() <= 100 and values.min() >= 100 * _HALF
    return guesses.tolist(), places[index], values / 100 if are_percentages else values


def could_be_confidence(scores: Floats, predicted: Indices) -> bool:
    """Return whether the scores could be confidences in the predicted classes 0 and 1.

    A model predicts the event above a threshold t. The event's probability therefore separates the
    two predictions at t, whereas a confidence is at least t for one and 1 - t for the other.
    """
    first, second = scores[predicted == 0], scores[predicted == 1]
    if np.median(scores) > 1:
        return False
    if not len(first) or not len(second):
        return bool(scores.min() >= _HALF)
    are_separated = first.max() < second.min() or second.max() < first.min()
    # With few rows, a threshold on the scores may separate the two predicted classes by chance.
    if scores.min() >= _HALF:
        return not (are_separated and len(np.unique(scores)) >= _MIN_ROWS)
    return bool(first.min() + second.min() >= 2 * _HALF and not are_separated)


def is_top_score(confidence: Column, scores: Sequence[Column]) -> bool:
    """Return whether a confidence column equals each row's largest score or softmax probability."""
    try:
        found = cells.matrix([each.head[:50] for each in scores])
        stated = cells.numbers(confidence.head[:50])
    except InputError:
        return False
    with np.errstate(invalid="ignore"):
        tops = (each.max(axis=1, keepdims=True) for each in (found, softmax(found)))
        return any(np.isclose(top, stated, atol=0.01).mean() > 0.5 for top in tops)


def event_probabilities(confidence: Floats, predicted: Indices) -> Floats:
    """Return the (n, 1) probabilities of class 1, given two-class predictions and confidences.

    A confidence of exactly 0.5 is raised slightly, so that the predicted class stays the same.
    """
    above_half = np.where(confidence == 0.5, np.nextafter(0.5, 1), confidence)
    return np.where(predicted == 1, above_half, 1 - confidence)[:, None]


def top_class(labels: NDArray[Any], predicted: NDArray[Any], notes: list[str]) -> TopClasses:
    """Return the labels and predictions as positions in one list of classes.

    Spellings such as Cat and cat are merged, unless the predictions distinguish between them.
    """
    predicted = _spelled_as_labels(predicted, labels)
    written, index = distinct_labels(np.concatenate([predicted, labels], dtype=object))
    spellings, places = distinct_labels(np.array(as_class_names(written), dtype=object))
    keys = np.array(list(map(cells.label_key, spellings)), dtype=object)
    group = distinct_labels(keys)[1]
    guesses, truth = np.split(places[index], 2)

    first = np.unique(group, return_index=True)[1][group]
    is_apart = _are_distinguished(truth, guesses, group)[group]
    kept = np.where(is_apart, np.arange(len(group)), first)
    if len(apart := np.flatnonzero(kept != first)):
        pair = f"{spellings[first[apart[0]]]!r} and {spellings[apart[0]]!r}"
        notes.append(f"Read {pair} as two classes, because the predictions distinguish them.")
    classes, numbers = np.unique(np.array(spellings)[kept], return_inverse=True)
    return TopClasses(numbers[truth], numbers[guesses], classes)


def _spelled_as_labels(predicted: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """Return predictions such as LABEL_1 or POSITIVE in the spelling of labels such as 1."""
    (guesses, index), known = distinct_labels(predicted), distinct_labels(labels)[0]
    if not set(map(cells.label_key, guesses)).isdisjoint(map(cells.label_key, known)):
        return predicted
    if (sides := events.match_sides(guesses, known)) is not None:
        return np.array(known, dtype=object)[sides[index]]
    bare = list(map(names.without_label, guesses))
    is_shared = set(map(cells.label_key, bare)) & set(map(cells.label_key, known))
    return np.array(bare, dtype=object)[index] if is_shared else predicted


def _are_distinguished(truth: Indices, guesses: Indices, group: Indices) -> NDArray[np.bool_]:
    """Return, for each group of similar labels, whether the model tells its members apart.

    The members count as different classes if Cohen's kappa within the group exceeds 0.5.
    """
    within = group[truth] == group[guesses]
    truth, guesses, groups = truth[within], guesses[within], group.max() + 1
    rows = np.bincount(group[truth], minlength=groups)
    same = np.bincount(group[truth], truth == guesses, groups)
    counts = [np.bincount(each, minlength=len(group)) for each in (truth, guesses)]
    by_chance = np.bincount(group, counts[0] * counts[1], groups) / np.maximum(rows, 1)
    return np.asarray(same - by_chance > (rows - by_chance) / 2)
