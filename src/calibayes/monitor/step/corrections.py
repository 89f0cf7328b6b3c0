"""Replace labels that the monitor has already been given."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from calibayes.data.arrays import Floats, Indices, floor_masks
from calibayes.monitor.step import repairing
from calibayes.monitor.step.state import LabelledRows, Memory


def correct_labels(memory: Memory, logits: Floats, labels: Indices, arrived: Indices) -> Memory:
    """Give rows their new labels, so that later fits and repairs use those.

    A row is recognised by its scores and the check at which it arrived. A row that the state no
    longer holds needs no correction. The alarms' evidence stays, and fades with later labels.
    """
    if not len(labels):
        return memory
    wanted = defaultdict[tuple[int, bytes], list[int]](list)
    for row, label, check in zip(floor_masks(logits), labels, arrived, strict=True):
        wanted[check, row.tobytes()].append(label)

    def corrected(rows: LabelledRows) -> LabelledRows:
        new = rows.labels.copy()
        for at in np.flatnonzero(np.isin(rows.arrived, arrived)):
            pending = wanted[rows.arrived[at], rows.logits[at].tobytes()]
            if pending and pending[-1] != new[at]:  # Rows with equal scores are interchangeable.
                new[at] = pending.pop()
        return replace(rows, labels=new)

    early, used = corrected(memory.early), corrected(memory.labelled)
    # The repairs' records of the affected batches are made again from the corrected rows.
    changed = np.unique(used.arrived[used.labels != memory.labelled.labels])
    is_kept = ~np.isin(memory.recorded_at, changed)
    memory = replace(
        memory,
        early=early,
        labelled=used,
        records=memory.records[is_kept],
        recorded_at=memory.recorded_at[is_kept],
    )
    return repairing.keep_records(memory, used.take(np.isin(used.arrived, changed)))
