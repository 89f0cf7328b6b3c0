"""`calibayes.PredictionSets` and `calibayes.AutoAccept`."""

from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from calibayes.calibrators.anchored.calibrator import AnchoredBNN
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.inputs import labelled_rows, masked_logits, rows_to_fit
from calibayes.calibrators.predicting import predict_logits
from calibayes.calibrators.scikit_learn import WrapsCalibrator, takes_x_and_y
from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.containers import ArrayLike
from calibayes.decisions.checking import check_decisions
from calibayes.decisions.exporting import to_onnx
from calibayes.decisions.fitting import add_rules, fit_with_rules
from calibayes.decisions.rules import Rules, rules_of, unrepaired_probs
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError, warn
from calibayes.metrics.decisions import WITHDRAWN
from calibayes.settings import Seed, Settings, seed_of, validate
from calibayes.storage.atomic import write_bytes


class _Seeded(Settings):
    random_state: Seed | None


class Decisions(WrapsCalibrator):
    """A calibrator with its decisions, as `calibayes fit` or the pipeline saved them.

    Attributes
    ----------
    calibrator_ : calibrator
    classes_ : array of shape (C,)
    """

    @property
    def classes_(self) -> NDArray[Any]:
        return self.calibrator_.classes_

    @takes_x_and_y
    def predict_proba(self, scores: ArrayLike) -> Floats:
        """`calibrator_`'s (n, C) probabilities."""
        return self._fitted().predict_proba(scores)

    def columns(self, scores: ArrayLike) -> dict[str, NDArray[Any]]:
        """The (n,) columns that `calibayes apply` adds for the decisions, by their names."""
        rules, (probs, unrepaired) = self._rules(), self._probabilities(scores)
        return rules.columns(probs, self.classes_, unrepaired)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, for `calibayes.load` and every command."""
        self._fitted().save(path)

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """As `calibayes export` does: the decisions are further outputs."""
        write_bytes(Path(path).expanduser(), to_onnx(self._fitted())[0])

    def _fitted(self) -> Calibrator:
        return self.calibrator_

    def _probabilities(self, scores: ArrayLike) -> tuple[Floats, Floats | None]:
        """Return the served probabilities, and any others that the thresholds apply to."""
        logits = masked_logits(calibrator := self._fitted(), scores)
        return predict_logits(calibrator, logits), unrepaired_probs(calibrator, logits)

    def _rules(self) -> Rules:
        rules = rules_of(self._fitted())
        if rules is None:
            raise InputError(
                "`calibrator_` was fitted again, which voids the decisions. Fit these."
            )
        if rules.is_withdrawn:
            warn(WITHDRAWN)
        return rules


class _Thresholded(Decisions, BaseEstimator):  # type: ignore[misc]
    calibrator: Calibrator | None

    @takes_x_and_y
    def fit(self, scores: ArrayLike, labels: ArrayLike) -> Self:
        """Learn from rows like those to come, which the classifier was not trained on.

        Parameters
        ----------
        scores : array of shape (n, C), or (n,) for the second of two classes
        labels : array of shape (n,)
        """
        name, own = type(self).__name__, self.get_params(deep=False)
        asked = {key: own[key] for key in own.keys() & DecisionSettings.model_fields.keys()}
        settings = validate(DecisionSettings, asked, name)
        if not settings.has_thresholds:
            raise InputError(f"{name}: its first argument must be a number, not None.")
        seed = seed_of(validate(_Seeded, {"random_state": own["random_state"]}, name))
        given = AnchoredBNN(random_state=seed) if self.calibrator is None else self.calibrator
        if not isinstance(given, Calibrator):
            raise InputError(f"calibrator: must be one of calibayes's, not {type(given).__name__}.")
        if given.__sklearn_is_fitted__():
            if own["scores"] not in (None, given.scores):
                raise InputError(f"scores: the calibrator was fitted on {given.scores}.")
            if own["classes"] is not None and not np.array_equal(own["classes"], given.classes_):
                raise InputError("classes: a fitted calibrator has its own. Leave this out.")
            held = labelled_rows(given, scores, labels)
            self.calibrator_ = add_rules(given, held, settings, seed)
        else:
            stated = {key: own[key] for key in ("scores", "classes") if own[key] is not None}
            new = clone(given).set_params(**stated)
            data, layout = rows_to_fit(new, scores, labels, None)
            self.calibrator_, held = fit_with_rules(new, data, settings, seed, layout)
        figures = check_decisions(self.calibrator_, held) if settings.coverage else None
        if figures and figures.sets and (sentences := figures.sets.describe_undercovered()):
            warn(" ".join(sentences))
        return self

    def _fitted(self) -> Calibrator:
        check_is_fitted(self)
        return self.calibrator_

    def _output(self, scores: ArrayLike, name: str) -> NDArray[np.bool_]:
        return np.asarray(self._rules().outputs(*self._probabilities(scores))[name])


class PredictionSets(_Thresholded):
    """For each row, a set of classes that holds the true one with the stated chance.

    A third of the rows fit the calibrator, and the others set the threshold. The chance is over
    those rows and the new one, if all are drawn alike. Shift voids it. If the sets often miss
    some class, as they can when it is rare, `fit` warns and names the class.

    Parameters
    ----------
    coverage : float from 0.5 to below 1
    per_class : bool
        Whether the chance holds within each true class. Each then needs 1 / (1 - coverage) - 1
        rows, the sets are larger, and the calibrator gets a fifth of the rows.
    calibrator : calibrator, optional
        By default `AnchoredBNN()`. One that was fitted on other rows is used as it is, but
        scikit-learn's `clone` undoes that fit.
    scores, classes : optional
        As for a calibrator, in place of its own.
    random_state : int or None
        Seeds the split, and the default calibrator.

    Attributes
    ----------
    calibrator_ : calibrator
    classes_ : array of shape (C,)
    threshold_ : float, or array of shape (C,)
        The least probability of a member. The top class is always one, and if that is enough to
        cover, this is infinite.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[6.0, 0.0]] * 200 + [[0.0, 0.5]] * 200
    >>> sets = cb.PredictionSets(0.95).fit(logits, [0] * 200 + [0, 1] * 100)
    >>> sets.predict([[6.0, 0.0], [0.0, 0.5]]).tolist()
    [[True, False], [True, True]]
    """

    def __init__(
        self,
        coverage: float = 0.95,
        *,
        per_class: bool = False,
        calibrator: Calibrator | None = None,
        scores: ScoreKind | None = None,
        classes: ArrayLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.coverage = coverage
        self.per_class = per_class
        self.calibrator = calibrator
        self.scores = scores
        self.classes = classes
        self.random_state = random_state

    @property
    def threshold_(self) -> float | Floats:
        least = np.array(self._rules().least_probs)
        least[least > 1] = np.inf
        return float(least[0]) if len(least) == 1 else least

    @takes_x_and_y
    def predict(self, scores: ArrayLike) -> NDArray[np.bool_]:
        """(n, C) flags, in the order of `classes_`. No row is empty."""
        return self._output(scores, "in_set")


class AutoAccept(_Thresholded):
    """Accept as many rows as can be, with a proven error rate. The rest are for review.

    The prediction of an accepted row is `calibrator_.predict`'s. A third of the rows fit the
    calibrator, and the others prove the threshold. With the stated confidence over those, the error
    rate among all accepted rows that are drawn like them is at most `max_error`. Shift voids that.
    If that rate cannot be proven, no row is accepted, and `fit` warns and names a rate that can.

    Parameters
    ----------
    max_error : float above 0, and at most 0.5
    confidence : float between 0.5 and 1
    calibrator, scores, classes, random_state
        As for `PredictionSets`.

    Attributes
    ----------
    calibrator_ : calibrator
    classes_ : array of shape (C,)
    threshold_ : float
        The least confidence of an accepted row, before any repairs by a monitor. It is infinite if
        no row is accepted.
    rows_needed_ : int
        If none is, about how many labelled rows a proof would need. It is 0 if the proof held.
    provable_error_, provable_share_ : float or None
        If none is, a higher `max_error` that the same rows prove, and the share of them that it
        accepts. Both are None if the proof held. They are None and 0 if no rate can be proven.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[6.0, 0.0]] * 400 + [[0.0, 0.5]] * 400
    >>> gate = cb.AutoAccept(max_error=0.02).fit(logits, [0] * 400 + [0, 1] * 200)
    >>> gate.predict([[6.0, 0.0], [0.0, 0.5]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        max_error: float = 0.02,
        confidence: float = 0.95,
        *,
        calibrator: Calibrator | None = None,
        scores: ScoreKind | None = None,
        classes: ArrayLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.max_error = max_error
        self.confidence = confidence
        self.calibrator = calibrator
        self.scores = scores
        self.classes = classes
        self.random_state = random_state

    @property
    def threshold_(self) -> float:
        rules = self._rules()
        return np.inf if rules.accepts_none else rules.least_confidence

    @property
    def rows_needed_(self) -> int:
        return self._rules().rows_needed

    @property
    def provable_error_(self) -> float | None:
        return self._rules().provable_error

    @property
    def provable_share_(self) -> float | None:
        return self._rules().provable_share

    @takes_x_and_y
    def predict(self, scores: ArrayLike) -> NDArray[np.bool_]:
        """(n,) flags: whether each row is accepted."""
        return self._output(scores, "accepted")


def as_estimator(calibrator: Calibrator) -> Calibrator | Decisions:
    """What a file holds, as the class that would have saved it."""
    if (rules := rules_of(calibrator)) is None:
        return calibrator
    asked, found = rules.settings, Decisions()
    shared: dict[str, Any] = {"calibrator": clone(calibrator), "random_state": rules.seed}
    if asked.coverage is not None and asked.max_error is None:
        found = PredictionSets(asked.coverage, per_class=asked.per_class, **shared)
    elif asked.max_error is not None and asked.coverage is None:
        found = AutoAccept(asked.max_error, asked.confidence, **shared)
    found.calibrator_ = calibrator
    return found


def carrier_of(model: Any) -> Any:
    """The calibrator that carries a model's decisions, or any other model as it is."""
    return model._fitted() if isinstance(model, Decisions) else model
