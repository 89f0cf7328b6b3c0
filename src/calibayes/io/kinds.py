"""Telling logits from probabilities, and both from percentages and from markers for no score."""

import numpy as np

from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.rows import Reference
from calibayes.data.score_kinds import refuse_probabilities
from calibayes.data.scores import look_like_probabilities, sums_to_one
from calibayes.errors import BadRow, InputError
from calibayes.io.faults import COLUMNS, Message, ReadFault, Setting

_LOGITS, _PERCENTAGES = Setting("scores", "logits"), Setting("scores", "percentages")
_EITHER = Setting("scores", "probabilities"), "; if not, ", _LOGITS, "."
_ONE = 1 + 1e-6
_NINES = (999, 999.9, 9999, 99_999, 999_999)


def kind_of(
    scores: Floats,
    declared: ScoreKind | None,
    is_array: bool,
    like: Reference | None,
) -> ScoreKind:
    """What (n, k) scores are. `declared` is what their name says, and an array's is believed."""
    fitted = like.kind if like else None
    _refuse_markers(scores, are_logits="logits" in (declared, fitted))
    kind = declared if declared and is_array else _by_values(scores, declared, fitted)
    if like and kind != fitted:
        clash = f"It holds {kind}, and must hold the same kind of scores as {like.name}: {fitted}."
        advice = " If one is the softmax of the other, ", Setting("scores", kind), "."
        raise ReadFault(clash, *advice)
    if kind == "logits" and look_like_probabilities(scores):
        cause = "These scores are called logits, but they look like probabilities."
        if not like:
            raise ReadFault(f"{cause} If they are, name the array 'probs' or ", *_EITHER)
        try:  # a few rows that were typed by hand still pass
            refuse_probabilities(scores, 0.5, are_exclusive=scores.shape[1] > 1)
        except InputError:
            raise ReadFault(f"{cause} If they are, ", *_EITHER) from None
    return kind


def not_log_odds() -> ReadFault:
    """Return the error for judging scores that are neither probabilities nor log-odds."""
    return ReadFault(
        "These scores seem to be neither probabilities nor log-odds, so their calibration cannot "
        "be judged as they are. Fit a calibrator, which takes scores on any scale, and evaluate "
        "with --model. If they are log-odds, ",
        _LOGITS,
        ".",
    )


def is_on_another_scale(scores: Floats) -> bool:
    """Return whether a lone column looks like points from 0 to 999, or a linear model's output."""
    is_lone = scores.shape[1] == 1 and len(scores) >= 30
    return is_lone and bool(scores.min() >= 0 or np.mean((scores > -0.2) & (scores < 1.2)) > 0.95)


def _by_values(scores: Floats, declared: ScoreKind | None, fitted: ScoreKind | None) -> ScoreKind:
    """Most rows decide, so that a bad cell is then reported as one."""
    least = scores.min(axis=1)
    inside = (least >= 0) & (scores.max(axis=1) <= _ONE)
    if scores.shape[1] == 1:
        if kind := declared or (fitted if len(scores) < 30 and inside.all() else None):
            return kind
        if inside.mean() > 0.95:
            return "probabilities"
        is_enough = len(scores) >= 30 or fitted == "probabilities"
        if is_enough and fitted != "logits" and _could_be_percentages(scores):
            cause = "The one column of scores lies in [0, 100], like percentages."
            raise ReadFault(f"{cause} If so, ", _PERCENTAGES, ". If it is log-odds, ", _LOGITS, ".")
        return "logits"

    with np.errstate(invalid="ignore"):
        summing, percentages = inside & sums_to_one(scores), sums_to_one(scores, total=100)
    if declared == "logits":
        return declared
    if summing.mean() >= 0.5:
        return "probabilities"
    if (percentages & (least >= 0)).mean() > 0.9:
        raise ReadFault("Each row of scores sums to 100, like percentages. If they are, ", *_EITHER)
    if inside.mean() > 0.95 and (len(scores) > 5 or fitted != "logits"):
        found = f"but their rows do not sum to 1: one has {scores[~summing][0].sum():.4g}."
        cause = f"The scores lie in [0, 1], {found} Is a class missing, or is a column no score ("
        raise ReadFault(cause, COLUMNS, ")? To divide each row by its sum, ", *_EITHER)
    return declared or "logits"


def _refuse_markers(scores: Floats, are_logits: bool) -> None:
    """A number such as -1 or -999 that stands for no score. It fills its row."""
    first, is_flat = scores[:, 0], scores.min(axis=1) == scores.max(axis=1)
    marked = is_flat & np.isin(np.abs(first), _NINES)
    if marked.all() or np.abs(first[~marked]).max() > _NINES[0] / 2:
        marked[:] = False
    if not are_logits and not marked.any():
        marked = _outliers_of_a_range(scores, is_flat)
    if marked.any():
        row = int(marked.argmax())
        value = int(first[row]) if first[row].is_integer() else float(first[row])
        count = f" {marked.sum():,} row(s) lie as far from the others."
        advice = count, " Leave out the rows that have no score. If these are logits, ", _LOGITS
        raise BadRow("A marker for no score cannot be read", row, value, None, *advice, ".")


def _outliers_of_a_range(scores: Floats, is_flat: np.ndarray) -> np.ndarray:
    """The rows with one of a few whole numbers, if all others are probabilities or percentages."""
    for top, fewest in ((_ONE, 2), (100, 10)):
        outside = (scores.min(axis=1) < 0) | (scores.max(axis=1) > top)
        markers = np.unique(scores[outside, 0])
        if not 0 < len(markers) <= 3 or not is_flat[outside].all():
            continue
        others = scores[~outside]
        are_round = np.isfinite(markers).all() and (markers == markers.round()).all()
        are_many = len(np.unique(others)) >= max(fewest, len(markers) + 1)
        is_no_chance = outside.sum() > len(markers) or len(scores) >= 10
        if top == 100:  # logits may lie on both sides of 100, or be whole numbers from -1 on
            fit = markers.max() < 0 and are_many and others.max() > 20
        else:
            fit = (others != others.round()).any() and not _could_be_rare_percentages(markers)
        if are_round and are_many and is_no_chance and fit:
            return np.asarray(outside)
    return np.zeros(len(scores), bool)


def _could_be_rare_percentages(outliers: Floats) -> bool:
    return bool(len(outliers) > 1 and _could_be_percentages(outliers))


def _could_be_percentages(scores: Floats) -> bool:
    return bool(scores.min() >= 0 and _ONE < scores.max() <= 100)


def refuse_percentages(scores: Floats) -> None:
    """For a lone column that is said to hold probabilities."""
    if _could_be_percentages(scores):
        row, rule = int((scores > _ONE).argmax()), "Probabilities must lie in [0, 1]"
        advice = " If they are percentages, ", _PERCENTAGES, "."
        raise BadRow(rule, row, scores.item(row), None, *advice)


def normalise(raw: Floats, notes: list[Message]) -> Floats:
    """Divide what the user calls probabilities by each row's sum. Bad rows are refused later."""
    with np.errstate(invalid="ignore"):
        sums = raw.sum(axis=1, keepdims=True)
        if not (~sums_to_one(raw) & (raw >= 0).all(axis=1)).any():
            return raw
    notes.append(("Divided each row of scores by its sum.",))
    usable = (sums > 0) & (sums < np.inf) & (raw >= 0)
    return np.asarray(np.divide(raw, sums, out=raw.copy(), where=usable))
