"""The anchored Bayesian neural network.

torch is imported where it is used: checking params should not wait for it.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes._errors import DivergedError, InputError, warn
from calibayes._settings import Count, Positive, Seed
from calibayes.calibrators.anchor import Anchor
from calibayes.calibrators.anchored_inputs import features, standardised, statistics
from calibayes.calibrators.base import Layout
from calibayes.calibrators.bayesian import BayesianCalibrator, Robustness, seed_of
from calibayes.files.model_file import Arrays
from calibayes.predictions import ArrayLike, Floats, Predictions, ScoreKind, row_blocks

if TYPE_CHECKING:
    from calibayes.gvi.anchored_network import AnchoredNetwork

_STEPS = 250
_NUMBERS_AT_ONCE = 2**21
_MOST_SLACK = 0.02  # nats per row
_LEAD = 1e-6  # of a kept top class over the classes that it was pooled with


class FitReport(NamedTuple):
    """What happened in a fit of `AnchoredBNN`."""

    converged: bool  # the last gradients promised little more gain
    epochs: int
    temperature: float  # at the centre of the prior
    scales: dict[str, float]  # each group of weights' learned prior standard deviation
    changed: float  # the share of the fitted rows whose top class changed

    def __str__(self) -> str:
        scales = ", ".join(f"{name} {scale:.2g}" for name, scale in self.scales.items())
        return (
            f"{'Converged' if self.converged else 'Not converged'} after {self.epochs} epochs, "
            f"from the temperature {self.temperature:.3g}.\n"
            f"The top class changed on {self.changed:.2%} of the fitted rows.\n"
            f"Learned prior scales: {scales}."
        )


class AnchoredBNN(BayesianCalibrator):
    """The recommended calibrator: a Bayesian network whose prior is centred on temperature scaling.

    It learns from the rows how far to leave that centre, so it needs no tuning: with few rows it
    stays close, and with many it also corrects the shape of the confidence, and biased or confused
    classes. Fit it on rows that the classifier was not trained on.

    Parameters
    ----------
    alpha : float > 0
        The order of Rényi's divergence from the prior. 1 is the KL divergence.
    robustness : float from 0 to 1
        Above 0, the beta-divergence loss takes the NLL's place, and wrong labels pull less.
    preserve_predictions : bool
        If true, no row's top class changes. It can be set after fitting.
    epochs : int, optional
        By default enough for 250 to 500 steps, and three times that if those do not converge.
    samples : int
        Draws of the weights per prediction. It can be set after fitting.
    scores : "logits" or "probabilities"
        What the input is. Log-probabilities are logits.
    classes : sequence, optional
        The names of the columns, in order.
    random_state : int or None
        Seeds the start, the batches and all draws. None takes a new seed at each fit.

    Attributes
    ----------
    classes_ : array of shape (C,)
    report_ : named tuple
        `converged`, `epochs`, `temperature`, the learned `scales`, and the share of the fitted
        rows whose top class `changed`. Print it.
    history_ : dict of arrays of shape (epochs,)
        "nll", the expected loss per training row, and "divergence".
    """

    _method = "anchored"

    def __init__(
        self,
        *,
        alpha: Positive = 1.0,
        robustness: Robustness = 0.0,
        preserve_predictions: bool = False,
        epochs: Count | None = None,
        samples: Count = 16,
        scores: ScoreKind = "logits",
        classes: ArrayLike = None,
        random_state: Seed | None = 0,
    ) -> None:
        self.alpha = alpha
        self.robustness = robustness
        self.preserve_predictions = preserve_predictions
        self.epochs = epochs
        self.samples = samples
        self.scores = scores
        self.classes = classes
        self.random_state = random_state

    @classmethod
    def _fit_together(
        cls, settings: Sequence[Any], data: Predictions
    ) -> list[Arrays | DivergedError]:
        import torch

        batch_size, usual = _schedule(*data.scores.shape)
        for epochs in [settings[0].epochs] if settings[0].epochs else [usual, 3 * usual]:
            with torch.inference_mode(False):  # callers often hold logits inside that mode
                state = _train(settings[0], data, batch_size, epochs)
            if isinstance(state, DivergedError):
                return [state] * len(settings)
            if state["converged"]:
                break
        else:
            warn(f"AnchoredBNN has not converged after {epochs} epoch(s). Raise `epochs`.")

        fitted = cls(**dict(settings[0]))
        fitted._state = state
        blocks = (data.take(rows).logits for rows in row_blocks(data.scores, _NUMBERS_AT_ONCE))
        changed = [fitted._predict(each).argmax(axis=1) != each.argmax(axis=1) for each in blocks]
        state["changed"] = np.array(np.average(np.concatenate(changed), weights=data.weights))
        return [state] * len(settings)

    def _adopt(self, state: Arrays, layout: Layout) -> None:
        network = _network(state, np.float64)
        shapes = {state["mean"].shape, state["log_variance"].shape}
        if shapes != {(network.size,)} or network.classes != len(layout.classes):
            raise InputError(f"The weights do not fit {len(layout.classes)} classes.")
        super()._adopt(state, layout)
        self.report_ = FitReport(
            converged=bool(state["converged"]),
            epochs=len(state["history_nll"]),
            temperature=float(state["temperature"] / state["slope"]),
            scales=network.scales(state["mean"].tolist()),
            changed=float(state["changed"]),
        )

    def _network(self) -> "AnchoredNetwork":
        return _network(self._state, np.float64)

    def _inputs(self, logits: Floats) -> NDArray[Any]:
        inputs = features(logits, float(self._state["temperature"]), np.float64)
        return standardised(inputs, self._state)

    def _adjusted(self, probs: Floats, logits: Floats) -> Floats:
        smoothing = float(self._state["smoothing"])
        probs = (1 - smoothing) * probs + smoothing / probs.shape[1]
        return _keeping_top(probs, logits) if self._settings().preserve_predictions else probs


def _keeping_top(probs: Floats, logits: Floats) -> Floats:
    """The nearest probabilities, in KL divergence, whose top class is that of the logits.

    The class shares its probability equally with those that overtook it, and gets a tiny lead.
    """
    top = np.arange(len(probs)), logits.argmax(axis=1)
    others = probs.copy()
    others[top] = 0
    pools = np.column_stack([probs[top], np.sort(others)[:, :0:-1]]).cumsum(axis=1)
    level = (pools / np.arange(1, probs.shape[1] + 1)).max(axis=1, keepdims=True)
    kept: Floats = np.minimum(others, level * (1 - _LEAD))
    kept[top] = 1 - kept.sum(axis=1)
    return kept


def _network(state: Arrays, dtype: type) -> "AnchoredNetwork":
    import torch

    from calibayes.gvi.anchored_network import AnchoredNetwork

    class_means = torch.from_numpy(state["class_means"].astype(dtype))
    return AnchoredNetwork(float(state["slope"]), class_means, float(state["spread"]))


def _schedule(rows: int, classes: int) -> tuple[int, int]:
    """The batch size and the number of epochs. Both steps and batches grow slowly with the rows."""
    size = max(1, rows / 5000)
    batch_size = math.ceil(np.clip(25_600 / classes, 128, 512) * size**0.5)
    steps = _STEPS * min(size**0.25, 2)
    return batch_size, max(5, round(steps / math.ceil(rows / batch_size)))


def _learning_rate(done: float) -> float:
    """It rises for a tenth of the steps, holds, and falls to 0 over the last 60%."""
    return 0.12 * min(done / 0.1, 1, (1 - done) / 0.6)


def _train(
    settings: Any, data: Predictions, batch_size: int, epochs: int
) -> dict[str, Any] | DivergedError:
    import torch

    from calibayes.gvi.training import Objective, Rows, train

    anchor = Anchor.of(data)
    inputs = features(data.logits, anchor.temperature, np.float32)
    state = {name: np.array(value) for name, value in anchor._asdict().items()}
    state |= statistics(inputs, data.weights)
    network, seed = _network(state, np.float32), seed_of(settings)
    generator = torch.Generator().manual_seed(seed)
    posterior = network.start(generator)
    floats = partial(torch.tensor, dtype=torch.float32)
    history = train(
        posterior,
        Objective(
            partial(network.sample_logits, generator=generator),
            alpha=floats([[settings.alpha]]),
            beta=floats([[1]]),
            robustness=settings.robustness,
        ),
        Rows(
            torch.from_numpy(standardised(inputs, state)),
            torch.tensor(data.labels),
            floats(data.weights.copy()),
        ),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=_learning_rate,
        generator=generator,
        second_moment_decay=0.99,
    )
    if history.diverged[0]:
        return DivergedError(
            f"AnchoredBNN(alpha={settings.alpha}) diverged: its objective or gradient overflowed. "
            f"Bring alpha, and the sample weights, which reach {data.weights.max():.3g}, nearer 1."
        )
    slack = network.slack(posterior, history.gradient) / data.weights.sum()
    return state | {
        "seed": np.array(seed),
        "converged": np.array(slack < _MOST_SLACK),
        "smoothing": np.array(1 / (data.weights.sum() + 1)),
        "mean": posterior.mean[0].numpy(),
        "log_variance": posterior.log_variance[0].numpy(),
        "history_nll": history.loss[0].numpy(),
        "history_divergence": history.divergence[0].numpy(),
    }
