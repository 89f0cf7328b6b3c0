"""Labels that come early because of what they say, as chargebacks come before the all-clear.

Taken as a sample, they would teach a repair that every row is fraud. So they wait for the rest.
"""

from dataclasses import replace

import numpy as np
from scipy.special import bdtrc

from calibayes.shift.findings import Findings
from calibayes.shift.state import LabelledRows, Memory

_MOST_WINDOWS = 10_000  # whose rows without a label are counted
_NEARLY_ALL = 0.95
_BY_CHANCE = 1e-6


def count_new_rows(memory: Memory, count: int) -> Memory:
    return replace(memory, unlabelled=np.append(memory.unlabelled, count)[-_MOST_WINDOWS:])


def usable_rows(memory: Memory, new: LabelledRows, found: Findings) -> tuple[Memory, LabelledRows]:
    """Those of the new rows and of the waiting ones that need not wait, in that order."""
    rows, shares = new.followed_by(memory.early), memory.normal.skill.shares
    checks, window, sizes = np.unique(rows.arrived, return_inverse=True, return_counts=True)
    places = checks - memory.checks - 1 + len(memory.unlabelled)
    unlabelled = np.where(places >= 0, memory.unlabelled[places.clip(0)], 0)
    is_partial = (2 * sizes < unlabelled)[window]
    waits = np.zeros(len(rows), bool)
    for label in np.unique(rows.labels[is_partial & (shares[rows.labels] < 0.5)]):
        has_label = rows.labels == label
        alike = is_partial & (np.bincount(window, has_label) >= _NEARLY_ALL * sizes)[window]
        # Among many windows of few labels, some are alike by chance. All together are not.
        pooled = bdtrc(np.sum(has_label & is_partial) - 1, is_partial.sum(), shares[label])
        is_most = np.sum(has_label & is_partial) > is_partial.sum() / 2
        if alike.any() and is_most and pooled < _BY_CHANCE:
            waits |= alike
    if waits.any():
        found.add(
            f"{waits.sum():,} label(s) wait for the rest of their batches: nearly all are of one "
            "class, so they are no fair sample.",
            waiting_labels=waits.sum(),
        )
    left = memory.unlabelled.copy()
    used = places[window[~waits]]
    np.subtract.at(left, used[used >= 0], 1)
    early = rows.take(slice(0)).latest_with(rows.take(waits))
    return replace(memory, early=early, unlabelled=left), rows.take(~waits)
