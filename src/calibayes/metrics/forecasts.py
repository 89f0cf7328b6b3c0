"""The metrics of forecasts, with the tests of their calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibayes.data.arrays import Floats, row_blocks
from calibayes.data.forecasts import NORMAL, Forecasting
from calibayes.data.quantiles import MEDIAN, at_levels, crps, distances
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.metrics.bootstrap import Interval, normal_interval, rate_interval
from calibayes.metrics.diagnosis import Diagnosis, ForecastFault
from calibayes.metrics.findings import Assessment, Findings, ForecastFigures
from calibayes.metrics.forecast_diagnosis import diagnose_forecasts
from calibayes.metrics.quantile_hits import Hits

#: The names of the metrics are public. These are the coverages of central intervals.
COVERAGES = {f"coverage_{percent}": percent / 100 for percent in (50, 80, 90, 95)}
IN_OUTCOME_UNITS = "width", "interval_score", "crps", "mae"


def forecast_terms(quantiles: Floats, outcomes: Floats) -> dict[str, Floats]:
    """Return each row's term of each metric. A metric is the weighted mean of its terms.

    The width and the interval score are those of the central 95% interval. The score adds
    2 / 0.05 times the distance by which the interval misses the outcome to the width, as in
    Gneiting and Raftery, "Strictly Proper Scoring Rules, Prediction, and Estimation".
    """
    terms = {}
    for name, coverage in COVERAGES.items():
        ends = at_levels(quantiles, np.round([0.5 - coverage / 2, 0.5 + coverage / 2], 4)).T
        terms[name] = 1.0 * (distances(outcomes, *ends) == 0)
    lower, upper = at_levels(quantiles, [0.025, 0.975]).T
    terms["width"] = upper - lower
    terms["interval_score"] = terms["width"] + 2 / 0.05 * distances(outcomes, lower, upper)
    return terms | {"crps": crps(quantiles, outcomes), "mae": abs(outcomes - quantiles[:, MEDIAN])}


def terms_of(rows: Rows) -> dict[str, Floats]:
    """Return `forecast_terms` for rows. A point prediction has only a CRPS and an error."""
    blocks = map(replace(rows, segments={}, features={}).take, row_blocks(rows.scores, 2**14))
    parts = [forecast_terms(each.probabilities, each.labels) for each in blocks]
    names = parts[0] if rows.states_probabilities else ["crps", "mae"]
    return {name: np.concatenate([each[name] for each in parts]) for name in names}


def forecast_findings(sides: Sequence[Rows], rate: float, is_whole: bool = False) -> Findings:
    """Measure and test forecasts before and after any calibration, at the false alarm `rate`.

    The figures for the diagrams are computed only for the whole, and not for its segments.
    """
    terms, sampling = list(map(terms_of, sides)), sides[0].sampling
    before, *after = (_assessment(*each, rate, is_whole) for each in zip(sides, terms, strict=True))
    found = Findings(rows=sampling.rows, before=before)
    if after:
        found.after = after[0]
        found.change = {x: normal_interval(terms[1][x] - y, sampling) for x, y in terms[0].items()}
    return found


def _assessment(rows: Rows, terms: dict[str, Floats], rate: float, is_whole: bool) -> Assessment:
    assert isinstance(rows.task, Forecasting)
    sampling, figures = rows.sampling, ForecastFigures(description=rows.task.description)
    metrics = {
        name: (rate_interval if name in COVERAGES else _positive_mean)(each, sampling)
        for name, each in terms.items()
    }
    if not rows.states_probabilities:
        found = Diagnosis(status="no spread", faults=[], rows=sampling.total, size=0, p_value=1)
        return Assessment(metrics=metrics, diagnosis=found, forecast=figures)
    # The spread and the median of a few members vary by chance, which these tests would detect.
    signals: dict[ForecastFault, Floats] = {}
    if rows.kind == "probabilities" or rows.task.form != "members":
        widths = (
            rows.scores[:, 1] if (rows.task, rows.kind) == (NORMAL, "logits") else terms["width"]
        )
        signals = {"spread": widths, "trend": rows.probabilities[:, MEDIAN].copy()}
    found = diagnose_forecasts(hits := Hits.of(rows), signals, rate)
    figures.levels, figures.tied = hits.levels.tolist(), sampling.mean(hits.slack.max(axis=1) > 0)
    if is_whole:
        inside = np.diff(hits.values(), prepend=0, append=1).T
        figures.shares = [rate_interval(each.clip(0), sampling) for each in inside]
        figures.has_variances = _has_variances(rows, found, rate)
    return Assessment(metrics=metrics, diagnosis=found, forecast=figures)


def _has_variances(rows: Rows, found: Diagnosis, rate: float) -> bool:
    """Return whether the spreads are wrong in a way that their square roots would not be."""
    kinds: set[ForecastFault] = {"width", "spread"}
    if (rows.task, rows.kind) != (NORMAL, "logits") or kinds.isdisjoint(
        x.kind for x in found.faults
    ):
        return False
    roots = replace(rows, scores=np.column_stack([rows.scores[:, 0], np.sqrt(rows.scores[:, 1])]))
    again = diagnose_forecasts(Hits.of(roots), {"spread": rows.scores[:, 1]}, rate)
    wrong = [
        max((abs(x.size) for x in y.faults if x.kind in kinds), default=0) for y in (again, found)
    ]
    return wrong[0] < wrong[1] / 4


def _positive_mean(terms: Floats, sampling: Sampling) -> Interval:
    """Return a mean of skewed, positive terms, with an interval that is normal on the log scale."""
    mean, _, high = normal_interval(terms, sampling)
    factor = float(np.exp(min((high - mean) / mean, 10))) if mean else 1.0
    return Interval(mean, mean / factor, mean * factor)
