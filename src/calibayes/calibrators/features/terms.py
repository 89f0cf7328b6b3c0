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

_MIN_OVERALL = 1e-3  # A smaller overall bias or slope is left out.


def stored_tables(
    calibrator: Model, tables: Sequence[Table], likelihood: Likelihood, weights: Floats
) -> FeatureTables:
    """Sum the tables that share their cuts, and leave out those that are 0.

    Each table is centred, so that a cell without fitted rows, such as a new category, gets 0.
    """
    bias, slope = likelihood.bias.copy(), likelihood.slope.copy()
    by_cuts: dict[tuple[Cut, ...], list[Table]] = defaultdict(list)
    for table in tables:
        if table.size:
            by_cuts[tuple(axis.cut for axis in table.axes)].append(table)
    cuts = list(dict.fromkeys(cut for key in by_cuts for cut in key))
    terms = []
    for key, parts in by_cuts.items():
        shares = np.bincount(joint_cells(parts[0].axes), weights, parts[0].cell_count)
        places, shares = [cuts.index(cut) for cut in key], shares / weights.sum()
        biases = _summed([each for each in parts if not each.is_slope], shares, bias)
        slopes = _summed([each for each in parts if each.is_slope], shares, slope)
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
    tables: Sequence[Table], shares: Floats, overall: Floats
) -> tuple[Floats, Floats] | None:
    """Return the centred values and standard errors of a sum, and add its mean to `overall`."""
    if not tables:
        return None
    weights = shares[:, None] if tables[0].is_slope else tables[0].curvature
    total = np.sum([each.values for each in tables], axis=0)
    values = centred(total, weights)
    overall += (total - values)[0]
    # The last cell of an axis holds missing or unknown values, of which there may have been none.
    is_known = np.ones([axis.cut.size for axis in tables[0].axes], bool)
    for axis in range(is_known.ndim):
        if not shares.reshape(is_known.shape).take(-1, axis).any():
            np.moveaxis(is_known, axis, 0)[-1] = False
    errors = np.sqrt(np.sum([each.variance(weights) for each in tables], axis=0))
    return values * is_known.reshape(-1, 1), errors
