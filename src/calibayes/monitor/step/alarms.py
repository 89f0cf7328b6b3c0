"""The detector of harmful drift, which runs four sequential tests on labelled rows.

- "loss" tests whether the loss exceeds the baseline loss by more than the tolerance.
- "shadow" tests whether a calibrator that was fitted on recent labels beats the champion. It
  compares the two row by row, and so needs far fewer labels than the test of the loss.
- "skill" tests whether the AUC of a rare class has fallen.
- "events" tests whether a class occurs much more or less often than the champion predicts.

Forecasts have only the first two tests. Their loss is a miss, and their shadow is the raw forecast.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from calibayes.calibrators.methods import fit_model
from calibayes.data.arrays import Floats
from calibayes.data.quantiles import crps
from calibayes.monitor.step.baseline import Context, as_rows
from calibayes.monitor.step.evidence import accumulate, alarm_level, log_wealth
from calibayes.monitor.step.findings import Report
from calibayes.monitor.step.labelled import (
    MAX_LOSS,
    MIN_ROWS,
    LabelledRows,
    count_events,
    row_losses,
    where_known,
)
from calibayes.monitor.step.settings import StepSettings
from calibayes.monitor.step.skill import OFFSETS
from calibayes.storage.tree import Stored

AUC_SCALE = "where 1 is a perfect ranking and 0.5 is guessing"

_TESTS = "loss", "shadow", "skill", "events"
_SHADOW_ROWS = 1000
_MAX_ERROR_AFTER_REPAIR = 0.3  # A count is repaired if less than this share of its error remains.


@dataclass(frozen=True)
class HarmDetector(Stored):
    """The running statistics of the four sequential tests for harmful drift, None at first."""

    loss: Floats | None = None
    shadow: Floats | None = None
    skill: Floats | None = None
    events: Floats | None = None
    is_miscounted: bool = False  # Whether the "events" test has an alarm that no repair has ended.

    def levels(self, settings: StepSettings) -> dict[str, float]:
        """Return each drift test's alarm level by name. A level of 1 or more is an alarm."""
        found = {name: alarm_level(getattr(self, name), settings.threshold) for name in _TESTS}
        return found | {"events": 0} if found["events"] >= 1 and not self.is_miscounted else found

    def updated(self, context: Context, new: LabelledRows, uses_priors: bool) -> Self:
        """Update the tests for harmful drift with labelled rows that are not yet in `context`.

        A wrong event count is reported at least once, even if a repair has already corrected it,
        unless that repair needed no labels (`uses_priors`).
        """
        settings, skill, limit = context.settings, context.baseline.skill, context.loss_limit
        losses = context.baseline.row_losses(new.served, new.labels)
        won = {"loss": log_wealth(losses - limit, limit, new.loss_counts)}
        if not context.has_forecasts:
            won["skill"] = skill.bet_on_aucs(new, settings)
            won["events"] = skill.bet_on_counts(new, settings)
        if len(context.labelled) >= MIN_ROWS:
            excess = _gains_of_shadow(context, new) - context.tolerance
            won["shadow"] = log_wealth(excess, MAX_LOSS + context.tolerance, new.counts)
        threshold = settings.threshold
        grown: dict[str, Any] = {x: accumulate(getattr(self, x), won[x], threshold) for x in won}
        events, was_alarm = grown.get("events"), alarm_level(self.events, threshold) >= 1
        if alarm_level(events, threshold) >= 1 and (was_alarm or uses_priors):
            events = _without_repaired(
                grown["events"], context.labelled.latest_with(new), uses_priors
            )
        return replace(self, **grown, is_miscounted=alarm_level(events, threshold) >= 1)

    def rescaled(self, old: StepSettings, new: StepSettings) -> Self:
        """Adjust the test statistics to new settings, so a higher threshold ends no alarm."""
        rise = max(0, np.log(new.threshold / old.threshold))
        active = [name for name, level in self.levels(old).items() if level >= 1]
        return replace(self, **{name: getattr(self, name) + rise for name in active})

    def describe(self, context: Context, found: Report) -> bool:
        """Report each drift alarm and its most specific cause. Return whether there is any."""
        skill, levels = context.baseline.skill, self.levels(settings := context.settings)
        if context.has_forecasts:
            return _describe_forecasts(levels["loss"], levels["shadow"], found)
        found.add(None, **{f"{name}_alarm": level for name, level in levels.items()})
        found.harm = "the model's probabilities have become clearly worse"
        if levels["loss"] >= 1:
            found.add("In recent labelled rows, the loss has stayed clearly higher than usual.")
        if levels["shadow"] >= 1:
            found.add("A calibrator fitted on recent labels gives clearly better probabilities.")
        if levels["events"] >= 1:
            evidence = np.array(self.events)
            if context.has_two_classes:  # Both counts are wrong, and the message names the rarer.
                evidence[skill.commonest] = -np.inf
            column, bet = np.unravel_index(evidence.argmax(), evidence.shape)
            name, often = context.name_of(column), "more" if OFFSETS[bet] > 0 else "less"
            found.add(
                f"In recent labelled rows, {name} has occurred {often} often than the model "
                f"expects, beyond the tolerated factor of {settings.tolerated_odds_ratio:.3g}."
            )
            if max(levels["loss"], levels["shadow"]) < 1 or context.has_two_classes:
                found.harm = f"{name} comes up far {often} often than the model expects"
        if levels["skill"] >= 1:
            at = np.array(self.skill).max(axis=1).argmax()
            subject, told = f" of {context.name_of(skill.watched[at])}", "the classes"
            if context.has_answers:
                subject, told = "", "right and wrong answers"
            found.add(
                f"In recent labelled rows, the AUC{subject} has fallen from {skill.aucs[at]:.2f} "
                f"to below {skill.min_aucs(settings)[at]:.2f}, {AUC_SCALE}."
            )
            found.harm = f"the model tells {told} apart much worse than it did"
        return max(levels.values()) >= 1


