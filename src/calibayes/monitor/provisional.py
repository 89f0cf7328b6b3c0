"""Recognising provisional labels before their first correction has come.

Where every row starts as "no event", a new monitor would otherwise learn that events have ended.
"""

import sqlite3

import numpy as np
from scipy.special import pdtr

from calibayes.calibrators.predicting import predict_logits
from calibayes.monitor.maturity import Maturity
from calibayes.monitor.rows import RowStore
from calibayes.monitor.step.state import Memory, most_rows

MAX_ROWS = 20_000  # the latest, which are examined
MAX_EVENTS = 0.05  # as a share of those expected. Real drift leaves more than that.
MAX_P_VALUE = 1e-4

_CAUSE = (
    "because nearly none is an event, although the model expects many, so they seem to be "
    "provisional. If they are final, set the label maturity to 1s"
)


def find_provisional(
    database: sqlite3.Connection, store: RowStore, memory: Memory, network: str
) -> Maturity | None:
    """Return where the latest batches start, if they are fully labelled and yet lack events.

    An event is any class but the one that most rows of the reference have.
    """
    skill = memory.normal.skill
    if (rate := 1 - skill.shares[skill.commonest]) > 0.5:
        return None
    query = (
        "SELECT number, arrived, label NOTNULL, ifnull(label != ?1, 0) FROM rows WHERE number IN"
        " (SELECT number FROM rows ORDER BY arrived DESC LIMIT ?2)"
        " AND network = ?3 AND length(content)"
    )
    latest = database.execute(query, [skill.commonest, MAX_ROWS, network]).fetchall()
    rows = np.array(latest, np.int64).reshape(-1, 4)
    numbers, arrived, has_label, is_event = rows.T
    checks, batch, sizes = np.unique(arrived, return_inverse=True, return_counts=True)
    labelled, events = np.bincount(batch, has_label), np.bincount(batch, is_event)
    # A batch with many labels missing may simply await those of its events, or all of them.
    is_full = sizes - labelled < rate * sizes / 2
    since = checks[is_full & (events > MAX_EVENTS * rate * sizes)].max(initial=0)
    suspects = np.flatnonzero(is_full[batch] & (arrived > since))
    if not len(suspects):
        return None
    logits = store.logits(
        numbers[suspects[:: len(suspects) // most_rows(memory.normal.logits) + 1]]
    )
    probs = predict_logits(memory.calibrator, logits)
    expected, found = (
        len(suspects) * (1 - probs[:, skill.commonest].mean()),
        is_event[suspects].sum(),
    )
    if found > MAX_EVENTS * expected or pdtr(found, expected) > MAX_P_VALUE:
        return None
    return Maturity(int(since), _CAUSE)
