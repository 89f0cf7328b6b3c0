"""The multi-label names of the evaluation's result and losses."""

from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.metrics.bootstrap import mean_losses
from calibayes.metrics.effect import Effect as LabelsEffect

__all__ = ["LabelsEffect", "label_losses", "mean_losses"]


def label_losses(data: Rows) -> tuple[Floats, Floats]:
    """Return each row's summed NLL, and its number of known labels."""
    return data.task.losses(data.probabilities, data.labels)
