"""The tests: of the outputs, which need no labels, and of the loss."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri

from calibayes.calibrators.predicting import predict_logits
from calibayes.calibrators.priors import reweight
from calibayes.predictions import Floats, Indices
from calibayes.shift import outputs
from calibayes.shift.evidence import LARGEST_LOSS, alarm_level, losses, update_change_evidence
from calibayes.shift.fits import shadow_losses
from calibayes.shift.state import FEWEST_ROWS, LabelledRows, Memory, most_rows, subsample

_ROWS_FOR_THE_SHADOW = 1000
_CLEAR_STEP = 3.5  # standard errors


@dataclass
class Findings:
    """What one check has to say so far."""

    evidence: dict[str, float] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)

    def add(self, reason: str | None = None, **evidence: float) -> None:
        self.evidence |= {name: float(value) for name, value in evidence.items()}
        self.reasons += [reason] if reason else []


def watch_outputs(memory: Memory, logits: Floats, found: Findings) -> Memory:
    """Compare the new rows with the recent ones, and then the recent ones with the reference.

    Checks share rows, so their evidence is not multiplied. Each test has its part of the budget.
    """
    new = np.concatenate([memory.waiting, logits])
    if len(new) < FEWEST_ROWS:
        found.add(f"Testing the outputs takes {FEWEST_ROWS} new rows, and there are {len(new)}.")
        return replace(memory, waiting=new)
    new, recent, level = subsample(new), memory.recent, 1 / memory.policy.threshold / 2
    is_break = len(recent) > 0 and outputs.p_value(recent, new) < level
    recent = new if is_break else np.concatenate([recent, new])[-most_rows(new) :]
    p_value = max(outputs.p_value(memory.normal.logits, recent), 1e-300)
    is_shifted = p_value < level
    verb = "differ" if is_shifted else "do not differ"
    found.add(
        f"The outputs of the last {len(recent):,} rows {verb} from the reference: "
        f"p = {p_value:.1g}, and an alarm takes {level:.1g}.",
        outputs_p_value=p_value,
        outputs_alarm=np.log(p_value) / np.log(level) + 0,
    )
    if is_break:
        memory = replace(memory, changed_at=memory.checks, corrected_rows=0, refit_rows=0)
    return replace(memory, waiting=new[:0], recent=recent, is_shifted=is_shifted)


def served_rows(memory: Memory, logits: Floats, labels: Indices, arrived: Indices) -> LabelledRows:
    """With the champion's probabilities, under the correction that held when each row was new."""
    served = predict_logits(memory.calibrator, logits)
    for check in np.unique(arrived):
        if (weights := memory.weights_before(check)) is not None:
            served[arrived == check] = reweight(served[arrived == check], weights)
    return LabelledRows(logits, labels, arrived, served)


def watch_loss(memory: Memory, new: LabelledRows) -> Memory:
    """Bet that the loss exceeds the baseline's by the tolerance, and that it so exceeds a shadow's.

    The second compares row by row, and so needs far fewer labels.
    """
    if not len(new):
        return memory
    policy, own, limit = memory.policy, losses(new.served, new.labels), loss_limit(memory)
    of_loss = update_change_evidence(memory.loss_evidence, own - limit, limit, policy.threshold)
    of_shadow = memory.shadow_evidence
    if len(earlier := memory.labelled.take(slice(-_ROWS_FOR_THE_SHADOW, None))) >= FEWEST_ROWS:
        excess = own - shadow_losses(earlier, new) - policy.tolerance
        reach = LARGEST_LOSS + policy.tolerance
        of_shadow = update_change_evidence(of_shadow, excess, reach, policy.threshold)
    labelled = memory.labelled.latest_with(new)
    return replace(memory, loss_evidence=of_loss, shadow_evidence=of_shadow, labelled=labelled)


def loss_limit(memory: Memory) -> float:
    """The most that the baseline's loss could be, plus the tolerance."""
    normal, policy = memory.normal, memory.policy
    return float(normal.loss - ndtri(policy.share) * normal.error + policy.tolerance)


def alarms(memory: Memory) -> tuple[float, float]:
    """How far the tests of the loss and of the shadow have come. From 1, each is an alarm."""
    threshold = memory.policy.threshold
    of_loss = alarm_level(memory.loss_evidence, threshold)
    return of_loss, alarm_level(memory.shadow_evidence, threshold)


def most_excess(memory: Memory) -> float | None:
    """An upper bound on the loss above the baseline's, on the rows since the outputs changed."""
    rows = memory.labelled.take(memory.labelled.arrived >= memory.changed_at)
    if len(rows) < FEWEST_ROWS:
        return None
    own = losses(rows.served, rows.labels)
    error = np.hypot(own.std() / np.sqrt(len(own)), memory.normal.error)
    return float(own.mean() - memory.normal.loss - ndtri(memory.policy.false_alarms) * error)


def onset(memory: Memory) -> int:
    """The check from which rows are like today's: the last change of the outputs or of the loss.

    The rows are cut where the loss before and after differs most, for as long as that is clear.
    """
    start = memory.changed_at
    while len(rows := memory.labelled.take(memory.labelled.arrived >= start)) >= 2 * FEWEST_ROWS:
        own = losses(rows.served, rows.labels)
        checks, before = np.unique(rows.arrived, return_index=True)
        after = len(rows) - before
        steps = np.append(0, (own - own.mean()).cumsum())[before]
        sizes = np.abs(steps) / np.sqrt(np.maximum(before * after, 1) / len(rows))
        sizes[np.minimum(before, after) < FEWEST_ROWS] = 0
        if not sizes.max() > _CLEAR_STEP * own.std() + 1e-9:
            break
        start = int(checks[sizes.argmax()])
    return start
