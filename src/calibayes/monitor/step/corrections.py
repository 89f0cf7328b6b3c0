"""Replacing labels that the monitor has already received."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.monitor.step.labelled import LabelledRows, Labels, count_known
from calibayes.monitor.step.state import MonitorState
from calibayes.monitor.step.waiting import max_missing_share


def correct_labels(
    state: MonitorState, logits: Floats, labels: Labels, arrived: Indices
) -> MonitorState:
    """Give rows their new labels, so that later fits and repairs use the new labels.

    A row is recognised by its scores and the check at which it arrived. A row that the state no
    longer holds needs no correction. The alarms keep their evidence, which later labels outweigh.

    In multi-label rows that are already in use, unknown labels are filled in only if that makes the
    label complete in its batch, because a partial correction may list only the events.
    """
    wanted = defaultdict[tuple[int, bytes], list[Labels]](list)
    for row, label, check in zip(
        state.calibrator.input.floored(logits), labels, arrived, strict=True
    ):
        wanted[check, row.tobytes()].append(label)

    def corrected(rows: LabelledRows) -> LabelledRows:
        new = rows.labels.copy()
        for at in np.flatnonzero(np.isin(rows.arrived, arrived)):
            pending = wanted[rows.arrived[at], rows.logits[at].tobytes()]
            # Rows with equal scores are interchangeable.
            if pending and not np.array_equal(pending[-1], new[at], equal_nan=True):
                new[at] = pending.pop()
        return replace(rows, labels=new)

    waiting = replace(state.waiting, rows=corrected(state.waiting.rows))
    used, changed = corrected(state.labelled), []
    for check in np.unique(arrived):
        rows = used.arrived == check
        old, new = state.labelled.labels[rows], used.labels[rows]
        if np.isnan(old).any():
            is_partial = count_known(new) < (1 - max_missing_share(state)) * len(new)
            used.labels[rows] = new = np.where(np.isnan(old) & is_partial, np.nan, new)
        changed += [] if np.array_equal(old, new, equal_nan=True) else [check]
    # The repairs are scored again on the batches whose labels have changed.
    repairs = state.repairs.without_records(np.array(changed))
    repairs = repairs.with_records(state.calibrator, used.take(np.isin(used.arrived, changed)))
    return replace(state, waiting=waiting, labelled=used, repairs=repairs)
