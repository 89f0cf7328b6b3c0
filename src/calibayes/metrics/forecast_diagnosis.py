"""The statistical tests of forecasts, which compare each quantile's level with its hit rate.

On the probit scale, the hit rates of calibrated forecasts lie on the diagonal. A bias moves that
line, and a wrong width tilts it. A wrong skew and wrong tails bend it. Each of these four faults is
tested as the coefficient of one orthogonal polynomial in the levels' probits.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtr

from calibayes.data.arrays import Floats
from calibayes.data.sampling import Z
from calibayes.metrics.diagnosis import NEGLIGIBLE, Diagnosis, Fault, ForecastFault, Status
from calibayes.metrics.events import Counts
from calibayes.metrics.quantile_hits import Hits

_BY_DEGREE: list[ForecastFault] = ["bias", "width", "skew", "tails"]
#: A smaller fault does not matter. A size is a root mean square on the probit scale.
_MIN_SIZES = dict.fromkeys(_BY_DEGREE, NEGLIGIBLE) | {"tails": 0.03, "spread": 0.1, "trend": 0.1}
_MAX_DOUBT = 0.3  # For "calibrated", the intervals of the bias and the width must lie within this.
_MAX_SLACK = 0.12  # For "calibrated", ties may leave a level's rate this uncertain on average.
_MAX_BIAS = 1.8  # With a larger bias, too few outcomes lie in the forecasts to show other faults.
_MIN_OUTCOMES = 8  # A level shows the shape only if this many outcomes lie on each side of it.
_MIN_ROWS_TO_SPLIT = 40
# A single level is at fault if its rate is off by this much, or by this share of its tail.
_MIN_GAP, _MIN_SHARE_OF_TAIL = 0.04, 0.5


class _Estimate(NamedTuple):
    """The size of a fault with its variance, as measured on the probit scale and linearly."""

    sizes: Floats  # (2,)
    terms: Floats  # (2, n), the centred terms of the rows, whose weighted sums have that variance
    least_variance: float  # the variance if the forecasts are calibrated and the rows independent


def diagnose_forecasts(hits: Hits, signals: dict[ForecastFault, Floats], rate: float) -> Diagnosis:
    """Test forecasts at the false alarm `rate`.

    `signals` may have each row's value for the faults "spread" and "trend". The rows of high and of
    low values are compared in their width and in their bias, respectively.
    """
    sampling, values, tests = hits.sampling, hits.values(), list[tuple[Fault, float, float]]()
    for degree, kind in enumerate(_BY_DEGREE):
        if estimate := _estimate(hits, values, degree):
            tests.append(_test(hits, kind, estimate, [hits.rates(values)]))
    for kind, signal in signals.items():
        is_high = signal > np.quantile(signal, 0.5, weights=sampling.weights, method="inverted_cdf")
        is_high = is_high if is_high.any() else signal == signal.max()
        if min(is_high.sum(), (~is_high).sum()) >= _MIN_ROWS_TO_SPLIT / 2:
            tests.append(_compare_halves(hits, kind, is_high))
    level, (single, single_p_value) = rate / (len(tests) + 1), _test_levels(hits, values)
    faults = _worth_naming([each for each, p_value, _ in tests if p_value < level])
    if not faults and single_p_value < level:
        faults = [single]
    doubt = max(abs(each.size) + Z * error for each, _, error in tests[:2])
    is_clear = doubt < _MAX_DOUBT and hits.rates(hits.slack).mean() < _MAX_SLACK
    status: Status = "calibrated" if is_clear else "hard to judge"
    p_value = min(single_p_value, *(each for _, each, _ in tests))
    return Diagnosis(
        status="miscalibrated" if faults else status,
        faults=faults,
        has_small_faults=not faults and p_value < level,
        rows=sampling.total,
        evidence=sampling.name,
        size=max((abs(each.size) for each in faults), default=0),
        p_value=p_value,
    )


def _worth_naming(faults: list[Fault]) -> list[Fault]:
    """Return the significant faults that matter and that their own shares show, largest first."""
    found = []
    for fault in faults:
        if fault.kind == "bias" and abs(fault.size) > _MAX_BIAS:
            return [fault]
        # Tails that are thin only beside a middle that is far too wide miss no more than stated.
        excess = fault.shares[1] - fault.shares[0] - (fault.band[1] - fault.band[0])
        is_shown = fault.kind not in ("width", "tails") or excess * fault.size > 0
        found += [fault] if is_shown and abs(fault.size) > _MIN_SIZES[fault.kind] else []
    return sorted(found, key=lambda each: -abs(each.size))


def _estimate(hits: Hits, values: Floats, degree: int) -> _Estimate | None:
    """Estimate a polynomial's coefficient, or return None if there are too few levels for it."""
    sampling, levels, rates = hits.sampling, hits.levels, hits.rates(values)
    count = replace(sampling, groups=None).size
    is_used = (np.minimum(rates, 1 - rates) * count >= _MIN_OUTCOMES) | (degree < 2)
    if is_used.sum() <= degree:
        return None
    stated, observed = ndtri(levels), ndtri(rates.clip(*np.sort([0.5, count + 0.5]) / (count + 1)))
    observed = np.where((rates - levels) * (observed - stated) > 0, observed, stated)
    densities = np.exp(-(np.array([observed, stated]) ** 2) / 2) / np.sqrt(2 * np.pi)
    precisions = is_used * densities[1] ** 2 / (levels * (1 - levels))
    roots = np.sqrt(precisions / precisions.sum())
    basis, triangle = np.linalg.qr(roots[:, None] * np.vander(stated, degree + 1, increasing=True))
    contrast = roots * basis[:, -1] * np.sign(triangle[-1, -1])
    slopes = contrast / densities
    covariance = np.minimum.outer(levels, levels) - np.outer(levels, levels)
    sizes = np.array([contrast @ (observed - stated), slopes[1] @ (rates - levels)])
    terms = (slopes @ values.T - (slopes @ rates)[:, None]) / sampling.total
    return _Estimate(sizes, terms, float(slopes[1] @ covariance @ slopes[1]) / count)


