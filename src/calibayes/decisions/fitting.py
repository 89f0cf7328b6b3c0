"""Fitting a model's decision policies. Thresholds are set on rows the calibrator has not seen."""

from collections.abc import Callable

import numpy as np

from calibayes.data.arrays import Floats, row_blocks
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.splitting import Mask, hold_out
from calibayes.decisions import acceptance, segments, sets
from calibayes.decisions.costs import cost_policy
from calibayes.decisions.settings import DecisionSettings
from calibayes.decisions.tally import Predictions
from calibayes.errors import InputError, explaining, warn
from calibayes.model.model import Model
from calibayes.model.policies import Acceptance, Intervals, Policy, Sets

#: The calibrator's share of the rows. The thresholds gain more from a row than the calibrator does.
_FIT_SHARE, _FIT_SHARE_PER_CLASS = 1 / 3, 1 / 5
_FIT_SHARE_OF_FORECASTS = 1 / 2  # The calibrator of forecasts must also learn the tails.
# For a fitted calibrator, this share of the rows chooses the candidate auto-accept thresholds.
_PLANNING_SHARE = 0.1


def initial_policies(settings: DecisionSettings, rows: Rows, seed: int) -> list[Policy]:
    """Validate the requested decisions, and return their policies without any thresholds yet."""
    if rows.task.is_forecast:
        if settings.per_class or settings.max_error is not None or settings.costs is not None:
            raise InputError(
                "Auto-accept, costs and a coverage for each class need classes, and these rows are "
                "forecasts. Ask only for a coverage, which gives guaranteed intervals."
            )
    elif settings.has_thresholds and not rows.task.is_exclusive:
        raise InputError(
            "Prediction sets and auto-accept need one true class per row, and these rows are "
            "multi-label. Use costs to get a decision for each label."
        )
    policies: list[Policy] = []
    within = None if settings.within is None else segments.segments_of(settings.within, rows)
    if (coverage := settings.coverage) is not None:
        if coverage < sets.MIN_COVERAGE:
            raise InputError(
                f"A coverage of {coverage:g} would let most sets miss the true label. The coverage "
                f"is 1 minus alpha: to miss at most {100 * coverage:g}% of rows, ask for "
                f"{1 - coverage:g}."
            )
        kind = Intervals if rows.task.is_forecast else Sets
        policies.append(kind(coverage, settings.per_class, seed=seed, within=within))
    if (error := settings.max_error) is not None:
        if error > acceptance.MAX_ERROR_RATE:
            raise InputError(
                f"An error rate of {error:g} would let most accepted rows be wrong. For "
                f"{100 * error:g}% of them to be right, ask for a maximum error of {1 - error:g}."
            )
        policies.append(Acceptance(error, settings.confidence, seed=seed, within=within))
    if settings.costs is not None:
        with explaining("costs", InputError):
            policies.append(cost_policy(settings.costs, rows))
    return policies


def fit_with_policies(
    fit: Callable[[Rows], Model], rows: Rows, settings: DecisionSettings, seed: int
) -> tuple[Model, Rows]:
    """Fit a calibrator and its decision policies, and return the model and the held-out rows."""
    policies = initial_policies(settings, rows, seed)
    if not settings.has_thresholds:
        return fit(rows).with_policies(policies), rows.take(slice(0))
    rows, is_held = split_rows(rows, settings, seed)
    model = fit(rows.take(~is_held)).with_policies(policies)
    model = _with_thresholds(model, model.input.prepared(rows), is_held)
    return _warn_of_gaps(model, rows), rows.take(is_held)


def add_policies(model: Model, rows: Rows, settings: DecisionSettings, seed: int) -> Model:
    """Fit new decision policies for a fitted model, on rows that its calibrator has not seen."""
    model = model.with_policies(initial_policies(settings, rows, seed))
    if not settings.has_thresholds:
        return model
    if model.share_fitted_on(rows):
        raise InputError(
            "The calibrator was fitted on these rows, or on many of them, which would void the "
            "guarantee. Give other rows, or a calibrator that is not fitted yet."
        )
    if model.row_hashes and model.row_hashes.is_too_coarse:
        warn(
            "These scores are too coarse to tell whether the calibrator was fitted on the same "
            "rows. If it was, the guarantee is void."
        )
    _check_rows(rows, rows, settings)
    return _warn_of_gaps(set_thresholds(model, model.input.prepared(rows), seed), rows)


def set_thresholds(model: Model, rows: Rows, seed: int) -> Model:
    """Set a model's prediction-set and auto-accept thresholds, on rows it was not fitted on.

    The rows have passed `Input.prepared`, and their features include the column of `Model.within`.
    If the rows are too few, the guarantees are met by accepting no row and excluding no class.
    """
    if not model.policy(Acceptance):
        return _with_thresholds(model, rows, np.ones(len(rows), bool))
    return _with_thresholds(model, *hold_out(rows, (1 - _PLANNING_SHARE) * len(rows), seed))


