"""The estimator `calibayes.DecoupledBNN`, and the selection of its number of weight samples."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Annotated, Any, Literal, Self, TypeAlias, cast

import numpy as np
from pydantic import Field

from calibayes.calibrators.base import Outcome, Traits
from calibayes.calibrators.bayesian import BayesianCalibrator, LossRobustness
from calibayes.calibrators.decoupled import costs
from calibayes.calibrators.decoupled.prediction import DecoupledNetwork
from calibayes.data.arrays import Declared, Floats
from calibayes.data.containers import ArrayLike
from calibayes.data.rows import Rows
from calibayes.errors import InputError, quote, suggest
from calibayes.execution.devices import Device, resolve_device
from calibayes.extras import require_torch
from calibayes.metrics import ece, nll
from calibayes.settings import (
    Count,
    Epochs,
    NonNegative,
    Number,
    Positive,
    SampleCount,
    Seed,
    Whole,
    Widths,
    schema_of,
    settings_of,
    validate,
)

#: The numbers of weight samples among which `select_samples` chooses, as in the original method.
SAMPLE_GRID: tuple[int, ...] = tuple(int(k) for k in np.logspace(1, 4, 25))

Criterion: TypeAlias = Literal["ece", "nll"]


class DecoupledBNN(BayesianCalibrator, method="decoupled"):
    """A Bayesian ReLU network from logits to logits, trained by Generalized Variational Inference.

    Each weight has a N(0, 1) prior and an independent Gaussian posterior q. Adam minimises

        (N / batch) * sum over the batch of E_q[NLL]  +  beta * D_alpha(q || prior)

    and a prediction averages the softmax over K samples of the weights. N is the number of
    independent rows that the weighted or grouped rows are worth. The method and defaults are those
    of Álvarez Balanya, "Técnicas expresivas de calibración para clasificadores multiclase". `beta`
    needs a search on held-out rows, and a row's top class can change.

    Parameters
    ----------
    hidden : sequence of int
        The widths of the hidden layers; `()` means no hidden layer.
    alpha : float > 0
        The order of the Rényi divergence. 1 gives the KL divergence.
    beta : float >= 0
        The weight of the divergence. A larger weight lowers the confidence, down to chance level.
    robustness : float from 0 to 1
        Above 0, the beta-divergence loss replaces the NLL, so wrong labels have less influence.
    epochs : int, optional
        By default 1,000 for the KL divergence and 2,000 otherwise.
    batch_size : int
        The number of rows in one step of Adam.
    learning_rate : float
        The learning rate of Adam.
    train_samples : int
        The number of samples in one training step.
    samples : int
        K, the samples per prediction. It can be changed after fitting; see `select_samples`.
    sampling : "activations" or "weights"
        What is sampled in training. "activations" is the local reparameterisation trick.
    initial_log_variance : float, optional
        The initial log variance of each weight. By default it is sampled from N(0, 1) for the KL
        divergence, and is -10 otherwise.
    scores : {"logits", "probabilities", "confidence"}
        The kind of scores that the calibrator takes. Log-probabilities count as logits.
    classes : sequence, optional
        The names of the classes, in the order of the columns of the scores.
    random_state : int or None
        The seed of the initial weights, the batches and all samples. None gives a new seed per fit.
    device : "cpu", "cuda", "mps" or "auto"
        The device for training. `staged_predict_proba` also uses CUDA. A file names no device.

    Attributes
    ----------
    classes_ : array of shape (C,)
        The names of the classes.
    history_ : dict of arrays of shape (epochs,)
        "nll" is the expected training loss per row, and "divergence" is not yet weighted by beta.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.DecoupledBNN(hidden=(), beta=0.1, epochs=1000).fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    traits = Traits(
        fits_with_torch=True,
        selects_samples=True,
        fit_cost=costs.training_cost,
        sample_seconds=costs.sample_seconds,
        trial_settings=costs.trial_settings,
        max_compared_classes=500,
    )

    def __init__(
        self,
        hidden: Widths = (32,),
        *,
        alpha: Positive = 1.0,
        beta: NonNegative = 1.0,
        robustness: LossRobustness = 0.0,
        epochs: Epochs | None = None,
        batch_size: Count = 100,
        learning_rate: Positive = 0.01,
        train_samples: Annotated[Whole, Field(ge=1, le=10_000)] = 1,
        samples: SampleCount = 500,
        sampling: Literal["activations", "weights"] = "activations",
        initial_log_variance: Number | None = None,
        scores: Declared = "logits",
        classes: ArrayLike = None,
        random_state: Seed | None = 0,
        device: Device = "cpu",
    ) -> None:
        self.hidden = hidden
        self.alpha = alpha
        self.beta = beta
        self.robustness = robustness
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.train_samples = train_samples
        self.samples = samples
        self.sampling = sampling
        self.initial_log_variance = initial_log_variance
        self.scores = scores
        self.classes = classes
        self.random_state = random_state
        self.device = device

    def staged_predict_proba(
        self, scores: ArrayLike, samples: Iterable[int] = SAMPLE_GRID
    ) -> Iterator[Floats]:
        """Yield the probabilities averaged over K weight samples, for each K in `samples`.

        `samples` must be ascending. Each result is (n, C), and one pass serves every K. The
        networks run in float32, for speed, and `predict_proba` in float64. At a small K two classes
        can tie, and the two methods may then predict different classes.
        """
        logits, layout = self._logits(scores)
        return map(layout.restored, self._stages(logits, list(samples)))

    def _stages(self, logits: Floats, counts: list[int]) -> Iterator[Floats]:
        is_whole = all(isinstance(count, Integral) for count in counts)
        if not counts or not is_whole or any(a >= b for a, b in pairwise([0, *counts])):
            raise InputError(
                f"samples must be ascending whole numbers above 0, not {quote(counts)}."
            )
        validate(schema_of(type(self)), {"samples": counts[-1]}, type(self).__name__)
        model = self.model_
        step, inputs = cast(DecoupledNetwork, model.steps[-1]), model.last_inputs(logits)
        # The sums need float64, which MPS lacks.
        device = str(resolve_device(settings_of(self).device)).replace("mps", "cpu")
        averages = step.running_average(inputs.astype(np.float32), counts, device=device)
        return (model.checked(model.finish(probs, logits), logits) for probs, _ in averages)

    def select_samples(
        self,
        scores: ArrayLike,
        labels: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        *,
        times: ArrayLike = None,
        criterion: Criterion = "ece",
        samples: Iterable[int] = SAMPLE_GRID,
        bins: int = 15,
    ) -> Self:
        """Set `samples` to the number of weight samples with the best ECE or NLL on held-out rows.

        That number is called K*. The rows must not have been given to `fit`. The defaults are those
        of Álvarez Balanya. The ECE can favour a K so small that the NLL suffers, so `selection_`
        keeps both metrics for every K, under "samples", "ece" and "nll". `sample_weight`, `groups`
        and `times` are as in `fit`, and both metrics are weighted.
        """
        if criterion not in ("ece", "nll"):
            raise InputError(f"criterion: {suggest(criterion, ('ece', 'nll'))}")
        counts = list(samples)
        like = self.model_.input
        rows = like.flattened(scores, labels).sampled(like.rows, sample_weight, groups, times)
        metrics = partial(ece, bins=bins), nll
        weighted: dict[str, Any] = {"labels": rows.labels, "sample_weight": rows.weights}
        stages = self._stages(rows.logits, counts)
        curve = np.array([[metric(probs, **weighted) for metric in metrics] for probs in stages])
        self.selection_ = {"samples": np.array(counts), "ece": curve[:, 0], "nll": curve[:, 1]}
        self.samples = int(counts[self.selection_[criterion].argmin()])
        return self

    @classmethod
    def _fit_together(cls, settings: Sequence[Any], rows: Rows) -> Sequence[Outcome]:
        require_torch("DecoupledBNN")
        from calibayes.calibrators.decoupled.training import fit_networks

        return fit_networks(settings, rows)

    def _group(self) -> Hashable:
        settings = settings_of(self)
        free = {"classes", "alpha", "beta", "initial_log_variance", "samples", "epochs"}
        return *settings.model_dump(exclude=free).items(), costs.epochs_of(settings)
