"""Holding labels back until they are known to be a representative sample of their batches.

Events are often labelled first, and reviewers tend to label the rows with high scores. If such
labels were treated as a random sample, they would raise false alarms and bias the repairs. The
labels of a batch are used once the batch is complete, or once they pass the test in `fairness`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.monitor.step.baseline import Context
from calibayes.monitor.step.batches import Batches
from calibayes.monitor.step.fairness import Sample, casts_doubt, end_of_bias, is_representative
from calibayes.monitor.step.forecasts import MISS_RATE
from calibayes.monitor.step.labelled import LabelledRows, Labels, Mask, count_events, count_known
from calibayes.storage.tree import Stored

TESTED_BATCHES, _TESTED_ROWS = 12, 2000  # At least so many batches and rows are tested together.

_MAX_ROWS, _MAX_NUMBERS = 50_000, 1_000_000
_MAX_MISSING = 0.1  # A complete batch lacks labels for at most this share of the rarest class.
_OUTDATING_LABELS = 500  # Waiting labels are outdated once so many later labels are in use.
_STRAGGLER_DEVIATIONS = 3  # Chance may raise a class's count by so many standard deviations.
_SHARES_OF_FULLEST = 0, 0.8, 0.95  # Batches this fully labelled, relative to the best, are pooled.
_DISCOUNT = 0.95  # Using a partly labelled batch multiplies earlier batches' weights by this.


@dataclass(frozen=True)
class WaitingLabels(Stored):
    """The labelled rows that are held back, and the evidence on how rows are chosen for labels."""

    rows: LabelledRows
    batches: Batches
    used: Floats  # (8, C + 1), the discounted `Sample` of the partial batches that were used.

    @property
    def latest(self) -> LabelledRows:
        """The held-back labelled rows of the latest batches, unless newer labels supersede them."""
        used = self.batches.rows - self.batches.unused
        later = self.batches.lookup(used.sum() - used.cumsum(), self.rows.arrived)
        return self.rows.take(_is_latest(self.rows.arrived, ~(later >= _OUTDATING_LABELS)))

    def admit(
        self, context: Context, new: LabelledRows
    ) -> tuple[Self, LabelledRows, Indices, bool]:
        """Add new labels to the held-back ones, and return those that seem unbiased enough to use.

        Return the new state, the released rows, each released row's position in `new` (or
        `len(new)` if it has waited), and whether the partial batches used so far are now in doubt.
        """
        random, task = np.random.default_rng(context.checks), context.calibrator.task
        is_kept = random.random(len(new)) < self._kept_shares(new.arrived)
        rows = new.take(is_kept).followed_by(self.rows)
        positions = np.append(np.flatnonzero(is_kept), np.full(len(self.rows), len(new)))
        counts = self.batches.waiting + self.batches.count(new.arrived)
        batches = replace(self.batches, waiting=counts)

        unused, waiting = (batches.group_sums(x, rows.arrived) for x in (batches.unused, counts))
        whole = waiting * _lowest_known_shares(rows.labels, batches.groups(rows.arrived))
        is_used = unused - whole <= max_missing_share(context) * unused
        earlier, summed, is_in_doubt = Sample(*self.used), self.used, False
        for pool in _pools(batches, rows, ~is_used, waiting / np.maximum(unused, 1)):
            if is_representative(sample := batches.sample(rows.take(pool)), earlier, task):
                # After a drift, the rows from before the drift would only dilute the evidence.
                is_drift = sample.has_other_counts and not earlier.has_other_counts
                summed, is_used = (not is_drift) * _DISCOUNT * summed + sample, is_used | pool
                break
            if is_in_doubt := casts_doubt(sample, earlier, task):
                summed = 0 * summed
                break
        used, held, positions = rows.take(is_used), rows.take(~is_used), positions[is_used]
        if len(held) > (limit := min(_MAX_ROWS, _MAX_NUMBERS // rows.plain.shape[1])):
            held = held.take(random.random(len(held)) < limit / len(held))
        # The state may keep only a part of a batch, which must not be the labels that came first.
        order = random.permutation(len(used)) if (positions == len(new)).any() else slice(None)
        after = type(self)(held, batches.without(used), summed)
        return after, used.take(order), positions[order], is_in_doubt

    def are_stragglers(self, context: Context, before: Batches, used: LabelledRows) -> Mask:
        """Return which rows are the last few to be labelled in batches whose labels are in use.

        Such rows may all be of one class, as late chargebacks are, and would raise an alarm on
        their own. They count as stragglers only if no class has enough of them to put the batch's
        count of that class clearly beyond the tolerance.
        """
        columns = before.rows, before.unused, self.batches.unused
        size, was_unused, unused = (before.group_sums(each, used.arrived) for each in columns)
        is_last = (was_unused <= size / 2) & (unused <= _MAX_MISSING * was_unused)
        groups, excess = before.groups(used.arrived), context.settings.tolerated_odds_ratio - 1
        totals = before.group_sums(before.weights, used.arrived)
        for rows in groups == np.unique(groups[is_last])[:, None]:
            usual, last = context.baseline.skill.shares * totals[rows][0], used.take(rows)
            deviations = np.sqrt(usual * last.weights.sum() / last.size)
            limits = excess * usual + _STRAGGLER_DEVIATIONS * deviations
            is_last[rows] = (count_events(last.events[1], len(usual), last.weights) <= limits).all()
        return is_last

    def _kept_shares(self, checks: Indices) -> Floats:
        """Return the share of each batch's held-back labels that the monitor had room to keep.

        A batch's later labels are subsampled to the same share, or they would outweigh the first.
        """
        waiting, held = self.batches.waiting, self.batches.count(self.rows.arrived)
        shares = np.where(waiting > 0, held / np.maximum(waiting, 1), 1)
        return np.nan_to_num(self.batches.lookup(shares, checks), nan=1)


def max_missing_share(context: Context) -> float:
    """Return the share of its rows that may lack a label in a batch that counts as complete."""
    if context.has_forecasts:
        return _MAX_MISSING * MISS_RATE
    outcomes = context.calibrator.task.distributions(context.baseline.skill.shares[None])
    return float(_MAX_MISSING * outcomes.min())


def _lowest_known_shares(labels: Labels, groups: Indices) -> Floats:
    """Return for each multi-label row the lowest share of known values of a label in its group."""
    shares = np.ones(len(labels))
    for group in np.unique(groups[np.nonzero(np.isnan(labels))[0]]):
        rows = groups == group
        shares[rows] = count_known(labels[rows]).min() / rows.sum()
    return shares


def _pools(batches: Batches, rows: LabelledRows, is_waiting: Mask, shares: Floats) -> list[Mask]:
    """Return the subsets of held-back labelled rows to test for selection bias, in order.

    If a bias has ended, the rows after it come first, because the biased labels would hold them
    back forever. Then come the latest rows, and then the rows of the most fully labelled batches,
    because with late labels the older batches may be representative while the newest are not.
    """
    is_latest, shares = _is_latest(rows.arrived, is_waiting), np.nan_to_num(shares)
    samples = batches.samples(rows.take(is_latest))
    fullest = shares.max(initial=0, where=is_waiting)
    end = end_of_bias(list(samples.values()))
    after_bias = [] if end is None else [is_latest & (rows.arrived >= list(samples)[end])]
    pools = (is_waiting & (shares >= each * fullest) for each in _SHARES_OF_FULLEST)
    return after_bias + [_is_latest(rows.arrived, each) for each in pools if each.any()]


def _is_latest(arrived: Indices, among: Mask) -> Mask:
    """Return which rows marked by `among` are recent enough for the test of label bias."""
    checks, sizes = (each[::-1] for each in np.unique(arrived[among], return_counts=True))
    count = max(TESTED_BATCHES, int(np.searchsorted(sizes.cumsum(), _TESTED_ROWS)) + 1)
    return among & np.isin(arrived, checks[:count])
