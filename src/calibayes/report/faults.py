"""Sentences that describe a diagnosis: what is wrong with the scores, and by how much."""

from calibayes.data.containers import short_list
from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.diagnosis import Diagnosis, Fault
from calibayes.metrics.findings import Assessment
from calibayes.metrics.rows import UNLIKELY
from calibayes.report import forecasts

_SLIGHT = 0.1  # A fault is slight if its size and the slope's distance from 1 are both below this.
# The words for an AUC below each limit.
_SKILL_WORDS = {0.65: "only weakly", 0.8: "moderately well", 1.1: "well"}


def describe_model(measures: Assessment) -> str:
    """Return a sentence on a model's calibration, or one that says why ratings have none."""
    if measures.states_probabilities:
        return f"The model is {describe_state(measures)}."
    if measures.forecast:
        return "The forecasts are point predictions, so they have no spread to test."
    return "The confidences are ratings and not probabilities, so only their order is judged."


def describe_state(measures: Assessment) -> str:
    """Return a phrase on a model's calibration that completes the sentence "The model is ..."."""
    found, risk = measures.diagnosis, measures.risk
    if found.labels:
        return _describe_labels(measures)
    if found.status == "calibrated" and found.has_small_faults:
        return "calibrated, apart from deviations that are too small to matter"
    if found.status == "calibrated":
        return f"calibrated, as far as {found.evidence} can show"
    if found.status == "hard to judge":
        return f"hard to judge on {found.evidence}"
    if found.status == "uninformative":
        totals = [name_fault(each, measures) for each in found.faults if each.kind == "total"]
        if measures.answers:
            state = "uninformative: its confidence does not tell right answers from wrong ones"
            return f"{totals[0]} and {state}" if totals else state
        besides = f", and they are also {totals[0]}" if totals else ""
        return f"uninformative: its scores do not separate the classes{besides}"
    if measures.forecast:
        return f"miscalibrated: {forecasts.describe_faults(found.faults)}"
    if found.is_reversed and measures.answers:
        return "miscalibrated: its confidence is reversed, so a surer answer is more often wrong"
    if found.is_reversed:
        return "miscalibrated: its scores are reversed, so a higher score means a less likely class"

    fault, slope = found.faults[0], found.slope.value if found.slope else 1
    is_slight = found.size < _SLIGHT and abs(slope - 1) < _SLIGHT
    degree = "slightly " if is_slight and not any(each.is_gross for each in found.faults) else ""
    if fault.kind == "total" and not risk:
        return f"{degree}{name_fault(fault, measures)}"
    if fault.kind in ("class", "tail"):
        return f"{degree}miscalibrated: its probabilities are {name_fault(fault, measures)}"
    its = f"its probabilities for the class {risk.event!r} are" if risk else "its confidence is"
    overall = [each for each in found.faults if each.kind in ("total", "slope")] or [fault]
    if abs(slope - 1) < 2 * _SLIGHT:  # A gross fault in one band matters more than a mild slope.
        overall = _gross_bands(found.faults) or overall
    causes = " and ".join(name_fault(each, measures) for each in overall)
    return f"{degree}miscalibrated: {its} {causes}"


def _describe_labels(measures: Assessment) -> str:
    """Return the words that complete "The model is ...", for multi-label rows."""
    found = measures.diagnosis
    if found.faults and found.faults[0].kind == "total":
        too = name_fault(found.faults[0], measures)
        return f"miscalibrated: summed over all labels, its probabilities are {too}"
    if found.status == "calibrated":
        return f"calibrated for every label, as far as {found.evidence} can show"
    names = [name for name, status in found.labels.items() if status == found.status]
    share = f"{len(names):,} of its {len(found.labels):,} labels"
    return f"{found.status} for {share} ({short_list(names, 3)})"


def name_fault(fault: Fault, measures: Assessment) -> str:
    """Return a few words that name a fault, such as "too high", for a sentence or a table cell."""
    is_high, slope = fault.expected > fault.observed, measures.diagnosis.slope
    too, is_flat = "too high" if is_high else "too low", bool(slope and slope.value > 1)
    if measures.risk or measures.diagnosis.labels:
        total, spread = too, "too close to the base rate" if is_flat else "too extreme"
    else:
        total = "overconfident" if is_high else "underconfident"
        spread = f"too {'uniform' if is_flat else 'variable'} across rows"
    if measures.answers:
        spread = "too close to its average" if is_flat else "too extreme"
    return {
        "total": total,
        "slope": spread,
        "band": f"{too} in the range {_band(fault)}",
        "class": f"{too} for the class {fault.name!r}",
        "tail": f"{too} for unlikely classes",
        "label": f"the label {fault.name!r}",
    }[fault.kind]


