"""Checking on labelled rows whether a model's decisions keep their guarantees."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr
from scipy.stats import betabinom

from calibayes.data.arrays import Floats, Indices, row_blocks
from calibayes.data.features import as_text
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.decisions.acceptance import why_none_is_accepted
from calibayes.decisions.segments import rows_by_segment
from calibayes.decisions.sets import miss_rates
from calibayes.decisions.tally import at_most
from calibayes.metrics.bootstrap import (
    Interval,
    normal_interval,
    rate_interval,
    share_bounds,
    share_interval,
)
from calibayes.metrics.decisions import (
    UNSEEN,
    AcceptFigures,
    CostFigures,
    DecisionFigures,
    PromiseStatus,
    SetFigures,
)
from calibayes.model.model import Model
from calibayes.model.policies import Acceptance, Costs, Sets, Threshold

_LEVEL = 0.025  # One side of a 95% interval.
_COVERAGE_GAP = 0.2  # A class is undercovered if its coverage is this far below that of all rows.

T = TypeVar("T", bound=Threshold)
F = TypeVar("F", SetFigures, AcceptFigures)


def check_decisions(model: Model, rows: Rows) -> DecisionFigures | None:
    """Measure the model's decisions on labelled rows, or return None if it makes no decisions."""
    if not model.policies:
        return None
    blocks = [
        outcomes(
            model,
            model.predict(each.logits),
            each.logits,
            each.labels,
            model.segments(each.features),
        )
        for each in map(model.input.prepared, map(rows.take, row_blocks(rows.scores, 2**19)))
    ]
    found = {name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]}
    figures = DecisionFigures()
    if sets := model.policy(Sets):
        figures.sets = _check_sets(sets, found["missed"], found["size"], rows)
    if gate := model.policy(Acceptance):
        figures.auto_accept = _check_gate(gate, found["wrong"], found["accepted"], rows)
    if costs := model.policy(Costs):
        figures.costs = _of_costs(costs, found["action"], rows)
    return figures


def outcomes(
    model: Model,
    probs: Floats,
    logits: Floats,
    labels: NDArray[Any],
    segments: Indices | None = None,
) -> dict[str, NDArray[Any]]:
    """Return the model's decisions for labelled rows, and how those decisions turned out.

    With prediction sets, `missed` flags a row whose set lacks its label, and `size` is the size of
    the set. With auto-accept, `wrong` flags a row whose predicted class is not its label.
    """
    found = model.decide(probs, logits, segments)
    if "accepted" in found:
        found["wrong"] = model.task.top_class(probs)[0] != labels
    if sets := model.policy(Sets):
        found |= sets.outcomes(found, labels)
        found.pop("in_set", None)  # The flags are as large as the scores.
    return found


def _check_sets(sets: Sets, missed: Indices, sizes: Indices, rows: Rows) -> SetFigures:
    """Test the coverage over all rows, or in each segment at one shared significance level."""
    parts = list(_segments(sets, rows))
    level = _LEVEL / max(1, sum(part.thresholds.any() for _, part, _ in parts))
    found = {
        name: _of_sets(part, missed[own], sizes[own], rows.take(own), level)
        for name, part, own in parts
    }
    return _with_segments(_of_sets(sets, missed, sizes, rows, _LEVEL), sets, found)


def _check_gate(
    gate: Acceptance, wrong: NDArray[np.bool_], accepted: NDArray[np.bool_], rows: Rows
) -> AcceptFigures:
    """Test the error rate over all rows, or in each segment at one shared significance level."""
    parts = list(_segments(gate, rows))
    level = _LEVEL / max(1, sum(accepted[own].any() for _, _, own in parts))
    found = {
        name: _of_accepted(part, wrong[own], accepted[own], rows.sampling.take(own), level)
        for name, part, own in parts
    }
    return _with_segments(_of_accepted(gate, wrong, accepted, rows.sampling, _LEVEL), gate, found)


def _segments(policy: T, rows: Rows) -> Iterator[tuple[str, T, Indices]]:
    """Yield the value, the policy and the row numbers of each segment that has any rows."""
    if (cut := policy.within) is None or policy.is_withdrawn:
        return
    names, members = (
        [*as_text(cut.values), UNSEEN],
        rows_by_segment(cut.cells(rows.features), cut.size),
    )
    for name, part, own in zip(names, policy.of_segments, members, strict=True):
        if len(own):  # A segment that had no rows to set a threshold is not withdrawn.
            yield name, replace(part, rows=policy.rows), own


def _with_segments(overall: F, policy: Threshold, found: dict[str, F]) -> F:
    """Add the figures of any segments, whose statuses then decide the status of the promise."""
    if policy.within:
        statuses = {each.status for each in found.values()}
        overall.within, overall.segments = policy.within.name, found
        overall.status = _status(policy, "broken" in statuses, statuses == {"kept"})
    return overall


