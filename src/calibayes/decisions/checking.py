"""Whether the promises hold on other rows."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc
from scipy.stats import betabinom

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.predicting import predict_logits
from calibayes.data.arrays import Floats, Indices, row_blocks
from calibayes.data.rows import Rows
from calibayes.decisions.fitting import why_none_is_accepted
from calibayes.decisions.rules import Rules, rules_of, unrepaired_probs
from calibayes.decisions.sets import allowed_misses
from calibayes.metrics.bootstrap import normal_interval, share_bounds, share_interval
from calibayes.metrics.decisions import (
    AcceptFigures,
    CostFigures,
    DecisionFigures,
    PromiseStatus,
    SetFigures,
)

_LEVEL = 0.025  # one side of a 95% interval
_COVERAGE_GAP = 0.2  # a class is undercovered if it is this far below all rows together


def check_decisions(calibrator: Calibrator, data: Rows) -> DecisionFigures | None:
    if (rules := rules_of(calibrator)) is None:
        return None
    blocks = []
    for rows in map(data.take, row_blocks(data.scores, 2**19)):
        probs = predict_logits(calibrator, rows.logits)
        blocks.append(
            outcomes(rules, probs, rows.labels, unrepaired_probs(calibrator, rows.logits))
        )
        if rules.actions:
            blocks[-1]["raw_action"] = rules.cost_table.cheapest(rows.probabilities)[0]
    found = {name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]}
    figures = DecisionFigures()
    if rules.settings.coverage is not None:
        figures.sets = _of_sets(
            rules, rules.settings.coverage, found["missed"], found["size"], data
        )
    if rules.settings.max_error is not None:
        wrong = found["wrong"][found["accepted"]]
        figures.auto_accept = _of_accepted(rules, rules.settings.max_error, wrong, len(data))
    if rules.actions:
        figures.costs = _of_costs(rules, found["raw_action"], found["action"], data.labels)
    return figures


def outcomes(
    rules: Rules, probs: Floats, labels: Indices, unrepaired: Floats | None = None
) -> dict[str, NDArray[np.int64]]:
    """The rules' (n,) outputs, and whether each row is `wrong`, and was `missed` by its set."""
    found = rules.outputs(probs, unrepaired) | {"wrong": probs.argmax(axis=1) != labels}
    if (in_set := found.pop("in_set", None)) is not None:
        found |= {"missed": ~in_set[np.arange(len(labels)), labels], "size": in_set.sum(axis=1)}
    return found


def miss_rates(rules: Rules, coverage: float) -> tuple[Indices, Indices]:
    """The two shapes of a Beta distribution, for each threshold.

    A threshold is an order statistic, so its own rate of misses varies that much from fit to fit.
    """
    misses = np.array([max(1, allowed_misses(each, coverage)) for each in rules.set_rows])
    return misses, np.maximum(np.array(rules.set_rows) + 1 - misses, 1)


def _of_sets(
    rules: Rules, coverage: float, missed: Indices, sizes: Indices, data: Rows
) -> SetFigures:
    counts, misses = (np.bincount(data.labels, x, len(data.classes)) for x in (None, missed))
    by_class = betabinom.sf(misses - 1, counts, *miss_rates(rules, coverage))
    worst = np.lexsort([-misses / np.maximum(counts, 1), counts == 0, by_class])[0]
    undercovered = []
    if not rules.settings.per_class:
        undercovered = undercovered_classes(counts, misses, coverage).tolist()
    worst = undercovered[0] if undercovered else worst
    overall = share_interval(1 - float(missed.mean()), len(missed))
    if rules.settings.per_class:
        p_value = by_class[worst] * np.count_nonzero(counts)  # Bonferroni's correction
        least = share_bounds((counts - misses).astype(float), counts.astype(float))[0].min()
    else:
        [p_value] = betabinom.sf(misses.sum() - 1, len(missed), *miss_rates(rules, coverage))
        least = overall.low
    return SetFigures(
        promised=coverage,
        per_class=rules.settings.per_class,
        status=_status(rules, is_broken=p_value < _LEVEL, is_kept=least >= coverage),
        coverage=overall,
        size=normal_interval(sizes),
        worst_class=str(data.classes[worst]),
        worst_coverage=share_interval(float(1 - misses[worst] / counts[worst]), counts[worst]),
        undercovered=[str(data.classes[each]) for each in undercovered],
    )


def undercovered_classes(counts: Indices, misses: Indices, coverage: float) -> Indices:
    """Return the classes that are covered less than promised, and far less than all rows together.

    Each class with rows gets a one-sided binomial test, with Bonferroni's correction. The class
    with the lowest coverage comes first.
    """
    limit = np.clip(1 - misses.sum() / counts.sum() - _COVERAGE_GAP, 0, coverage)
    p_values = bdtr(counts - misses, counts, limit)
    found = np.flatnonzero(p_values * np.count_nonzero(counts) < _LEVEL)
    return found[np.argsort(-misses[found] / counts[found], kind="stable")]


def _of_accepted(rules: Rules, most: float, wrong: Indices, rows: int) -> AcceptFigures:
    errors, count = int(wrong.sum()), len(wrong)
    is_broken = errors > 0 and bdtrc(errors - 1, count, most) < _LEVEL
    is_kept = rules.accepts_none or bdtr(errors, count, most) < _LEVEL
    return AcceptFigures(
        max_error=most,
        confidence=rules.settings.confidence,
        status=_status(rules, is_broken, is_kept),
        accepted=share_interval(count / rows, rows),
        error=share_interval(errors / count, count) if count else None,
        reason=why_none_is_accepted(rules) if rules.rows_needed else None,
        provable_error=rules.provable_error,
        provable_share=rules.provable_share,
    )


def _of_costs(rules: Rules, raw: Indices, calibrated: Indices, labels: Indices) -> CostFigures:
    before, after = (rules.cost_table.costs[each, labels] for each in (raw, calibrated))
    shares = np.bincount(calibrated, minlength=len(rules.actions)) / len(labels)
    actions = dict(zip(rules.actions, shares.tolist(), strict=True))
    return CostFigures(
        before=normal_interval(before),
        after=normal_interval(after),
        change=normal_interval(after - before),
        actions=actions,
    )


def _status(rules: Rules, is_broken: bool, is_kept: bool) -> PromiseStatus:
    if rules.is_withdrawn:
        return "withdrawn"
    return "broken" if is_broken else "kept" if is_kept else "within noise"
