"""What a diagnosis found, in plain words: what is wrong, and by how much."""

from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.diagnosis import Fault
from calibayes.metrics.effect import Assessment
from calibayes.metrics.rows import UNLIKELY

_SLIGHT = 0.1  # of a diagnosis's size, and of the slope's distance from 1


def describe_state(measures: Assessment) -> str:
    """The words after "The model is"."""
    found, risk = measures.diagnosis, measures.risk
    if found.status == "calibrated" and found.has_small_faults:
        return "calibrated, but for faults that are too small to matter"
    if found.status == "calibrated":
        return f"calibrated, as far as {found.rows:,} rows can show"
    if found.status == "hard to judge":
        return f"hard to judge on {found.rows:,} rows"
    if found.status == "uninformative":
        totals = [name_fault(each, measures) for each in found.faults if each.kind == "total"]
        besides = f", and are {totals[0]}" if totals else ""
        return f"uninformative: its scores do not tell the classes apart{besides}"
    if found.is_reversed:
        return "miscalibrated: its scores run against the labels"

    fault, slope = found.faults[0], found.slope.value if found.slope else 1
    is_slight = found.size < _SLIGHT and abs(slope - 1) < _SLIGHT
    degree = "slightly " if is_slight and not any(each.is_gross for each in found.faults) else ""
    if fault.kind == "total" and not risk:
        return f"{degree}{name_fault(fault, measures)}"
    if fault.kind in ("class", "tail"):
        return f"{degree}miscalibrated: it scores {name_fault(fault, measures)}"
    its = f"its probabilities of the class {risk.event!r} are" if risk else "its confidence is"
    overall = [each for each in found.faults if each.kind in ("total", "slope")] or [fault]
    if abs(slope - 1) < 2 * _SLIGHT:  # then such a band is the worse fault
        overall = _gross_bands(found.faults) or overall
    causes = " and ".join(name_fault(each, measures) for each in overall)
    return f"{degree}miscalibrated: {its} {causes}"


def name_fault(fault: Fault, measures: Assessment) -> str:
    """In a few words, which also fit a table's cell."""
    is_high = fault.expected > fault.observed
    too = "too high" if is_high else "too low"
    if fault.kind == "total" and not measures.risk:
        return "overconfident" if is_high else "underconfident"
    return {
        "total": too,
        "slope": f"too {_extreme_or_cautious(measures.diagnosis.slope)}",
        "band": f"{too} {_band(fault)}",
        "class": f"the class {fault.name!r} {too}",
        "tail": f"unlikely classes {too}",
    }[fault.kind]


def describe_evidence(measures: Assessment) -> list[str]:
    """The events that happened beside those expected, then each other fault, then the skill."""
    found = measures.diagnosis
    if found.is_reversed or found.has_one_label:
        return _totals(measures)
    others = [each for each in found.faults if each.kind != "total"]
    if len(found.faults) > 1:  # any other fault shows in some band too
        others = [each for each in others if each.kind != "band"] + _gross_bands(found.faults)
    sentences = [*_totals(measures), *(_describe_fault(each, measures) for each in others)]
    if not found.shows_skill:
        auc = measures.risk.auc if measures.risk else None
        figure = f"its AUC is {with_range(auc)}, where chance gives 0.5" if auc else ""
        lack = "These rows show no sure sign that it does better than chance"
        sentences.append(f"{lack}: {figure}." if figure else f"{lack}.")
    return sentences


def with_range(figure: Interval) -> str:
    value, low, high = map(format_ratio, figure)
    return f"{value} (95% interval {low} to {high})"


def format_ratio(value: float) -> str:
    value = round(value, 2) + 0  # so that there is no -0.00
    return (
        f"{value:.2f}" if abs(value) < 100 else f"{value:,.0f}" if value < 1e7 else f"{value:.0e}"
    )


def format_count(expected: float) -> str:
    return f"{expected:,.0f}" if expected >= 10 else f"{expected:.1f}"


def _gross_bands(faults: list[Fault]) -> list[Fault]:
    """Those that are far worse than the scores' level would explain."""
    if any(each.kind == "total" for each in faults):
        return []
    return [each for each in faults if each.kind == "band" and each.is_gross]


def _totals(measures: Assessment) -> list[str]:
    found = measures.diagnosis
    if risk := measures.risk:
        ratio = f": observed over expected is {with_range(risk.ratio)}" if risk.ratio else ""
        return [
            f"The class {risk.event!r} is {100 * risk.rate.value:.3g}% of the rows. The scores "
            f"expect {format_count(risk.expected)} such rows, and there are "
            f"{risk.observed:,}{ratio}."
        ]
    errors, implied = found.rows - found.observed, found.rows - found.expected
    return [
        f"Its mean confidence is {measures.confidence:.1%}, and {found.observed / found.rows:.1%} "
        f"of its predictions are right: it expects {format_count(implied)} errors, and makes "
        f"{errors:,.0f}.",
        f"Confidence is off by {measures.metrics['ece'].value:.2%} on average (ECE). Noise alone "
        f"would give {measures.ece_floor:.2%}.",
    ]


def _describe_fault(fault: Fault, measures: Assessment) -> str:
    expects, actual = f"expects {format_count(fault.expected)}", f"there are {fault.observed:,.0f}"
    if fault.kind == "slope" and (slope := measures.diagnosis.slope):
        what = "Its probabilities are" if measures.risk else "From row to row, its confidence is"
        return f"{what} too {_extreme_or_cautious(slope)}: the slope is {with_range(slope)}, not 1."
    if fault.kind == "class":
        return f"It {expects} rows of the class {fault.name!r}, and {actual}."
    if fault.kind == "tail":
        return f"It {expects} rows in which the true class gets under {UNLIKELY:.0%}, and {actual}."
    what = "events" if measures.risk else "right predictions"
    where = f"In the {fault.rows:,.0f} rows that it scores {_band(fault)}"
    return f"{where} it {expects} {what}, and {actual}."


def _extreme_or_cautious(slope: Interval | None) -> str:
    return "cautious" if slope and slope.value > 1 else "extreme"


def _band(fault: Fault) -> str:
    low, high = (f"{100 * each:.4g}%" for each in fault.band)
    if fault.band[0] == 0:
        return f"up to {high}"
    return f"above {low}" if fault.band[1] == 1 else f"between {low} and {high}"
