"""Fitting the look-up tables that adjust a calibrator's log-odds by features.

The fit is variational Bayes by backfitting. Each table in turn moves towards its posterior mean
given the others, and the tables of one kind learn from each other how common effects are.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from calibayes.calibrators.features.columns import Column, column_axes
from calibayes.calibrators.features.evidence import Evidence
from calibayes.calibrators.features.interactions import Interactions
from calibayes.calibrators.features.likelihood import Likelihood
from calibayes.calibrators.features.posterior import SCALES, Table
from calibayes.calibrators.features.terms import stored_tables
from calibayes.data.arrays import Floats
from calibayes.data.leaks import refuse_ids_and_leaks
from calibayes.data.rows import Rows
from calibayes.model.features import FeatureTables, log_odds
from calibayes.model.model import Model

_SWEEPS = 10
_PAIR_SWEEPS, _TRIPLE_SWEEPS = (3, 5), (6,)  # Interactions are screened before these sweeps.
_FULL_SWEEPS = 0, 1, 2, 4, 7  # The other sweeps skip the tables that are 0.
_MAX_VALUES = 2**19  # A table has at most this many values, for all classes together.

#: The prior chance that a table is not 0, before the other tables of its kind are seen.
_INCLUSION = {"category": 0.3, "smooth": 0.3, "rough": 0.15, "code": 0.15, "slope": 0.15}
_OTHER_INCLUSION = 0.1
_FEW_FEATURES = 6  # Fewer features were chosen with more care, so each has higher prior odds.
_PRIOR_TABLES = 4.0  # That prior counts as much as this many tables.
_SLAB = np.array([0, 2, 3, 3, 3, 2, 1, 0.5, 0.2])  # The relative prior chance of each scale.
_AMPLE_INFORMATION = 125.0  # This is the curvature of 500 rows with the probability 0.5.
_CAUTION = np.array([0, 0, 0, 0.5, 1, 2, 2, 2, 2])  # See `_caution`.
# Dropping a table costs the log-likelihood of all rows together about half of the table's size.
_NEGLIGIBLE, _NEGLIGIBLE_TOTAL = 0.05, 0.4


def fit_tables(calibrator: Model, rows: Rows) -> FeatureTables:
    """Fit tables that correct a calibrator by the rows' features.

    Features without an effect are left out. An InputError names a feature that is an id, or that
    gives away the label.
    """
    probs = calibrator.predict(rows.logits)
    refuse_ids_and_leaks(rows, probs)
    start = log_odds(rows.task, probs, len(rows.classes))
    max_cells = _MAX_VALUES // start.shape[1]
    columns = [
        x for name in rows.features if (x := column_axes(name, rows.features[name], max_cells))
    ]
    evidence = Evidence(rows.sampling, rows.task.summary(probs, rows.labels), columns)
    del probs
    likelihood = Likelihood(rows, start, evidence.weights)
    likelihood.trust_overall_errors(evidence.overall)
    tables = [table for column in columns for table in _tables_of(column)]
    tables.sort(key=lambda each: list(_INCLUSION).index(each.kind))
    interactions = Interactions(columns, evidence, min(max_cells // 8, max(len(rows), 100)))
    caution = _caution(
        float(likelihood.curvatures.sum()) / (1 if likelihood.is_softmax else start.shape[1])
    )
    for sweep in range(_SWEEPS):
        likelihood.refit_overall()
        if sweep in _PAIR_SWEEPS:
            tables += interactions.pairs(tables, likelihood)
        if sweep in _TRIPLE_SWEEPS:
            tables += interactions.triples(tables, likelihood)
        counts, totals = Counter(each.kind for each in tables), _chances_by_kind(tables)
        for table in tables:
            if table.size or table.is_new or sweep in _FULL_SWEEPS:
                others = totals[table.kind] - table.chances
                screened = max(interactions.count(table.kind) - counts[table.kind], 0)
                prior = _prior(table.kind, others, screened, len(columns))
                table.update(likelihood, evidence, caution * prior)
                totals[table.kind] = others + table.chances
    dropped = 0.0
    for table in sorted((each for each in tables if each.size), key=lambda each: each.size):
        if table.size < _NEGLIGIBLE or (dropped := dropped + table.size) < _NEGLIGIBLE_TOTAL:
            table.remove(likelihood)
    likelihood.refit_overall()
    return stored_tables(calibrator, tables, likelihood, rows.weights)


def _tables_of(column: Column) -> Iterator[Table]:
    """Yield the candidates that use only one feature."""
    if column.exact:
        yield Table("code" if column.smooth else "category", [column.exact])
    if column.smooth:
        yield Table("smooth", [column.smooth])
    if column.rough and column.rough.cut.size > 4:
        yield Table("rough", [column.rough])
    yield Table("slope", [column.main], is_slope=True)


def _chances_by_kind(tables: Sequence[Table]) -> dict[str, Floats]:
    totals = {each.kind: np.zeros(len(SCALES)) for each in tables}
    for table in tables:
        totals[table.kind] += table.chances
    return totals


def _prior(kind: str, others: Floats, screened_out: int, features: int) -> Floats:
    """Return the chance of each scale, given the summed chances of the kind's other tables."""
    inclusion = _INCLUSION.get(kind, _OTHER_INCLUSION)
    if kind in _INCLUSION:
        odds = inclusion / (1 - inclusion) * max(1, _FEW_FEATURES / features)
        inclusion = odds / (1 + odds)
    counts = _PRIOR_TABLES * inclusion * _SLAB / _SLAB.sum() + others.clip(0)
    counts[0] += _PRIOR_TABLES * (1 - inclusion) + screened_out
    return np.asarray(counts / counts.sum())


def _caution(information: float) -> Floats:
    """Return the factor for each scale's prior odds, given the summed curvature of the rows.

    The fewer the rows, the more a large table that only fits noise would cost on each new row.
    """
    return np.asarray(min(1.0, (information + 1) / _AMPLE_INFORMATION) ** _CAUTION)
