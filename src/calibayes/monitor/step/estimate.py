"""Estimates of how well the model does on new rows, before their labels arrive.

If a row's probability p is right, the row counts as p of an event and 1 - p of a non-event. That
gives an expected confusion matrix and ROC curve, as in NannyML's confidence-based performance
estimation (CBPE). The estimates raise no alarm and change nothing.
"""

import numpy as np

from calibayes.adapt.response import Response
from calibayes.data.arrays import Floats
from calibayes.data.class_names import usual_event
from calibayes.metrics.discrimination import auc_and_precision
from calibayes.metrics.events import Events
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.state import FEWEST_ROWS, Memory

MAX_ROWS = 1000  # for the accuracy alone. The estimates for a rare event need all rows.

_ASSUMPTION = (
    "This assumes that the probabilities are still right, so that 30% still means 30 times in 100; "
    "if that has changed, the model may be doing much worse, and only labels can show it."
)


def estimate_accuracy(memory: Memory, logits: Floats, found: Findings) -> None:
    """Add the estimated accuracy of new rows, and for two classes the AUC, precision and recall.

    The rows must be in a random order.
    """
    if len(logits) < FEWEST_ROWS:
        return
    response, has_two_classes = memory.normal.response, logits.shape[1] == 2
    if response:
        _add_shift_aware_accuracy(memory, response, logits[:MAX_ROWS], found)
        if not has_two_classes:
            return
    probs = memory.champion.predict(logits if has_two_classes else logits[:MAX_ROWS])
    if not response:
        accuracy = probs.max(axis=1).mean()
        found.add(
            f"Without labels, the new rows' accuracy is estimated at {accuracy:.1%}.",
            estimated_accuracy=accuracy,
        )
    if has_two_classes:
        _add_event_estimates(memory, probs, found)
    found.add(_ASSUMPTION)


def _add_shift_aware_accuracy(
    memory: Memory, response: Response, logits: Floats, found: Findings
) -> None:
    _, finding = response.correct(logits, memory.calibrator.predict(logits), hedged=False)
    value, low, high = finding.accuracy
    found.add(
        f"Without labels, the new rows' accuracy is estimated at {value:.1%}, and is very likely "
        f"between {low:.0%} and {high:.0%}."
        if finding.is_familiar
        else "The new rows are unlike any that the calibrator was fitted on, so their accuracy "
        "cannot be estimated without labels.",
        estimated_accuracy=value,
        estimated_accuracy_low=low,
        estimated_accuracy_high=high,
    )


def _add_event_estimates(memory: Memory, probs: Floats, found: Findings) -> None:
    """Add the AUC, and the precision and recall of predicting the more probable of two classes."""
    classes = memory.calibrator.classes
    event = usual_event(classes, np.array([memory.normal.skill.commonest]))
    name, chances = classes.tolist()[event], probs[:, event]
    flagged = chances[probs.argmax(axis=1) == event]
    if len(flagged):
        precision, recall = flagged.mean(), flagged.sum() / chances.sum()
        found.add(
            f"The model predicts the class {name!r} for the {len(flagged):,} new row(s) where its "
            f"probability is above 50%. An estimated {precision:.0%} of those predictions are "
            f"right (precision), and they find {recall:.0%} of the rows of that class (recall).",
            estimated_precision=precision,
            estimated_recall=recall,
        )
    else:
        found.add(
            f"The model predicts the class {name!r} for no new row, because its probability is "
            f"never above 50%. About {chances.sum():,.1f} of the rows are expected to be of that "
            "class, and the predictions find none of them.",
            estimated_recall=0,
        )
    # The AUC depends only on the order of the scores, so they need not be log-odds.
    if auc := auc_and_precision(Events(chances, chances))[0]:
        found.add(
            f"The estimated AUC is {auc.value:.3f}, where 0.5 is guessing and 1 is telling the two "
            "classes apart perfectly.",
            estimated_auc=auc.value,
        )
