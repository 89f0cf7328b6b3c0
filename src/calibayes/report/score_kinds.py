"""A check that `calibayes.compare` does not read probabilities as logits.

A calibrator can learn from misread scores. The "uncalibrated" baseline, however, would be their
softmax, which the model never predicted, so every calibrator would appear to help.
"""

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.data.score_kinds import sums_to_one
from calibayes.errors import InputError

_MIN_ROWS = 10  # With fewer rows, logits can look like probabilities by chance.


def refuse_probabilities_as_logits(data: Rows) -> None:
    """Raise InputError if logits are evidently percentages, or coarsely rounded probabilities."""
    scores = data.scores
    if data.declared != "logits" or len(data) < _MIN_ROWS or scores.min() < 0 or not scores.any():
        return
    is_one_column = len(data.classes) == 2 and not scores[:, 0].any()
    if 50 < scores.max() <= 100 if is_one_column else sums_to_one(scores, 100).all():
        looks, remedy = "percentages", "Divide them by 100, and pass"
    elif scores.max() <= 1 and (is_one_column or sums_to_one(scores).all()):
        looks, remedy = "probabilities", "Pass"
    elif _sum_to_one_before_rounding(scores):
        looks, remedy = "rounded probabilities", "Divide each row by its sum, and pass"
    else:
        return
    raise InputError(
        f"These scores were declared as logits, but they look like {looks}. "
        f"{remedy} scores='probabilities'."
    )


def _sum_to_one_before_rounding(scores: Floats) -> bool:
    """Return whether the scores have at most two decimals, and rows sum to about 1 on average."""
    if scores.max() > 1 or abs(scores.sum(axis=1).mean() - 1) > 0.2:
        return False
    return bool(np.allclose(scores, scores.round(2), rtol=0, atol=1e-6))
