"""A hierarchical logistic regression of all labels at once.

With t a score's position, label l gets the log-odds

    t  +  shared(t)  +  g . (the mean and the spread of l's positions)  +  b_l  +  s_l (t - pivot_l)

where `shared` is straight between three knots. Every weight has a Gaussian prior at 0, so with no
evidence a score stays as it is. The widths of the priors of b and s are learned, by the fixed
point of MacKay, "Bayesian Interpolation". So similar labels pool their rows, and others do not.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from calibayes.calibrators.multilabel.curves import LabelCurves, positions
from calibayes.calibrators.multilabel.scaling import candidate_scalings
from calibayes.data.arrays import Floats, row_blocks
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError
from calibayes.model.steps import Step, transformed

_CELLS = 256  # Positions are rounded to this grid, so an iteration's cost is independent of n.
_KNOTS = 3
#: The prior standard deviations of the shared level, slope and bends, and of the two weights of g.
_SHARED = np.array([3, 1, *[0.15] * _KNOTS, 0.2, 0.2])
_OWN = np.array([0.4, 0.1])  # The initial prior standard deviations of b and s.
_PRIOR_LABELS = 2  # Those initial values count as much as this many labels.
_MIN_SLOPE = 0.01
# The scores are rescaled only if that raises the log marginal likelihood by this much.
_MIN_GAIN = 5.0
_MAX_STEPS, _STEPS_AT_FIRST_WIDTHS = 200, 4


class _Problem:
    """The multi-label logistic regression, on rows that are binned by score for each label."""

    def __init__(self, data: Rows) -> None:
        extremes = np.array([data.scores.min(), data.scores.max()])
        ends = positions(data.task.logits(extremes, data.kind))
        self.grid = grid = np.linspace(ends[0], max(ends[1], ends[0] + 1e-6), _CELLS)
        scored, self.rows, self.events = _counts(data, grid)
        doubt = scored * (expit(grid) * expit(-grid) + 1e-12)
        # The knots lie where the scores are uncertain, and where the positive rows are.
        mass = doubt.sum(axis=0) / doubt.sum() + self.events.sum(axis=0) / max(self.events.sum(), 1)
        quantiles = np.arange(1, _KNOTS + 1) / (_KNOTS + 1)
        self.knots = grid[np.searchsorted(mass.cumsum(), quantiles * mass.sum())]
        self.pivots = doubt @ grid / doubt.sum(axis=1)
        shares = scored / scored.sum(axis=1, keepdims=True)
        means = shares @ grid
        traits = np.column_stack([means, np.sqrt(np.vecdot(shares, (grid - means[:, None]) ** 2))])
        self._traits = traits - traits.mean(axis=0)
        self.design = self.design_at(np.broadcast_to(grid, scored.shape))

    def design_at(self, places: Floats) -> Floats:
        """Return the regression's design matrix at (L, m) scores, with the shared columns first."""
        ones, (first, middle, last) = np.ones_like(places), self.knots
        below, above = np.maximum(first - places, 0), np.maximum(places - last, 0)
        bends = below, np.abs(places - middle) / 2, above
        traits = (ones * each[:, None] for each in self._traits.T)
        own = ones, places - self.pivots[:, None]
        return np.stack([ones, places - middle, *bends, *traits, *own], axis=2)

    def log_odds(self, shared: Floats, own: Floats, places: Floats | None = None) -> Floats:
        """Return each label's calibrated log-odds at the given scores, or at each score bin."""
        design = self.design if places is None else self.design_at(places)
        weights = np.hstack([np.broadcast_to(shared, (len(own), len(shared))), own])
        return np.asarray((self.grid if places is None else places) + np.matvec(design, weights))

    def loss(self, shared: Floats, own: Floats, variances: Floats) -> float:
        """Return the summed NLL plus the negative log prior of the weights."""
        log_odds = self.log_odds(shared, own)
        nll = np.sum(self.rows * np.logaddexp(0, log_odds) - self.events * log_odds)
        return float(nll + np.sum((shared / _SHARED) ** 2) / 2 + np.sum(own**2 / variances) / 2)

    def newton(
        self, shared: Floats, own: Floats, variances: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return Newton steps for the shared and per-label weights, and the per-label variances.

        Labels interact only through the shared weights, so a Schur complement takes O(L) time.
        """
        probs, count = expit(self.log_odds(shared, own)), len(shared)
        slopes = np.vecmat(self.rows * probs - self.events, self.design)
        curvatures = (self.design * (self.rows * probs * (1 - probs))[:, :, None]).mT @ self.design
        by_shared = slopes[:, :count].sum(axis=0) + shared / _SHARED**2
        by_own, between = slopes[:, count:] + own / variances, curvatures[:, :count, count:]
        inverses = np.linalg.inv(curvatures[:, count:, count:] + np.diag(1 / variances))
        links = between @ inverses
        schur = (curvatures[:, :count, :count] - links @ between.mT).sum(axis=0)
        covariance = np.linalg.inv(schur + np.diag(_SHARED**-2))
        step = covariance @ (by_shared - np.matvec(links, by_own).sum(axis=0))
        own_variances = np.diagonal(inverses + links.mT @ covariance @ links, axis1=1, axis2=2)
        return step, np.matvec(inverses, by_own) - step @ links, own_variances


def fit_curves(data: Rows) -> list[Step]:
    """Fit a calibration curve for each label, and return the model steps that apply the curves.

    The curves are those at the mode of the posterior. The scores are rescaled first if the labels
    clearly favour that, as with very large margins.
    """
    curves, best = _fit(data)
    steps: list[Step] = [curves]
    for scaling in candidate_scalings(data):
        curves, evidence = _fit(transformed(data, [scaling]))
        if evidence > best + _MIN_GAIN:
            steps, best = [scaling, curves], evidence
    return steps


def _fit(data: Rows) -> tuple[LabelCurves, float]:
    """Fit each label's calibration curve, and return the curves and the log marginal likelihood.

    The likelihood is Laplace's approximation, up to a constant.
    """
    problem = _Problem(data)
    shared, own, variances = np.zeros(len(_SHARED)), np.zeros((len(data.classes), 2)), _OWN**2
    for done in range(_MAX_STEPS):
        step, own_step, own_variances = problem.newton(shared, own, variances)
        before = problem.loss(shared, own, variances)
        if not np.isfinite(before + step.sum()):
            raise DivergedError("MultiLabel diverged. Rescale the sample weights to about 1.")
        while problem.loss(shared - step, own - own_step, variances) > before * (1 + 1e-12):
            step, own_step = step / 2, own_step / 2
        shared, own, last = shared - step, own - own_step, variances
        if done < _STEPS_AT_FIRST_WIDTHS:
            continue
        squares = (own**2).sum(axis=0) + _PRIOR_LABELS * _OWN**2
        variances = squares / ((1 - own_variances / variances).sum(axis=0) + _PRIOR_LABELS)
        if max(np.abs(each).max() for each in (np.log(variances / last), step, own_step)) < 1e-3:
            break
    evidence = np.log(own_variances / variances).sum() / 2 - problem.loss(shared, own, variances)
    return _increasing(problem, shared, own, np.sqrt(variances)), float(evidence)


def _counts(data: Rows, grid: Floats) -> tuple[Floats, Floats, Floats]:
    """Count all rows, rows with a known label and positive rows, for each label and score bin."""
    labels, spacing = len(data.classes), (grid[-1] - grid[0]) / (_CELLS - 1)
    counts = np.zeros((3, labels * _CELLS))
    for rows in map(data.take, row_blocks(data.scores, 2**20)):
        cells = np.rint((positions(rows.logits) - grid[0]) / spacing).astype(np.int64)
        cells += _CELLS * np.arange(labels)
        flags = np.ones_like(rows.labels), ~np.isnan(rows.labels), rows.labels == 1
        for total, each in zip(counts, flags, strict=True):
            total += np.bincount(cells.ravel(), (each * rows.weights[:, None]).ravel(), len(total))
    scored, known, events = counts.reshape(3, labels, _CELLS)
    return scored, known, events


def _increasing(problem: _Problem, shared: Floats, own: Floats, scales: Floats) -> LabelCurves:
    """Return the labels' calibration curves, with any decreasing piece made nearly flat.

    Each curve keeps its height at its label's pivot.
    """
    knots, pivots = np.unique(problem.knots), problem.pivots[:, None]
    points = np.array([knots[0] - 1, *knots, knots[-1] + 1])
    heights = problem.log_odds(shared, own, np.broadcast_to(points, (len(own), len(points))))
    slopes = np.maximum(np.diff(heights) / np.diff(points), _MIN_SLOPE).T
    curves = LabelCurves(knots, np.zeros(len(own)), slopes, scales)
    levels = problem.log_odds(shared, own, pivots)[:, 0] - curves.heights(pivots.T)[0]
    return replace(curves, levels=levels)
