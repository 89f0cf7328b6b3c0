"""From rows of two classes to the table of the posterior's mean prediction."""

from typing import Any

import numpy as np
from scipy.special import entr, expit, softmax

from calibayes.calibrators.anchored.curve.knots import Knots
from calibayes.calibrators.anchored.curve.posterior import find_mode, log_evidence, variances
from calibayes.calibrators.anchored.curve.prediction import Curve
from calibayes.calibrators.anchored.curve.priors import PRIORS, Curves
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, warn
from calibayes.settings import seed_of
from calibayes.storage.model_file import Arrays

SCALES = ("level", "slope", "shape")

_MOST_STEPS = 200
_MIRRORED_PAIRS = 256  # of draws from each posterior
_EXTRA_ROWS = 0.1  # of each label, at every score, so that nothing is certain
_LEAST_RISE = 1e-4  # in log-odds from knot to knot, so that different scores do not tie
_MOST_ROWS = 1e30
_CLEARLY = 2.5  # standard errors


def fitted_curve(settings: Any, data: Rows) -> Arrays:
    """Raises DivergedError. Warns if the fit was cut short, or the scores run the wrong way."""
    if data.weights.max() > _MOST_ROWS:
        raise DivergedError(
            f"AnchoredBNN cannot count so many rows. Bring the sample weights, which reach "
            f"{data.weights.max():.3g}, nearer 1."
        )
    knots = Knots.of(data)
    _warn_if_reversed(knots.counts)
    curves, rows = Curves(knots), knots.counts.sum()
    mode = find_mode(curves, knots.counts, settings.robustness, settings.epochs or _MOST_STEPS)
    shares = softmax(np.log([each.odds for each in PRIORS]) + log_evidence(mode))

    seed = seed_of(settings)
    noise = np.random.RandomState(seed).standard_normal((_MIRRORED_PAIRS, curves.size))
    widths = np.sqrt(variances(mode.curvatures, settings.alpha))[:, None]
    draws = curves.heights(mode.weights + (np.concat([noise, -noise]) * widths) @ mode.axes.mT)
    heights, epistemic = _average(draws, shares, rows)

    best, epochs = shares.argmax(), settings.epochs or len(mode.losses)
    if not mode.converged[best]:
        warn(f"AnchoredBNN has not converged after {epochs} epoch(s). Raise `epochs`.")
    idle = (0, epochs - len(mode.losses))  # steps after convergence would change nothing
    return Curve(knots.scores, np.array(knots.reach), heights, epistemic)._asdict() | {
        "seed": np.array(seed),
        "converged": np.array(mode.converged[best]),
        "temperature": np.array(_overall_temperature(knots, heights)),
        "scales": shares @ [[getattr(each, name) for name in SCALES] for each in PRIORS],
        "history_nll": np.pad(mode.losses[:, best] / rows, idle, "edge"),
        "history_divergence": np.pad(mode.penalties[:, best], idle, "edge"),
    }


def _average(draws: Floats, shares: Floats, rows: float) -> tuple[Floats, Floats]:
    """From (M, S, K + 2) log-odds to those of the mean prediction, and its epistemic share."""
    probs = expit(np.stack([-draws, draws]))
    mean = shares @ probs.mean(axis=2)
    information = entr(mean).sum(axis=0) - shares @ entr(probs).sum(axis=0).mean(axis=1)
    smoothed = (rows * mean + _EXTRA_ROWS) / (rows + 2 * _EXTRA_ROWS)
    heights = np.log(smoothed[1] / smoothed[0])
    lifts = np.append(0, np.maximum(_LEAST_RISE - np.diff(heights), 0).cumsum())
    return heights + lifts - lifts.mean(), np.clip(information / entr(smoothed).sum(axis=0), 0, 1)


def _overall_temperature(knots: Knots, heights: Floats) -> float:
    """One over the slope of the line that is nearest to the curve where the rows are in doubt."""
    # With the least weight everywhere, constant scores have a slope too.
    weights = (knots.counts.sum(axis=0) + 1e-6) * expit(heights) * expit(-heights)
    centred = knots.positions - np.average(knots.positions, weights=weights)
    scaled = centred / knots.reach
    rises = heights - np.average(heights, weights=weights)
    return float((weights @ (scaled * centred)) / (weights @ (scaled * rises)))


def _warn_if_reversed(counts: Floats) -> None:
    """By Mann and Whitney's test, without the correction for ties."""
    others, events = counts.sum(axis=1)
    if not (others and events):
        return
    auc = (counts[0].cumsum() - counts[0] / 2) @ counts[1] / (others * events)
    if auc < 0.5 - _CLEARLY * np.sqrt((others + events + 1) / (12 * others * events)):
        warn(
            f"Higher scores go with fewer rows of the second class (AUC {auc:.2f}). AnchoredBNN "
            "keeps the scores' order, so it gives all rows nearly the same probability. Are the "
            "labels or the columns swapped?"
        )
