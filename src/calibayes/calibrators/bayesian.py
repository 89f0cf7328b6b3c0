"""What the Bayesian calibrators share: a history, and the split of uncertainty."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import entr

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.inputs import InputLayout, masked_logits
from calibayes.calibrators.predicting import finish_prediction, predict_logits
from calibayes.data.arrays import Floats, floor_masks
from calibayes.data.containers import ArrayLike
from calibayes.metrics.uncertainty import Uncertainty
from calibayes.settings import NonNegative
from calibayes.storage.model_file import Arrays

LossRobustness = Annotated[NonNegative, Field(le=1)]


class BayesianCalibrator(Calibrator):
    """A calibrator whose state has a posterior's `mean` and `log_variance`, and a `seed`."""

    @abstractmethod
    def _predict_with_epistemic(self, logits: Floats) -> tuple[Floats, Floats]:
        """`_predict`, and the (n,) entropy of the draws' mean less the mean of their entropies."""

    def uncertainty(self, scores: ArrayLike) -> Uncertainty:
        """Split the entropy of `predict_proba` into what more labels would remove, and the rest.

        `epistemic` is how much the posterior's draws disagree: the mutual information between the
        label and the calibrator's weights. `aleatoric` is the remainder. A calibrator sees only
        scores, so this is no detector of inputs that are new to the classifier.
        """
        total, epistemic = predict_with_uncertainty(self, masked_logits(self, scores))[1].values()
        return Uncertainty(total, total - epistemic, epistemic)

    def _adopt(self, state: Arrays, layout: InputLayout) -> None:
        super()._adopt(state, layout)
        self.history_ = {"nll": state["history_nll"], "divergence": state["history_divergence"]}


def predict_with_uncertainty(
    calibrator: Calibrator, logits: Floats
) -> tuple[Floats, dict[str, Floats]]:
    """The probabilities, each row's entropy and, from a posterior, the epistemic part of that."""
    if not isinstance(calibrator, BayesianCalibrator):
        probs = predict_logits(calibrator, logits)
        return probs, {"uncertainty": entr(probs).sum(axis=1)}
    raw, epistemic = calibrator._predict_with_epistemic(floor_masks(logits))
    probs = finish_prediction(calibrator, raw, logits)
    total = entr(probs).sum(axis=1)
    return probs, {"uncertainty": total, "epistemic": np.clip(epistemic, 0, total)}
