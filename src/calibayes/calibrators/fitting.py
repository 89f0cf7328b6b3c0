"""Fitting calibrators on rows that have been checked."""

from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from calibayes.calibrators.fitted_rows import summarise_rows
from calibayes.calibrators.inputs import InputLayout, summarise_range
from calibayes.calibrators.predicting import apply_masks, trust_in_masks
from calibayes.calibrators.priors import SourceSummary, stratified_sample
from calibayes.data.arrays import PROBABILITY_FLOOR, floor_masks
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, warn
from calibayes.settings import settings_of

if TYPE_CHECKING:
    from calibayes.calibrators.base import Calibrator

C = TypeVar("C", bound="Calibrator")


def fit_rows(calibrator: C, data: Rows, layout: InputLayout | None = None) -> C:
    """Fit in place, or raise DivergedError. By default it will take a column for each class."""
    layout = layout or InputLayout(data.classes, len(data.classes))
    if failures := fit_group([calibrator], data, layout):
        raise failures[0]
    return calibrator


def fit_group(group: Sequence[C], data: Rows, layout: InputLayout) -> list[DivergedError]:
    """Fit calibrators that can train in one pass. Returns the errors of those that diverged."""
    data = data if data.weights.all() else data.take(data.weights > 0)
    if unseen := np.delete(data.classes, np.unique(data.labels)).tolist():
        warn(
            f"{len(unseen)} of {len(data.classes)} classes never appear as a label, such as "
            f"{unseen[0]!r}. New rows are assumed to have the same mix of classes, so those "
            "classes may get almost no probability. If they will be common, fit on rows that "
            "include them, or state the mix with adapt_priors (--priors in calibayes apply)."
        )
    data = data.with_count_weights() if group[0]._traits.counts_weights else data
    settings = [settings_of(member) for member in group]
    outcomes = group[0]._fit_together(settings, data.with_finite_scores())
    summary = {**summarise_rows(data), **trust_in_masks(data), **summarise_range(data)}
    for member, outcome in zip(group, outcomes, strict=True):
        if isinstance(outcome, DivergedError):
            member.__dict__.pop("_state", None)
            member.failure_ = str(outcome)
        else:
            member._adopt({**outcome, **summary}, layout)
            if SourceSummary.stored_in(outcome) is None:
                member._state = with_source(member, data)._state
    return [outcome for outcome in outcomes if isinstance(outcome, DivergedError)]


def with_source(calibrator: C, data: Rows) -> C:
    """A copy that holds a summary of these rows, from which `adapt_priors` tells a new mix."""
    new, rows = copy(calibrator), stratified_sample(data)
    probs = calibrator._predict_roughly(floor_masks(rows.logits))
    probs = np.maximum(apply_masks(calibrator._state, probs, rows.logits), PROBABILITY_FLOOR)
    new._state = {**calibrator._state, **SourceSummary.of(rows, probs)._asdict()}
    return new
