"""The verdict of an evaluation: what is wrong, how large the problem is, and what to do next."""

from collections import Counter

from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval
from calibayes.metrics.effect import Assessment, Effect, Findings, Segment
from calibayes.report.decisions import decision_headlines, describe_decisions
from calibayes.report.faults import describe_evidence, describe_state

HELPS = "The calibrator helps."

_MIN_OUTCOMES = 100  # A verdict usually needs about this many rows of the rarer outcome.
_MAX_NAMED = 3  # the number of miscalibrated segments or labels that the verdict describes


def verdict(effect: Effect) -> list[str]:
    """Return the paragraphs of the verdict. The first one serves as the headline."""
    final, state = effect.final, describe_state(effect.final)
    opening, changes = [f"The model is {state}."], []
    if _faulty(effect.segments) and not final.diagnosis.faults:
        opening = [f"The model is miscalibrated in some segments. Overall, it is {state}."]
    if effect.after:
        before = describe_state(effect.before)
        states = [f"Before calibration, the model is {before}."]
        states.append(f"After calibration, the model is {state}.")
        if before == state:
            states = [f"Both before and after calibration, the model is {state}."]
        opening = [*_warn_of_fitted_rows(effect), describe_outcome(effect.change["nll"]), *states]
        share = f"{effect.changed:.2%} of the rows" if effect.changed else "none of the rows"
        changes = [f"The calibrator changes the prediction for {share}."]
    return [
        *decision_headlines(effect.decisions),
        *opening,
        *describe_evidence(final),
        *filter(None, [" ".join(effect.sampling)]),
        *_describe_parts("label", effect.labels),
        *_describe_parts("segment", effect.segments),
        *_caveats(effect),
        *changes,
        *filter(None, [_advice(effect)]),
        *describe_decisions(effect.decisions),
    ]


def segment_verdict(found: Findings) -> list[str]:
    """Return the shorter verdict of one segment or one label."""
    return [f"The model is {describe_state(found.final)}.", *describe_evidence(found.final)]


def describe_outcome(nll: Interval) -> str:
    """Return a sentence on whether a calibrator helps, given the change in NLL that it causes."""
    if nll.high < 0:
        return HELPS
    if nll.low > 0:
        return "The calibrator makes the probabilities worse."
    return "The calibrator makes no statistically significant difference."


def describe_changes(change: dict[str, Interval]) -> str:
    """Return the words that complete "Calibration changes ...", for the NLL and any ECE."""
    parts = []
    for name, spec in (("nll", "+.4f"), ("ece", "+.2%")):
        if figure := change.get(name):
            value, low, high = (format(each, spec) for each in figure)
            note = ", not significant" if figure.low <= 0 <= figure.high else ""
            parts.append(f"the {name.upper()} by {value} (95% interval {low} to {high}{note})")
    return ", and ".join(parts)


def describe_ranking(errors: int, close: int, uncalibrated_too: bool) -> str:
    """Return a sentence on how certain the winner of a ranking of methods is.

    `errors` is the winner's number of wrong predictions, and `close` is the number of methods that
    are not significantly worse. `uncalibrated_too` is true if the raw scores are among those.
    """
    if errors < ERRORS_TO_RANK:
        return (
            f"That method makes only {errors} error(s) on those rows, too few to rank calibrators, "
            "so no difference is significant (~)."
        )
    if not close:
        return "That method is significantly better than every other one, at the 95% level."
    among = ", including the uncalibrated model" if uncalibrated_too else ""
    return f"That method is not significantly better than the {close} marked with ~{among}."


def _warn_of_fitted_rows(effect: Effect) -> list[str]:
    if not effect.fitted_on:
        return []
    which = "These are the rows" if effect.fitted_on > 0.95 else "Many of these are the rows"
    return [f"{which} that the calibrator was fitted on, so the results are too optimistic."]


def _faulty(parts: list[Segment]) -> list[Segment]:
    return [each for each in parts if each.final.diagnosis.faults]


def _describe_parts(kind: str, parts: list[Segment]) -> list[str]:
    """Return sentences that count the segments or labels by status, and describe the worst."""
    if not parts:
        return []
    counts = Counter(each.status for each in parts)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    lines = [f"Status of the {kind}s: {tally}."]
    for each in _faulty(parts)[:_MAX_NAMED]:
        where = f"Where {each.column} is" if kind == "segment" else "For the label"
        state = describe_state(each.final)
        if kind == "label":
            state = state.replace(f" for the class {each.value!r}", "")
        lines.append(f"{where} {each.value!r}, the model is {state}.")
    return lines


def _caveats(effect: Effect) -> list[str]:
    if count := len(effect.unlabelled):
        return [f"{count:,} label(s) are unknown in every row, so they are not evaluated."]
    if count := effect.final.ruled_out:
        return [
            f"In {count:,} row(s), the model gives the true class a probability of 0. Each such "
            "row adds 69 nats to the summed log loss (NLL). If the scores are rounded or are "
            "predicted labels, export the full probabilities instead."
        ]
    return []


def _advice(effect: Effect) -> str | None:
    """Return the most important next step, or None if nothing needs to be done."""
    found, risk = effect.final.diagnosis, effect.final.risk
    if effect.fitted_on:
        return "Evaluate the calibrator on rows that it was not fitted on."
    if found.has_one_label and found.faults:
        return "Every row has the same label. Check that no rows of the other classes are missing."
    if risk and risk.auc and risk.auc.low > 0.9 and risk.auc.value == 1:
        return "The scores separate the classes perfectly. Check that no labels leaked into them."
    if found.status == "uninformative":
        return (
            "No calibrator can fix uninformative scores. Check that the scores and the labels "
            "belong to the same rows."
        )
    if found.is_reversed:
        return "Check which class each column of scores belongs to."
    if effect.after and effect.change["nll"].low > 0:
        return "Use the uncalibrated scores, or fit the calibrator again on rows like these."
    faults = [fault for each in effect.segments for fault in each.final.diagnosis.faults]
    directions = {fault.observed > fault.expected for fault in faults if fault.kind == "total"}
    if len(directions) == 2 or (faults and not found.faults):
        return (
            "One calibrator for all rows cannot fix differences between segments. Fit a separate "
            "calibrator for each miscalibrated segment."
        )
    if found.faults and effect.after:
        return "Fit the calibrator again on more rows, or on rows that are more like these."
    if found.faults and "nll" not in effect.final.metrics:
        return "Export the scores of all classes, and fit a calibrator on them (calibayes fit)."
    if found.faults:
        return "Before you use the scores as probabilities, fit a calibrator (calibayes fit)."
    worst = effect.labels[0] if effect.labels else effect
    return _ask_for_more_rows(worst.final) if found.status == "hard to judge" else None


def _ask_for_more_rows(measures: Assessment) -> str:
    found = measures.diagnosis
    rarer = max(min(each, found.rows - each) for each in (found.observed, found.expected))
    if found.effect != 1:
        return (
            "The tests neither confirm nor rule out a miscalibration. Label more independent rows."
        )
    if rarer >= _MIN_OUTCOMES:
        return "The tests neither confirm nor rule out a miscalibration. Label more rows."
    needed = float(f"{found.rows * _MIN_OUTCOMES / max(rarer, 1):.2g}")
    in_total = f", which means about {needed:,.0f} rows in total" if rarer >= 1 else ""
    what = "rows of each outcome" if measures.risk else "wrong predictions"
    return f"Label more rows. A reliable verdict needs about {_MIN_OUTCOMES} {what}{in_total}."
