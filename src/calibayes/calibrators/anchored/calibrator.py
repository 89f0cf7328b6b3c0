"""The estimator."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import entr

from calibayes.calibrators.anchored.constraint import warn_if_costly
from calibayes.calibrators.anchored.curve.prediction import Curve, reweight_in_order
from calibayes.calibrators.anchored.curve.training import SCALES, fitted_curve
from calibayes.calibrators.anchored.prediction import MEAN_SCALE, Predictor
from calibayes.calibrators.anchored.training import fitted_state
from calibayes.calibrators.anchored.weights import Weights
from calibayes.calibrators.base import Traits
from calibayes.calibrators.bayesian import BayesianCalibrator, LossRobustness
from calibayes.calibrators.inputs import InputLayout
from calibayes.calibrators.priors import PRIOR_WEIGHTS, SourceSummary, stratified_sample
from calibayes.calibrators.top_class import keep_top_class
from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.containers import ArrayLike
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, InputError
from calibayes.execution.devices import Device
from calibayes.execution.threads import one_blas_thread
from calibayes.settings import Draws, Epochs, Positive, Seed, prediction_settings, settings_of
from calibayes.storage.model_file import Arrays

#: Kept here, they stay out of pickles and copies.
_PREDICTORS: "WeakKeyDictionary[AnchoredBNN, Predictor]" = WeakKeyDictionary()


class FitReport(NamedTuple):
    """What happened in a fit of `AnchoredBNN`."""

    converged: bool  # the last gradients promised little more gain
    epochs: int
    temperature: float  # at the centre of the prior; with two classes, of the curve as a whole
    scales: dict[str, float]  # each group of weights' learned prior standard deviation
    changed: float  # the share of the fitted rows (of 10,000 at most) with another top class

    def __str__(self) -> str:
        scales = ", ".join(f"{name} {scale:.2g}" for name, scale in self.scales.items())
        return (
            f"{'Converged' if self.converged else 'Not converged'} after {self.epochs} epochs, "
            f"with the temperature {self.temperature:.3g}.\n"
            f"The top class changed on {self.changed:.2%} of the fitted rows.\n"
            f"Learned prior scales: {scales}."
        )


class AnchoredBNN(BayesianCalibrator):
    """The recommended calibrator: a Bayesian network whose prior is centred on temperature scaling.

    It learns from the rows how far to leave that centre, so it needs no tuning: with few rows it
    stays close, and with many it also corrects the shape of the confidence, and biased or confused
    classes. Fit it on rows that the classifier was not trained on.

    With two classes it is a rising curve of the log-odds: a higher score gets a higher probability,
    so the ranking and the AUC stay as they are. Scores that run against the labels get a nearly
    flat curve, and a warning.

    Parameters
    ----------
    alpha : float > 0
        The order of Rényi's divergence from the prior. 1 is the KL divergence.
    robustness : float from 0 to 1
        Above 0, the beta-divergence loss takes the NLL's place, and wrong labels pull less.
    preserve_predictions : bool
        If true, no row's top class changes. It can be set after fitting. `fit` warns if that costs
        much.
    epochs : int, optional
        By default enough for 200 to 400 steps, and three times that if those do not converge.
        With two classes, the most Newton steps.
    samples : int
        Draws of the weights for `uncertainty`. `predict_proba` averages them if they are more than
        16, or if the fit had under 200 rows. Otherwise it takes the posterior's mean, which does as
        well. It can be set later. No effect with two classes, where the fit stores the average.
    scores : "logits" or "probabilities"
        What the input is. Log-probabilities are logits.
    classes : sequence, optional
        The names of the columns, in order.
    random_state : int or None
        Seeds the start, the batches and all draws. None takes a new seed at each fit.
    device : "cpu", "cuda", "mps" or "auto"
        Where it trains; auto is the CPU, and a GPU needs torch. It predicts on the CPU, and a saved
        file does not name a device. No effect with two classes.

    Attributes
    ----------
    classes_ : array of shape (C,)
    report_ : named tuple
        `converged`, `epochs`, `temperature`, the learned `scales`, and the share of the fitted
        rows whose top class `changed`. Print it.
    history_ : dict of arrays of shape (epochs,)
        "nll", the expected loss per training row (the robust one, if used), and "divergence".

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.AnchoredBNN().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    _traits = Traits("anchored", is_traceable=True)

    def __init__(
        self,
        *,
        alpha: Positive = 1.0,
        robustness: LossRobustness = 0.0,
        preserve_predictions: bool = False,
        epochs: Epochs | None = None,
        samples: Draws = 16,
        scores: ScoreKind = "logits",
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

    @classmethod
    def _fit_together(cls, settings: Sequence[Any], data: Rows) -> list[Arrays | DivergedError]:
        try:
            with one_blas_thread():
                return [cls._fit_one(settings[0], data)] * len(settings)
        except DivergedError as error:
            return [error] * len(settings)

    @classmethod
    def _fit_one(cls, settings: Any, data: Rows) -> Arrays:
        """Only files of format version 1 or 2 have a network for two classes."""
        fitted = cls(**dict(settings))
        fitted._state = (fitted_curve if len(data.classes) == 2 else fitted_state)(settings, data)
        rows = stratified_sample(data)  # on many, predicting would take as long as training
        probs = fitted._predict(logits := rows.logits)
        if fitted.preserve_predictions:
            free = fitted.set_params(preserve_predictions=False)._predict(logits)
            warn_if_costly(rows, free, probs)
        changed = np.average(probs.argmax(axis=1) != logits.argmax(axis=1), weights=rows.weights)
        source = SourceSummary.of(rows, probs)._asdict()
        return {**fitted._state, **source, "changed": np.array(changed)}

    def _adopt(self, state: Arrays, layout: InputLayout) -> None:
        classes = len(layout.classes)
        if curve := Curve.stored_in(state):
            curve.check(classes)
            temperature = state["temperature"]
            scales = dict(zip(SCALES, state["scales"].tolist(), strict=True))
        else:
            weights = Weights(classes)
            shapes = [state[name].shape for name in ("mean", "log_variance", "class_means")]
            if shapes != [(weights.size,), (weights.size,), (classes,)]:
                raise InputError(f"The weights do not fit {classes} classes.")
            if not 0 < float(state.get(MEAN_SCALE, 1)) <= 1:
                raise InputError(f"{MEAN_SCALE} must be above 0, and at most 1.")
            temperature = state["temperature"] / state["slope"]
            scales = weights.scales(state["mean"])
        super()._adopt(state, layout)
        self.report_ = FitReport(
            converged=bool(state["converged"]),
            epochs=len(state["history_nll"]),
            temperature=float(temperature),
            scales=scales,
            changed=float(state["changed"]),
        )

    def _predict(self, logits: Floats) -> Floats:
        settings = prediction_settings(self)
        if curve := Curve.stored_in(self._state):
            return curve.probabilities(logits, settings.preserve_predictions)
        probs = self._predictor(settings.samples).probabilities(logits)
        return self._smooth(probs, logits, settings.preserve_predictions)

    def _predict_with_epistemic(self, logits: Floats) -> tuple[Floats, Floats]:
        if curve := Curve.stored_in(self._state):
            entropy = entr(curve.probabilities(logits)).sum(axis=1)
            return self._predict(logits), entropy * curve.epistemic_share(logits)
        predictor = self._predictor(settings_of(self).samples)
        average, mean_entropy = predictor.average(logits, entropy=True)
        epistemic = entr(average).sum(axis=1) - mean_entropy
        probs = predictor.probabilities(logits) if predictor.is_at_mean else average
        return self._smooth(probs, logits, settings_of(self).preserve_predictions), epistemic

    def _predictor(self, samples: int) -> Predictor:
        kept = _PREDICTORS.get(self)
        if kept is None or kept.state is not self._state or kept.samples != samples:
            kept = _PREDICTORS[self] = Predictor(self._state, samples)
        return kept

    def _constrain(self, changed: Floats, probs: Floats) -> Floats:
        return keep_top_class(changed, probs) if settings_of(self).preserve_predictions else changed

    def _correct_priors(self, probs: Floats) -> Floats:
        if PRIOR_WEIGHTS not in self._state:
            return probs
        keeps_top = settings_of(self).preserve_predictions
        if Curve.stored_in(self._state):
            return reweight_in_order(probs, self._state[PRIOR_WEIGHTS], keeps_top)
        return self._constrain(super()._correct_priors(probs), probs)

    def _smooth(self, probs: Floats, logits: Floats, keeps_top: bool) -> Floats:
        smoothing = float(self._state["smoothing"])
        probs *= 1 - smoothing
        probs += smoothing / len(self._state["class_means"])
        return keep_top_class(probs, logits) if keeps_top else probs
