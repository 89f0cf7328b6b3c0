"""Sentences on forecasts: what is wrong with them, the evidence, and what to do next."""

import shlex
from collections.abc import Sequence

from calibayes.metrics.diagnosis import Fault
from calibayes.metrics.effect import Effect
from calibayes.metrics.findings import Assessment, ForecastFigures
from calibayes.metrics.forecasts import COVERAGES

#: The name of each kind of fault and a clause about it, for a negative and for a positive size.
_WORDS = {
    "bias": [(x, f"its forecasts are {x}") for x in ("biased low", "biased high")],
    "width": [(x, f"its intervals are {x}") for x in ("too narrow", "too wide")],
    "skew": [(f"{x} tail too short", f"its {x} tail is too short") for x in ("upper", "lower")],
    "tails": [(f"tails too {x}", f"its tails are too {x}") for x in ("thin", "heavy")],
    "spread": [("spread does not track the error", "its spread does not track the error")] * 2,
    "trend": [(f"medians {x}", f"its medians are {x}") for x in ("too uniform", "too extreme")],
    "level": [(f"quantile too {x}", f"one of its quantiles is too {x}") for x in ("low", "high")],
}
_MIN_TIED = 0.01


def name_fault(fault: Fault) -> str:
    """Return a few words that name a fault, such as "too narrow". The JSON report has them too."""
    return _WORDS[fault.kind][fault.size > 0][0]


def describe_faults(faults: Sequence[Fault]) -> str:
    """Return the clauses that complete "The model is miscalibrated: ..."."""
    *others, last = (_WORDS[each.kind][each.size > 0][1] for each in faults)
    return f"{', '.join(others)}, and {last}" if others else last


def describe_evidence(measures: Assessment, figures: ForecastFigures) -> list[str]:
    """Return sentences on the coverage of the stated intervals, and on each fault."""
    if not measures.states_probabilities:
        return [f"The mean absolute error is {measures.metrics['mae'].value:.4g}."]
    sentences = []
    if stated := _stated_coverages(figures):
        value, low, high = measures.metrics[stated[-1]]
        sentences.append(
            f"The {COVERAGES[stated[-1]]:.0%} intervals contain {value:.1%} of the outcomes "
            f"(between {low:.1%} and {high:.1%}, with 95% confidence)."
        )
    elif figures.shares:
        low, high = figures.levels[0], figures.levels[-1]
        inside = 1 - figures.shares[0].value - figures.shares[-1].value
        sentences.append(
            f"{inside:.1%} of the outcomes lie between their {_percent(low)} and {_percent(high)} "
            f"quantiles, and {_percent(high - low)} should."
        )
    if figures.tied >= _MIN_TIED:
        sentences.append(
            f"{figures.tied:.0%} of the outcomes equal one of their quantiles. An interval "
            "includes its ends, so even a calibrated one may contain more outcomes than it states."
        )
        if measures.diagnosis.faults:
            sentences.append("In the following shares, such an outcome counts only in part.")
    return [*filter(None, [" ".join(sentences)]), *map(_describe_fault, measures.diagnosis.faults)]


def explain_metrics(effect: Effect) -> str:
    """Return sentences that explain the table of metrics."""
    text = "The CRPS measures the whole forecast, in the unit of the outcomes, and lower is better."
    if not effect.before.states_probabilities:
        text += " For a point prediction, the CRPS is the absolute error."
    if effect.final.states_probabilities:
        text += (
            " The interval score is the width of the 95% interval, plus 40 times the distance by "
            "which the interval misses the outcome."
        )
    figures = effect.before.forecast
    if figures and figures.levels and len(_stated_coverages(figures)) < len(COVERAGES):
        text += (
            f" The forecasts state only the levels from {_percent(figures.levels[0])} to "
            f"{_percent(figures.levels[-1])}. The table extends them with normal tails, which the "
            "verdict does not test."
        )
    return text


def advise_on_forecasts(effect: Effect) -> str | None:
    """Return the most important next step, or None if nothing needs to be done."""
    found, figures, change = effect.final.diagnosis, effect.final.forecast, effect.loss_change
    wrong = [name for x in effect.segments if x.final.diagnosis.faults for name in x.columns]
    if not effect.final.states_probabilities:
        return "To give the predictions quantiles and intervals, fit a calibrator (calibayes fit)."
    if figures and figures.has_variances:
        return (
            "The spreads look like variances, because their square roots fit the errors. Give the "
            "standard deviations, or in a file name the column variance."
        )
    if change and change.low > 0:
        return "Use the uncalibrated forecasts, or fit the calibrator again on rows like these."
    if found.faults and effect.after:
        return "Fit the calibrator again on more rows, or on rows that are more like these."
    if found.faults and effect.is_left_raw:
        return "The calibrator did not help on the validation rows. Try again with more of them."
    if found.faults:
        return "Before you rely on the intervals, fit a calibrator (calibayes fit)."
    if wrong:
        return (
            "Fit a calibrator for each segment, or guarantee the coverage in each one (calibayes "
            f"fit --coverage 0.95 --within {shlex.quote(wrong[0])})."
        )
    if found.status == "hard to judge":
        are_tied = figures and figures.tied > 0.5 and not effect.after
        remedy = "Collect more outcomes" + (", or give more quantiles." if are_tied else ".")
        return f"The tests neither confirm nor rule out a miscalibration. {remedy}"
    return None


def _stated_coverages(figures: ForecastFigures) -> list[str]:
    """Return the names of the coverages whose intervals lie within the stated levels."""
    widest = 1 - 2 * max(figures.levels[0], 1 - figures.levels[-1])
    return [name for name, coverage in COVERAGES.items() if coverage <= widest + 1e-9]


def _describe_fault(fault: Fault) -> str:
    (low, high), (below, up_to, *other) = fault.band, fault.shares
    quantile = "median" if low == 0.5 else f"{_percent(low)} quantile"
    interval = f"{_percent(high - low)} intervals"
    if fault.kind in ("bias", "level"):
        return (
            f"{below:.1%} of the outcomes lie below their {quantile}, and {_percent(low)} should."
        )
    if fault.kind == "width":
        return f"The {interval} miss {1 - up_to + below:.1%} of the outcomes."
    if fault.kind == "trend":
        return (
            f"The outcome lies below its {quantile} in {below:.1%} of the lower half of the "
            f"forecasts, and in {other[0]:.1%} of the higher half."
        )
    if fault.kind == "spread":
        return (
            f"The {interval} miss {1 - up_to + below:.1%} of the outcomes in the narrower half of "
            f"the forecasts, and {1 - other[1] + other[0]:.1%} in the wider half."
        )
    return (
        f"{below:.1%} of the outcomes lie below their {quantile}, and {1 - up_to:.1%} lie above "
        f"their {_percent(high)} quantile."
    )


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