def _test(
    hits: Hits, kind: ForecastFault, estimate: _Estimate, rates: list[Floats]
) -> tuple[Fault, float, float]:
    """Return a possible fault, the p-value of Student's test, and the size's standard error.

    Only the probit scale separates the kinds of fault, but it exaggerates a lack of rare outcomes.
    A fault must therefore be significant in the linear measure too.
    """
    sampling, (sizes, terms, least) = hits.sampling, estimate
    freedom = max(sampling.size - 1, 0.5)
    variances = np.array(list(map(sampling.variance, terms))) * (freedom + 1) / freedom
    errors = np.sqrt(np.maximum(variances, least))
    statistic = np.min(abs(sizes) / errors) * (sizes.prod() > 0)
    # The shares that illustrate a fault are those below one quantile, or within an interval.
    middle = int(abs(hits.levels - 0.5).argmin())
    coverages = {"width": 0.8, "spread": 0.8, "tails": 0.98, "skew": 0.9}
    low, high = hits.interval(coverages[kind]) if kind in coverages else (middle, middle)
    band, shares = (hits.levels[low], hits.levels[high]), [x[[low, high]] for x in rates]
    fault = Fault(kind=kind, size=sizes[0], band=band, shares=np.ravel(shares).tolist())
    return fault, float(2 * stdtr(freedom, -statistic)), float(errors[1] * sampling.widening**0.5)


def _compare_halves(
    hits: Hits, kind: ForecastFault, is_high: NDArray[np.bool_]
) -> tuple[Fault, float, float]:
    """Test whether the width or the bias differs between the rows of low and of high values."""
    sizes, terms, least, rates = np.zeros(2), np.zeros((2, len(is_high))), 0.0, []
    for sign, rows in ((-1, ~is_high), (1, is_high)):
        values = (half := hits.take(rows)).values()
        own = _estimate(half, values, int(kind == "spread"))
        assert own
        sizes, terms[:, rows], least = sizes + sign * own.sizes, sign * own.terms, least + own[2]
        rates.append(half.rates(values))
    return _test(hits, kind, _Estimate(sizes, terms, least), rates)


def _test_levels(hits: Hits, values: Floats) -> tuple[Fault, float]:
    """Return the single level whose rate is most clearly wrong, with its corrected p-value."""
    sampling, levels, total = hits.sampling, hits.levels, hits.sampling.total
    rates, expected = hits.rates(values), total * levels
    effects = np.array(list(map(sampling.design_effect, (values - levels).T)))
    counts = Counts(np.array(total), total * rates, expected, expected * (1 - levels), effects)
    is_large = counts.gaps > np.minimum(_MIN_GAP * total, _MIN_SHARE_OF_TAIL * counts.rarer)
    p_values = np.where(is_large, counts.p_values() * len(levels), 1)
    worst = p_values.argmin()
    size, band = rates[worst] - levels[worst], (levels[worst], levels[worst])
    fault = Fault(kind="level", size=size, band=band, shares=[rates[worst]] * 2)
    return fault, float(p_values[worst])
