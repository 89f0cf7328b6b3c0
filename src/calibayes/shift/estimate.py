"""The accuracy of new rows, while their labels are still to come."""

from calibayes.calibrators.predicting import predict_logits
from calibayes.predictions import Floats
from calibayes.shift.findings import Findings
from calibayes.shift.state import FEWEST_ROWS, Memory

_MOST_ROWS = 1000


def estimate_accuracy(memory: Memory, logits: Floats, found: Findings) -> None:
    """From new rows in a random order. It raises no alarm, and changes nothing."""
    if len(logits) < FEWEST_ROWS:
        return
    some = logits[:_MOST_ROWS]
    if (response := memory.normal.response) is None:
        value = predict_logits(memory.champion, some).max(axis=1).mean()
        found.add(
            f"The new rows' mean confidence is {value:.1%}. That is their accuracy if the "
            "calibration still holds, and under a shift it is usually too high.",
            estimated_accuracy=value,
        )
        return
    _, finding = response.correct(some, predict_logits(memory.calibrator, some), hedged=False)
    value, low, high = finding.accuracy
    found.add(
        f"Without labels, the new rows' accuracy is estimated at {value:.1%} (95% interval "
        f"{low:.0%} to {high:.0%})."
        if finding.is_familiar
        else "The new rows are unlike every shift in the fit, so their accuracy is unknown.",
        estimated_accuracy=value,
        estimated_accuracy_low=low,
        estimated_accuracy_high=high,
    )
