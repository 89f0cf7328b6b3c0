"""Base classes of the Bayesian calibrators, which have training curves and an uncertainty."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, cast

from pydantic import Field

from calibayes.adapt.top_class import keep_top_class
from calibayes.calibrators.base import Calibrator
from calibayes.data.arrays import Floats
from calibayes.data.containers import ArrayLike
from calibayes.metrics.uncertainty import Uncertainty
from calibayes.model.steps import Step
from calibayes.settings import NonNegative

LossRobustness = Annotated[NonNegative, Field(le=1)]

MAX_SAMPLES = 200_000  # The limit of the setting `samples`, which also holds for stored steps.


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesianStep(Step):
    """A model's final step that was trained by variational inference, with its training curves."""

    takes_all_rows = True

    history_nll: Floats  # (epochs,)
    history_divergence: Floats  # (epochs,)


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchoredStep(BayesianStep):
    """The fitted step of an `AnchoredBNN`: a network, or a curve for two classes."""

    converged: bool
    preserve_predictions: bool

    @abstractmethod
    def learned_prior(self) -> tuple[float, dict[str, float]]:
        """Return the temperature at the prior's centre, and the learned prior scales by name."""

    def constrain(self, corrected: Floats, probs: Floats) -> Floats:
        """Undo a correction's changes of the top class, if `preserve_predictions` is set."""
        return keep_top_class(corrected, probs) if self.preserve_predictions else corrected


class BayesianCalibrator(Calibrator):
    """A calibrator that is trained by variational inference, and can report its uncertainty."""

    @property
    def history_(self) -> dict[str, Floats]:
        """The training curves "nll" and "divergence", each with one value for each epoch."""
        step = cast(BayesianStep, self.model_.steps[-1])
        return {"nll": step.history_nll, "divergence": step.history_divergence}

    def uncertainty(self, scores: ArrayLike) -> Uncertainty:
        """Split each row's predictive entropy into an epistemic part and an aleatoric part.

        The epistemic part is the mutual information between the label and the calibrator's weights:
        the uncertainty that more labelled rows would remove. A calibrator sees only scores, so this
        part does not detect inputs that are new to the classifier.

        Returns
        -------
        total, aleatoric, epistemic : arrays of shape (n,)
            Entropies in nats.
        """
        logits, layout = self._logits(scores)
        total, epistemic = self.model_.predict_with_uncertainty(logits)[1].values()
        return Uncertainty(*map(layout.restored, (total, total - epistemic, epistemic)))
