"""Guarantees within segments, for which each value of one feature column gets its own threshold.

A segment's threshold is set on that segment's held-out rows alone, as in the Mondrian conformal
prediction of Vovk, Gammerman and Shafer, "Algorithmic Learning in a Random World".
"""

from dataclasses import replace

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.features import MISSING, Categories
from calibayes.data.rows import Rows
from calibayes.data.splitting import Mask
from calibayes.decisions import acceptance, sets
from calibayes.decisions.tally import Predictions
from calibayes.errors import InputError, suggest
from calibayes.model.policies import Acceptance, Sets, Threshold

_MAX_SEGMENTS = 1000
_MIN_ROWS_PER_VALUE = 5  # A column with fewer rows for each value is an id or a measurement.


def segments_of(name: str, rows: Rows) -> Categories:
    """Return the cut that gives each value of the rows' named feature its own segment."""
    if name not in (features := rows.features):
        hint = suggest(name, features) if features else "Pass it with features=."
        raise InputError(f"within: there is no feature {name!r}. {hint}")
    column = features[name]
    values = np.unique(column.astype(str) if column.dtype == object else column[~np.isnan(column)])
    if not len(values):
        raise InputError(f"within: the column {name!r} has only missing values.")
    if len(values) > min(_MAX_SEGMENTS, max(2, rows.sampling.rows / _MIN_ROWS_PER_VALUE)):
        raise InputError(
            f"within: the column {name!r} has {len(values):,} values in {rows.sampling.rows:,} "
            "rows, which is too many for each value to get a threshold. Combine the values into "
            "a few segments, such as age bands, and name that column."
        )
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise InputError(
            f"The column {name!r} has fractions, whose last digits depend on a file's format, so "
            "they cannot name segments. Convert the values to text or to whole numbers."
        )
    return Categories(name, values)


def rows_by_segment(segments: Indices, count: int) -> list[Indices]:
    """Return the numbers of the rows in each of the first `count` segments, in their order."""
    ends = np.bincount(segments, minlength=count).cumsum()
    return np.split(np.argsort(segments, kind="stable"), ends)[:count]


def fit_sets(policy: Sets, scores: Floats, held: Rows, segments: Indices) -> Sets:
    """Return prediction sets with thresholds from the conformal scores of each segment."""
    *blanks, _ = policy.withdrawn().of_segments
    pairs = zip(blanks, rows_by_segment(segments, len(blanks)), strict=True)
    parts = [sets.fit_sets(blank, scores[own], held.take(own)) for blank, own in pairs]
    return replace(policy, parts=parts, rows=len(held))


def fit_gate(gate: Acceptance, every: Predictions, is_held: Mask, segments: Indices) -> Acceptance:
    """Return an auto-accept policy whose confidence level holds for all segments together."""
    *blanks, _ = gate.withdrawn().of_segments
    members = rows_by_segment(segments, len(blanks))
    counts = np.array([every.sampling.take(own[is_held[own]]).rows for own in members])
    confidence, is_tested = shared_confidence(counts, gate.max_error, gate.confidence)
    parts = []
    for blank, own, count, tested in zip(blanks, members, counts, is_tested, strict=True):
        part, rows = replace(blank, confidence=confidence), every.take(own)
        if tested:
            grid = acceptance.ThresholdGrid.of(rows.take(~is_held[own]))
            parts.append(grid.fit(part, rows, is_held[own], suggests_a_rate=False))
        else:  # Testing this segment too would divide the significance level further.
            stricter = 1 - (1 - gate.confidence) / (1 + is_tested.sum())
            needed = acceptance.min_rows(gate.max_error, stricter) / max(is_held.mean(), 0.5)
            parts.append(replace(part, rows=int(count), rows_needed=acceptance.rounded_up(needed)))
    return replace(gate, parts=parts, rows=int(is_held.sum()))


def shared_confidence(counts: Indices, max_error: float, confidence: float) -> tuple[float, Mask]:
    """Return the confidence level of each segment's test, and flags of the segments to test.

    The significance level is divided equally (Bonferroni's correction) among as many of the largest
    segments as could pass with their part of it. That choice depends on no row's label.
    """
    order, levels = np.argsort(-counts, kind="stable"), 1 + np.arange(len(counts))
    fewest = [acceptance.min_rows(max_error, 1 - (1 - confidence) / each) for each in levels]
    tested = int(np.count_nonzero(counts[order] >= fewest))
    return 1 - (1 - confidence) / max(tested, 1), np.argsort(order) < tested


def describe_gaps(policy: Threshold, rows: Rows) -> list[str]:
    """Return sentences that name the segments in which a fit could set no useful threshold."""
    if (cut := policy.within) is None:
        return []
    if isinstance(policy, Sets):
        outcome = "get infinite intervals" if rows.task.is_forecast else "get every class"
        sentences = _describe_full_sets(policy, cut, rows)
    else:
        assert isinstance(policy, Acceptance)
        sentences, outcome = acceptance.describe_unproven(policy), "are not accepted"
    if (cut.cells(rows.features) == cut.size - 1).any():
        sentences.append(
            f"The rows with {cut.name} = {MISSING} {outcome}. To make those rows a segment, give "
            "them a number of their own."
        )
    return sentences


def _describe_full_sets(policy: Sets, cut: Categories, rows: Rows) -> list[str]:
    """Name the segments whose prediction sets always contain some classes, for lack of rows."""
    whole, partial = [], []
    for cell, part in enumerate(policy.parts):
        is_short = (part.thresholds == 0) & (part.counts <= sets.min_rows(policy.coverage))
        if is_short.all():
            whole.append(cut.describe(cell))
        elif is_short.any():
            partial += [
                f"{x!r} where {cut.describe(cell)}" for x in rows.classes[is_short].tolist()
            ]
    need = (
        f"a coverage of {100 * policy.coverage:g}% takes {sets.min_rows(policy.coverage):,} "
        f"independent held-out rows of each {'class in each ' * policy.per_class}segment"
    )
    full = (
        "intervals are infinite" if rows.task.is_forecast else "prediction sets contain every class"
    )
    texts = {
        f"These segments have too few rows, so their {full}": whole,
        "These classes have too few rows in a segment, so are in all its prediction sets": partial,
    }
    sentences = [f"{text}: {acceptance.listed(names)}." for text, names in texts.items() if names]
    return [*sentences, f"Label more rows or merge segments, because {need}."] if sentences else []
