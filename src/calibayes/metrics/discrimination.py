"""Whether scores tell the classes apart. Only their order counts, so no calibrator mends this."""

from typing import NamedTuple, Self

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows, TopClass
from calibayes.metrics.bootstrap import Interval, share_interval
from calibayes.metrics.events import Events
from calibayes.metrics.rows import Deferred

_MOST_NUMBERS = 2**20  # to rank, with more than two classes


class Skill(NamedTuple):
    """0.5 is chance, and 1 is perfect. The standard error is that near chance."""

    value: float
    error: float

    @classmethod
    def of_rows(cls, terms: Floats) -> Self:
        return cls(0.5 + float(terms.mean()), float(terms.std() / np.sqrt(len(terms))))


def skill_of_event(events: Events) -> Skill:
    """The AUC."""
    rate = float(events.happened.mean())
    terms = (events.happened - rate) * _centred_ranks(events.log_odds)
    return Skill.of_rows(terms / max(rate * (1 - rate), 1e-12))


def skill_of_classes(data: Rows | Deferred) -> Skill:
    """Each class's AUC against the rest, averaged by the classes' shares of the labels."""
    rows: Indices | slice = slice(None)
    if len(data) * len(data.classes) > _MOST_NUMBERS:
        count = max(_MOST_NUMBERS // len(data.classes), min(len(data), 200))
        rows = np.random.default_rng(0).choice(len(data), count, replace=False)
    data = data.take(rows)
    probs, terms = data.probabilities, np.zeros(len(data))
    for label in np.unique(data.labels):
        share = np.mean(is_label := data.labels == label)
        terms += (is_label - share) * _centred_ranks(probs[:, label]) / max(1 - share, 1e-12)
    return Skill.of_rows(terms)


def skill_of_top_class(data: TopClass) -> Skill:
    """(1 + Cohen's kappa) / 2, which is on the AUC's scale."""
    true, said = (
        np.bincount(each, minlength=len(data.classes)) / len(each)
        for each in (data.labels, data.predicted)
    )
    chance = float(true @ said)
    terms = (data.labels == data.predicted) - said[data.labels] - true[data.predicted] + chance
    return Skill.of_rows(terms / 2 / max(1 - chance, 1e-12))


def auc_and_precision(events: Events) -> tuple[Interval | None, Interval | None]:
    """The AUC and the average precision, or None if all rows have one outcome.

    Each interval is that of a share. The AUC's has DeLong's variance, and the precision's as many
    trials as there are events (Boyd, Eng and Page, "Area under the Precision-Recall Curve").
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
    """From -0.5 to 0.5. Ties share their mean rank."""
    sizes = np.bincount(index := _tie_groups(scores))
    return np.asarray(((sizes.cumsum() - sizes / 2) / len(scores) - 0.5)[index])
