"""Watching a champion's prediction sets and accepted rows, and renewing their thresholds.

The thresholds apply to the champion's unrepaired probabilities, so repairs do not affect them. They
are renewed after a broken promise and after a promotion, on labelled rows that the calibrator was
not fitted on, and again whenever the number of those rows has doubled.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betaincinv

from calibayes.calibrators.base import Calibrator
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.decisions.checking import miss_rates, outcomes
from calibayes.decisions.fitting import renew_rules, why_none_is_accepted
from calibayes.decisions.rules import Rules, rules_of, with_rules
from calibayes.monitor.step.evidence import alarm_level, log_wealth, update_change_evidence
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.state import LabelledRows, Memory, Promises


def is_renewed(calibrator: Calibrator) -> bool:
    """Return whether the monitor has replaced the calibrator's first thresholds."""
    rules = rules_of(calibrator)
    return rules is not None and rules.is_renewed


def inherit_rules(new: Calibrator, old: Calibrator) -> Calibrator:
    """Return the challenger with the champion's promises and costs, but without its thresholds."""
    rules = rules_of(old)
    return with_rules(new, rules.withdrawn()) if rules else new


def watch_promises(memory: Memory, new: LabelledRows, found: Findings) -> tuple[Memory, str]:
    """Test each promise on the new rows, and return a description of a broken one, or else ""."""
    rules = rules_of(memory.calibrator)
    if rules is None or not rules.settings.has_thresholds or rules.is_withdrawn:
        return memory, ""
    state, threshold, broken = memory.promises, memory.policy.threshold, ""
    bets = _bets(rules, new, memory.policy.share, found) if len(new) else {}
    grown: dict[str, Any] = {}
    for name, won in bets.items():
        before = np.full(won.shape, -np.inf) if (x := getattr(state, name)) is None else x
        grown[name] = update_change_evidence(before, won, threshold)
    state, asked = replace(state, **grown), rules.settings
    coverage, error = (f"{100 * (each or 0):g}%" for each in (asked.coverage, asked.max_error))
    descriptions = {
        "coverage": f"the prediction sets cover less than the promised {coverage} of true answers",
        "error": f"more than the promised {error} of the automatically accepted rows are wrong",
    }
    for name, words in descriptions.items():
        if (evidence := getattr(state, name)) is not None:
            found.add(None, **{f"{name}_alarm": (level := alarm_level(evidence, threshold))})
            broken = words if level >= 1 else broken
    if broken:
        found.add(f"A promise is broken: {broken}.")
    if broken and len(new):
        state = replace(state, since=int(new.arrived.min()), rows=0)
    return replace(memory, promises=state), broken


def renew_thresholds(memory: Memory, found: Findings) -> tuple[Memory, bool]:
    """Renew the thresholds after a broken promise or a promotion, and return True if they were."""
    rules, state = rules_of(memory.calibrator), memory.promises
    if rules is None or not rules.settings.has_thresholds:
        return memory, False
    if state.since is None and not rules.is_withdrawn:
        return memory, False
    rows = memory.labelled.take(memory.labelled.arrived >= (state.since or 0))
    if len(rows) < max(1, 2 * state.rows):
        if rules.is_withdrawn:
            found.add(
                "The calibrator has no thresholds until more labels arrive. Meanwhile no row is "
                "accepted automatically, and every prediction set lists all classes."
            )
        return memory, False
    classes = memory.calibrator.classes_
    data = Rows(rows.logits, "logits", rows.labels, classes, np.ones(len(rows)))
    rules = renew_rules(memory.calibrator, rules, data, memory.checks)
    calibrator = with_rules(memory.calibrator, rules.model_copy(update={"is_renewed": True}))
    found.add(
        f"New thresholds were set from {len(rows):,} recent labelled rows.",
        threshold_rows=len(rows),
    )
    if rules.settings.max_error is not None and rules.accepts_none:
        found.add(why_none_is_accepted(rules))
    promises = Promises(since=state.since or 0, rows=len(rows))
    return replace(
        memory, calibrator=calibrator, promises=promises, repaired_at=memory.checks
    ), True


def _bets(rules: Rules, new: LabelledRows, share: float, found: Findings) -> dict[str, Floats]:
    """Describe the decisions on the new rows, and return the log wealth against each promise."""
    asked, got, won = rules.settings, outcomes(rules, new.plain, new.labels), {}
    if asked.coverage is not None:
        # A fitted threshold's miss rate varies by chance, so the test allows for that variation.
        limits = betaincinv(*miss_rates(rules, asked.coverage), 1 - share / len(rules.set_rows))
        groups = new.labels if len(limits) > 1 else np.zeros(len(new))
        won["coverage"] = np.array(
            [log_wealth(got["missed"][groups == at] - most, most) for at, most in enumerate(limits)]
        )
        coverage, size = 1 - got["missed"].mean(), got["size"].mean()
        text = (
            f"The prediction set contains the true class for {coverage:.1%} of the newly labelled "
            f"rows, and lists {size:.2f} classes on average."
        )
        found.add(text, coverage=coverage, set_size=size)
    if asked.max_error is not None:
        wrong = got["wrong"][got["accepted"]]
        won["error"] = log_wealth(wrong.astype(float) - asked.max_error, asked.max_error)
        text = (
            f"{len(wrong):,} of the newly labelled rows are accepted automatically, and "
            f"{wrong.sum():,} of those predictions are wrong."
        )
        error = wrong.sum() / max(len(wrong), 1)
        found.add(text, accepted=len(wrong) / len(new), accepted_error=error)
    return won
