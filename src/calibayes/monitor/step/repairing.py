"""Cheap repairs of the champion, each served as far as its record supports.

A repair is scored on a window as it stood when that window came, so before it saw those labels.
Doing nothing is one of them, and is what the others have to beat.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.special import rel_entr

from calibayes.adapt.priors import can_tell_a_new_mix, estimate_adaptation
from calibayes.adapt.repairs import (
    BIASES,
    INPUT_SCALE,
    SCALE,
    SHARE,
    each_repair,
    mix_repairs,
    repaired,
)
from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, Indices, reweight
from calibayes.monitor.step import mixing
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.state import Action, LabelledRows, Memory, Repairs

#: The rows of a table of candidates. `state.CANDIDATES` counts them.
NOTHING, PRIORS, RESCALED, FORMER, HEADS, SOFTENED = 0, 1, 2, 3, (4, 5, 6), 7

_HALF_LIVES = (1, 4, 16)  # of each head's rows, in windows
_LEAST_WEIGHT = 0.03  # of a row that is worth fitting on, or keeping the record of
_MOST_RECORDS, _MOST_HISTORY = 50_000, 100
_LEAST_SHARE = 0.001
_WORTH_A_CHANGE = 0.02  # of the tolerance, in expected gain
_ROWS_TO_COMPARE, _ROWS_TO_SOFTEN_BY = 500, 1000
_PRIORS_DISCOUNT = 0.7
_MIMIC_WEIGHT = 10.0  # of a row, so that the ridge does not hold that head back


def served_rows(memory: Memory, logits: Floats, labels: Indices, arrived: Indices) -> LabelledRows:
    """With the probabilities that were served when each row was new."""
    plain = memory.calibrator.predict(logits)
    served = plain.copy()
    for check in np.unique(arrived):
        rows, table = arrived == check, memory.repairs_before(check).served
        served[rows] = repaired(memory.calibrator, table).finish(plain[rows], logits[rows])
    return LabelledRows(logits, labels, arrived, served, plain)


def keep_records(memory: Memory, new: LabelledRows, waited: Collection[int] = ()) -> Memory:
    """Add the probability that each candidate gave each of these labels.

    The batches of the checks in `waited` were held back for their last labels. The latest
    candidates have not seen those labels either, and are scored on them, unless the scores have
    changed since. Otherwise a repair would take twice as long as the labels take to mature.
    """
    records, arrived = [memory.records], [memory.recorded_at]
    for check in np.unique(new.arrived):
        is_current = check in waited and check >= memory.changed_at
        table = memory.repairs_before(memory.checks if is_current else check).candidates
        rows = new.take(new.arrived == check)
        answers = each_repair(memory.calibrator, table, rows.logits, rows.plain)
        records.append(np.stack([each[np.arange(len(rows)), rows.labels] for each in answers], 1))
        arrived.append(rows.arrived)
    every, when = np.concatenate(records).clip(PROBABILITY_FLOOR), np.concatenate(arrived)
    latest = np.argsort(when, kind="stable")[-_MOST_RECORDS:]
    kept = latest[mixing.DISCOUNT ** mixing.ages(when[latest]) >= _LEAST_WEIGHT]
    return replace(memory, records=every[kept], recorded_at=when[kept])


def repair(memory: Memory, has_labels: bool, found: Findings) -> tuple[Memory, Action]:
    """Renew the candidates, and serve the mixture that they have earned."""
    last = memory.repairs[-1]
    candidates, uses_priors = last.candidates.copy(), last.uses_priors
    has_outputs = "outputs_p_value" in found.evidence
    if has_outputs:
        memory, candidates[PRIORS, BIASES], uses_priors = _estimate_priors(memory, found)
        candidates[RESCALED, INPUT_SCALE] = _input_scale(memory)
    if has_outputs and (response := memory.normal.response):
        latest = memory.recent[-_ROWS_TO_SOFTEN_BY:]
        probs = memory.calibrator.predict(latest)
        [candidates[SOFTENED]], _ = response.correct(latest, probs, hedged=False)
    if has_labels:
        _fit_heads(memory.labelled, candidates)
    if not has_outputs and not has_labels:
        return memory, "nothing"

    default = PRIORS if uses_priors else NOTHING
    candidates[:, SHARE] = mixing.earned_shares(memory.records, memory.recorded_at, default)
    proposed = _simplified(candidates)
    is_new = _differs(memory, proposed, last.served)
    now = Repairs(memory.checks, candidates, proposed if is_new else last.served, uses_priors)
    memory = replace(memory, repairs=[*memory.repairs[-_MOST_HISTORY:], now])
    if not is_new:
        return memory, "nothing"
    found.add(_describe(candidates) if proposed is not None else "The repairs were withdrawn.")
    is_of_priors = any(
        each.uses_priors and each.candidates[PRIORS, SHARE] > 0.5 for each in (last, now)
    )
    action: Action = "correct priors" if is_of_priors else "repair"
    return replace(memory, repaired_at=memory.checks), action


def with_way_back(new: Memory, old: Memory) -> Memory:
    """After a refit's promotion: a candidate that mimics the first calibrator, should the change
    pass. It is a head, fitted to labels that are drawn from that calibrator's probabilities.
    """
    logits, former = old.normal.logits, old.repairs[-1].candidates[[FORMER]]
    [first] = each_repair(old.calibrator, former, logits, old.calibrator.predict(logits))
    labels = mixing.draw_labels(first)
    candidates, weights = new.repairs[0].candidates.copy(), np.full(len(labels), _MIMIC_WEIGHT)
    head = candidates[FORMER, SCALE:]
    head[:] = mixing.fit_head(new.calibrator.predict(logits), labels, weights, head)
    return replace(new, repairs=[replace(new.repairs[0], candidates=candidates)])


def repair_share(memory: Memory) -> float:
    table = memory.repairs[-1].served
    return 0 if table is None else float(table[_changes(table), SHARE].sum())


def _estimate_priors(memory: Memory, found: Findings) -> tuple[Memory, Floats, bool]:
    """The biases of a new mix of classes, and whether they may be served with no labels."""
    source, policy = memory.calibrator.class_mix, memory.policy
    assert source  # `prepare_champion` or a fit made it
    biases, old = 0 * source.priors, memory.repairs[-1].candidates[PRIORS, BIASES]
    if policy.priors == "never" or not (memory.is_shifted or old.any()):
        return replace(memory, priors_gain=_PRIORS_DISCOUNT * memory.priors_gain), biases, False
    probs = memory.calibrator.predict(memory.recent)
    outcome = estimate_adaptation(source, probs, memory.recent)
    if is_moved := memory.is_shifted and outcome.applied:
        biases = np.log(np.maximum(outcome.priors / source.priors, PROBABILITY_FLOOR))

    # What the last estimate gains, if the latest is right. A mix that keeps jumping loses by it.
    truth, guess = (reweight(probs, np.exp(each)) for each in (biases, old))
    gain = float((rel_entr(truth, probs) - rel_entr(truth, guess)).sum(axis=1).mean())
    memory = replace(memory, priors_gain=_PRIORS_DISCOUNT * memory.priors_gain + gain)
    if not is_moved:
        found.add(outcome.reason if outcome.refused and memory.is_shifted else None)
        return memory, biases, False
    doubt = None
    if policy.priors == "auto" and not can_tell_a_new_mix(source):
        doubt = "other drift would look the same"
    elif policy.priors == "auto" and memory.priors_gain < -memory.tolerance / 5:
        doubt = "the mix keeps changing"
    moved = np.abs(outcome.priors - source.priors).sum() / 2
    unless = f" That is not corrected without labels, since {doubt}." if doubt else ""
    found.add(f"The mix of classes seems to have moved by {moved:.1%}.{unless}", mix_moved=moved)
    return memory, biases, not doubt


def _input_scale(memory: Memory) -> float:
    """What gives shifted logits the reference's spread. A calibrator's bends then fit again."""
    if not memory.is_shifted:
        return 1
    then, now = (
        (each - each.mean(axis=1, keepdims=True)).clip(-1e30, 1e30).std(axis=1).mean()
        for each in (memory.normal.logits, memory.recent)
    )
    return float(np.clip(then / now, 0.01, 100)) if now > 0 else 1


def _fit_heads(rows: LabelledRows, candidates: Floats) -> None:
    ages = mixing.ages(rows.arrived)
    for head, half_life in zip(HEADS, _HALF_LIVES, strict=True):
        weights = 0.5 ** (ages / half_life)
        kept, start = weights >= _LEAST_WEIGHT, candidates[head, SCALE:]
        start[:] = mixing.fit_head(rows.plain[kept], rows.labels[kept], weights[kept], start)


def _changes(table: Floats) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    scales = table[:, [INPUT_SCALE, SCALE]]
    return np.asarray((scales != 1).any(axis=1) | table[:, BIASES].any(axis=1))


def _simplified(candidates: Floats) -> Floats | None:
    """Without those that have no weight to speak of. None if the rest change nothing."""
    table = candidates[candidates[:, SHARE] >= _LEAST_SHARE]
    table[:, SHARE] /= table[:, SHARE].sum()
    return table if _changes(table).any() else None


def _differs(memory: Memory, new: Floats | None, old: Floats | None) -> bool:
    """Whether it is worth a new calibrator, which has to be saved, registered and deployed."""
    if new is None:
        return old is not None
    logits = np.concatenate([memory.labelled.logits, memory.recent])[-_ROWS_TO_COMPARE:]
    if not len(logits):
        return False
    plain = memory.calibrator.predict(logits)
    better, worse = (mix_repairs(memory.calibrator, each, logits, plain) for each in (new, old))
    return bool(rel_entr(better, worse).sum(axis=1).mean() > _WORTH_A_CHANGE * memory.tolerance)


def _describe(candidates: Floats) -> str:
    shares = candidates[:, SHARE] * _changes(candidates)
    parts = {
        "a fit to recent labels": shares[list(HEADS)].sum(),
        "the new mix of classes": shares[PRIORS],
        f"scores rescaled by {candidates[RESCALED, INPUT_SCALE]:.2f}": shares[RESCALED],
        "the first calibrator": shares[FORMER],
        "softening for the shift": shares[SOFTENED],
        "no change": 1 - shares.sum(),
    }
    listed = ", ".join(f"{share:.0%} {name}" for name, share in parts.items() if share >= 0.005)
    return f"The served probabilities are now a blend: {listed}."
