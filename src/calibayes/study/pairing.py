"""Pairing the test rows of two pipeline runs, of which only digests and losses are known.

Two models give different scores to the same rows, so rows are recognised by what does not depend on
the model: by their ids, by the sequence of their labels, or else by which of them are hard.
"""

import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from calibayes.data.arrays import Floats, Indices
from calibayes.data.repeats import numbered, row_keys
from calibayes.errors import InputError
from calibayes.metrics.row_losses import RowLosses
from calibayes.storage.atomic import write_npz
from calibayes.storage.hashing import content_hash
from calibayes.storage.id_order import IdOrder

IDENTITY_FILE = "identity.npz"

_MIN_NATS = 14  # Unrelated rows have the same sequence of labels at most once in a million times.
_MIN_Z = 3.1  # The losses of unrelated rows are this correlated once in a thousand times.
_MIN_TURNS = 0.2  # Unsorted losses change their direction at two rows in three.
_MAX_COMPRESSED = 100_000  # This many rows are searched for a repeating pattern of labels.
#: The kind of rows in a split, by the name of its array of labels.
_TASKS = {
    "correct": "answers with a confidence",
    "y": "forecasts",
    "labels": "rows with one class each",
}
_ADD_IDS = "Score the same rows in the same order, or give both test files a column of unique ids."


@dataclass(frozen=True, eq=False)
class RowIdentity:
    """What identifies a run's test rows. No field holds a row's id or label."""

    task: str  # the kind of rows, in words
    split: str  # a digest of the whole split, with its scores or pixels
    labels: str  # a digest of the labels in the order of the rows, however the classes are named
    label_counts: str
    is_patterned: bool  # whether other rows could have these labels, as sorted rows do
    difficulty: Floats  # (n,), the standardised rank of a row's loss among those of its label
    order: Indices  # (n,), the rows in an order that depends only on their ids, if they have any
    ids: str = ""  # a digest of the set of ids
    labels_by_id: str = ""
    are_row_numbers: bool = True  # whether the ids are missing or only number the rows

    @classmethod
    def of(cls, split: Path, losses: RowLosses, by_id: IdOrder | None = None) -> Self:
        """Describe the .npz file of a split of scores or images, whose rows have these losses."""
        with np.load(split, allow_pickle=False) as file:
            name = next(each for each in _TASKS if each in file)
            task, labels = _TASKS[name], file[name]
            # If every row has its own set of labels, only the sets' sizes tell two files apart.
            sizes = np.zeros(len(labels), np.int64)
            if labels.ndim == 2:
                sizes += np.count_nonzero(labels == 1, axis=1)
                flags = np.nan_to_num(labels[:, np.argsort(file["classes"])], nan=2)
                task, labels = "multi-label rows", row_keys(flags)
        # Outcomes are compared by value, in the precision that any file keeps. Adding 0 drops the
        # sign of a zero.
        if are_outcomes := name == "y":
            labels = labels.astype(np.float32) + 0
        codes, values = _by_first_row(labels), labels if are_outcomes else sizes
        are_distinct = are_outcomes and 2 * codes.max() > len(codes)
        by_id = by_id or IdOrder("", np.empty(0, np.int64), are_row_numbers=True)
        return cls(
            task,
            split=content_hash(split),
            labels=content_hash([codes, values]),
            label_counts=content_hash(np.sort(labels if are_outcomes else np.bincount(codes))),
            is_patterned=not are_distinct and _is_patterned(codes) and _is_patterned(sizes),
            difficulty=_ranks_within(codes, losses.terms[losses.loss]).astype(np.float16),
            order=by_id.order,
            ids=by_id.digest,
            labels_by_id=content_hash([_by_first_row(labels[by_id.order]), values[by_id.order]]),
            are_row_numbers=by_id.are_row_numbers,
        )

    def save(self, path: Path) -> None:
        """Write an .npz file."""
        write_npz(path, **{each.name: getattr(self, each.name) for each in fields(self)})

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        with np.load(path, allow_pickle=False) as file:
            stored: dict[str, Any] = {name: x if x.ndim else x.item() for name, x in file.items()}
        return cls(**stored)


class Tested(NamedTuple):
    """One run's test rows."""

    identity: RowIdentity
    losses: RowLosses


