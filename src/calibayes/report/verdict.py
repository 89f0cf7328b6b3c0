"""What the measures mean, in sentences."""

from calibayes.metrics.assessment import Assessment, Effect
from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval

_SLIGHT, _LARGE = 0.02, 0.08  # of ECE


def verdict(effect: Effect) -> list[str]:
    """The first sentence stands alone as a headline."""
    if effect.after is None:
        headline = f"The model is {_diagnose(effect.before, effect.rows)}."
        return [headline, *_evidence(effect.before), *_caveats(effect)]
    before, after = (_diagnose(each, effect.rows) for each in (effect.before, effect.after))
    states = f"Without it, the model is {before}. With it, the model is {after}."
    if before == after:
        states = f"With it and without, the model is {after}."
    ece = effect.after.metrics["ece"]
    moved = f"the top class of {effect.changed:.2%} of rows" if effect.changed else "no top class"
    return [
        _outcome(effect.change["nll"]),
        states,
        f"Confidence is off by {ece.value:.2%} on average (ECE), where it was off by "
        f"{effect.before.metrics['ece'].value:.2%}. Noise alone would give "
        f"{effect.after.ece_floor:.2%}.",
        f"It changes {moved}.",
        *_caveats(effect),
    ]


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


def _diagnose(measures: Assessment, rows: int) -> str:
    accuracy, ece = measures.metrics["accuracy"], measures.metrics["ece"]
    # ECE's lower bound is cautious, and can miss a gap that has one sign in every bin.
    is_shifted = not accuracy.low <= measures.confidence <= accuracy.high
    if ece.low <= 0 and not (is_shifted and ece.value > 1.5 * measures.ece_floor):
        if ece.high > _LARGE:
            return f"hard to judge on {rows:,} rows: its ECE could be 0, or {ece.high:.0%}"
        return f"calibrated, as far as {rows:,} rows can show"
    gap, degree = measures.confidence - accuracy.value, "slightly " if ece.value < _SLIGHT else ""
    if ece.low > 0 and abs(gap) < ece.value / 2:
        return f"{degree}miscalibrated, both over and under"
    return f"{degree}{'over' if gap > 0 else 'under'}confident"


def _evidence(measures: Assessment) -> list[str]:
    return [
        f"Its mean confidence is {measures.confidence:.1%}, and "
        f"{measures.metrics['accuracy'].value:.1%} of its predictions are right.",
        f"Confidence is off by {measures.metrics['ece'].value:.2%} on average (ECE). Noise alone "
        f"would give {measures.ece_floor:.2%}.",
    ]


def _outcome(nll: Interval) -> str:
    if nll.high < 0:
        return "The calibrator helps."
    if nll.low > 0:
        return "The calibrator makes the probabilities worse."
    return "The calibrator makes no difference beyond noise."


def _caveats(effect: Effect) -> list[str]:
    if not (count := effect.before.ruled_out):
        return []
    return [
        f"In {count:,} row(s) the model gives the true class a probability of 0. Each adds 69 nats "
        "to its summed NLL. If the scores were rounded, export them in full, or as logits."
    ]


def _describe_change(change: Interval, spec: str) -> str:
    noise = ": within noise" if change.low <= 0 <= change.high else ""
    value, low, high = (f"{each:+{spec}}" for each in change)
    return f"{value} (95% interval {low} to {high}{noise})"