def _of_sets(sets: Sets, missed: Indices, sizes: Indices, rows: Rows, level: float) -> SetFigures:
    sampling, rate = rows.sampling, 1 - sets.coverage
    if rows.task.is_forecast:  # All outcomes count as one class, which has no name.
        rows = replace(rows, labels=np.zeros(len(rows), np.int64), classes=np.array([""]))
    weights, lost = (
        np.bincount(rows.labels, rows.weights * x, len(rows.classes)) for x in (1, missed)
    )
    effects = np.resize(sampling.effects_in_cells(missed - rate, rows.labels), len(weights))
    counts, misses = _whole(weights / effects, lost / effects)
    by_class = betabinom.sf(misses - 1, counts, *miss_rates(sets))
    undercovered = undercovered_classes(counts, misses, 0 if sets.per_class else sets.coverage)
    by_significance = np.lexsort([-misses / np.maximum(counts, 1), counts == 0, by_class])
    worst = (undercovered if len(undercovered) else by_significance)[0]
    overall = rate_interval(1 - missed, sampling)
    if sets.per_class:
        p_value = by_class[worst] * np.count_nonzero(counts)  # Bonferroni's correction
        lowest = share_bounds((counts - misses).astype(float), counts.astype(float))[0].min()
    else:
        effect = sampling.design_effect(missed - rate)
        trials, total = _whole(weights.sum() / effect, lost.sum() / effect)
        [p_value] = betabinom.sf(total - 1, trials, *miss_rates(sets))
        lowest = overall.low
    return SetFigures(
        promised=sets.coverage,
        per_class=sets.per_class,
        status=_status(sets, p_value < level, lowest >= sets.coverage or not sets.table.any()),
        coverage=overall,
        size=_mean_size(sizes, sampling),
        are_intervals=rows.task.is_forecast,
        worst_class=str(rows.classes[worst]),
        worst_coverage=share_interval(float(1 - lost[worst] / weights[worst]), counts[worst]),
        undercovered=[str(rows.classes[each]) for each in undercovered],
    )


def _mean_size(sizes: NDArray[Any], sampling: Sampling) -> Interval:
    """Return the mean size of the sets. An interval without a threshold has no width to count."""
    is_finite = np.isfinite(sizes)
    if not is_finite.any():
        return Interval(0, 0, 0)
    return normal_interval(sizes[is_finite], sampling.take(is_finite))


def _whole(rows: Floats, misses: Floats) -> tuple[Indices, Indices]:
    """Round effective numbers of rows and of misses, in favour of the promise."""
    return np.ceil(rows - 1e-9).astype(np.int64), np.floor(misses + 1e-9).astype(np.int64)


def undercovered_classes(counts: Indices, misses: Indices, coverage: float) -> Indices:
    """Return the classes that prediction sets cover less than promised, and far below average.

    Each class with rows gets a one-sided binomial test, with Bonferroni's correction. The class
    with the lowest coverage comes first.
    """
    limit = np.clip(1 - misses.sum() / counts.sum() - _COVERAGE_GAP, 0, coverage)
    p_values = bdtr(counts - misses, counts, limit)
    found = np.flatnonzero(p_values * np.count_nonzero(counts) < _LEVEL)
    return found[np.argsort(-misses[found] / counts[found], kind="stable")]


def _of_accepted(
    gate: Acceptance,
    wrong: NDArray[np.bool_],
    accepted: NDArray[np.bool_],
    sampling: Sampling,
    level: float,
) -> AcceptFigures:
    error, is_broken, is_kept = None, False, gate.accepts_none
    if accepted.any():
        wrong, own = wrong[accepted], sampling.take(accepted)
        count = np.array(own.total / own.design_effect(wrong - gate.max_error))
        error = rate_interval(wrong, own)
        is_broken = bool(at_most(count * (1 - error.value), count, 1 - gate.max_error) < level)
        is_kept = bool(at_most(count * error.value, count, gate.max_error) < _LEVEL)
    return AcceptFigures(
        max_error=gate.max_error,
        confidence=gate.confidence,
        status=_status(gate, is_broken, is_kept),
        accepted=rate_interval(accepted, sampling),
        error=error,
        reason=why_none_is_accepted(gate) if any(x.rows_needed for x in gate.of_segments) else None,
        provable_error=gate.provable_error,
        provable_share=gate.provable_share,
    )


def _of_costs(costs: Costs, actions: Indices, rows: Rows) -> CostFigures:
    """Compare each row's cost under the raw scores' actions and under the calibrated `actions`.

    The unknown labels of multi-label rows count neither in the costs nor in the actions' shares.
    """
    is_known, labels = ~np.isnan(rows.labels), np.nan_to_num(rows.labels).astype(np.int64)
    if not rows.states_probabilities:  # Raw ratings imply no action, so all rows get the best one.
        right = rows.sampling.mean(labels)
        rows = rows.with_probabilities(np.tile([1 - right, right], (len(rows), 1)))
    raw = costs.cheapest(rows.task.distributions(rows.probabilities))[0]
    before, after = (
        (costs.costs[each, labels] * is_known).reshape(len(rows), -1).sum(axis=1)
        for each in (raw, actions)
    )
    weights = rows.weights[np.nonzero(is_known)[0]]
    shares = np.bincount(actions[is_known], weights / weights.sum(), len(costs.actions))
    return CostFigures(
        before=normal_interval(before, rows.sampling),
        after=normal_interval(after, rows.sampling),
        change=normal_interval(after - before, rows.sampling),
        actions=dict(zip(costs.actions, shares.tolist(), strict=True)),
    )


def _status(policy: Threshold, is_broken: bool, is_kept: bool) -> PromiseStatus:
    if policy.is_withdrawn:
        return "withdrawn"
    return "broken" if is_broken else "kept" if is_kept else "within noise"
