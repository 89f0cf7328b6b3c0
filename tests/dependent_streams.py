"""Simulated two-class streams whose log-odds are calibrated, although the rows are dependent."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, logit, ndtr

import calibayes as cb

RATE, GAP = 0.2, 1.5  # The share of events, and the distance between the classes' mean scores.


class Stream(NamedTuple):
    log_odds: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None

    def take(self, rows):
        return Stream(*(None if each is None else each[rows] for each in self))

    @property
    def arguments(self):
        return {"sample_weight": self.weights, "groups": self.groups}


def _log_odds(labels, noise):
    return logit(RATE) + GAP * (GAP * (labels - 0.5) + noise)


def people(rows, random, each=1, *, same_scores=False, named=False, spread=0):
    """Return `each` rows a person, which share a label and lie up to `spread` rows apart."""
    person = np.arange(rows) // each
    labels = (random.random(rows) < RATE).astype(int)[person]
    noise = random.normal(size=rows)
    log_odds = _log_odds(labels, noise[person] if same_scores else noise)
    order = np.argsort(np.arange(rows) + spread * random.random(rows))
    return Stream(log_odds, labels, person if named else None).take(order)


def series(rows, random, of_labels=0.0, of_scores=0.0):
    """Return rows with an AR(1) process behind the labels and another behind the scores."""

    def process(correlation):
        shocks = random.normal(size=rows)
        shocks[1:] *= np.sqrt(1 - correlation**2)
        return lfilter([1], [1, -correlation], shocks)

    log_odds = -1.8 + GAP * process(of_scores)
    return Stream(log_odds, (ndtr(process(of_labels)) < expit(log_odds)).astype(int))


def down_sampled(rows, random):
    """Return all events and a tenth of the other rows, which have the weight 10."""
    full = people(10 * rows, random)
    kept = full.take((full.labels == 1) | (random.random(10 * rows) < 0.1)).take(slice(rows))
    return kept._replace(weights=np.where(kept.labels, 1.0, 10.0))


def survey(rows, random):
    """Return independent rows with skewed weights of about 1,000."""
    return people(rows, random)._replace(weights=np.round(1000 * random.lognormal(size=rows)) + 1)


def monitored(stream, reference, window, estimator=None, **settings):
    """Yield each window's state and check. A window's labels arrive with the next window."""
    first, late = stream.take(slice(reference)), None
    fitted = (estimator or cb.VectorScaling()).fit(*first[:2], **first.arguments)
    state = cb.shift.start(fitted, *first[:2], **first.arguments, **settings)
    for start in range(reference, len(stream.labels), window):
        rows = stream.take(slice(start, start + window))
        state, check = cb.shift.step(state, rows.log_odds, late, **rows.arguments)
        late = cb.shift.Labelled(*rows[:2], check.number, **rows.arguments)
        yield state, check


def has_alarm(check):
    """Return whether any test of a check has an alarm, including the test of the scores."""
    alarms = [value for name, value in check.evidence.items() if name.endswith("_alarm")]
    return check.status == "harmful" or max(alarms) >= 1
