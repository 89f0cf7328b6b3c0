"""Deciding whether the scores in a file are logits or probabilities.

Percentages, and numbers such as -999 that mark a missing score, are detected and refused here.
"""

import numpy as np

from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.rows import Reference
from calibayes.data.score_kinds import (
    MAX_PROBABILITY,
    MIN_VALUES,
    look_like_probabilities,
    refuse_probabilities,
    share_in_unit_range,
    sums_to_one,
)
from calibayes.errors import BadRow, InputError
from calibayes.io.faults import COLUMNS, ReadFault, Setting

_LOGITS, _PERCENTAGES = Setting("scores", "logits"), Setting("scores", "percentages")
_EITHER = f"{Setting('scores', 'probabilities')}; if they are logits, {_LOGITS}."
_CALLED_LOGITS = f"The scores are called logits, but look like probabilities. If so, {_EITHER}"
_LIKE_PERCENTAGES = (
    f"The scores lie in [0, 100], like percentages. If they are percentages, {_PERCENTAGES}; if "
    f"they are log-odds, {_LOGITS}."
)
NOT_LOG_ODDS = (
    "These scores seem to be neither probabilities nor log-odds, so their calibration cannot be "
    "evaluated directly. Fit a calibrator, which accepts scores on any scale, and evaluate with "
    f"--model. If the scores are log-odds, {_LOGITS}."
)
_NINES = (999, 999.9, 9999, 99_999, 999_999)


def kind_of(
    scores: Floats, declared: ScoreKind | None, is_array: bool, like: Reference | None
) -> ScoreKind:
    """Return whether (n, k) scores are logits or probabilities, or raise if that is unclear.

    The result must also equal the kind of `like`, a fitted model or another file, if one is given.

    `declared` is the kind that the column names state. An array's name is trusted over its values.
    """
    fitted = like.kind if like else None
    _refuse_markers(scores, are_logits="logits" in (declared, fitted))
    kind = declared if declared and is_array else _by_values(scores, declared, fitted)
    if like and kind != fitted:
        raise ReadFault(
            f"The file holds {kind}, and must hold the same kind of scores as {like.name}: "
            f"{fitted}. If one is the softmax of the other, {Setting('scores', kind)}."
        )
    if kind == "logits" and look_like_probabilities(scores):
        if not like:
            raise ReadFault(_CALLED_LOGITS)
        # A model that takes logits must accept a few hand-typed rows that happen to lie in [0, 1].
        try:
            refuse_probabilities(scores, 0.5, are_exclusive=scores.shape[1] > 1)
        except InputError:
            raise ReadFault(_CALLED_LOGITS) from None
    return kind


def multi_label_kind(
    scores: Floats, declared: ScoreKind | None, like: Reference | None
) -> ScoreKind:
    """Return whether multi-label scores are logits or probabilities, despite a few bad cells."""
    is_inside, is_many = share_in_unit_range(scores) > 0.9, scores.size >= MIN_VALUES
    if declared == "logits" and not like and look_like_probabilities(scores.reshape(-1, 1)):
        raise ReadFault(_CALLED_LOGITS)
    if declared != "logits" and is_many and not is_inside and _could_be_percentages(scores):
        raise ReadFault(_LIKE_PERCENTAGES)
    by_values: ScoreKind = "probabilities" if is_inside else "logits"
    kind = declared or (like.kind if like and not is_many else by_values)
    if like and kind != like.kind:
        raise InputError(f"The file holds {kind}, but {like.name} was fitted on {like.kind}.")
    return kind


def is_on_another_scale(scores: Floats) -> bool:
    """Return whether a score column looks like scorecard points or a linear regression's output."""
    is_lone = scores.shape[1] == 1 and len(scores) >= MIN_VALUES
    return is_lone and bool(scores.min() >= 0 or np.mean((scores > -0.2) & (scores < 1.2)) > 0.95)