def _describe_forecasts(coverage: float, calibration: float, found: Report) -> bool:
    """Report the alarm levels of forecasts with any remedy, and return whether one is an alarm."""
    found.add(None, coverage_95_alarm=coverage, calibration_alarm=calibration)
    found.evidence.setdefault("coverage_alarm", coverage)  # Guaranteed intervals have their own.
    if calibration >= 1:
        found.harm = "the calibration makes the forecasts worse"
        found.add("In recent labelled rows, the raw forecasts have had a clearly lower CRPS.")
    if coverage >= 1:
        found.harm = "the central 95% intervals cover too few outcomes"
        found.add("In recent labelled rows, the intervals have been too narrow or off centre.")
    if max(coverage, calibration, found.evidence["coverage_alarm"]) >= 1:
        found.add(
            "Check the forecasts and their outcomes. If the change will last, fit a new calibrator "
            "on rows since the change, and adopt it."
        )
    return max(coverage, calibration) >= 1


def _gains_of_shadow(context: Context, new: LabelledRows) -> Floats:
    """Return how much each new row's loss falls under vector scaling fitted on earlier rows.

    For forecasts, return how much the CRPS falls without calibration, relative to its recent mean.
    """
    model, earlier = context.calibrator, context.labelled.latest(_SHADOW_ROWS)
    if context.has_forecasts:
        rows = earlier.followed_by(new)
        own, raw = (
            crps(x, rows.labels) for x in (rows.served, model.task.probabilities(rows.logits))
        )
        gains = (own - raw)[len(earlier) :] / (rows.mean(own) or 1)
        return gains.clip(-MAX_LOSS, MAX_LOSS)
    before, after = (model.task.logits(each.served, "probabilities") for each in (earlier, new))
    with warnings.catch_warnings(action="ignore"):
        shadow = fit_model("vector", as_rows(model, before, earlier.labels, earlier.counts))
    return row_losses(new.served, new.labels) - row_losses(shadow.predict(after), new.labels)


def _without_repaired(evidence: Floats, rows: LabelledRows, uses_priors: bool) -> Floats:
    """Reset the class-count test's statistics for classes whose predicted counts were fixed."""
    counts = count_events(rows.labels, len(evidence), rows.weights)
    before, after = (rows.weights @ where_known(x, rows.labels) for x in (rows.plain, rows.served))
    is_repaired = np.abs(counts - after) < _MAX_ERROR_AFTER_REPAIR * np.abs(counts - before)
    is_repaired &= uses_priors | (counts > 0)  # A class that has vanished may mean a broken feed.
    return np.where(is_repaired[:, None], -np.inf, evidence)
