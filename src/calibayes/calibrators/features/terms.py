"""Turning the fitted candidates into the few terms that a model stores."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from calibayes.calibrators.features.likelihood import Likelihood, centred
from calibayes.calibrators.features.posterior import Table, joint_cells
from calibayes.data.arrays import Floats
from calibayes.data.features import Cut
from calibayes.model.features import FeatureTables, Term
from calibayes.model.model import Model

_MIN_SIZE = (
    0.05  # Dropping a smaller table costs the log-likelihood of all rows about half of this.
)
_MIN_OVERALL = 1e-9


def stored_tables(
    calibrator: Model, tables: Sequence[Table], likelihood: Likelihood, weights: Floats
) -> FeatureTables:
    """Sum the tables that share their cuts, and drop the negligible ones.

    Each table is centred, so that a cell without fitted rows, such as a new category, gets 0.
    """
    bias, slope = likelihood.bias.copy(), likelihood.slope.copy()
    by_cuts: dict[tuple[Cut, ...], list[Table]] = defaultdict(list)
    for table in tables:
        if table.size:
            overall = slope if table.is_slope else bias
            overall += (table.values - centred(table.values, table.curvature))[0]
        if table.size > _MIN_SIZE:
            by_cuts[tuple(axis.cut for axis in table.axes)].append(table)
    cuts = list(dict.fromkeys(cut for key in by_cuts for cut in key))
    terms = []
    for key, parts in by_cuts.items():
        shares = np.bincount(joint_cells(parts[0].axes), weights, parts[0].cell_count)
        places, shares = [cuts.index(cut) for cut in key], shares / weights.sum()
        biases, slopes = (_summed(parts, is_slope, shares) for is_slope in (False, True))
        if slopes:
            terms.append(Term(places, *slopes, is_slope=True, shares=shares))
            if likelihood.typical.any():  # The fit's slopes turn about the typical log-odds.
                values, errors = biases or np.zeros((2, *slopes[0].shape))
                biases = values - slopes[0] * likelihood.typical, errors
        if biases:
            terms.append(Term(places, *biases, shares=shares))
    for values, is_slope in ((bias - slope * likelihood.typical, False), (slope, True)):
        if abs(values).max() > _MIN_OVERALL:
            terms.append(Term([], values[None], np.zeros((1, len(values))), is_slope))
    return FeatureTables(calibrator, cuts, terms, likelihood.typical)


def _summed(
    tables: Sequence[Table], is_slope: bool, shares: Floats
) -> tuple[Floats, Floats] | None:
    """Return the values and the standard errors of the sum of the biases, or of the slopes."""
    if not (chosen := [each for each in tables if each.is_slope == is_slope]):
        return None
    values = np.sum([centred(each.values, each.curvature) for each in chosen], axis=0)
    # The last cell of an axis holds missing or unknown values, of which there may have been none.
    is_known = np.ones([axis.cut.size for axis in chosen[0].axes], bool)
    for axis in range(is_known.ndim):
        if not shares.reshape(is_known.shape).take(-1, axis).any():
            np.moveaxis(is_known, axis, 0)[-1] = False
    errors = np.sqrt(np.sum([each.variance() for each in chosen], axis=0))
    return values * is_known.reshape(-1, 1), errors
