"""Correction of calibrated probabilities for a new mix of classes (label shift), without labels.

If only the mix changed, the right probabilities are the old probabilities times new prior / old
prior, renormalised. Alexandari, Kundaje and Shrikumar, "Maximum Likelihood with Bias-Corrected
Calibration is Hard-To-Beat at Label Shift Adaptation", estimate the new priors by EM, and take the
mean calibrated prediction as the old priors. Any other change of the scores misleads EM, so the
estimate is applied only if the mix moved significantly and the new mix explains the scores.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, reweight
from calibayes.data.containers import ArrayLike, to_numpy
from calibayes.data.copies import rows_per_copy
from calibayes.errors import InputError, explaining, suggest, warn
from calibayes.model.class_mix import ClassMix, summary_features
from calibayes.model.model import Correction, Model

_LEVEL = 0.01  # The significance level of each test.
#: The mismatch that a new mix may leave, in standard deviations, over all rows and within one
#: class. An imperfect calibrator leaves EM slightly off, however many rows there are.
_SLACK, _CLASS_SLACK = 0.1, 0.3
_SURGE = 0.25  # A class whose share grew by more than this is also checked for a biased logit.
_MAX_GROWTH = 1.2  # The factor by which all logits together may have grown or shrunk.
_MIN_DIRECTIONS = 4.5  # The effective rank of the class means; C classes have at most C - 1.
_AMBIGUOUS = (
    "The scores have changed, but with so few distinct classes a new mix looks the same as other "
    "drift, so the priors were left unchanged. If you know the new mix, state the priors."
)


class Adaptation(NamedTuple):
    """The outcome of `adapt_priors`: whether new class priors were applied, and why."""

    applied: bool
    reason: str
    priors: Floats  # (C,), the mix of classes that the calibrator now assumes.
    refused: bool = False  # Whether the mix seemed to move, but other drift could be the cause.


@dataclass(frozen=True, eq=False)
class NewPriors(Correction):
    """Multiply each class's probability by the ratio of its new prior to its old prior."""

    weights: Floats  # (C,)

    def __call__(self, probs: Floats, logits: Floats, model: Model) -> Floats:
        """Return the probabilities, reweighted for the new class priors."""
        return model.steps[-1].reweight(model.input.masked(probs, logits), self.weights)

    def is_valid(self, classes: int) -> bool:
        """Check that each class has a positive ratio of new prior to old prior."""
        return self.weights.shape == (classes,) and bool(self.weights.min() > 0)


def adapt_priors(
    model: Model, logits: Floats | None, stated: ArrayLike = None
) -> tuple[Model, Adaptation]:
    """Correct a model for new class frequencies, `stated` or estimated from unlabelled rows."""
    plain = model.with_correction(None)
    model.require_classes("Adapting the priors")
    if not model.task.is_exclusive:
        raise InputError("A multi-label model has no mix of classes whose priors could be adapted.")
    if (mix := model.class_mix) is None:
        raise InputError(
            "This calibrator does not record the mix of classes that it was fitted on. Fit it "
            "again, or in Python pass reference=(scores, labels)."
        )
    if logits is None:
        found = Adaptation(True, "The priors were stated.", _stated_priors(stated, model.classes))
    elif len(logits):
        found = estimate_adaptation(mix, plain.predict(logits), logits, rows_per_copy(logits))
    else:
        raise InputError("There are no rows.")
    if found.applied and logits is not None and not can_tell_a_new_mix(mix):
        found = Adaptation(False, _AMBIGUOUS, mix.priors, refused=True)
    if found.refused:
        warn(f"{found.reason} To correct other drift, refit the calibrator on new labels.")
    weights = np.maximum(found.priors / mix.priors, PROBABILITY_FLOOR)
    return plain.with_correction(NewPriors(weights) if found.applied else None), found


def estimate_adaptation(
    mix: ClassMix, probs: Floats, logits: Floats, effect: float = 1
) -> Adaptation:
    """Estimate the mix of classes from unlabelled rows' uncorrected probabilities and logits.

    `effect` is the number of rows that are worth as much as one independent row.
    """
    old, rows = mix.priors, len(probs)
    statistic, p_value = mix_test(probs.mean(axis=0), rows / effect, old, mix.counts.sum())
    if p_value > _LEVEL:
        return Adaptation(False, "The mix of classes has not changed significantly.", old)
    # The Dirichlet prior is centred on the old mix, and is as wide as the statistic suggests.
    new = most_likely_priors(probs, old, strength=rows / max(statistic / (len(old) - 1) - 1, 1e-3))
    if not _explains(mix, reweight(probs, new / old), summary_features(logits), effect):
        reason = (
            "The scores have changed in a way that no mix of classes explains, so the priors were "
            "left unchanged."
        )
        return Adaptation(False, reason, old, refused=True)
    moved = np.abs(new - old).sum() / 2
    return Adaptation(True, f"The mix of classes moved by {moved:.0%}, and was corrected.", new)


