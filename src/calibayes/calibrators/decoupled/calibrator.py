"""The estimator."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes import metrics
from calibayes._devices import Device, resolve
from calibayes._errors import DivergedError, InputError, suggest
from calibayes._settings import Count, NonNegative, Number, Positive, Seed, Widths
from calibayes.calibrators.base import Cost, Layout
from calibayes.calibrators.bayesian import BayesianCalibrator, Robustness
from calibayes.calibrators.decoupled.costs import epochs_of, training_cost, weight_count
from calibayes.calibrators.decoupled.draws import draws, summed_over
from calibayes.files.model_file import Arrays
from calibayes.predictions import ArrayLike, Floats, Predictions, ScoreKind, namespace

#: The thesis's candidates for K*.
SAMPLE_GRID: tuple[int, ...] = tuple(int(k) for k in np.logspace(1, 4, 25))

Criterion: TypeAlias = Literal["ece", "nll"]

_DRAWS_FOR_A_MEAN = 32


class DecoupledBNN(BayesianCalibrator):
    """A Bayesian ReLU network from logits to logits, trained by Generalized Variational Inference.

    Each weight has a N(0, 1) prior and an independent Gaussian posterior q. Adam minimises

        (N / batch) * sum over the batch of E_q[NLL]  +  beta * D_alpha(q || prior)

    and a prediction averages the softmax over K draws of the weights. The method and the defaults
    are those of Álvarez Balanya, "Técnicas expresivas de calibración para clasificadores
    multiclase". `beta` needs a search on held-out rows, and a row's top class can change.

    Parameters
    ----------
    hidden : sequence of int
        The widths of the hidden layers; `()` for none.
    alpha : float > 0
        The order of Rényi's divergence. 1 is the KL divergence.
    beta : float >= 0
        The weight of the divergence. More of it lowers confidence; too much ends at chance.
    robustness : float from 0 to 1
        Above 0, the beta-divergence loss takes the NLL's place, and wrong labels pull less.
    epochs : int, optional
        By default 1,000 for the KL divergence and 2,000 otherwise.
    batch_size, learning_rate : int, float
        Adam's.
    train_samples : int
        Draws per training step.
    samples : int
        K, the draws per prediction. It can be changed after fitting; see `select_samples`.
    sampling : "activations" or "weights"
        What training draws. "activations" is the local reparameterisation.
    initial_log_variance : float, optional
        By default drawn from N(0, 1) for the KL divergence, and -10 otherwise.
    scores : "logits" or "probabilities"
        What the input is. Log-probabilities are logits.
    classes : sequence, optional
        The names of the columns, in order.
    random_state : int or None
        Seeds the start, the batches and all draws. None takes a new seed at each fit.
    device : "cpu", "cuda", "mps" or "auto"
        Where it trains. `staged_predict_proba` also uses CUDA. A saved file names no device.

    Attributes
    ----------
    classes_ : array of shape (C,)
    history_ : dict of arrays of shape (epochs,)
        "nll", the expected loss per training row, and "divergence", before weighting by beta.
    """

    _method = "decoupled"
    _is_traceable = True
    _counts_weights = False  # their scale stands in for 1 / beta

    def __init__(
        self,
        hidden: Widths = (32,),
        *,
        alpha: Positive = 1.0,
        beta: NonNegative = 1.0,
        robustness: Robustness = 0.0,
        epochs: Count | None = None,
        batch_size: Count = 100,
        learning_rate: Positive = 0.01,
        train_samples: Count = 1,
        samples: Count = 500,
        sampling: Literal["activations", "weights"] = "activations",
        initial_log_variance: Number | None = None,
        scores: ScoreKind = "logits",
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
        """Yield (n, C) probabilities for each K in the ascending `samples`, in one pass.

        The networks run in float32, for speed, and `predict_proba` in float64. At a small K two
        classes can tie, and the two may then round towards different ones.
        """
        counts = list(samples)
        whole = all(isinstance(count, Integral) for count in counts)
        if not counts or not whole or any(a >= b for a, b in pairwise([0, *counts])):
            raise InputError(f"samples must be ascending whole numbers above 0, not {counts}.")
        logits = self._logits(scores).astype(np.float32)
        device = resolve(self._settings().device)  # MPS lacks the float64 of the running sums
        averages = self._running_average(logits, counts, device=str(device).replace("mps", "cpu"))
        return (self._finished(probs) for probs, _ in averages)

    def select_samples(
        self,
        scores: ArrayLike,
        labels: ArrayLike,
        *,
        criterion: Criterion = "ece",
        samples: Iterable[int] = SAMPLE_GRID,
        bins: int = 15,
    ) -> Self:
        """Set `samples` to K*, the K with the lowest `criterion` on rows that `fit` did not see.

        The defaults are the thesis's. ECE can favour a K so small that the NLL suffers:
        `selection_` keeps both for every K, under "samples", "ece" and "nll".
        """
        if criterion not in ("ece", "nll"):
            raise InputError(f"criterion: {suggest(criterion, ('ece', 'nll'))}")
        counts = list(samples)
        stages = self.staged_predict_proba(scores, counts)
        columns = Predictions.checked(
            scores, labels, kind=self.scores, classes=self.classes_
        ).labels
        curve = np.array([(metrics.ece(p, columns, bins), metrics.nll(p, columns)) for p in stages])
        self.selection_ = {"samples": np.array(counts), "ece": curve[:, 0], "nll": curve[:, 1]}
        self.samples = int(counts[self.selection_[criterion].argmin()])
        return self

    @classmethod
    def _fit_together(
        cls, settings: Sequence[Any], data: Predictions
    ) -> list[Arrays | DivergedError]:
        from calibayes.calibrators.decoupled.training import fitted_states

        return fitted_states(settings, data)

    def _group(self) -> Hashable:
        settings = self._settings()
        free = {"classes", "alpha", "beta", "initial_log_variance", "samples", "epochs"}
        return *settings.model_dump(exclude=free).items(), epochs_of(settings)

    def _cost(self, rows: int, classes: int) -> Cost:
        return training_cost(self._settings(), rows, classes)

    def _adopt(self, state: Arrays, layout: Layout) -> None:
        widths = state["widths"].tolist()
        size = weight_count(widths)
        shapes = {state["mean"].shape, state["log_variance"].shape}
        if shapes != {(size,)} or not widths[0] == widths[-1] == len(layout.classes):
            raise InputError(f"The weights do not fit a network of the widths {widths}.")
        super()._adopt(state, layout)
        self.__dict__.pop("selection_", None)

    def _average(self, logits: Floats, entropy: bool = False) -> tuple[Floats, Floats]:
        return next(self._running_average(logits, [self._settings().samples], entropy))

    def _roughly(self, logits: Floats) -> Floats:
        draws = min(self._settings().samples, _DRAWS_FOR_A_MEAN)
        return next(self._running_average(logits.astype(np.float32), [draws]))[0]

    def _traced(self, logits: Floats) -> Floats:
        samples = self._settings().samples
        total = sum(summed_over(some, logits) for some in draws(self._state, samples))
        mean: Floats = namespace(logits).matrix_transpose(total) / samples
        return mean

    def _running_average(
        self,
        logits: NDArray[Any],
        samples: Sequence[int],
        entropy: bool = False,
        device: str = "cpu",
    ) -> Iterator[tuple[Floats, Floats]]:
        import torch

        from calibayes.gvi.network import Network
        from calibayes.gvi.posterior import MeanField
        from calibayes.gvi.prediction import running_average

        state = self._state
        rows = torch.from_numpy(np.require(logits, requirements=["C", "W"])).to(device)
        posterior = MeanField(*(rows.new_tensor(state[name])[None] for name in MeanField._fields))
        network, seed = Network(tuple(state["widths"].tolist())), int(state["seed"])
        averages = running_average(network, posterior, rows, samples, seed, entropy=entropy)
        return ((each.probs.cpu().numpy(), each.entropy.cpu().numpy()) for each in averages)
