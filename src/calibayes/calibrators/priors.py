"""Correcting calibrated probabilities for a new mix of classes, without labels.

If only the mix changed, the right probabilities are the old ones times new prior / old prior,
renormalised. Alexandari, Kundaje and Shrikumar, "Maximum Likelihood with Bias-Corrected Calibration
is Hard-To-Beat at Label Shift Adaptation", find the new prior by EM, with the mean calibrated
prediction as the old one. Any other change fools EM, so two checks come first.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from calibayes.data.arrays import Floats, floor_masks, namespace
from calibayes.data.containers import ArrayLike, to_numpy
from calibayes.data.rows import Rows
from calibayes.errors import InputError, explaining, suggest
from calibayes.storage.model_file import Arrays

PRIOR_WEIGHTS = "prior_weights"  # in a corrected calibrator's state: new prior / old prior

_LEVEL = 0.01  # of each check
_SLACK = 0.1  # in deviations. An imperfect calibrator leaves EM a little off, however many rows.
_CLASS_SLACK = 0.3  # The same, for the rows of one class.
_SURGE = 0.25  # A smaller gain of a class's share does not have the means of a biased logit.
_MOST_GROWTH = 1.2
_MOST_GROUPS = 64
_DIRECTIONS_TO_TELL = 4.5  # an effective number; C classes have at most C - 1
_MOST_ROWS, _MOST_NUMBERS = 10_000, 10_000_000


class Adaptation(NamedTuple):
    """What `adapt_priors` found."""

    applied: bool
    reason: str
    priors: Floats  # (C,), the mix that the calibrator now assumes
    refused: bool = False  # the mix seemed to move, but so did something else


class SourceSummary(NamedTuple):
    """What a calibrator remembers of the rows that it was fitted on."""

    source_priors: Floats  # (C,), its mean prediction
    source_counts: Floats  # (C,), the effective rows of each label
    source_means: Floats  # (C, d), each label's mean of `summary_features`

    @classmethod
    def of(cls, rows: Rows, probs: Floats) -> Self:
        shape = len(rows.classes), len(rows)
        by_label = sparse.csr_array((rows.weights, (rows.labels, np.arange(len(rows)))), shape)
        counts, values = by_label.sum(axis=1), summary_features(rows.logits)
        means = np.tile(values.mean(axis=0), (len(counts), 1))
        np.divide(by_label @ values, counts[:, None], out=means, where=counts[:, None] > 0)
        return cls(rows.weights @ probs / counts.sum(), counts, means)

    @classmethod
    def stored_in(cls, state: Arrays) -> Self | None:
        return cls(*(state[name] for name in cls._fields)) if "source_priors" in state else None


def stratified_sample(data: Rows) -> Rows:
    """Enough rows to describe them all, with the classes in proportion."""
    most = min(_MOST_ROWS, _MOST_NUMBERS // len(data.classes))
    if len(data) <= most:
        return data
    order = np.argsort(data.labels, kind="stable")
    return data.take(order[np.arange(most) * len(data) // most])


def summary_features(logits: Floats) -> Floats:
    """(n, d): each centred logit, or sums of a few, and then the row's largest and its spread."""
    classes = logits.shape[1]
    logits = floor_masks(logits).clip(-1e30, 1e30)  # so that squares are finite
    centred = logits - logits.mean(axis=1, keepdims=True)
    starts = np.unique(np.arange(_MOST_GROUPS) * classes // _MOST_GROUPS)
    groups = centred if classes <= _MOST_GROUPS else np.add.reduceat(centred, starts, axis=1)
    spread = np.sqrt(np.vecdot(centred, centred) / classes)
    return np.column_stack([groups, centred.max(axis=1), spread])


def reweight(probs: Floats, weights: Floats) -> Floats:
    odds = probs * weights
    shares: Floats = odds / namespace(odds).sum(odds, axis=1, keepdims=True)
    return shares


def estimate_adaptation(source: SourceSummary, probs: Floats, logits: Floats) -> Adaptation:
    """From unlabelled rows' (n, C) uncorrected probabilities and raw logits."""
    old, rows = source.source_priors, len(probs)
    statistic, p_value = mix_test(probs.mean(axis=0), rows, old, source.source_counts.sum())
    if p_value > _LEVEL:
        return Adaptation(False, "The mix of classes has not moved beyond noise.", old)
    # A Dirichlet prior around the old mix, as wide as the statistic says that the move is.
    new = most_likely_priors(probs, old, strength=rows / max(statistic / (len(old) - 1) - 1, 1e-3))
    if not _explains(source, reweight(probs, new / old), summary_features(logits)):
        reason = (
            "The scores have changed in a way that no mix of classes explains, so the priors were "
            "left alone."
        )
        return Adaptation(False, reason, old, refused=True)
    moved = np.abs(new - old).sum() / 2
    return Adaptation(True, f"The mix of classes moved by {moved:.0%}, and was corrected.", new)


def can_tell_a_new_mix(source: SourceSummary) -> bool:
    """Whether the classes' logits differ in so many directions that other drift would show.

    With two classes, or with classes that lie on a scale, any move along it passes for a new mix.
    """
    means = source.source_means[:, :-2]
    sizes = np.linalg.svd(means - means.mean(axis=0), compute_uv=False)
    return bool(sizes.sum() ** 2 > _DIRECTIONS_TO_TELL * (sizes @ sizes))


def mix_test(first: Floats, rows: float, second: Floats, other_rows: float) -> tuple[float, float]:
    """Pearson's two-sample chi-square between mean probabilities, and its p-value.

    Probabilities vary less than the one-hot labels that it is meant for, so it is conservative.
    """
    both = np.maximum((rows * first + other_rows * second) / (rows + other_rows), 1e-300)
    statistic = float(np.sum((first - second) ** 2 / both) / (1 / rows + 1 / other_rows))
    return statistic, float(special.chdtrc(len(both) - 1, statistic))


def most_likely_priors(probs: Floats, old: Floats, strength: float) -> Floats:
    """The new mix that maximises sum_i log(p_i . new / old) + strength * old . log new, by EM."""
    ratios, new = probs / old, old
    for _ in range(2000):
        counts = new * (np.reciprocal(ratios @ new) @ ratios) + strength * old
        last, new = new, counts / counts.sum()
        if np.abs(new - last).max() < 1e-7:
            break
    return new


def _explains(source: SourceSummary, corrected: Floats, values: Floats) -> bool:
    """Return whether the fitted rows, reweighted to the new mix, have these rows' mean features.

    All logits may also have grown or shrunk a little together, which favours no class. A large bias
    of one logit can have the means of a new mix, so a class that has surged is also compared with
    its own fitted rows, and the other classes with theirs.
    """
    expected, mix = corrected @ source.source_means, corrected.mean(axis=0)
    growth = values[:, -1].mean() / max(expected[:, -1].mean(), 1e-300)
    means = np.clip(growth, 1 / _MOST_GROWTH, _MOST_GROWTH) * source.source_means
    within = (values - corrected @ means).std(axis=0)

    def agrees(is_included: NDArray[np.bool_], slack: float) -> bool:
        weighted = (corrected * is_included).sum(axis=1, keepdims=True) * values
        shares = mix * is_included
        of_source = within**2 * np.sum(shares**2 / np.maximum(source.source_counts, 0.1))
        error = np.sqrt(weighted.var(axis=0) / len(values) + of_source)
        allowed = -special.ndtri(_LEVEL / 2 / values.shape[1]) * error
        residuals = weighted.mean(axis=0) - shares @ means
        return bool((np.abs(residuals) <= allowed + slack * shares.sum() * within).all())

    has_surged = mix - source.source_priors > _SURGE
    parts = (has_surged, ~has_surged) if has_surged.any() else ()
    return agrees(np.ones(len(mix), bool), _SLACK) and all(agrees(x, _CLASS_SLACK) for x in parts)


def stated_priors(priors: ArrayLike, classes: NDArray[Any]) -> Floats:
    """(C,) shares, from shares or counts in the classes' order or by their names."""
    names = list(map(str, classes))
    if isinstance(priors, Mapping) or _is_named_series(priors, names):
        given = {str(name): share for name, share in priors.items()}
        if unknown := [name for name in given if name not in names]:
            raise InputError(
                f"priors: there is no class {unknown[0]!r}. {suggest(unknown[0], names)}"
            )
        if missing := [name for name in names if name not in given]:
            raise InputError(f"priors: the class {missing[0]!r} has none. Give 0 if it is gone.")
        priors = [given[name] for name in names]
    with explaining("priors: they must be numbers", TypeError, ValueError):
        shares = to_numpy(priors).astype(np.float64)
    if shares.shape != classes.shape:
        raise InputError(f"priors: there are {len(classes)} classes, but {shares.size} priors.")
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.any()):
        raise InputError("priors: they must be finite and not negative, and one must be above 0.")
    return np.asarray(shares / shares.sum())


def _is_named_series(priors: ArrayLike, names: list[str]) -> bool:
    index = list(map(str, priors.index)) if hasattr(priors, "iloc") else []
    return bool(index) and (set(index) <= set(names) or index != list(map(str, range(len(index)))))