def can_tell_a_new_mix(mix: ClassMix) -> bool:
    """Return whether the classes' mean logits differ enough to tell label shift from other drift.

    With two classes, or with classes that lie on one scale, any drift along that scale looks
    exactly like a new mix of classes.
    """
    means = mix.class_means[:, :-2]
    sizes = np.linalg.svd(means - means.mean(axis=0), compute_uv=False)
    return bool(sizes.sum() ** 2 > _MIN_DIRECTIONS * (sizes @ sizes))


def mix_test(first: Floats, rows: float, second: Floats, other_rows: float) -> tuple[float, float]:
    """Return Pearson's two-sample chi-square between mean probabilities, and its p-value.

    The test is meant for one-hot labels. Probabilities vary less, so here it is conservative.
    """
    both = np.maximum((rows * first + other_rows * second) / (rows + other_rows), 1e-300)
    statistic = float(np.sum((first - second) ** 2 / both) / (1 / rows + 1 / other_rows))
    return statistic, float(special.chdtrc(len(both) - 1, statistic))


def most_likely_priors(probs: Floats, old: Floats, strength: float) -> Floats:
    """Estimate new class priors by EM, with a Dirichlet prior centred on the `old` priors.

    The result maximises sum_i log(p_i . new / old) + strength old . log new.
    """
    ratios, new = probs / old, old  # The iterations below are expectation maximisation.
    for _ in range(2000):
        counts = new * (np.reciprocal(ratios @ new) @ ratios) + strength * old
        last, new = new, counts / counts.sum()
        if np.abs(new - last).max() < 1e-7:
            break
    return new


def _explains(fitted: ClassMix, corrected: Floats, values: Floats, effect: float) -> bool:
    """Return whether a change of class frequencies alone explains the new rows' mean logits.

    All logits may also have grown or shrunk a little together, which favours no class. A large bias
    of one logit can have the same means as a new mix, so a class whose share has surged is also
    compared with its own fitted rows, and the other classes with theirs.
    """
    expected, mix = corrected @ fitted.class_means, corrected.mean(axis=0)
    growth = values[:, -1].mean() / max(expected[:, -1].mean(), 1e-300)
    means = np.clip(growth, 1 / _MAX_GROWTH, _MAX_GROWTH) * fitted.class_means
    within = (values - corrected @ means).std(axis=0)

    def agrees(is_included: NDArray[np.bool_], slack: float) -> bool:
        weighted = (corrected * is_included).sum(axis=1, keepdims=True) * values
        shares = mix * is_included
        of_fitted = within**2 * np.sum(shares**2 / np.maximum(fitted.counts, 0.1))
        error = np.sqrt(effect * weighted.var(axis=0) / len(values) + of_fitted)
        allowed = -special.ndtri(_LEVEL / 2 / values.shape[1]) * error
        residuals = weighted.mean(axis=0) - shares @ means
        return bool((np.abs(residuals) <= allowed + slack * shares.sum() * within).all())

    has_surged = mix - fitted.priors > _SURGE
    parts = (has_surged, ~has_surged) if has_surged.any() else ()
    return agrees(np.ones(len(mix), bool), _SLACK) and all(agrees(x, _CLASS_SLACK) for x in parts)


def _stated_priors(priors: ArrayLike, classes: NDArray[Any]) -> Floats:
    """Return (C,) class priors from a user's shares or counts, in class order or by class name."""
    names = list(map(str, classes))
    if isinstance(priors, Mapping) or _is_named_series(priors, names):
        given = {str(name): share for name, share in priors.items()}
        if unknown := [name for name in given if name not in names]:
            hint = suggest(unknown[0], names)
            raise InputError(f"priors: there is no class {unknown[0]!r}. {hint}")
        if missing := [name for name in names if name not in given]:
            raise InputError(
                f"priors: the class {missing[0]!r} has no prior. Give 0 if it no longer occurs."
            )
        priors = [given[name] for name in names]
    with explaining("priors: each prior must be a number", TypeError, ValueError):
        shares = to_numpy(priors).astype(np.float64)
    if shares.shape != classes.shape:
        raise InputError(f"priors: there are {len(classes)} classes, but {shares.size} priors.")
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.any()):
        raise InputError("priors: each must be finite and not negative, and one must be above 0.")
    return np.asarray(shares / shares.sum())


def _is_named_series(priors: ArrayLike, names: list[str]) -> bool:
    index = list(map(str, priors.index)) if hasattr(priors, "iloc") else []
    return bool(index) and (set(index) <= set(names) or index != list(map(str, range(len(index)))))
