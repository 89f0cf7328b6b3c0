"""Telling logits from probabilities."""

import numpy as np

from calibayes.predictions import Floats, Reference, ScoreKind, look_like_probabilities, sums_to_one
from calibayes.scorefiles.faults import COLUMNS, Message, ReadFault, Setting

_LOGITS = Setting("scores", "logits")
_EITHER = Setting("scores", "probabilities"), "; if not, ", _LOGITS, "."


def kind_of(
    scores: Floats, declared: ScoreKind | None, is_array: bool, like: Reference | None
) -> ScoreKind:
    """What (n, k) scores are. `declared` is what their name says, and an array's is believed."""
    fitted = like.kind if like else None
    kind = declared if declared and is_array else _by_values(scores, declared, fitted)
    if like and kind != fitted:
        clash = f"It holds {kind}, and must hold the same kind of scores as {like.name}: {fitted}."
        advice = " If one is the softmax of the other, ", Setting("scores", kind), "."
        raise ReadFault(clash, *advice)
    if kind == "logits" and look_like_probabilities(scores):
        cause = "These scores are called logits, but they look like probabilities."
        raise ReadFault(f"{cause} If they are, name the array 'probs' or ", *_EITHER)
    return kind


def _by_values(scores: Floats, declared: ScoreKind | None, fitted: ScoreKind | None) -> ScoreKind:
    """Most rows decide, so that a bad cell is then reported as one."""
    inside = ((scores >= 0) & (scores <= 1 + 1e-6)).all(axis=1)
    if scores.shape[1] == 1:
        if kind := declared or (fitted if len(scores) < 30 and inside.all() else None):
            return kind
        if len(scores) >= 30 and scores.min() >= 0 and scores.max() <= 100 and inside.mean() < 0.9:
            cause = "The one column of scores lies in [0, 100], like percentages."
            raise ReadFault(f"{cause} If so, divide it by 100. If it is log-odds, ", _LOGITS, ".")
        return "probabilities" if inside.mean() > 0.95 else "logits"

    with np.errstate(invalid="ignore"):
        summing, percentages = inside & sums_to_one(scores), sums_to_one(scores / 100)
    if declared == "logits":
        return declared
    if summing.mean() >= 0.5:
        return "probabilities"
    if (percentages & (scores >= 0).all(axis=1)).mean() > 0.9:
        raise ReadFault("Each row of scores sums to 100, like percentages. If they are, ", *_EITHER)
    if inside.mean() > 0.95 and (len(scores) > 5 or fitted != "logits"):
        found = f"but their rows do not sum to 1: one has {scores[~summing][0].sum():.4g}."
        cause = f"The scores lie in [0, 1], {found} Is a class missing, or is a column no score ("
        raise ReadFault(cause, COLUMNS, ")? To divide each row by its sum, ", *_EITHER)
    return declared or "logits"


def normalise(raw: Floats, notes: list[Message]) -> Floats:
    """Divide what the user calls probabilities by each row's sum. Bad rows are refused later."""
    with np.errstate(invalid="ignore"):
        sums = raw.sum(axis=1, keepdims=True)
        if not (~sums_to_one(raw) & (raw >= 0).all(axis=1)).any():
            return raw
    notes.append(("Divided each row of scores by its sum.",))
    usable = (sums > 0) & (sums < np.inf) & (raw >= 0)
    return np.asarray(np.divide(raw, sums, out=raw.copy(), where=usable))
