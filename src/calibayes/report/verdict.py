"""What the measures mean, in sentences."""

from collections import Counter

from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval
from calibayes.metrics.effect import Assessment, Effect, Findings, Segment
from calibayes.report.decisions import decision_headlines, describe_decisions
from calibayes.report.faults import describe_evidence, describe_state

FITTED_ON = "These are the rows that the calibrator was fitted on, so the figures flatter it."
_OUTCOMES_TO_JUDGE = 100
_SEGMENTS_TO_NAME = 3


def verdict(effect: Effect) -> list[str]:
    """What is wrong, how large it is, and what to do. The first sentence stands as a headline."""
    final, segments = effect.final, _describe_segments(effect)
    headline = f"The model is {describe_state(final)}."
    if _faulty_segments(effect) and not final.diagnosis.faults:
        headline = (
            f"The model is miscalibrated in some segments. Overall it is {describe_state(final)}."
        )
    evidence = [*describe_evidence(final), *segments, *_caveats(effect)]
    first, last = decision_headlines(effect.decisions), describe_decisions(effect.decisions)
    if effect.after is None:
        return [*first, headline, *evidence, *_advice(effect), *last]

    before, after = describe_state(effect.before), describe_state(final)
    states = [f"Without it, the model is {before}.", f"With it, the model is {after}."]
    if before == after:
        states = [f"With it and without, the model is {after}."]
    moved = f"the top class of {effect.changed:.2%} of rows" if effect.changed else "no top class"
    return [
        *first,
        *_fitted_rows(effect.fitted_on),
        describe_outcome(effect.change["nll"]),
        *states,
        *evidence,
        f"The calibrator changes {moved}.",
        *_advice(effect),
        *last,
    ]


def segment_verdict(found: Findings) -> list[str]:
    return [f"The model is {describe_state(found.final)}.", *describe_evidence(found.final)]


def describe_outcome(nll: Interval) -> str:
    if nll.high < 0:
        return "The calibrator helps."
    if nll.low > 0:
        return "The calibrator makes the probabilities worse."
    return "The calibrator makes no difference beyond noise."


def describe_changes(change: dict[str, Interval]) -> str:
    nll, ece = _describe_change(change["nll"], ".4f"), _describe_change(change["ece"], ".2%")
    return f"the NLL by {nll}, and the ECE by {ece}"


def describe_ranking(errors: int, close: int, uncalibrated_too: bool) -> str:
    """How sure a winner is, given its errors and the others that are within noise of it."""
    if errors < ERRORS_TO_RANK:
        return (
            f"It makes {errors} error(s) there, too few to rank calibrators: "
            "take every difference as within noise (~)."
        )
    if not close:
        return "Its lead over every other row is beyond noise, at the 95% level."
    among = ", the uncalibrated model among them" if uncalibrated_too else ""
    return f"Its lead over {close} other row(s) is within noise (~), compared row by row{among}."


def _fitted_rows(share: float) -> list[str]:
    if not share:
        return []
    return [FITTED_ON if share > 0.95 else FITTED_ON.replace("These", "Many of these")]


def _faulty_segments(effect: Effect) -> list[Segment]:
    return [each for each in effect.segments if each.final.diagnosis.faults]


def _describe_segments(effect: Effect) -> list[str]:
    if not effect.segments:
        return []
    counts = Counter(each.status for each in effect.segments)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    return [
        f"Segments: {tally}.",
        *(
            f"Where {each.column} is {each.value!r}, it is {describe_state(each.final)}."
            for each in _faulty_segments(effect)[:_SEGMENTS_TO_NAME]
        ),
    ]


def _advice(effect: Effect) -> list[str]:
    found = effect.final.diagnosis
    if effect.fitted_on:
        return ["Judge it on rows that it has not seen."]
    if found.has_one_label and found.faults:
        return ["Every row has the same label. Check that the file holds the other classes' too."]
    if (risk := effect.final.risk) and risk.auc and risk.auc.low > 0.9 and risk.auc.value == 1:
        return [
            "The scores part the classes perfectly. Check that the model did not see the labels."
        ]
    if found.status == "uninformative":
        return [
            "No calibrator can mend that. Check that scores and labels belong to the same rows."
        ]
    if found.is_reversed:
        return ["Check which class each score is for."]
    if effect.after and effect.change["nll"].low > 0:
        return ["Use the scores without it, or fit it again on rows like these."]
    faults = (fault for each in effect.segments for fault in each.final.diagnosis.faults)
    directions = {fault.observed > fault.expected for fault in faults if fault.kind == "total"}
    if len(directions) == 2 or (_faulty_segments(effect) and not found.faults):
        return ["One calibrator for all rows cannot mend that. Fit one for each such segment."]
    if found.faults and effect.after:
        return ["Fit it again on more rows, or on rows more like these."]
    if found.faults:
        return ["Before you use the scores as probabilities, fit a calibrator (calibayes fit)."]
    return [_ask_for_more_rows(effect.final)] if found.status == "hard to judge" else []


def _ask_for_more_rows(measures: Assessment) -> str:
    found = measures.diagnosis
    rarer = max(min(each, found.rows - each) for each in (found.observed, found.expected))
    if rarer >= _OUTCOMES_TO_JUDGE:
        return "No fault is certain, but one cannot be ruled out. Label more rows."
    what = "rows of each class" if measures.risk else "errors"
    advice = f"Label more rows: a verdict takes some {_OUTCOMES_TO_JUDGE} {what}"
    if rarer < 1:
        return f"{advice}."
    return (
        f"{advice}, or about {float(f'{found.rows * _OUTCOMES_TO_JUDGE / rarer:.2g}'):,.0f} rows."
    )


def _caveats(effect: Effect) -> list[str]:
    if not (count := effect.final.ruled_out):
        return []
    return [
        f"In {count:,} row(s) the model gives the true class a probability of 0. Each adds 69 nats "
        "to its summed NLL. If the scores are rounded or are predicted labels, export them whole."
    ]


def _describe_change(change: Interval, spec: str) -> str:
    noise = ": within noise" if change.low <= 0 <= change.high else ""
    value, low, high = (f"{each:+{spec}}" for each in change)
    return f"{value} (95% interval {low} to {high}{noise})"