def split_rows(rows: Rows, settings: DecisionSettings, seed: int) -> tuple[Rows, Mask]:
    """Return the rows, and a mask of those that set the thresholds. The rest fit the calibrator."""
    share = 1 - (_FIT_SHARE_PER_CLASS if settings.per_class else _FIT_SHARE)
    share = 1 - _FIT_SHARE_OF_FORECASTS if rows.task.is_forecast else share
    needed = sets.min_rows(settings.coverage) if settings.coverage else 0
    share = max(share, min(needed / _units(rows.sampling), 1 - 1e-5))
    rows, is_held = hold_out(rows, share * len(rows), seed)
    # Per-class thresholds need no representative mix of classes, so rare classes are topped up.
    if settings.per_class and settings.max_error is None:
        units = rows.sampling.units
        for label in np.flatnonzero(_units_by_class(rows.take(is_held)) < needed):
            own = list(dict.fromkeys(units[rows.labels == label].tolist()))
            is_held |= np.isin(units, own[:needed])
        is_held &= (units != units[-1]) | (not is_held.all())
    _check_rows(rows, rows.take(is_held), settings)
    return rows, is_held


def _units(sampling: Sampling) -> float:
    """Return how many independent rows or groups there are to set a prediction-set threshold."""
    if sampling.unit == "blocks" or not len(sampling):
        return len(sampling)
    return sampling.size + 1e-9


def _units_by_class(rows: Rows) -> Floats:
    if rows.sampling.is_independent:
        return np.bincount(rows.labels, rows.weights, len(rows.classes)).astype(float)
    parts = (rows.sampling.take(rows.labels == each) for each in range(len(rows.classes)))
    return np.array(list(map(_units, parts)))


def _check_rows(rows: Rows, held: Rows, settings: DecisionSettings) -> None:
    if settings.coverage is None:
        return
    needed, total = sets.min_rows(settings.coverage), int(_units(rows.sampling))
    what = "rows" if rows.sampling.is_independent else "independent rows or groups"
    need = f"A coverage of {settings.coverage:g} takes {needed:,} {what}"
    if _units(held.sampling) < needed:
        cause = f"{need} besides those that fit the calibrator, and there are {total:,} in all."
        raise InputError(" ".join([cause, *rows.sampling.describe()]))
    if not settings.per_class:
        return
    counts = _units_by_class(held).astype(int)
    if few := np.count_nonzero(counts < needed):
        name, total = (
            rows.classes.tolist()[counts.argmin()],
            int(_units_by_class(rows)[counts.argmin()]),
        )
        left = f", of which {counts.min()} are not the calibrator's" if counts.min() < total else ""
        raise InputError(
            f"{need} of each class, and {few:,} class(es) have too few: {name!r} has {total}"
            f"{left}. Label more rows, lower the coverage, or ask for it over all classes together."
        )


def _with_thresholds(model: Model, rows: Rows, is_held: Mask) -> Model:
    """Set the thresholds on the held-out rows. The other rows choose the candidates to test."""
    (every, scores), cells = _conformity(model, rows), model.segments(rows.features)
    policies = [each.withdrawn() for each in model.policies]
    for place, each in enumerate(policies):
        if isinstance(each, Sets):
            held = scores[is_held], rows.take(is_held)
            policies[place] = (
                sets.fit_sets(each, *held)
                if cells is None
                else segments.fit_sets(each, *held, cells[is_held])
            )
        elif isinstance(each, Acceptance) and cells is not None:
            policies[place] = segments.fit_gate(each, every, is_held, cells)
        elif isinstance(each, Acceptance):
            grid = acceptance.ThresholdGrid.of(every.take(~is_held))
            policies[place] = grid.fit(each, every, is_held)
    return model.with_policies(policies)


def _conformity(model: Model, rows: Rows) -> tuple[Predictions, Floats]:
    """Return the rows' predictions and conformal scores, predicting in blocks to save memory."""
    (predicted, confidences, scores), policy = np.empty((3, len(rows))), model.policy(Sets)
    for block in row_blocks(rows.scores, 2**20):
        probs = model.predict(rows.take(block).logits)
        predicted[block], confidences[block] = model.task.top_class(probs)
        scores[block] = policy.scores(probs, rows.labels[block]) if policy else 0
    wrong, floor = predicted != rows.labels, model.task.min_accepted
    return Predictions(confidences, wrong, rows.sampling, floor), scores


def _warn_of_gaps(model: Model, rows: Rows) -> Model:
    """Warn if the fit could not set a useful threshold, in all rows or in some segments."""
    sentences = [x for each in model.thresholds for x in segments.describe_gaps(each, rows)]
    if not model.within and (gate := model.policy(Acceptance)) and gate.accepts_none:
        sentences.append(acceptance.why_none_is_accepted(gate))
    if sentences:
        warn(" ".join([*sentences, *rows.sampling.describe()]))
    return model
