"""Finding the groups, such as patients, that two files share, and keeping each in one file."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.repeats import numbered
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.io.groups import NamedGroups, residuals_of

_MIN_Z = 3.0


class GroupedRows(NamedTuple):
    """The rows of one file, with the user's names for their groups."""

    name: str  # what the file is for, such as "test"
    rows: Rows
    groups: NamedGroups | None


def separate_groups(
    fit: GroupedRows, test: GroupedRows
) -> tuple[list[NDArray[np.bool_]], list[str]]:
    """Return a mask for each file that leaves every group in one file only, and any notes on that.

    Shared groups leave the first file, in random order, until it has lost half of its groups. The
    other shared groups leave the test file.
    """
    if not (shared := shared_groups(fit, test)) or not fit.groups or not test.groups:
        return [np.ones(len(each.rows), bool) for each in (fit, test)], []
    order = np.random.default_rng(0).permutation(len(shared))
    parts, kept = np.split(order, [len(set(fit.groups.ids)) // 2]), []
    for ids, part in zip((fit.groups.ids, test.groups.ids), parts, strict=True):
        leaving = {shared[each] for each in part}
        kept.append(np.array([each not in leaving for each in ids]))
    return kept, [
        f"The {fit.name} and {test.name} files share {len(shared):,} groups of "
        f"{test.groups.column!r}, which would make the result look too good. Each group stays in "
        f"one file, so {np.sum(~kept[0]):,} {fit.name} rows and {np.sum(~kept[1]):,} {test.name} "
        "rows are left out."
    ]


def shared_groups(first: GroupedRows, second: GroupedRows) -> list[str]:
    """Return the ids that name the same groups in two files, unless the second file is later.

    Ids that merely count from 0 in each file are equal too. The ids name the same groups only if
    the ranks of the groups' mean residuals are correlated between the files. That correlation must
    exceed the one between neighbouring ids, because both files may be sorted in the same way.
    """
    if (
        not first.groups
        or not second.groups
        or _is_later(second.rows.sampling, first.rows.sampling)
    ):
        return []
    equal = set(first.groups.ids).intersection(second.groups.ids) - {""}
    if not (shared := sorted(equal, key=lambda each: (len(each), each))):
        return []
    places, ranks = {each: at for at, each in enumerate(shared)}, []
    for rows, ids in ((first.rows, first.groups.ids), (second.rows, second.groups.ids)):
        numbers = np.array([places.get(each, len(shared)) for each in ids])
        means = np.bincount(numbers, residuals_of(rows)) / np.bincount(numbers)
        rank = numbered(means[: len(shared)])
        ranks.append((rank - rank.mean()) / (rank.std() or 1))
    contrasts = ranks[1] - (np.roll(ranks[1], 1) + np.roll(ranks[1], -1)) / 2
    return shared if ranks[0] @ contrasts > _MIN_Z * np.sqrt(1.5 * len(shared)) else []


def _is_later(late: Sampling, early: Sampling) -> bool:
    """Return whether the user's times put one file after another, as when a model is served."""
    if early.times is None or late.times is None or early.times.dtype != late.times.dtype:
        return False
    return bool(early.times.dtype.kind != "i" and early.times.max() <= late.times.min())