def describe_evidence(measures: Assessment) -> list[str]:
    """Return sentences on the observed and expected events, each miscalibration, and a low AUC."""
    found = measures.diagnosis
    if measures.forecast:
        return forecasts.describe_evidence(measures, measures.forecast)
    skill = [describe_skill(measures)] if measures.answers else []
    if not measures.states_probabilities:
        return [f"{found.observed / found.rows:.1%} of the answers are right.", *skill]
    if found.is_reversed or found.has_one_label or found.labels:
        return _describe_totals(measures) + skill
    others = [each for each in found.faults if each.kind != "total"]
    if len(found.faults) > 1:  # Any other fault also shows in some band, which then adds nothing.
        others = [each for each in others if each.kind != "band"] + _gross_bands(found.faults)
    sentences = [*_describe_totals(measures), *(_describe_fault(x, measures) for x in others)]
    if not found.shows_skill and not skill:
        auc = measures.risk.auc if measures.risk else None
        figure = (
            f": its AUC is {_with_range(auc)}, and guessing gives 0.5"
            if auc and auc.low <= 0.5
            else ""
        )
        sentences.append(f"These rows do not show that the model is better than guessing{figure}.")
    return sentences + skill


def describe_skill(measures: Assessment) -> str:
    """Return a sentence on whether a confidence tells right answers from wrong ones."""
    found, auc = measures.diagnosis, measures.answers.auc if measures.answers else None
    if auc is None:
        every = "right" if found.observed else "wrong"
        return f"Every answer is {every}, so these rows cannot show what the confidence is worth."
    tells = "right answers from wrong ones"
    if found.is_reversed:
        claim = "A higher confidence means a wrong answer more often"
    elif found.status == "uninformative":
        claim = f"The confidence does not tell {tells}"
    elif found.shows_skill:
        how = next(words for limit, words in _SKILL_WORDS.items() if auc.value < limit)
        claim = f"The confidence tells {tells} {how}"
    else:
        claim = f"These rows are too few to be sure that the confidence tells {tells}"
    return f"{claim}: its AUC is {_with_range(auc)}, and guessing gives 0.5."


def format_ratio(value: float) -> str:
    """Format a ratio with two decimals, or with fewer digits if it is very large."""
    value = round(value, 2) + 0  # Adding 0 turns -0.00 into 0.00.
    return format(value, ".2f" if abs(value) < 100 else ",.0f" if value < 1e7 else ".0e")


def format_count(expected: float) -> str:
    """Format an expected number of events, with a decimal only if it is below 10."""
    return f"{expected:,.0f}" if expected >= 10 else f"{expected:.1f}"


def _with_range(figure: Interval) -> str:
    return "{} (95% interval {} to {})".format(*map(format_ratio, figure))


def _gross_bands(faults: list[Fault]) -> list[Fault]:
    """Return the large miscalibrations within a probability range, unless a bias explains them."""
    if any(each.kind == "total" for each in faults):
        return []
    return [each for each in faults if each.kind == "band" and each.is_gross]


def _describe_totals(measures: Assessment) -> list[str]:
    found = measures.diagnosis
    if found.labels:
        return [f"Over all labels, {_compare_counts(found, 'positive labels')}."]
    if risk := measures.risk:
        ratio = risk.ratio and f" The ratio of observed to expected is {_with_range(risk.ratio)}."
        return [
            f"The class {risk.event!r} occurs in {100 * risk.rate.value:.3g}% of the rows: "
            f"{_compare_counts(found, 'such rows')}.{ratio or ''}"
        ]
    errors, implied = found.rows - found.observed, found.rows - found.expected
    accuracy = f"{found.observed / found.rows:.1%}"
    right, wrong = f"the accuracy is {accuracy}", f"errors, and the model makes {errors:,.0f}"
    if measures.answers:
        right = f"{accuracy} of the answers are right"
        wrong = f"wrong answers, and there are {errors:,.0f}"
    return [
        f"The mean confidence is {measures.confidence:.1%}, and {right}. That confidence implies "
        f"{format_count(implied)} {wrong}.",
        f"The expected calibration error (ECE) is {measures.metrics['ece'].value:.2%}. Sampling "
        f"noise alone would give a perfectly calibrated model about {measures.ece_floor:.2%}.",
    ]


def _describe_fault(fault: Fault, measures: Assessment) -> str:
    if fault.kind == "slope" and (slope := measures.diagnosis.slope):
        subject = "The probabilities are" if measures.risk else "The confidence is"
        return (
            f"{subject} {name_fault(fault, measures)}: the calibration slope is "
            f"{_with_range(slope)}, and it should be 1."
        )
    if fault.kind == "class":
        return f"For the class {fault.name!r}, {_compare_counts(fault, 'rows')}."
    if fault.kind == "tail":
        where = f"For classes with a probability below {UNLIKELY:.0%}"
        return f"{where}, {_compare_counts(fault, 'true labels')}."
    if measures.answers:
        counts = _compare_counts(fault, "right ones")
        return f"Among the {fault.rows:,.0f} answers with a confidence {_band(fault)}, {counts}."
    counts = _compare_counts(fault, "positive rows" if measures.risk else "correct predictions")
    return f"In the {fault.rows:,.0f} rows with a probability {_band(fault)}, {counts}."


def _compare_counts(counts: Fault | Diagnosis, what: str) -> str:
    expected = format_count(counts.expected)
    return f"the model expects {expected} {what}, and there are {counts.observed:,.0f}"


def _band(fault: Fault) -> str:
    low, high = (f"{100 * each:.4g}%" for each in fault.band)
    if fault.band[0] == 0:
        return f"up to {high}"
    return f"above {low}" if fault.band[1] == 1 else f"from {low} to {high}"
