"""Recognising provisional labels before their first correction has arrived.

If every row is first labelled "no event", a new monitor would otherwise conclude that events have
stopped, and would repair the calibrator accordingly.
"""

import numpy as np
from scipy.special import pdtr

from calibayes.monitor.ledger import Ledger
from calibayes.monitor.maturity import Maturity
from calibayes.monitor.rows import RowStore
from calibayes.monitor.step.state import Memory, most_rows

_MAX_ROWS = 20_000  # Only so many of the latest rows are examined.
_MAX_EVENTS = 0.05  # Real drift leaves more than this share of the expected events.
_MAX_P_VALUE = 1e-4
_CAUSE = (
    "because almost no label is an event, although the model expects many, so the labels seem to "
    "be provisional. If they are final, set the label maturity to 1s"
)


def find_provisional(
    ledger: Ledger, store: RowStore, memory: Memory, network: str
) -> Maturity | None:
    """Return a maturity that holds back the latest batches if they are labelled but lack events.

    An event is any class except the most common class of the reference rows.
    """
    skill = memory.normal.skill
    if (rate := 1 - skill.shares[skill.commonest]) > 0.5:
        return None
    query = (
        "SELECT number, arrived, label NOTNULL, ifnull(label != ?1, 0) FROM rows WHERE number IN"
        " (SELECT number FROM rows ORDER BY arrived DESC LIMIT ?2)"
        " AND network = ?3 AND length(content)"
    )
    latest = ledger.execute(query, [skill.commonest, _MAX_ROWS, network]).fetchall()
    numbers, arrived, has_label, is_event = np.array(latest, np.int64).reshape(-1, 4).T
    checks, batch, sizes = np.unique(arrived, return_inverse=True, return_counts=True)
    labelled, events = np.bincount(batch, has_label), np.bincount(batch, is_event)
    # In a batch that lacks many labels, the labels of the events may simply be late.
    is_full = sizes - labelled < rate * sizes / 2
    since = checks[is_full & (events > _MAX_EVENTS * rate * sizes)].max(initial=0)
    if not len(suspects := np.flatnonzero(is_full[batch] & (arrived > since))):
        return None
    sample = suspects[:: len(suspects) // most_rows(memory.normal.logits) + 1]
    probs = memory.calibrator.predict(store.contents(numbers[sample]))
    expected = len(suspects) * (1 - probs[:, skill.commonest].mean())
    found = is_event[suspects].sum()
    is_plausible = found > _MAX_EVENTS * expected or pdtr(found, expected) > _MAX_P_VALUE
    return None if is_plausible else Maturity(int(since), _CAUSE)
