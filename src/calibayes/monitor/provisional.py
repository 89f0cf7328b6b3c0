"""Recognising provisional labels before their first correction has arrived.

If every row is first labelled "no event", a new monitor would otherwise conclude that events have
stopped, and would repair the calibrator accordingly.
"""

import numpy as np
from scipy.special import pdtr

from calibayes.monitor.labels import decode_labels
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.maturity import Maturity
from calibayes.monitor.rows import RowStore
from calibayes.monitor.step.labelled import max_rows
from calibayes.monitor.step.origins import NO_GROUP
from calibayes.monitor.step.state import MonitorState

_MAX_ROWS = 20_000  # Only so many of the latest rows are examined.
_MAX_EVENTS = 0.05  # Real drift leaves more than this share of the expected events.
_MAX_P_VALUE = 1e-4
_CAUSE = (
    "because almost no label is an event, although the model expects many, so the labels seem to "
    "be provisional. If they are final, set the label maturity to 1s"
)


def find_provisional(
    ledger: Ledger, store: RowStore, state: MonitorState, network: str
) -> Maturity | None:
    """Hold back the latest labels if they seem provisional, because almost none is an event.

    An event is any class except the most common class of the reference rows. For a multi-label
    model, an event is the rarer of the two values of each label.
    """
    if (task := state.calibrator.task).is_forecast:
        return None
    shares = np.atleast_2d(task.distributions(state.baseline.skill.shares[None])[0])
    usual, rates = shares.argmax(axis=1), 1 - shares.max(axis=1)  # These have one value per label.
    if rates.max() > 0.5:
        return None
    latest = "SELECT number FROM rows ORDER BY arrived DESC LIMIT ?"
    query = f"SELECT number, arrived, label FROM rows WHERE number IN ({latest}) AND network = ?"
    rows = ledger.execute(f"{query} AND length(content)", [_MAX_ROWS, network]).fetchall()
    numbers, arrived = np.array([row[:2] for row in rows], np.int64).reshape(-1, 2).T
    labels, known = np.full((len(rows), len(usual)), np.nan), [x[2] is not None for x in rows]
    labels[known] = decode_labels([x[2] for x in rows if x[2] is not None]).reshape(-1, len(usual))
    is_missing, events = np.isnan(labels), (np.abs(labels - usual) > 0).sum(axis=1)
    checks, batch, sizes = np.unique(arrived, return_inverse=True, return_counts=True)
    # In a batch that lacks many labels, the labels of the events may simply be late.
    is_full = np.bincount(batch, is_missing.sum(axis=1)) < rates.sum() * sizes / 2
    has_events = np.bincount(batch, events) > _MAX_EVENTS * rates.sum() * sizes
    since = checks[is_full & has_events].max(initial=0)
    if not len(suspects := np.flatnonzero(is_full[batch] & (arrived > since))):
        return None
    sample = suspects[:: len(suspects) // max_rows(state.baseline.logits) + 1]
    model, scored = state.calibrator, numbers[sample]
    if not len(scored := scored[store.features.are_complete(model, scored)]):
        return None
    logits = store.features.combined(model, scored, store.contents(scored))
    probs = task.distributions(model.predict(logits))
    of_usual = probs.mean(axis=0).reshape(shares.shape)[np.arange(len(usual)), usual]
    # The rows of a group may share their outcome, so each group counts as one row.
    groups = store.origins.of(numbers[suspects]).groups
    units = np.sum(groups == NO_GROUP) + len(np.unique(groups[groups != NO_GROUP]))
    expected, found = units * (1 - of_usual).sum(), units * events[suspects].mean()
    is_plausible = found > _MAX_EVENTS * expected or pdtr(found, expected) > _MAX_P_VALUE
    return None if is_plausible else Maturity(int(since), _CAUSE)
