"""The estimator `calibayes.AnchoredBNN`, and the report of its fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from calibayes.calibrators.anchored.curve.training import fit_curve
from calibayes.calibrators.anchored.training import fit_network
from calibayes.calibrators.base import Traits
from calibayes.calibrators.bayesian import AnchoredStep, BayesianCalibrator, LossRobustness
from calibayes.data.arrays import Declared
from calibayes.data.containers import ArrayLike
from calibayes.data.rows import Rows
from calibayes.errors import warn
from calibayes.execution.devices import Device
from calibayes.execution.threads import one_blas_thread
from calibayes.model.class_mix import stratified_blocks
from calibayes.model.steps import Step
from calibayes.settings import Epochs, Positive, SampleCount, Seed

_MAX_COST = 0.05  # A warning is given if keeping the top classes raises the NLL by this share.
_MIN_NATS = 4  # In a few rows, a smaller total cost can be a large share of the NLL by chance.


class FitReport(NamedTuple):
    """A summary of one fit of `AnchoredBNN`."""

    converged: bool  # Whether further training would lower the loss by very little.
    epochs: int
    temperature: float  # The temperature at the prior's centre, or of a two-class curve overall.
    scales: dict[str, float]  # The learned prior standard deviation of each group of weights.
    changed: float  # The share of up to 10,000 fitted rows whose top class changed.

    def __str__(self) -> str:
        scales = ", ".join(f"{name} {scale:.2g}" for name, scale in self.scales.items())
        return (
            f"{'Converged' if self.converged else 'Not converged'} after {self.epochs} epochs, "
            f"with the temperature {self.temperature:.3g}.\n"
            f"The top class changed on {self.changed:.2%} of the fitted rows.\n"
            f"Learned prior scales: {scales}."
        )


class AnchoredBNN(BayesianCalibrator, method="anchored"):
    """The recommended calibrator: a Bayesian network whose prior is centred on temperature scaling.

    The network learns from the rows how far to move from that centre, so it needs no tuning. With
    few rows it stays close to temperature scaling. With many rows it also corrects the shape of the
    confidence, and classes that are biased or confused with each other.

    With two classes the model is an increasing curve of the log-odds, so the ranking of the rows
    and the AUC do not change. Scores that run against the labels get a nearly flat curve, and a
    warning.

    Parameters
    ----------
    alpha : float > 0
        The order of the Rényi divergence from the prior. 1 gives the KL divergence.
    robustness : float from 0 to 1
        Above 0, the beta-divergence loss replaces the NLL, so wrong labels have less influence.
    preserve_predictions : bool
        If true, no row's top class changes. It can be set after fitting. `fit` warns if keeping the
        top classes raises the NLL by much.
    epochs : int, optional
        By default there are enough epochs for 100 to 400 steps, and up to seven times as many if
        the fit is still improving. With two classes, this is the maximum number of Newton steps.
    samples : int
        The number of samples of the weights that `uncertainty` uses. `predict_proba` averages over
        the samples if there are more than 16, or if the fit had fewer than 200 rows. Otherwise it
        uses the posterior mean, which does as well. This can be set after fitting, and has no
        effect with two classes.
    scores : {"logits", "probabilities", "confidence"}
        The kind of scores that the calibrator takes. Log-probabilities count as logits.
    classes : sequence, optional
        The names of the classes, in the order of the columns of the scores.
    random_state : int or None
        The seed of the initial weights, the batches and all samples. None gives a new seed per fit.
    device : "cpu", "cuda", "mps" or "auto"
        The device for training; "auto" means the CPU, and a GPU needs torch. Prediction always runs
        on the CPU, and a saved file names no device. This has no effect with two classes.

    Attributes
    ----------
    classes_ : array of shape (C,)
        The names of the classes.
    history_ : dict of arrays of shape (epochs,)
        "nll" is the expected training loss per row, and "divergence" that from the prior.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.AnchoredBNN().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    traits = Traits(shrinks_weights=True, floors_masks=True)

    def __init__(
        self,
        *,
        alpha: Positive = 1.0,
        robustness: LossRobustness = 0.0,
        preserve_predictions: bool = False,
        epochs: Epochs | None = None,
        samples: SampleCount = 16,
        scores: Declared = "logits",
        classes: ArrayLike = None,
        random_state: Seed | None = 0,
        device: Device = "cpu",
    ) -> None:
        self.alpha = alpha
        self.robustness = robustness
        self.preserve_predictions = preserve_predictions
        self.epochs = epochs
        self.samples = samples
        self.scores = scores
        self.classes = classes
        self.random_state = random_state
        self.device = device

    @property
    def report_(self) -> FitReport:
        """A printable summary of how the calibrator's training went.

        It has `converged`, `epochs`, `temperature`, the learned prior `scales`, and the share of
        the fitted rows whose top class `changed`.
        """
        step, changed = cast(AnchoredStep, self.model_.steps[-1]), self.model_.changed_share
        return FitReport(step.converged, len(step.history_nll), *step.learned_prior(), changed)

    @classmethod
    def _fit(cls, settings: Any, rows: Rows) -> Sequence[Step]:
        with one_blas_thread():
            if len(rows.classes) == 2:
                step: AnchoredStep = fit_curve(settings, rows.with_finite_scores())
            else:
                step = fit_network(settings, rows)
        if step.preserve_predictions:
            _warn_if_costly(step, rows)
        return [step]


def _warn_if_costly(step: AnchoredStep, rows: Rows) -> None:
    """Warn if keeping each row's top class (`preserve_predictions`) raises the NLL by much."""
    free, losses = replace(step, preserve_predictions=False), np.zeros(2)
    predicted, observed = sums = np.zeros((2, len(rows.classes)))
    for block in map(Rows.with_finite_scores, stratified_blocks(rows)):
        both = free(block.logits), step(block.logits)
        losses += [block.weights @ block.task.losses(each, block.labels)[0] for each in both]
        sums += block.weights @ both[1], np.bincount(block.labels, block.weights, len(observed))
    without, with_it = losses / (total := observed.sum())
    if with_it - without <= max(_MAX_COST * without, _MIN_NATS / total):
        return
    sums /= total
    worst = np.argmax((predicted - observed) ** 2 / (predicted + observed))
    warn(
        f"preserve_predictions=True costs much here. On the fitted rows the NLL is {with_it:.3g} "
        f"with it and {without:.3g} without, and the class {rows.classes.tolist()[worst]!r} gets a "
        f"mean probability of {predicted[worst]:.1%} where {observed[worst]:.1%} are observed. "
        "Turn it off, and take the decisions that must not change from the raw scores."
    )
