"""What the measures mean, in sentences."""

from calibayes.metrics.assessment import Assessment, Effect
from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval

_SLIGHT = 0.02  # of ECE


def verdict(effect: Effect) -> list[str]:
    """The first sentence stands alone as a headline."""
    if effect.after is None:
        headline = f"The model is {_state(effect.before, effect.rows)}."
        return [headline, *_evidence(effect.before), *_caveats(effect)]
    before, after = (_state(each, effect.rows) for each in (effect.before, effect.after))
    states = f"Without it, the model is {before}. With it, the model is {after}."
    if before == after:
        states = f"With it and without, the model is {after}."
    moved = f"the top class of {effect.changed:.2%} of rows" if effect.changed else "no top class"
    return [
        _outcome(effect.change["nll"]),
        states,
        f"It changes {changes(effect.change)}. It changes {moved}.",
        _floor(effect.after),
        *_caveats(effect),
    ]


def changes(change: dict[str, Interval]) -> str:
    return f"the NLL by {_change(change['nll'], '.4f')}, and the ECE by {_change(change['ece'], '.2%')}"


def ranking(errors: int, close: int, uncalibrated_too: bool) -> str:
    """How sure a winner is, given its errors and the others that are within noise of it."""
    if errors < ERRORS_TO_RANK:
        return (
            f"It makes {errors} error(s) there, too few to rank calibrators: "
            "take every difference as within noise (~)."
        )
    if not close:
        return "Its lead over every other row is beyond noise, at the 95% level."
    among = ", the uncalibrated model among them" * uncalibrated_too
    return f"Its lead over {close} other row(s) is within noise (~), compared row by row{among}."


def _state(measures: Assessment, rows: int) -> str:
    accuracy, ece = measures.metrics["accuracy"], measures.metrics["ece"]
    if ece.low <= 0 and accuracy.low <= measures.confidence <= accuracy.high:
        return f"calibrated, as far as {rows:,} rows can show"
    gap, degree = measures.confidence - accuracy.value, "slightly " * (ece.value < _SLIGHT)
    if ece.low > 0 and abs(gap) < ece.value / 2:
        return f"{degree}miscalibrated, both over and under"
    return f"{degree}{'over' if gap > 0 else 'under'}confident"


def _evidence(measures: Assessment) -> list[str]:
    return [
        f"Its mean confidence is {measures.confidence:.1%}, and "
        f"{measures.metrics['accuracy'].value:.1%} of its predictions are right.",
        _floor(measures),
    ]


def _floor(measures: Assessment) -> str:
    ece = measures.metrics["ece"]
    return (
        f"Confidence is off by {ece.value:.2%} on average (ECE), and by at most {ece.high:.2%} at "
        f"the 95% level. Noise alone would give {measures.ece_floor:.2%}."
    )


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


def _change(change: Interval, spec: str) -> str:
    noise = ": within noise" * (change.low <= 0 <= change.high)
    value, low, high = (f"{each:+{spec}}" for each in change)
    return f"{value} (95% interval {low} to {high}{noise})"