def paired(first: Tested, second: Tested) -> tuple[RowLosses, RowLosses]:
    """Return two runs' losses in one order, or raise InputError with how their rows differ."""
    one, other = first.identity, second.identity
    if one.task != other.task:
        raise InputError(f"The first run was tested on {one.task}, and the second on {other.task}.")
    if len(first.losses) != len(second.losses):
        raise InputError(
            f"The first run has {len(first.losses):,} test rows, and the second has "
            f"{len(second.losses):,}. Run both models on the same test rows."
        )
    rows, has_same_order = np.arange(len(first.losses)), one.labels == other.labels
    # Stratified splits with one seed have the same sequence of labels, so other ids leave a doubt.
    is_doubtful = one.is_patterned or (_have_other_ids(one, other) and one.task != _TASKS["y"])
    is_certain = one.split == other.split or (has_same_order and not is_doubtful)
    if one.ids and (one.ids, one.labels_by_id) == (other.ids, other.labels_by_id):
        rows[one.order] = other.order
        is_certain |= not one.are_row_numbers
    elif not has_same_order:
        raise InputError(_why_labels_differ(one, other))
    if not is_certain and not _are_correlated(one.difficulty, other.difficulty[rows]):
        cause = (
            "The test files have different ids."
            if _have_other_ids(one, other)
            else "The test rows may be different ones. Their labels agree, but so would those of "
            "any rows that are sorted alike, and the two runs do not find the same rows hard."
        )
        raise InputError(f"{cause} {_ADD_IDS}")
    aligned = second.losses.take(rows)
    ours, theirs = (each.sampling.weights / each.sampling.total for each in (first.losses, aligned))
    if not np.allclose(ours, theirs, rtol=1e-4, atol=0):
        raise InputError(
            "The test rows have different weights, so the runs' metrics describe different "
            "populations. Give both runs the same weights."
        )
    return first.losses, aligned


def _why_labels_differ(one: RowIdentity, other: RowIdentity) -> str:
    if _have_other_ids(one, other):
        return "The test files have different ids and labels. Run both models on the same rows."
    has_same_ids = one.ids == other.ids and not one.are_row_numbers
    if one.label_counts == other.label_counts and not has_same_ids:
        return (
            "The test labels are equally frequent but in another order, so the rows are either "
            f"shuffled or different ones. {_ADD_IDS}"
        )
    if one.task.startswith("answers"):
        return (
            "The runs differ in which answers are right, so they judge different answers. A loss "
            "compares only confidences in the same answers. To compare two answering models, see "
            "test_accuracy and test_answered_at_5 in MLflow."
        )
    if has_same_ids:
        return (
            "The test rows have the same ids but different labels. Use one version of the labels."
        )
    return "The test rows have different labels. Run both models on the same test rows."


def _have_other_ids(one: RowIdentity, other: RowIdentity) -> bool:
    return one.ids != other.ids and not (one.are_row_numbers or other.are_row_numbers)


def _by_first_row(labels: NDArray[Any]) -> Indices:
    """Return a number for each row's label, counting the labels as they first occur."""
    _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers].astype(np.int64)


def _is_patterned(codes: Indices) -> bool:
    """Return whether the labels are too few or too regular to identify their rows.

    The steps between independent labels have at least the entropy of the labels themselves, and the
    steps between sorted or alternating labels have almost none.
    """
    steps = np.diff(codes, prepend=0) % (codes.max() + 1)
    of_labels, of_steps = (entr(np.bincount(x) / len(x)).sum() for x in (codes, steps))
    is_short = len(codes) * min(of_labels, of_steps) < _MIN_NATS
    return bool(of_steps < of_labels / 2 or is_short or _repeats(codes[:_MAX_COMPRESSED]))


def _repeats(codes: Indices) -> bool:
    """Return whether the labels repeat a pattern, such as one case followed by four controls.

    Such labels compress to less than half the size of the same labels in a random order.
    """
    codes = codes.astype(np.min_scalar_type(int(codes.max())))
    versions = 0 * codes, codes, np.random.RandomState(0).permutation(codes)
    constant, own, shuffled = (len(zlib.compress(each.tobytes())) for each in versions)
    return own - constant < (shuffled - constant) / 2


def _ranks_within(codes: Indices, losses: Floats) -> Floats:
    """Rank each loss among those of its label, with a mean of 0 for each label and a variance of 1.

    Rows that are sorted by their scores get zeros, as any two such files would be correlated.
    """
    sizes = np.bincount(codes)
    ranks = numbered(codes, losses).astype(np.float64)
    steps = np.sign(np.diff(ranks))[(np.diff(codes) == 0) & (np.diff(ranks) != 0)]
    if np.count_nonzero(np.diff(steps)) < _MIN_TURNS * len(steps):
        return np.zeros(len(codes))
    centred = (ranks - (np.bincount(codes, ranks) / sizes)[codes]) / sizes[codes]
    return np.asarray(centred / (centred.std() or 1))


def _are_correlated(first: Floats, second: Floats) -> bool:
    products = first.astype(np.float64) * second
    return bool(products.sum() > _MIN_Z * np.sqrt(products @ products))
