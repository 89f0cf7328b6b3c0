"""The promotion gate: a frozen challenger against the champion, on later rows, row by row."""

from dataclasses import replace

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.model.model import Model
from calibayes.monitor.step.evidence import LARGEST_LOSS, alarm_level, log_wealth, losses
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.state import FEWEST_ROWS, Baseline, LabelledRows, Memory, Trial, Verdict

_PATIENCE = 5  # times the rows that a challenger was fitted on
_MOST_PATIENCE = 20_000  # rows
_NOT_WORTH_IT = 0.2  # of the tolerance


def start_trial(
    memory: Memory, calibrator: Model, after: int, rows: int, normal: Baseline | None = None
) -> Memory:
    """Put one on trial that saw so many `rows`, up to those of the check `after`."""
    attempt = memory.attempts + 1
    trial = Trial(calibrator, after, rows, attempt, normal, None if normal else memory.checks)
    return replace(memory, attempts=attempt, trial=trial)


def judge_challenger(
    trial: Trial, memory: Memory, new: LabelledRows, rival: Floats | None, found: Findings
) -> tuple[Trial, Verdict]:
    """`rival` has another network's logits for the same rows, or NaN where it has none.

    The k-th attempt gets 1 / (k (k + 1)) of the budget, which sums to all of it.

    A refit is judged only on rows that it could have served, and must keep winning for longer than
    labels take to come. Otherwise it would win on a change that is over by the time it serves.
    """
    name = "new calibrator" if trial.normal is None else "retrained model"
    if trial.normal is None and memory.changed_at > trial.after and not memory.is_shifted:
        found.add("The scores are back to normal, so the new calibrator is rejected.")
        return trial, "rejected"
    is_later, is_ripe = new.arrived > max(trial.after, trial.started or 0), True
    if trial.started is not None:
        latest = int(new.arrived.max(initial=0))
        is_ripe = latest - trial.started > max(1, memory.checks - latest)
    trial = replace(trial, later_rows=trial.later_rows + int(is_later.sum()))
    is_over = is_ripe and trial.later_rows >= min(_PATIENCE * trial.seen_rows, _MOST_PATIENCE)
    logits = new.logits if trial.normal is None else rival
    logits = np.full_like(new.logits, np.nan) if logits is None else logits
    if (usable := is_later & ~np.isnan(logits).any(axis=1)).any():
        rows, probs = new.take(usable), trial.calibrator.predict(logits[usable])
        gains = losses(rows.served, rows.labels) - losses(probs, rows.labels)
        is_ripe = is_ripe and (trial.started is None or gains.sum() > 0)
        trial = replace(
            trial,
            evidence=trial.evidence + log_wealth(gains, LARGEST_LOSS),
            sums=trial.sums + np.array([len(gains), gains.sum(), gains @ gains]),
        )
    if not (count := trial.sums[0]) and is_over:
        found.add(f"The {name} is rejected, because no labelled images came to judge it.")
        return trial, "rejected"
    if not count:
        found.add(f"The {name} is on trial, and waits for the labels of newer rows.")
        return trial, "waiting"

    gain, square = trial.sums[1:] / count
    policy, most = memory.policy, gain + 2 * np.sqrt(max(square - gain**2, 0) / count)
    proof = alarm_level(trial.evidence, trial.attempt * (trial.attempt + 1) / policy.false_alarms)
    is_futile = count >= 2 * FEWEST_ROWS and most < _NOT_WORTH_IT * memory.tolerance
    undecided: Verdict = "rejected" if is_over or is_futile else "waiting"
    verdict: Verdict = "promoted" if proof >= 1 and is_ripe else undecided
    outcome = {"promoted": "takes over", "rejected": "is rejected", "waiting": "stays on trial"}
    certainty = "which is proven" if proof >= 1 else "which could still be chance"
    found.add(
        f"The {name} {outcome[verdict]}. On {count:,.0f} later rows its loss is {abs(gain):.3f} "
        f"{f'lower than that of the champion, {certainty}' if gain > 0 else 'higher'}."
        f"{' It has yet to show that this lasts.' if proof >= 1 and not is_ripe else ''}",
        challenger_rows=count,
        challenger_gain=gain,
        challenger_proof=proof,
    )
    return trial, verdict
