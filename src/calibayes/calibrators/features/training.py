"""Fitting the look-up tables that adjust a calibrator's log-odds by features."""

import numpy as np

from calibayes.data.features import Categories, Cut, Ranges
from calibayes.data.rows import Rows
from calibayes.model.features import FeatureTables, Term
from calibayes.model.model import Model

_PRIOR_PRECISION = 10.0


def fit_tables(calibrator: Model, rows: Rows) -> FeatureTables:
    """Fit one table for each feature of the rows, by a Newton step from the calibrator."""
    probs, labels = calibrator.predict(rows.logits), rows.labels
    targets = np.eye(len(rows.classes))[labels] if rows.task.is_exclusive else labels
    if rows.task.is_exclusive and len(rows.classes) == 2:
        probs, targets = probs[:, 1:], targets[:, 1:]
    cuts: list[Cut] = []
    terms: list[Term] = []
    for name, column in rows.features.items():
        if column.dtype == object:
            cuts.append(Categories(name, np.unique(column.astype(str))))
        else:
            cuts.append(Ranges(name, np.unique(np.nanquantile(column, [0.25, 0.5, 0.75]))))
        slopes, curvatures = np.zeros((2, cuts[-1].size, probs.shape[1]))
        np.add.at(slopes, cells := cuts[-1].cells(rows.features), np.nan_to_num(targets - probs))
        np.add.at(curvatures, cells, probs * (1 - probs))
        precisions = curvatures + _PRIOR_PRECISION
        terms.append(Term([len(terms)], slopes / precisions, precisions**-0.5))
    return FeatureTables(calibrator, cuts, terms)
