"""Fitting the two-class calibration curve, stored as a table of posterior mean predictions."""

from typing import Any

import numpy as np
from scipy.special import entr, expit, softmax

from calibayes.calibrators.anchored.curve.knots import Knots
from calibayes.calibrators.anchored.curve.posterior import find_mode, log_evidence, variances
from calibayes.calibrators.anchored.curve.prediction import SCALES, Curve
from calibayes.calibrators.anchored.curve.priors import PRIORS, Curves
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, warn
from calibayes.settings import seed_of

_MAX_STEPS = 200
_MIRRORED_PAIRS = 256  # The number of antithetic pairs of samples from each posterior.
_EXTRA_ROWS = 0.1  # This pseudo-count of each label keeps every probability away from 0 and 1.
_MIN_RISE = 1e-4  # This rise in log-odds from knot to knot keeps different scores from tying.
_MAX_WEIGHT = 1e30
_MIN_Z = 2.5  # An AUC this many standard errors below 0.5 gives a warning.


def fit_curve(settings: Any, data: Rows) -> Curve:
    """Fit the two-class calibration curve. Warn if it does not converge, or if the AUC is low.

    The AUC is low if it is significantly below 0.5.
    """
    if data.weights.max() > _MAX_WEIGHT:
        raise DivergedError(
            "AnchoredBNN cannot count so many rows. Scale down the sample weights, which reach "
            f"{data.weights.max():.3g}."
        )
    knots = Knots.of(data)
    _warn_if_reversed(knots.counts)
    curves, rows = Curves(knots), knots.counts.sum()
    mode = find_mode(curves, knots.counts, settings.robustness, settings.epochs or _MAX_STEPS)
    shares = softmax(np.log([each.odds for each in PRIORS]) + log_evidence(mode))

    noise = np.random.RandomState(seed_of(settings)).standard_normal((_MIRRORED_PAIRS, curves.size))
    widths = np.sqrt(variances(mode.curvatures, settings.alpha))[:, None]
    samples = curves.heights(mode.weights + (np.concat([noise, -noise]) * widths) @ mode.axes.mT)
    heights, epistemic = _average(samples, shares, rows)

    best, epochs = shares.argmax(), settings.epochs or len(mode.losses)
    if not mode.converged[best]:
        warn(f"AnchoredBNN has not converged after {epochs} epoch(s). Raise `epochs`.")
    idle = (0, epochs - len(mode.losses))  # Steps after convergence would change nothing.
    return Curve(
        knots.scores,
        knots.reach,
        heights,
        epistemic,
        temperature=_overall_temperature(knots, heights),
        scales=shares @ [[getattr(each, name) for name in SCALES] for each in PRIORS],
        history_nll=np.pad(mode.losses[:, best] / rows, idle, "edge"),
        history_divergence=np.pad(mode.penalties[:, best], idle, "edge"),
        converged=bool(mode.converged[best]),
        preserve_predictions=settings.preserve_predictions,
    )


def _average(samples: Floats, shares: Floats, rows: float) -> tuple[Floats, Floats]:
    """Average sampled calibration curves, and return the log-odds and epistemic uncertainty.

    The samples are (M, S, K + 2). The uncertainty is a share of each knot's entropy.
    """
    probs = expit(np.stack([-samples, samples]))
    mean = shares @ probs.mean(axis=2)
    information = entr(mean).sum(axis=0) - shares @ entr(probs).sum(axis=0).mean(axis=1)
    smoothed = (rows * mean + _EXTRA_ROWS) / (rows + 2 * _EXTRA_ROWS)
    heights = np.log(smoothed[1] / smoothed[0])
    lifts = np.append(0, np.maximum(_MIN_RISE - np.diff(heights), 0).cumsum())
    return heights + lifts - lifts.mean(), np.clip(information / entr(smoothed).sum(axis=0), 0, 1)


def _overall_temperature(knots: Knots, heights: Floats) -> float:
    """Return a calibration curve's overall temperature: 1 / the slope of its best-fitting line.

    The line is fitted where the predictions are uncertain.
    """
    # A tiny weight at every knot gives constant scores a slope too.
    weights = (knots.counts.sum(axis=0) + 1e-6) * expit(heights) * expit(-heights)
    centred = knots.positions - np.average(knots.positions, weights=weights)
    scaled = centred / knots.reach
    rises = heights - np.average(heights, weights=weights)
    return float((weights @ (scaled * centred)) / (weights @ (scaled * rises)))


def _warn_if_reversed(counts: Floats) -> None:
    """Warn if the AUC is significantly below 0.5, by a Mann-Whitney test that ignores ties."""
    others, events = counts.sum(axis=1)
    if not (others and events):
        return
    auc = (counts[0].cumsum() - counts[0] / 2) @ counts[1] / (others * events)
    if auc < 0.5 - _MIN_Z * np.sqrt((others + events + 1) / (12 * others * events)):
        warn(
            f"Higher scores go with fewer rows of the second class (AUC {auc:.2f}). AnchoredBNN "
            "keeps the scores' order, so it gives all rows nearly the same probability. Are the "
            "labels or the columns swapped?"
        )
