"""Hold labels back until they are known to be a fair sample of their batches.

Events are often labelled first, and reviewers label the rows with high scores. Taken as a sample,
such labels would raise false alarms and teach the repairs a bias. The labels of a batch are used
once the batch is complete, or once they pass the test in `fairness`.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.monitor.step.fairness import Sample, end_of_bias, features_of, is_fair, is_refuted
from calibayes.monitor.step.state import Batches, LabelledRows, Memory

_Mask: TypeAlias = NDArray[np.bool_]

_MAX_BATCHES, _MAX_BATCH_NUMBERS = 10_000, 200_000  # that the state remembers
_MAX_WAITING_ROWS, _MAX_WAITING_NUMBERS = 50_000, 1_000_000
_MIN_GROUP_ROWS = 100
_MISSING_IF_COMPLETE = 0.1  # The rows that may lack a label, as a share of the rarest class's.
_TESTED_BATCHES, _TESTED_ROWS = 12, 2000  # The latest are tested together, at least this many.
_OUTDATING_LABELS = 500  # of later batches, after which waiting labels no longer show the present
_STRAGGLER_DEVIATIONS = 3  # of a class's count in a batch, that chance may explain
_SHARES_OF_FULLEST = 0, 0.8, 0.95
_DISCOUNT = 0.95  # of the partial batches that were used, at each later use


def add_batch(memory: Memory, logits: Floats) -> Memory:
    """Note the number and the scores of this check's new rows."""
    old = memory.batches
    probs = memory.calibrator.predict(logits) if len(logits) else logits
    sums = _sums(probs)
    kept = slice(-int(np.clip(_MAX_BATCH_NUMBERS // sums.size, 100, _MAX_BATCHES)), None)
    batches = replace(
        old,
        rows=np.append(old.rows, len(logits))[kept],
        unused=np.append(old.unused, len(logits))[kept],
        waiting=np.append(old.waiting, 0)[kept],
        sums=np.concatenate([old.sums, sums[None]])[kept],
    )
    return replace(memory, batches=batches)


def admit_labels(memory: Memory, new: LabelledRows) -> tuple[Memory, LabelledRows, Indices]:
    """Add newly labelled rows to the waiting ones, and take out those that may be used.

    Also return each used row's position in `new`, which is `len(new)` for a row that has waited.
    """
    random = np.random.default_rng(memory.checks)
    is_kept = random.random(len(new)) < _kept_shares(memory, new.arrived)
    rows = new.take(is_kept).followed_by(memory.early)
    origins = np.append(np.flatnonzero(is_kept), np.full(len(memory.early), len(new)))
    batches = memory.batches
    batches = replace(batches, waiting=batches.waiting + _counts(memory, new.arrived))
    memory = replace(memory, batches=batches)

    unused, waiting = (
        of_groups(memory, x, rows.arrived) for x in (batches.unused, batches.waiting)
    )
    rarest = memory.normal.skill.shares.min()
    is_used = unused - waiting <= _MISSING_IF_COMPLETE * rarest * unused
    earlier = Sample(*batches.used)
    pools = _pools(rows.arrived, ~is_used, waiting / np.maximum(unused, 1))
    for pool in [*_since_end_of_bias(memory, rows, ~is_used), *pools]:
        if is_fair(sample := sample_of(memory, rows.take(pool)), earlier):
            # After a drift, the rows from before it would only dilute the evidence.
            is_drift = sample.has_other_counts and not earlier.has_other_counts
            batches = replace(batches, used=(not is_drift) * _DISCOUNT * batches.used + sample)
            is_used |= pool
            break
        if is_refuted(earlier, sample):
            memory = _forget_partial_batches(memory)
            batches = replace(batches, used=0 * batches.used)
            break
    used, early = rows.take(is_used), rows.take(~is_used)
    if len(early) > (most := min(_MAX_WAITING_ROWS, _MAX_WAITING_NUMBERS // rows.plain.shape[1])):
        early = early.take(random.random(len(early)) < most / len(early))
    memory = replace(memory, batches=batches, early=early)
    memory, origins = replace(memory, batches=_without(memory, used)), origins[is_used]
    if (origins == len(new)).any():
        # The state may keep only a part of a batch, which must not be the labels that came first.
        order = random.permutation(len(used))
        used, origins = used.take(order), origins[order]
    return memory, used, origins


def latest_waiting(memory: Memory) -> LabelledRows:
    """Return the waiting rows of the latest batches, unless many later labels are in use."""
    used, arrived = memory.batches.rows - memory.batches.unused, memory.early.arrived
    is_outdated = of_batches(memory, used.sum() - used.cumsum(), arrived) >= _OUTDATING_LABELS
    return memory.early.take(_is_latest(arrived, ~is_outdated))


def are_stragglers(before: Memory, after: Memory, used: LabelledRows) -> _Mask:
    """Return which of the newly used rows are the last few of batches that were already in use.

    They may all be of one class, such as late chargebacks, and would raise an alarm on their own.
    Stragglers are too few in every class to put their batch's count clearly beyond the tolerance.
    """
    size, was_unused, unused = (
        of_groups(before, each, used.arrived)
        for each in (before.batches.rows, before.batches.unused, after.batches.unused)
    )
    _, group = np.unique(group_starts(before, used.arrived), return_inverse=True)
    shares = before.normal.skill.shares
    _, cell, counts = np.unique(
        group * len(shares) + used.labels, return_inverse=True, return_counts=True
    )
    usual = shares[used.labels] * size
    most = (before.policy.events_factor - 1) * usual + _STRAGGLER_DEVIATIONS * np.sqrt(usual)
    is_last = (was_unused <= size / 2) & (unused <= _MISSING_IF_COMPLETE * was_unused)
    return is_last & ~np.isin(group, group[counts[cell] > most])


def sample_of(memory: Memory, rows: LabelledRows) -> Sample:
    """Summarise labelled rows against the unused rows of their groups of batches."""
    return Sample(*sum(_samples(memory, rows).values(), np.zeros_like(memory.batches.used)))


def group_starts(memory: Memory, checks: Indices) -> Indices:
    """Return the first check of each check's group.

    A large batch is a group of its own, and small batches in a row form one. Otherwise a batch of
    a single row would be complete as soon as a biased label for that row arrived.
    """
    starts, positions = _group_positions(memory), _positions(memory, checks)
    first = starts[np.searchsorted(starts, positions.clip(0), side="right") - 1]
    return np.where(positions >= 0, checks - positions + first, checks)


def of_groups(memory: Memory, values: Floats | Indices, checks: Indices) -> Floats:
    """Return the sum of a field of `Batches` over each check's group."""
    starts, totals = _group_positions(memory), np.zeros(values.shape)
    totals[starts] = np.add.reduceat(values, starts)
    return of_batches(memory, totals, group_starts(memory, checks))


def of_batches(memory: Memory, values: Floats | Indices, checks: Indices) -> Floats:
    """Look up the entries of some checks in a field of `Batches`. A forgotten check gets NaN."""
    padded = np.concatenate([np.full((1, *values.shape[1:]), np.nan), values])
    return np.asarray(padded[(_positions(memory, checks) + 1).clip(0)])


def labelled_share(memory: Memory) -> float | None:
    """Return the share of the rows of the latest batches that have a label."""
    batches = memory.batches
    latest = np.flatnonzero(batches.rows)[-_TESTED_BATCHES:]
    missing = (batches.unused - batches.waiting)[latest].clip(0).sum()
    return float(1 - missing / batches.rows[latest].sum()) if len(latest) else None


def _samples(memory: Memory, rows: LabelledRows) -> dict[int, Sample]:
    """Summarise the labelled rows of each group of batches, by the group's first check."""
    groups = group_starts(memory, rows.arrived)
    checks = np.unique(groups)
    sizes = np.nan_to_num(of_groups(memory, memory.batches.unused, checks))
    sums = of_groups(memory, memory.batches.sums, checks)
    return {
        check: Sample.of(rows.plain[groups == check], rows.labels[groups == check], int(size), own)
        for check, size, own in zip(checks.tolist(), sizes, sums, strict=True)
    }


def _since_end_of_bias(memory: Memory, rows: LabelledRows, is_waiting: _Mask) -> list[_Mask]:
    """Return the waiting rows that came after a bias ended, as a pool, if one has ended.

    The biased labels wait for good, and must not hold back the fair ones that follow them.
    """
    is_latest = _is_latest(rows.arrived, is_waiting)
    samples = _samples(memory, rows.take(is_latest))
    position = end_of_bias(list(samples.values()))
    return [] if position is None else [is_latest & (rows.arrived >= list(samples)[position])]


def _forget_partial_batches(memory: Memory) -> Memory:
    """Drop the used labels of incomplete batches, and with them any repair that they earned."""

    def is_kept(arrived: Indices) -> _Mask:
        return ~(of_batches(memory, memory.batches.unused, arrived) > 0)

    has_record = is_kept(memory.recorded_at)
    return replace(
        memory,
        labelled=memory.labelled.take(is_kept(memory.labelled.arrived)),
        records=memory.records[has_record],
        recorded_at=memory.recorded_at[has_record],
    )


def _group_positions(memory: Memory) -> Indices:
    rows = memory.batches.rows
    is_start = np.diff((rows.cumsum() - rows) // _MIN_GROUP_ROWS, prepend=-1) > 0
    return np.flatnonzero(is_start | (rows >= _MIN_GROUP_ROWS))


def _positions(memory: Memory, checks: Indices) -> Indices:
    return checks - memory.checks - 1 + len(memory.batches.rows)


def _counts(memory: Memory, checks: Indices) -> Indices:
    """Count rows by their batch."""
    positions = _positions(memory, checks)
    return np.bincount(positions[positions >= 0], minlength=len(memory.batches.rows))


def _kept_shares(memory: Memory, checks: Indices) -> Floats:
    """Return the share of each batch's waiting labels that the state had room for.

    A batch's later labels are thinned to the same share, or they would outweigh its first ones.
    """
    waiting, held = memory.batches.waiting, _counts(memory, memory.early.arrived)
    shares = np.where(waiting > 0, held / np.maximum(waiting, 1), 1)
    return np.nan_to_num(of_batches(memory, shares, checks), nan=1)


def _is_latest(arrived: Indices, among: _Mask) -> _Mask:
    checks, sizes = (each[::-1] for each in np.unique(arrived[among], return_counts=True))
    count = max(_TESTED_BATCHES, int(np.searchsorted(sizes.cumsum(), _TESTED_ROWS)) + 1)
    return among & np.isin(arrived, checks[:count])


def _pools(arrived: Indices, is_waiting: _Mask, shares: Floats) -> list[_Mask]:
    """Return the sets of rows to test in turn: the latest, and then those of the fullest batches.

    Where some labels come late, the older batches may be a fair sample while the newest are not.
    """
    shares = np.nan_to_num(shares)
    fullest = shares.max(initial=0, where=is_waiting)
    pools = (is_waiting & (shares >= each * fullest) for each in _SHARES_OF_FULLEST)
    return [_is_latest(arrived, each) for each in pools if each.any()]


def _without(memory: Memory, used: LabelledRows) -> Batches:
    """Take the used rows out of their batches, so that later labels are compared with the rest."""
    batches, counts = memory.batches, _counts(memory, used.arrived)
    sums, positions = batches.sums.copy(), _positions(memory, used.arrived)
    for at in np.flatnonzero(counts):
        is_whole = counts[at] == batches.waiting[at]  # Otherwise the rows were thinned.
        sums[at] -= _sums(used.plain[positions == at]) if is_whole else np.nan
    taken = np.where(counts > 0, batches.waiting, 0)
    unused = (batches.unused - taken).clip(0)
    return replace(batches, unused=unused, waiting=batches.waiting - taken, sums=sums)


def _sums(probs: Floats) -> Floats:
    features = features_of(probs)
    return np.stack([features.sum(axis=0), np.square(features).sum(axis=0)])
