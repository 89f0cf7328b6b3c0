"""The share of answers that auto-accept can guarantee, found by fitting it as `fit` would."""

import warnings
from dataclasses import replace

from calibayes.calibrators.methods import fit_model
from calibayes.data.confidence import Confidence
from calibayes.data.rows import Rows
from calibayes.decisions.acceptance import min_rows
from calibayes.decisions.fitting import fit_with_policies
from calibayes.decisions.settings import DecisionSettings
from calibayes.metrics.automation import Automation
from calibayes.model.model import Model
from calibayes.model.policies import Acceptance


def measure_automation(before: Rows, after: Rows | None = None) -> list[Automation]:
    """Return what can be automated before and after any calibration, if the rows are answers."""
    if not isinstance(before.task, Confidence):
        return []
    sides = [before] if after is None else [before, replace(after, task=Confidence())]
    return [_with_guarantees(replace(each, features={}, segments={})) for each in sides]


def _with_guarantees(rows: Rows) -> Automation:
    found, calibrators = Automation.observed_in(rows), list[Model]()

    def fit(fitted_on: Rows) -> Model:
        """Fit the calibrator once, because every error rate splits the rows in the same way."""
        calibrators[:] = calibrators or [fit_model("anchored", fitted_on)]
        return calibrators[0]

    for level in found.levels:
        settings = DecisionSettings(max_error=level.max_error)
        units = rows.sampling.total if rows.sampling.are_counts else len(rows)
        if units < min_rows(level.max_error, settings.confidence) or rows.sampling.size < 2:
            continue
        with warnings.catch_warnings(action="ignore"):  # The report says what cannot be proven.
            model, _ = fit_with_policies(fit, rows, settings, seed=0)
        accepted = model.decide(model.predict(logits := rows.logits), logits)["accepted"]
        level.guaranteed = min(1, rows.sampling.mean(accepted))
        if (gate := model.policy(Acceptance)) and gate.provable_error and gate.provable_share:
            found.provable = gate.provable_error, gate.provable_share
    if any(each.guaranteed for each in found.levels):
        found.provable = None
    return found
