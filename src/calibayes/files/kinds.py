"""Telling logits from probabilities."""

import numpy as np

from calibayes._errors import InputError
from calibayes.predictions import Floats, ScoreKind, sums_to_one


def kind_of(scores: Floats, declared: ScoreKind | None, fitted: ScoreKind | None) -> ScoreKind:
    """What (n, k) scores are. Most rows decide, so that a bad cell is then reported as one.

    `declared` is what their names say, and `fitted` what the calibrator at hand takes.
    """
    one_column, inside = scores.shape[1] == 1, ((scores >= 0) & (scores <= 1 + 1e-6)).all(axis=1)
    if one_column:
        if kind := declared or (fitted if len(scores) < 30 and inside.all() else None):
            return kind
        if len(scores) >= 30 and scores.min() >= 0 and scores.max() <= 100 and inside.mean() < 0.9:
            raise InputError(
                "The one column of scores lies in [0, 100], like percentages. If so, divide it by "
                "100. If it is log-odds, pass --scores logits."
            )
        return "probabilities" if inside.mean() > 0.95 else "logits"

    with np.errstate(invalid="ignore"):
        summing, percentages = inside & sums_to_one(scores), sums_to_one(scores / 100)
    if declared == "logits":
        return declared
    if summing.mean() >= 0.5:
        return "probabilities"
    if (percentages & (scores >= 0).all(axis=1)).mean() > 0.9:
        raise InputError(
            "Each row of scores sums to 100, like percentages. If they are, pass "
            "--scores probabilities; if not, --scores logits."
        )
    if inside.mean() > 0.95 and (len(scores) > 5 or fitted != "logits"):
        row = scores[~summing][0]
        raise InputError(
            f"The scores lie in [0, 1], but their rows do not sum to 1: one has {row.sum():.4g}. "
            "Is a class's column missing, or is one no score (--columns)? If not, pass "
            "--scores probabilities to divide each row by its sum, or --scores logits."
        )
    return declared or "logits"
