"""What the two kinds of anchored step share."""

from abc import abstractmethod
from dataclasses import dataclass

from calibayes.adapt.top_class import keep_top_class
from calibayes.calibrators.bayesian import BayesianStep
from calibayes.data.arrays import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchoredStep(BayesianStep):
    """The fitted step of an `AnchoredBNN`: a network, or a curve for two classes."""

    converged: bool
    preserve_predictions: bool

    @abstractmethod
    def learned_prior(self) -> tuple[float, dict[str, float]]:
        """Return the temperature at the prior's centre, and the learned prior scales by name."""

    def constrain(self, corrected: Floats, probs: Floats) -> Floats:
        """Restore the top class of `probs` if predictions are to be preserved."""
        return keep_top_class(corrected, probs) if self.preserve_predictions else corrected
