"""The estimator."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import entr

from calibayes.calibrators.anchor import find_offsets
from calibayes.calibrators.base import Traits
from calibayes.calibrators.bayesian import BayesianCalibrator, LossRobustness
from calibayes.calibrators.decoupled import costs
from calibayes.calibrators.decoupled.draws import draws, sum_over_draws
from calibayes.calibrators.decoupled.scaling import absorb_unit, find_unit
from calibayes.calibrators.inputs import InputLayout, labelled_rows, masked_logits
from calibayes.calibrators.offsets import OFFSETS, with_offsets
from calibayes.calibrators.predicting import finish_prediction
from calibayes.data.arrays import Floats, ScoreKind, floor_masks, namespace
from calibayes.data.containers import ArrayLike
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, InputError, quote, suggest
from calibayes.execution.devices import Device, resolve_device
from calibayes.extras import require_torch
from calibayes.metrics import ece, nll
from calibayes.settings import (
    Count,
    Draws,
    Epochs,
    NonNegative,
    Number,
    Positive,
    Seed,
    Whole,
    Widths,
    schema_of,
    settings_of,
    validate,
)
from calibayes.storage.model_file import Arrays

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

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.DecoupledBNN(hidden=(), beta=0.1, epochs=1000).fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    _traits = Traits(
        "decoupled",
        is_traceable=True,
        counts_weights=False,  # their scale stands in for 1 / beta
        fits_with_torch=True,
        selects_samples=True,
        fit_cost=costs.training_cost,
        draw_seconds=costs.draw_seconds,
        trial_settings=costs.trial_settings,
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
        samples: Draws = 500,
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
            raise InputError(
                f"samples must be ascending whole numbers above 0, not {quote(counts)}."
            )
        validate(schema_of(type(self)), {"samples": counts[-1]}, type(self).__name__)
        given = masked_logits(self, scores)
        logits = self._inputs(floor_masks(given)).astype(np.float32)
        device = resolve_device(settings_of(self).device)  # MPS lacks the sums' float64
        averages = self._running_average(logits, counts, device=str(device).replace("mps", "cpu"))
        return (finish_prediction(self, probs, given) for probs, _ in averages)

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
        rows = labelled_rows(self, scores, labels)
        curve = np.array([(ece(p, rows.labels, bins), nll(p, rows.labels)) for p in stages])
        self.selection_ = {"samples": np.array(counts), "ece": curve[:, 0], "nll": curve[:, 1]}
        self.samples = int(counts[self.selection_[criterion].argmin()])
        return self

    @classmethod
    def _fit_together(cls, settings: Sequence[Any], data: Rows) -> list[Arrays | DivergedError]:
        require_torch("DecoupledBNN")
        from calibayes.calibrators.decoupled.training import fitted_states

        if (offsets := find_offsets(data)) is not None:  # this network sees a row's level too
            offsets = offsets + np.median(data.logits - offsets)
        if (unit := find_unit(with_offsets(data, offsets).logits)) != 1:
            if offsets is None:
                offsets = np.full(len(data.classes), np.median(data.logits))
            data = replace(data, scores=(data.logits - offsets) / unit, kind="logits")
        else:
            data = with_offsets(data, offsets)
        extra = {} if offsets is None else {OFFSETS: offsets}
        return [
            each if isinstance(each, DivergedError) else {**absorb_unit(each, unit), **extra}
            for each in fitted_states(settings, data)
        ]

    def _inputs(self, logits: Floats) -> Floats:
        return logits - self._state[OFFSETS] if OFFSETS in self._state else logits

    def _group(self) -> Hashable:
        settings = settings_of(self)
        free = {"classes", "alpha", "beta", "initial_log_variance", "samples", "epochs"}
        return *settings.model_dump(exclude=free).items(), costs.epochs_of(settings)

    def _adopt(self, state: Arrays, layout: InputLayout) -> None:
        widths = state["widths"].tolist()
        size = costs.weight_count(widths)
        shapes = {state["mean"].shape, state["log_variance"].shape}
        ends_fit = widths[0] == widths[-1] == len(layout.classes)
        if shapes != {(size,)} or not ends_fit or min(widths) < 1:
            raise InputError(f"The weights do not fit a network of the widths {quote(widths)}.")
        validate(schema_of(type(self)), {"hidden": widths[1:-1]}, "")
        super()._adopt(state, layout)
        self.__dict__.pop("selection_", None)

    def _predict(self, logits: Floats) -> Floats:
        return next(self._running_average(self._inputs(logits), [settings_of(self).samples]))[0]

    def _predict_with_epistemic(self, logits: Floats) -> tuple[Floats, Floats]:
        samples = [settings_of(self).samples]
        probs, mean_entropy = next(self._running_average(self._inputs(logits), samples, True))
        return probs, entr(probs).sum(axis=1) - mean_entropy

    def _predict_roughly(self, logits: Floats) -> Floats:
        draws = min(settings_of(self).samples, _DRAWS_FOR_A_MEAN)
        return next(self._running_average(self._inputs(logits).astype(np.float32), [draws]))[0]

    def _trace(self, logits: Floats) -> Floats:
        samples, logits = settings_of(self).samples, self._inputs(logits)
        total = sum(sum_over_draws(some, logits) for some in draws(self._state, samples))
        mean: Floats = namespace(logits).matrix_transpose(total) / samples
        return mean

    def _running_average(
        self,
        logits: NDArray[Any],
        samples: Sequence[int],
        entropy: bool = False,
        device: str = "cpu",
    ) -> Iterator[tuple[Floats, Floats]]:
        require_torch("DecoupledBNN")
        import torch

        from calibayes.gvi.network import ReluNetwork
        from calibayes.gvi.posterior import MeanField
        from calibayes.gvi.prediction import running_average

        state = self._state
        rows = torch.from_numpy(np.require(logits, requirements=["C", "W"])).to(device)
        posterior = MeanField(*(rows.new_tensor(state[name])[None] for name in MeanField._fields))
        network, seed = ReluNetwork(tuple(state["widths"].tolist())), int(state["seed"])
        averages = running_average(network, posterior, rows, samples, seed, entropy=entropy)
        return ((each.probs.cpu().numpy(), each.entropy.cpu().numpy()) for each in averages)