def _by_values(scores: Floats, declared: ScoreKind | None, fitted: ScoreKind | None) -> ScoreKind:
    """Return "logits" or "probabilities" as most rows suggest, so that a bad cell cannot decide."""
    lowest = scores.min(axis=1)
    inside = (lowest >= 0) & (scores.max(axis=1) <= MAX_PROBABILITY)
    if scores.shape[1] == 1:
        if kind := declared or (fitted if len(scores) < MIN_VALUES and inside.all() else None):
            return kind
        if inside.mean() > 0.95:
            return "probabilities"
        is_enough = len(scores) >= MIN_VALUES or fitted == "probabilities"
        if is_enough and fitted != "logits" and _could_be_percentages(scores):
            raise ReadFault(_LIKE_PERCENTAGES)
        return "logits"

    with np.errstate(invalid="ignore"):
        summing, percentages = inside & sums_to_one(scores), sums_to_one(scores, total=100)
    if declared == "logits":
        return declared
    if summing.mean() >= 0.5:
        return "probabilities"
    if (percentages & (lowest >= 0)).mean() > 0.9:
        raise ReadFault(f"Each row of scores sums to 100, like percentages. If so, {_EITHER}")
    if inside.mean() > 0.95 and (len(scores) > 5 or fitted != "logits"):
        raise ReadFault(
            "The scores lie in [0, 1], but their rows do not sum to 1: one row sums to "
            f"{scores[~summing][0].sum():.4g}. A class may be missing, or a column may not be a "
            f"score: see {COLUMNS}. To divide each row by its sum, {_EITHER}"
        )
    return declared or "logits"


def _refuse_markers(scores: Floats, are_logits: bool) -> None:
    """Raise BadRow for a row that is filled with a marker for a missing score, such as -999."""
    first, is_flat = scores[:, 0], scores.min(axis=1) == scores.max(axis=1)
    marked = is_flat & np.isin(np.abs(first), _NINES)
    if marked.all() or np.abs(first[~marked]).max() > _NINES[0] / 2:
        marked[:] = False
    if not are_logits and not marked.any():
        marked = _outliers_of_a_range(scores, is_flat)
    if marked.any():
        row = int(marked.argmax())
        value = int(first[row]) if first[row].is_integer() else float(first[row])
        advice = f" Remove the rows without a score ({marked.sum():,} in all)."
        advice += f" If the value is a real logit, {_LOGITS}."
        raise BadRow("A marker for a missing score cannot be read", row, value, None, advice)


def _outliers_of_a_range(scores: Floats, is_flat: np.ndarray) -> np.ndarray:
    """Mark the rows filled with a value such as -1 in a table of probabilities or percentages."""
    for top, min_distinct in ((MAX_PROBABILITY, 2), (100, 10)):
        outside = (scores.min(axis=1) < 0) | (scores.max(axis=1) > top)
        markers = np.unique(scores[outside, 0])
        if not 0 < len(markers) <= 3 or not is_flat[outside].all():
            continue
        others = scores[~outside]
        are_round = np.isfinite(markers).all() and (markers == markers.round()).all()
        are_many = len(np.unique(others)) >= max(min_distinct, len(markers) + 1)
        is_no_chance = outside.sum() > len(markers) or len(scores) >= 10
        if top == 100:  # Real logits can exceed 100, or be small whole numbers from -1 upwards.
            fit = markers.max() < 0 and are_many and others.max() > 20
        else:
            may_be_percentages = len(markers) > 1 and _could_be_percentages(markers)
            fit = (others != others.round()).any() and not may_be_percentages
        if are_round and are_many and is_no_chance and fit:
            return np.asarray(outside)
    return np.zeros(len(scores), bool)


def _could_be_percentages(scores: Floats) -> bool:
    return bool(scores.min() >= 0 and MAX_PROBABILITY < scores.max() <= 100)


def refuse_percentages(scores: Floats) -> None:
    """Raise BadRow if a single column of supposed probabilities looks like percentages."""
    if _could_be_percentages(scores):
        row, rule = int((scores > MAX_PROBABILITY).argmax()), "Probabilities must lie in [0, 1]"
        raise BadRow(rule, row, scores.item(row), None, f" For percentages, {_PERCENTAGES}.")


def normalise(raw: Floats, notes: list[str]) -> Floats:
    """Divide each row of probabilities by its sum, leaving invalid rows for validation to find."""
    with np.errstate(invalid="ignore"):
        sums = raw.sum(axis=1, keepdims=True)
        if not (~sums_to_one(raw) & (raw >= 0).all(axis=1)).any():
            return raw
    notes.append("Divided each row of scores by its sum.")
    usable = (sums > 0) & (sums < np.inf) & (raw >= 0)
    return np.asarray(np.divide(raw, sums, out=raw.copy(), where=usable))
