"""Watching a champion's prediction sets and accepted rows, and renewing their thresholds.

The thresholds apply to the champion's unrepaired probabilities, so repairs do not affect them. They
are renewed after a broken promise and after a promotion, on labelled rows that the calibrator was
not fitted on, and again whenever the number of those rows has doubled.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betaincinv

from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.decisions.acceptance import why_none_is_accepted
from calibayes.decisions.checking import outcomes
from calibayes.decisions.fitting import set_thresholds
from calibayes.decisions.sets import miss_rates
from calibayes.model.model import Model
from calibayes.model.policies import Acceptance, Sets, Threshold
from calibayes.monitor.step.evidence import alarm_level, log_wealth, update_change_evidence
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.state import LabelledRows, Memory, Promises


def is_renewed(calibrator: Model) -> bool:
    """Return whether the monitor has replaced the calibrator's first thresholds."""
    return any(each.is_renewed for each in calibrator.thresholds)


def inherit_rules(new: Model, old: Model) -> Model:
    """Return the challenger with the champion's promises and costs, but without its thresholds."""
    return new.with_policies([each.withdrawn() for each in old.policies])


def watch_promises(memory: Memory, new: LabelledRows, found: Findings) -> tuple[Memory, str]:
    """Test each promise on the new rows, and return a description of a broken one, or else ""."""
    model = memory.calibrator
    if not model.thresholds or model.is_withdrawn:
        return memory, ""
    state, threshold, broken = memory.promises, memory.policy.threshold, ""
    bets = _bets(model, new, memory.policy.share, found) if len(new) else {}
    grown: dict[str, Any] = {}
    for name, won in bets.items():
        before = np.full(won.shape, -np.inf) if (x := getattr(state, name)) is None else x
        grown[name] = update_change_evidence(before, won, threshold)
    state, sets, gate = replace(state, **grown), model.policy(Sets), model.policy(Acceptance)
    coverage, error = (
        f"{100 * (each or 0):g}%" for each in (sets and sets.coverage, gate and gate.max_error)
    )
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
    model, state = memory.calibrator, memory.promises
    if not model.thresholds or (state.since is None and not model.is_withdrawn):
        return memory, False
    rows = memory.labelled.take(memory.labelled.arrived >= (state.since or 0))
    if len(rows) < max(1, 2 * state.rows):
        if model.is_withdrawn:
            found.add(
                "The calibrator has no thresholds until more labels arrive. Meanwhile no row is "
                "accepted automatically, and every prediction set lists all classes."
            )
        return memory, False
    classes = memory.calibrator.classes
    data = Rows(rows.logits, "logits", rows.labels, classes, np.ones(len(rows)))
    policies = set_thresholds(model, data, memory.checks).policies
    calibrator = model.with_policies(
        [replace(x, is_renewed=True) if isinstance(x, Threshold) else x for x in policies]
    )
    found.add(
        f"New thresholds were set from {len(rows):,} recent labelled rows.",
        threshold_rows=len(rows),
    )
    if (gate := calibrator.policy(Acceptance)) and gate.accepts_none:
        found.add(why_none_is_accepted(gate))
    promises = Promises(since=state.since or 0, rows=len(rows))
    return replace(
        memory, calibrator=calibrator, promises=promises, repaired_at=memory.checks
    ), True


def _bets(model: Model, new: LabelledRows, share: float, found: Findings) -> dict[str, Floats]:
    """Describe the decisions on the new rows, and return the log wealth against each promise."""
    got, won = outcomes(model, new.plain, new.logits, new.labels), {}
    if sets := model.policy(Sets):
        # A fitted threshold's miss rate varies by chance, so the test allows for that variation.
        limits = betaincinv(*miss_rates(sets), 1 - share / len(sets.counts))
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
    if gate := model.policy(Acceptance):
        wrong = got["wrong"][got["accepted"]]
        won["error"] = log_wealth(wrong.astype(float) - gate.max_error, gate.max_error)
        text = (
            f"{len(wrong):,} of the newly labelled rows are accepted automatically, and "
            f"{wrong.sum():,} of those predictions are wrong."
        )
        error = wrong.sum() / max(len(wrong), 1)
        found.add(text, accepted=len(wrong) / len(new), accepted_error=error)
    return won
