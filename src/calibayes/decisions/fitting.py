"""Fitting a model's decision policies. Thresholds are set on rows the calibrator has not seen."""

import math
from collections.abc import Callable

import numpy as np

from calibayes.data.arrays import Floats, row_blocks
from calibayes.data.rows import Rows
from calibayes.decisions import acceptance, sets
from calibayes.decisions.costs import cost_policy
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError, explaining, warn
from calibayes.model.model import Model
from calibayes.model.policies import NEVER, Acceptance, Policy, Sets

#: The calibrator's share of the rows. The thresholds gain more from a row than the calibrator does.
_FIT_SHARE, _FIT_SHARE_PER_CLASS = 1 / 3, 1 / 5
# For a fitted calibrator, this share of the rows chooses the candidate auto-accept thresholds.
_PLANNING_SHARE = 0.1


def initial_policies(settings: DecisionSettings, rows: Rows, seed: int) -> list[Policy]:
    """Validate the requested decisions, and return their policies without any thresholds yet."""
    if settings.has_thresholds and not rows.task.is_exclusive:
        raise InputError(
            "Prediction sets and auto-accept need one true class per row, and these rows are "
            "multi-label. Use costs to get a decision for each label."
        )
    policies: list[Policy] = []
    if (coverage := settings.coverage) is not None:
        if coverage < sets.MIN_COVERAGE:
            raise InputError(
                f"A coverage of {coverage:g} would let most sets miss the true class. The coverage "
                f"is 1 minus alpha: to miss at most {100 * coverage:g}% of rows, ask for "
                f"{1 - coverage:g}."
            )
        policies.append(Sets(coverage, settings.per_class, seed=seed))
    if (error := settings.max_error) is not None:
        if error > acceptance.MAX_ERROR_RATE:
            raise InputError(
                f"An error rate of {error:g} would let most accepted rows be wrong. For "
                f"{100 * error:g}% of them to be right, ask for a maximum error of {1 - error:g}."
            )
        policies.append(Acceptance(error, settings.confidence, seed=seed))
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
    fitted, held = split_rows(rows, settings, seed)
    model = _with_thresholds(fit(fitted).with_policies(policies), fitted, held, len(rows))
    return _warn_if_none_is_accepted(model), held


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
    return _warn_if_none_is_accepted(set_thresholds(model, rows, seed))


def set_thresholds(model: Model, rows: Rows, seed: int) -> Model:
    """Set a model's prediction-set and auto-accept thresholds, on rows it was not fitted on.

    If the rows are too few, the guarantees are met by accepting no row and excluding no class.
    """
    order = np.random.RandomState(seed).permutation(len(rows))
    count = math.ceil(_PLANNING_SHARE * len(rows)) if model.policy(Acceptance) else 0
    return _with_thresholds(model, rows.take(order[:count]), rows.take(order[count:]), len(rows))


def split_rows(rows: Rows, settings: DecisionSettings, seed: int) -> tuple[Rows, Rows]:
    """Split rows at random into those that fit the calibrator and those that set its thresholds."""
    order = np.random.RandomState(seed).permutation(len(rows))
    count = math.ceil(len(rows) * (_FIT_SHARE_PER_CLASS if settings.per_class else _FIT_SHARE))
    needed = sets.min_rows(settings.coverage) if settings.coverage else 0
    is_held = np.arange(len(rows)) < max(len(rows) - count, min(needed, len(rows) - 1))
    # Per-class thresholds need no representative mix of classes, so rare classes are topped up.
    if settings.per_class and settings.max_error is None:
        labels = rows.labels[order]
        for label in np.flatnonzero(np.bincount(labels, is_held) < needed):
            is_held[np.flatnonzero(labels == label)[:needed]] = True
        is_held[-1] &= not is_held.all()
    fitted, held = rows.take(order[~is_held]), rows.take(order[is_held])
    _check_rows(rows, held, settings)
    return fitted, held


def _check_rows(rows: Rows, held: Rows, settings: DecisionSettings) -> None:
    if settings.coverage is None:
        return
    needed = sets.min_rows(settings.coverage)
    need = f"A coverage of {settings.coverage:g} takes {needed:,} rows"
    if len(held) < needed:
        raise InputError(f"{need} besides the calibrator's, and there are {len(rows):,} in all.")
    counts = np.bincount(held.labels, minlength=len(rows.classes))
    if settings.per_class and (few := np.count_nonzero(counts < needed)):
        name, total = rows.classes.tolist()[counts.argmin()], np.sum(rows.labels == counts.argmin())
        left = f", of which {counts.min()} are not the calibrator's" if counts.min() < total else ""
        raise InputError(
            f"{need} of each class, and {few:,} class(es) have too few: {name!r} has {total}"
            f"{left}. Label more rows, lower the coverage, or ask for it over all classes together."
        )


def _with_thresholds(model: Model, planning: Rows, held: Rows, total: int) -> Model:
    confidences, scores = _conformity(model, held)
    policies = [each.withdrawn() for each in model.policies]
    for place, each in enumerate(policies):
        if isinstance(each, Sets):
            policies[place] = sets.fit_sets(each, scores, held)
        elif isinstance(each, Acceptance):
            planned, planned_scores = _conformity(model, planning)
            grid = acceptance.ThresholdGrid.of(planned, planned_scores < NEVER)
            policies[place] = grid.fit(each, confidences, scores < NEVER, total)
    return model.with_policies(policies)


def _conformity(model: Model, rows: Rows) -> tuple[Floats, Floats]:
    """Return each row's confidence and its conformal score, predicting in blocks to save memory."""
    confidences, scores = np.empty((2, len(rows)))
    for block in row_blocks(rows.scores, 2**20):
        probs = model.predict(rows.take(block).logits)
        confidences[block] = probs.max(axis=1)
        scores[block] = sets.label_scores(probs, rows.labels[block])
    return confidences, scores


def _warn_if_none_is_accepted(model: Model) -> Model:
    if (gate := model.policy(Acceptance)) and gate.accepts_none:
        warn(acceptance.why_none_is_accepted(gate))
    return model
