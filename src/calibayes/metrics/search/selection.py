"""Choosing a few distinct segments among the many candidates that are significant."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from calibayes.data import serial
from calibayes.data.rows import Rows
from calibayes.data.sample_statistics import summarise
from calibayes.data.sampling import Sampling
from calibayes.metrics.rows import AnyPredictions
from calibayes.metrics.search.candidates import MIN_ROWS, Condition, Mask, SearchColumn, rows_of
from calibayes.metrics.search.outcomes import outcomes_of
from calibayes.metrics.search.scan import Candidate, Scan

MAX_SEGMENTS = 10

_MAX_ROUNDS = 15  # This exceeds MAX_SEGMENTS, because a round may only extend an earlier segment.
_MAX_OVERLAP = 0.5  # Two segments are near-duplicates if their overlap exceeds this share of rows.


class Searched(BaseModel, defer_build=True):
    """The feature columns that were searched for segments. The fields are public JSON keys."""

    columns: list[str] = []
    skipped: dict[str, str] = {}  # the reason why each other column was not searched
    is_complete: bool = True  # false if the search stopped at its limit on the segments
    #: The columns in which a large gap spans too few groups or blocks of time to be judged.
    undecided: list[str] = []


class Found(NamedTuple):
    """A miscalibrated segment that the search found."""

    conditions: list[Condition]
    rows: Mask

    @classmethod
    def of(cls, chosen: Candidate) -> Self:
        """Describe a candidate that the search chose."""
        return cls([each.condition() for each in chosen.spans], rows_of(chosen.spans))


class Search:
    """A search of the rows' feature columns, at the false alarm rate `SEARCH_ERROR_RATE`."""

    def __init__(self, data: Rows) -> None:
        self.searched, self._columns = Searched(), list[SearchColumn]()
        for name, values in data.features.items():
            column = SearchColumn.of(name, values, data.sampling)
            if reason := column.reason_to_skip(data):
                self.searched.skipped[name] = reason
            else:
                self.searched.columns.append(name)
                self._columns.append(column)
        self.sampling = _sampling_without_sort_order(data)

    def worst_segments(self, sides: Sequence[AnyPredictions], event: int = 1) -> list[Found]:
        """Search the last of the predictions, and then add the segments that only others have."""
        found = list[Found]()
        for data in reversed(sides if self._columns else []):
            chosen, undecided = self._search(data, event)
            if data is sides[-1]:
                self.searched.is_complete = len(chosen) < MAX_SEGMENTS
                self.searched.undecided = [x for x in self.searched.columns if x in undecided]
            new = list(map(Found.of, chosen))
            found += [x for x in new if not any(_repeats(x, y) for y in found)]
        return found

    def _search(self, data: AnyPredictions, event: int) -> tuple[list[Candidate], set[str]]:
        """Choose the strongest candidate, adjust the baseline for it, and repeat.

        Return the chosen candidates, and the columns that have too few units to be judged.
        """
        undecided = set[str]()
        scans, chosen, known = list[Scan](), list[Candidate](), list[Mask]()
        for events, share, is_main in outcomes_of(data, event):
            own = replace(self.sampling, weights=events.sampling.weights)
            scan = Scan(replace(events, sampling=own), self._columns, share, is_main)
            scans += [scan] if scan.signs else []
            undecided |= scan.undecided
        while len(chosen) < MAX_SEGMENTS and len(known) < _MAX_ROUNDS:
            if (best := _strongest(scans, known)) is None:
                break
            known.append(rows_of(best.spans))
            chosen = _with_candidate(chosen, best)
        # If a segment is too high and all other rows are too low, the baseline explains both once
        # it knows the segment. The other rows are therefore added without a test against it.
        columns = [span.column for each in chosen for span in each.spans]
        singles = [x for x in chosen if len(x.spans) == 1 == columns.count(x.spans[0].column)]
        chosen += filter(None, (each.scan.opposite(each) for each in singles))
        undecided = undecided.union(*(each.undecided for each in scans)) - set(columns)
        return chosen[:MAX_SEGMENTS], undecided


def _strongest(scans: Sequence[Scan], known: Sequence[Mask]) -> Candidate | None:
    """Return the candidate with the most evidence. A pair must explain more than its parts."""
    candidates = [each for scan in scans for each in scan.candidates(known)]
    best = max(candidates, key=lambda each: each.evidence, default=None)
    singles = [each for each in candidates if len(each.spans) == 1]
    if best and singles and len(best.spans) > 1 and not best.scan.interacts(best, known):
        return max(singles, key=lambda each: each.evidence)
    return best


def _with_candidate(chosen: list[Candidate], new: Candidate) -> list[Candidate]:
    """Add a segment, unless it repeats an earlier one or extends its range."""
    for at, old in enumerate(chosen):
        is_same_fault = old.scan is new.scan and old.direction == new.direction
        both = old.spans[0].joined(new.spans[0]) if len(old.spans) == len(new.spans) == 1 else None
        if is_same_fault and both and not both.rows().all():
            return [*chosen[:at], old._replace(spans=(both,)), *chosen[at + 1 :]]
        is_opposite = old.scan is new.scan and old.direction == -new.direction
        if not is_opposite and _repeats(Found.of(new), Found.of(old)):
            return chosen
    return [*chosen, new]


def _repeats(new: Found, old: Found) -> bool:
    """Return whether two segments have similar rows, or one mostly lies in the other.

    A segment within another is only a repetition if the same columns define both.
    """
    are_distinct = {x.column for x in new.conditions} != {x.column for x in old.conditions}
    size = np.sum(new.rows | old.rows) if are_distinct else min(new.rows.sum(), old.rows.sum())
    return bool(np.sum(new.rows & old.rows) > _MAX_OVERLAP * size)


def _sampling_without_sort_order(data: Rows) -> Sampling:
    """Return the rows' sampling, without blocks that only reflect a file sorted by a feature.

    In a file that is sorted by region, a miscalibrated region makes neighbouring rows resemble each
    other. The rows are independent if no correlation remains within the regions.
    """
    sampling = data.sampling
    is_inferred = sampling.has_file_order
    if sampling.unit != "blocks" or not is_inferred or sampling.inner is not None:
        return sampling
    residuals = summarise(data).residuals
    for runs in filter(len, map(_runs_if_sorted, data.features.values())):
        sizes = np.bincount(runs, data.weights)
        centred = [x - (np.bincount(runs, data.weights * x) / sizes)[runs] for x in residuals]
        if serial.find_blocks(data.weights * np.array(centred), serial.Z_FOR_TIMES) is None:
            return Sampling(sampling.weights, sampling.are_counts)
    return sampling


def _runs_if_sorted(values: NDArray[Any]) -> NDArray[np.int64]:
    """Return the number of each row's run of equal values, if each value has one long run."""
    values = values if values.dtype == object else np.nan_to_num(values, nan=np.inf)
    starts = np.append(True, values[1:] != values[:-1])
    count = starts.sum()
    is_sorted = 1 < count <= len(values) / MIN_ROWS and len(set(values[starts])) == count
    return starts.cumsum() - 1 if is_sorted else np.empty(0, np.int64)
