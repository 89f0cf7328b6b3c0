"""Evaluating the segments that a user named, and those that a search of the features finds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from calibayes.data.arrays import Indices
from calibayes.data.dependence import sampling_of_part
from calibayes.data.sample_statistics import summarise
from calibayes.data.sampling import Sampling
from calibayes.metrics.diagnosis import SEGMENTS_ERROR_RATE, Fault, Status
from calibayes.metrics.few_units import with_correlation
from calibayes.metrics.findings import Findings, Segment
from calibayes.metrics.ratios import Ratios
from calibayes.metrics.rows import subset
from calibayes.metrics.search.candidates import Condition
from calibayes.metrics.search.selection import Search

_MAX_PLOTTED_SEGMENTS = 20


def evaluate_segments(
    sides: Sequence[Any],
    parts: Sequence[tuple[str, str, Indices]],
    evaluate: Callable[[Sequence[Any], float], Findings],
    event: int,
) -> dict[str, Any]:
    """Evaluate the named `parts` and any that a search finds, and return fields of `Effect`."""
    before, fields = sides[0], dict[str, Any]()
    stating = [each for each in sides if each.states_probabilities]  # Raw ratings are left out.
    sampling, residuals = before.sampling, np.empty(0)
    if sampling.groups is not None and (parts or before.features):
        summary = summarise([*stating, before][0])
        sampling, residuals = with_correlation(sampling, *summary), summary.residuals[0]
    segments = list[tuple[Segment, Indices, Sampling]]()

    def evaluated(rows: Indices, whole: Sampling, count: int, **about: Any) -> Any:
        own = sampling_of_part(whole, rows, residuals)
        if whole.groups is None or own.groups is None or (own.groups != whole.groups[rows]).any():
            own = replace(own, correlation=None)  # The correlation was measured in other units.
        found = evaluate([subset(x, rows, own) for x in sides], SEGMENTS_ERROR_RATE / count)
        return Segment(**dict(found), **about), rows, own

    for column, value, rows in parts:
        segments.append(evaluated(rows, sampling, len(parts), column=column, value=value))
    if before.features and stating:
        search = Search(before)
        found, fields["searched"] = search.worst_segments(stating, event), search.searched
        sampling = search.sampling if search.sampling.groups is None else sampling
        for conditions, flags in found:
            new = evaluated(np.flatnonzero(flags), sampling, len(found), **_keys(conditions))
            named = [each[0] for each in segments if np.array_equal(each[1], new[1])]
            if _is_confirmed(new[0]) and not named:
                segments.append(new)
            elif named and new[0].final.diagnosis.faults and not named[0].final.diagnosis.faults:
                # The search has its own error rate, so it may find what `by` does not.
                named[0].before, named[0].after = new[0].before, new[0].after
    segments.sort(key=lambda each: _rank(each[0]))
    for segment, rows, own in segments[:_MAX_PLOTTED_SEGMENTS] if stating else []:
        faults = segment.final.diagnosis.faults or segment.before.diagnosis.faults
        segment.ratios = Ratios.of([subset(x, rows, own) for x in stating], event, faults)
    fields["ratios"] = Ratios.of(stating, event, []) if segments and stating else None
    return fields | {"segments": [each[0] for each in segments]}


def _keys(conditions: list[Condition]) -> dict[str, Any]:
    """Return the fields that identify a segment which the search found."""
    value = conditions[0].value if len(conditions) == 1 else None
    column, name = ", ".join(x.column for x in conditions), " and ".join(map(str, conditions))
    return {"column": column, "value": value or name, "conditions": conditions}


def _is_confirmed(segment: Segment) -> bool:
    """Return whether a found segment's own tests show a fault, and make that fault its status.

    Scores may hardly vary within a narrow segment, which does not make the model uninformative.
    """
    for found in (each.diagnosis for each in segment.sides):
        found.status = _status_by_faults(found.status, bool(found.faults))
        found.faults = _with_main_fault_first(found.faults)
        wrong = {each.name for each in found.faults}
        found.labels = {x: _status_by_faults(y, x in wrong) for x, y in found.labels.items()}
    return any(each.diagnosis.faults for each in segment.sides)


def _with_main_fault_first(faults: list[Fault]) -> list[Fault]:
    """Put a biased class first if it is clearer than a wrong total, which it may have caused."""
    scores = {
        x.kind: (x.observed - x.expected) ** 2 / (min(x.expected, x.rows - x.expected) + 1)
        for x in faults
    }
    is_class = scores.get("class", 0) > scores.get("total", 0)
    return sorted(faults, key=lambda each: each.kind != "class") if is_class else faults


def _status_by_faults(status: Status, has_faults: bool) -> Status:
    if has_faults:
        return "miscalibrated"
    return "hard to judge" if status == "uninformative" else status


def _rank(segment: Segment) -> tuple[Any, ...]:
    """Return a sort key: miscalibrated segments, then those that were so before, then others."""
    wrong = [each.diagnosis for each in reversed(segment.sides) if each.diagnosis.faults]
    return not segment.final.diagnosis.faults, (wrong or [segment.final.diagnosis])[0].rank()
