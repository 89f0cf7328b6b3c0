"""Discrimination: how well scores separate the classes.

These metrics depend only on the order of the scores, so calibration cannot improve them.
"""

from typing import NamedTuple, Self

import numpy as np

from calibayes.data.arrays import Floats, Indices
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
    def of_rows(cls, terms: Floats) -> Self:
        """Return an AUC-like score and its standard error, from each row's term above 0.5."""
        return cls(0.5 + float(terms.mean()), float(terms.std() / np.sqrt(len(terms))))


def skill_of_event(events: Events) -> Skill:
    """Return the area under the ROC curve (AUC) of a yes/no event."""
    rate = float(events.happened.mean())
    terms = (events.happened - rate) * _centred_ranks(events.log_odds)
    return Skill.of_rows(terms / max(rate * (1 - rate), 1e-12))


def skill_of_classes(data: AnyPredictions) -> Skill:
    """Return the one-vs-rest AUC of each class, averaged with the class frequencies as weights."""
    rows: Indices | slice = slice(None)
    if len(data) * len(data.classes) > _MAX_SCORES:
        count = max(_MAX_SCORES // len(data.classes), min(len(data), 200))
        rows = np.random.default_rng(0).choice(len(data), count, replace=False)
    data = data.take(rows)
    probs, terms = data.probabilities, np.zeros(len(data))
    for label in np.unique(data.labels):
        share = np.mean(is_label := data.labels == label)
        terms += (is_label - share) * _centred_ranks(probs[:, label]) / max(1 - share, 1e-12)
    return Skill.of_rows(terms)


def skill_of_top_class(labels: Indices, predicted: Indices) -> Skill:
    """Return (1 + Cohen's kappa) / 2 for predicted classes, which has the scale of the AUC."""
    count = max(labels.max(), predicted.max()) + 1
    true, guessed = (np.bincount(each, minlength=count) / len(each) for each in (labels, predicted))
    chance = float(true @ guessed)
    terms = (labels == predicted) - guessed[labels] - true[predicted] + chance
    return Skill.of_rows(terms / 2 / max(1 - chance, 1e-12))


def auc_and_precision(events: Events) -> tuple[Interval | None, Interval | None]:
    """Return the AUC and the average precision, or None twice if all rows have the same outcome.

    Both 95% intervals are binomial intervals. For the AUC, the number of trials is chosen to match
    DeLong's variance. For the average precision, it is the number of events (Boyd, Eng and Page,
    "Area under the Precision-Recall Curve").
    """
    index = _tie_groups(events.log_odds)
    hits, misses = (np.bincount(index, each) for each in (events.happened, 1 - events.happened))
    positives, negatives = float(hits.sum()), float(misses.sum())
    if not positives or not negatives:
        return None, None
    misses_below = (misses.cumsum() - misses / 2) / negatives
    hits_above = 1 - (hits.cumsum() - hits / 2) / positives
    auc = float(np.clip(hits @ misses_below / positives, 0, 1))
    variance = hits @ (misses_below - auc) ** 2 / positives**2
    variance += misses @ (hits_above - auc) ** 2 / negatives**2
    trials = auc * (1 - auc) / variance if variance > 1e-15 else min(positives, negatives)

    precisions = hits[::-1].cumsum() / (hits + misses)[::-1].cumsum()
    precision = min(1, float(hits[::-1] @ precisions / positives))
    of_auc = share_interval(auc, min(trials, positives * negatives))
    if len(hits) == 1:
        of_auc = Interval(auc, auc, auc)
    return of_auc, share_interval(precision, positives)


def _tie_groups(scores: Floats) -> Indices:
    return np.unique(scores, return_inverse=True)[1]


def _centred_ranks(scores: Floats) -> Floats:
    """Return the ranks of the scores, scaled to (-0.5, 0.5). Ties share their mean rank."""
    sizes = np.bincount(index := _tie_groups(scores))
    return np.asarray(((sizes.cumsum() - sizes / 2) / len(scores) - 0.5)[index])
