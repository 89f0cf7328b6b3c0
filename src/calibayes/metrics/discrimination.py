"""Discrimination: how well scores separate the classes.

These metrics depend only on the order of the scores, so calibration cannot improve them.
"""

from typing import NamedTuple, Self

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.sampling import Sampling
from calibayes.metrics.bootstrap import Interval, share_interval
from calibayes.metrics.events import Events
from calibayes.metrics.rows import AnyPredictions

_MAX_SCORES = 2**20  # With more multi-class scores than this, the AUC uses a sample of the rows.


class Skill(NamedTuple):
    """Discrimination on the scale of the AUC, where 0.5 is chance and 1 is perfect.

    `error` is the standard error, which is accurate for values near chance.
    """

    value: float
    error: float

    @classmethod
    def of_rows(cls, terms: Floats, sampling: Sampling) -> Self:
        """Return an AUC-like score and its standard error, from each row's term above 0.5."""
        return cls(0.5 + sampling.mean(terms), sampling.standard_error(terms))


def skill_of_event(events: Events) -> Skill:
    """Return the area under the ROC curve (AUC) of a yes/no event."""
    rate = events.sampling.mean(events.happened)
    terms = (events.happened - rate) * _centred_ranks(events.ties, events.sampling)
    return Skill.of_rows(terms / max(rate * (1 - rate), 1e-12), events.sampling)


def skill_of_classes(data: AnyPredictions) -> Skill:
    """Return the one-vs-rest AUC of each class, averaged with the class frequencies as weights."""
    rows: Indices | slice = slice(None)
    if len(data) * len(data.classes) > _MAX_SCORES:
        count = max(_MAX_SCORES // len(data.classes), min(len(data), 200))
        rows = np.random.default_rng(0).choice(len(data), count, replace=False)
    data = data.take(rows)
    probs, terms = data.probabilities, np.zeros(len(data))
    for label in np.unique(data.labels):
        share = data.sampling.mean(is_label := data.labels == label)
        ranks = _centred_ranks(np.unique(probs[:, label], return_inverse=True)[1], data.sampling)
        terms += (is_label - share) * ranks / max(1 - share, 1e-12)
    return Skill.of_rows(terms, data.sampling)


def auc_and_precision(events: Events) -> tuple[Interval | None, Interval | None]:
    """Return the AUC and the average precision, or None twice if all rows have the same outcome.

    Both 95% intervals are binomial intervals. For the AUC, the number of trials is chosen to match
    DeLong's variance. For the average precision, it is the number of events (Boyd, Eng and Page,
    "Area under the Precision-Recall Curve"). Both numbers are divided by their design effects.
    """
    index, sampling, happened = events.ties, events.sampling, events.happened
    hits, misses = _counts_by_score(events)
    positives, negatives = float(hits.sum()), float(misses.sum())
    if not positives or not negatives:
        return None, None
    auc, misses_below, hits_above = _placements(hits, misses)
    variance = hits @ (misses_below - auc) ** 2 / positives**2
    variance += misses @ (hits_above - auc) ** 2 / negatives**2
    trials = float(auc * (1 - auc) / variance) if variance > 1e-15 else min(positives, negatives)

    flagged = (hits + misses)[::-1].cumsum()[::-1]
    precisions = hits[::-1].cumsum()[::-1] / flagged
    precision = min(1, float(hits @ precisions / positives))

    def effect(of_hit: Floats, of_miss: Floats) -> float:
        """Return a statistic's design effect, from the influence of an event and of another row."""
        if sampling.is_independent:
            return 1
        influence = np.where(happened, of_hit[index], of_miss[index])
        return sampling.design_effect(influence) * sampling.widening

    ranking = effect((misses_below - auc) / positives, (hits_above - auc) / negatives)
    of_auc = share_interval(auc, min(trials, positives * negatives) / ranking)
    rises, falls = ((hits * each / flagged).cumsum() for each in (1 - precisions, precisions))
    positives /= effect(precisions - precision + rises, -falls)
    if len(hits) == 1:
        of_auc = Interval(auc, auc, auc)
    return of_auc, share_interval(precision, positives)


def auc_influence(events: Events) -> tuple[float, Floats]:
    """Return the AUC of rows with both outcomes, and its derivative by each row's weight.

    The differences between two models' derivatives give the paired test of DeLong, DeLong and
    Clarke-Pearson, "Comparing the Areas under Two or More Correlated Receiver Operating
    Characteristic Curves".
    """
    hits, misses = _counts_by_score(events)
    auc, misses_below, hits_above = _placements(hits, misses)
    of_hit, of_miss = (misses_below - auc) / hits.sum(), (hits_above - auc) / misses.sum()
    return auc, np.where(events.happened, of_hit[events.ties], of_miss[events.ties])


def _counts_by_score(events: Events) -> list[Floats]:
    """Return the weights of the rows with and without the event, at each distinct score."""
    outcomes = events.happened, 1 - events.happened
    return [np.bincount(events.ties, events.sampling.weights * x).astype(float) for x in outcomes]


def _placements(hits: Floats, misses: Floats) -> tuple[float, Floats, Floats]:
    """Return the AUC, and at each score the shares of non-events below it and events above it."""
    misses_below = (misses.cumsum() - misses / 2) / misses.sum()
    hits_above = 1 - (hits.cumsum() - hits / 2) / hits.sum()
    return float(np.clip(hits @ misses_below / hits.sum(), 0, 1)), misses_below, hits_above


def _centred_ranks(index: Indices, sampling: Sampling) -> Floats:
    """Scale ranks among the distinct scores to (-0.5, 0.5). Ties share their mean rank."""
    sizes = np.bincount(index, sampling.weights)
    return np.asarray(((sizes.cumsum() - sizes / 2) / sampling.total - 0.5)[index])
