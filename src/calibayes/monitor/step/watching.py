"""The tests: of the outputs, which need no labels, and of the labelled rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from calibayes.data.arrays import Floats
from calibayes.monitor.step import outputs, skill
from calibayes.monitor.step.evidence import (
    LARGEST_LOSS,
    alarm_level,
    log_wealth,
    losses,
    update_change_evidence,
)
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.fits import shadow_losses
from calibayes.monitor.step.state import FEWEST_ROWS, LabelledRows, Memory, most_rows, subsample

_ROWS_FOR_THE_SHADOW = 1000
_CLEAR_STEP = 3.5  # standard errors


class Alarms(NamedTuple):
    """How far each test on labels has come. From 1, it is an alarm."""

    loss: float
    shadow: float
    skill: float
    events: float


def watch_outputs(memory: Memory, logits: Floats, found: Findings) -> Memory:
    """Compare the new rows with the recent ones, and then the recent ones with the reference.

    Checks share rows, so their evidence is not multiplied. Each test has its part of the budget.
    """
    new = np.concatenate([memory.waiting, logits])
    if len(new) < FEWEST_ROWS:
        found.add(f"The scores are tested from {FEWEST_ROWS} new rows on. There are {len(new)}.")
        return replace(memory, waiting=new)
    new, recent, level = subsample(new), memory.recent, 1 / memory.policy.threshold / 2
    is_break = len(recent) > 0 and outputs.p_value(recent, new) < level
    recent = new if is_break else np.concatenate([recent, new])[-most_rows(new) :]
    p_value = max(outputs.p_value(memory.normal.logits, recent), 1e-300)
    is_shifted = p_value < level
    verb = "clearly differ from" if is_shifted else "look like"
    found.add(
        f"The scores of the last {len(recent):,} rows {verb} those of the reference.",
        outputs_p_value=p_value,
        outputs_alarm=np.log(p_value) / np.log(level) + 0,
    )
    if is_break:
        memory = replace(memory, changed_at=memory.checks, refit_rows=0)
    return replace(memory, waiting=new[:0], recent=recent, is_shifted=is_shifted)


def watch_labels(memory: Memory, new: LabelledRows) -> Memory:
    """Bet on four kinds of harm: in the loss, against a shadow, in the skill and in the counts.

    The shadow is compared row by row, and so needs far fewer labels than the loss.
    """
    if not len(new):
        return memory
    policy, own, limit = memory.policy, losses(new.served, new.labels), loss_limit(memory)
    won = {
        "loss_evidence": log_wealth(own - limit, limit),
        "skill_evidence": skill.bet_on_lost_skill(new, memory.normal.skill, policy),
        "events_evidence": skill.bet_on_miscounts(new, memory.normal.skill, policy),
    }
    if len(earlier := memory.labelled.take(slice(-_ROWS_FOR_THE_SHADOW, None))) >= FEWEST_ROWS:
        excess = own - shadow_losses(earlier, new) - memory.tolerance
        won["shadow_evidence"] = log_wealth(excess, LARGEST_LOSS + memory.tolerance)
    evidence: dict[str, Any] = {
        name: update_change_evidence(getattr(memory, name), each, policy.threshold)
        for name, each in won.items()
    }
    after = replace(memory, labelled=memory.labelled.latest_with(new), **evidence)
    return replace(after, is_miscounted=_is_miscounted(memory, after))


def _is_miscounted(before: Memory, after: Memory) -> bool:
    """A miscount is reported once even if it is mended, unless that needed no labels."""
    was, now = (alarm_level(x.events_evidence, x.policy.threshold) >= 1 for x in (before, after))
    if now and not was and not after.repairs[-1].uses_priors:
        return True
    is_mended = skill.are_mended(after.labelled)
    if not after.repairs[-1].uses_priors:  # a class that has vanished may be a broken feed
        is_mended &= np.isin(np.arange(len(is_mended)), after.labelled.labels)
    left = np.where(is_mended[:, None], -np.inf, after.events_evidence)
    return now and alarm_level(left, after.policy.threshold) >= 1


def loss_limit(memory: Memory) -> float:
    """The most that the baseline's loss could be, plus the tolerance.

    More events cost any model more, so the baseline grows with the loss of their base rates.
    """
    normal, policy = memory.normal, memory.policy
    most = normal.loss - ndtri(policy.share) * normal.error
    return float(most * memory.base_loss_growth + memory.tolerance)


def alarms(memory: Memory) -> Alarms:
    evidence = (getattr(memory, f"{name}_evidence") for name in Alarms._fields)
    found = Alarms(*(alarm_level(each, memory.policy.threshold) for each in evidence))
    is_mended = found.events >= 1 and not memory.is_miscounted
    return found._replace(events=0) if is_mended else found


def most_excess(memory: Memory) -> float | None:
    """An upper bound on the loss above the baseline's, on the rows since the outputs changed."""
    rows = memory.labelled.take(memory.labelled.arrived >= memory.changed_at)
    if len(rows) < FEWEST_ROWS:
        return None
    own = losses(rows.served, rows.labels)
    error = np.hypot(own.std() / np.sqrt(len(own)), memory.normal.error)
    baseline = memory.normal.loss * memory.base_loss_growth
    return float(own.mean() - baseline - ndtri(memory.policy.false_alarms) * error)


def onset(memory: Memory) -> int:
    """The check from which rows are like today's: the last change of the outputs or of the loss.

    The rows are cut where the loss before and after differs most, for as long as that is clear.
    """
    start = memory.changed_at
    while len(rows := memory.labelled.take(memory.labelled.arrived >= start)) >= 2 * FEWEST_ROWS:
        own = losses(rows.plain, rows.labels)  # a repair changes the loss, but not the rows
        checks, before = np.unique(rows.arrived, return_index=True)
        after = len(rows) - before
        steps = np.append(0, (own - own.mean()).cumsum())[before]
        sizes = np.abs(steps) / np.sqrt(np.maximum(before * after, 1) / len(rows))
        sizes[np.minimum(before, after) < FEWEST_ROWS] = 0
        if not sizes.max() > _CLEAR_STEP * own.std() + 1e-9:
            break
        start = int(checks[sizes.argmax()])
    return start
