"""Making rules. No row that sets a threshold has any part in the calibrator."""

import math

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.fitted_rows import is_too_coarse_to_tell, share_fitted_on
from calibayes.calibrators.fitting import C, fit_rows
from calibayes.calibrators.inputs import InputLayout
from calibayes.calibrators.predicting import predict_logits
from calibayes.data.arrays import Floats, row_blocks
from calibayes.data.rows import Rows
from calibayes.decisions import acceptance, sets
from calibayes.decisions.costs import CostTable
from calibayes.decisions.rules import Rules, with_rules
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError, explaining, warn

#: The calibrator's share of the rows. Thresholds gain more from a row than it does.
_TO_FIT, _TO_FIT_PER_CLASS = 1 / 3, 1 / 5
_TO_PLAN = 0.1  # of the rows order the tests, where the calibrator is fitted already


def first_rules(settings: DecisionSettings, classes: NDArray[np.generic], seed: int) -> Rules:
    """With the costs, and no thresholds yet."""
    if settings.coverage is not None and settings.coverage < sets.MIN_COVERAGE:
        raise InputError(
            f"A coverage of {settings.coverage:g} would let most sets miss the true class. The "
            f"coverage is 1 minus alpha: to miss at most {100 * settings.coverage:g}% of rows, ask "
            f"for {1 - settings.coverage:g}."
        )
    if settings.max_error is not None and settings.max_error > acceptance.MAX_ERROR_RATE:
        raise InputError(
            f"An error rate of {settings.max_error:g} would let most accepted rows be wrong. For "
            f"{100 * settings.max_error:g}% of them to be right, ask for a maximum error of "
            f"{1 - settings.max_error:g}."
        )
    rules = Rules(settings=settings.model_copy(update={"costs": None}), seed=seed)
    if settings.costs is not None:
        with explaining("costs", InputError):
            table = CostTable.of(settings.costs, classes.tolist())
        rules.actions, rules.costs = list(map(str, table.actions)), table.costs.tolist()
    return rules


def fit_with_rules(
    calibrator: C,
    data: Rows,
    settings: DecisionSettings,
    seed: int,
    layout: InputLayout | None = None,
) -> tuple[C, Rows]:
    """Fit it, and return a copy that carries the rules, and the rows that it has not seen."""
    rules = first_rules(settings, data.classes, seed)
    if not settings.has_thresholds:
        return with_rules(fit_rows(calibrator, data, layout), rules), data.take(slice(0))
    fitted, held = split_rows(data, settings, seed)
    rules = _thresholds(fit_rows(calibrator, fitted, layout), rules, fitted, held, len(data))
    _warn_if_none_is_accepted(rules)
    return with_rules(calibrator, rules), held


def add_rules(calibrator: C, data: Rows, settings: DecisionSettings, seed: int) -> C:
    """For a calibrator that was fitted on other rows."""
    rules = first_rules(settings, data.classes, seed)
    if settings.has_thresholds:
        if share_fitted_on(calibrator, data):
            raise InputError(
                "The calibrator was fitted on these rows, or on many of them, which would void the "
                "guarantee. Give other rows, or a calibrator that is not fitted yet."
            )
        if is_too_coarse_to_tell(calibrator):
            warn(
                "These scores are too coarse to tell whether the calibrator was fitted on the same "
                "rows. If it was, the guarantee is void."
            )
        _check_rows(data, data, settings)
        _warn_if_none_is_accepted(rules := renew_rules(calibrator, rules, data, seed))
    return with_rules(calibrator, rules)


def renew_rules(calibrator: Calibrator, rules: Rules, data: Rows, seed: int) -> Rules:
    """From rows that it has not seen. Where they are too few, it promises by doing nothing."""
    order = np.random.RandomState(seed).permutation(len(data))
    count = 0 if rules.settings.max_error is None else math.ceil(_TO_PLAN * len(data))
    planning, held = data.take(order[:count]), data.take(order[count:])
    return _thresholds(calibrator, rules, planning, held, len(data))


def split_rows(data: Rows, settings: DecisionSettings, seed: int) -> tuple[Rows, Rows]:
    """At random: the rows for the calibrator, and those for the thresholds."""
    order = np.random.RandomState(seed).permutation(len(data))
    count = math.ceil(len(data) * (_TO_FIT_PER_CLASS if settings.per_class else _TO_FIT))
    fewest = sets.fewest_rows(settings.coverage) if settings.coverage else 0
    is_held = np.arange(len(data)) < max(len(data) - count, min(fewest, len(data) - 1))
    if settings.per_class and settings.max_error is None:  # its rows need not be a fair mix
        labels = data.labels[order]
        for label in np.flatnonzero(np.bincount(labels, is_held) < fewest):
            is_held[np.flatnonzero(labels == label)[:fewest]] = True
        is_held[-1] &= not is_held.all()
    fitted, held = data.take(order[~is_held]), data.take(order[is_held])
    _check_rows(data, held, settings)
    return fitted, held


def _check_rows(data: Rows, held: Rows, settings: DecisionSettings) -> None:
    if settings.coverage is None:
        return
    fewest = sets.fewest_rows(settings.coverage)
    need = f"A coverage of {settings.coverage:g} takes {fewest:,} rows"
    if len(held) < fewest:
        raise InputError(f"{need} besides the calibrator's, and there are {len(data):,} in all.")
    counts = np.bincount(held.labels, minlength=len(data.classes))
    if settings.per_class and (few := np.count_nonzero(counts < fewest)):
        name, total = data.classes.tolist()[counts.argmin()], np.sum(data.labels == counts.argmin())
        left = f", of which {counts.min()} are not the calibrator's" if counts.min() < total else ""
        raise InputError(
            f"{need} of each class, and {few:,} class(es) have too few: {name!r} has {total}"
            f"{left}. Label more, lower the coverage, or ask for it over all classes together."
        )


def _thresholds(
    calibrator: Calibrator, rules: Rules, planning: Rows, held: Rows, total: int
) -> Rules:
    settings, new = rules.settings, rules.withdrawn()
    confidences, scores = _summaries(calibrator, held)
    new.rows = len(held)
    if settings.coverage is not None:
        groups = [scores]
        if settings.per_class:
            groups = [scores[held.labels == label] for label in range(len(held.classes))]
        new.set_rows = list(map(len, groups))
        new.least_probs = [sets.threshold(each, settings.coverage) for each in groups]
    if settings.max_error is not None:
        target = settings.max_error, settings.confidence
        planned, their_scores = _summaries(calibrator, planning)
        ladder = acceptance.Ladder.of(planned, their_scores < sets.NEVER)
        new.least_confidence = ladder.lowest_proven(confidences, scores < sets.NEVER, *target)
        if new.accepts_none:
            fewest, likely = acceptance.fewest_rows(*target), ladder.rows_to_prove(*target)
            new.is_out_of_reach = likely is None and len(held) >= fewest
            needed = max(likely or fewest, 1.5 * len(held)) / max(len(held) / total, 0.5)
            new.rows_needed = _round_up(needed)
            provable = ladder.provable_error(confidences, scores < sets.NEVER, *target)
            new.provable_error, new.provable_share = provable or (None, 0)
    return new


def _summaries(calibrator: Calibrator, data: Rows) -> tuple[Floats, Floats]:
    """Each row's confidence, and its `label_scores`."""
    confidences, scores = np.empty((2, len(data)))
    for rows in row_blocks(data.scores, 2**20):
        probs = predict_logits(calibrator, data.take(rows).logits)
        confidences[rows] = probs.max(axis=1)
        scores[rows] = sets.label_scores(probs, data.labels[rows])
    return confidences, scores


def _round_up(count: float) -> int:
    """To two digits."""
    unit = 10 ** max(0, math.floor(math.log10(count)) - 1)
    return int(math.ceil(count / unit) * unit)


def why_none_is_accepted(rules: Rules) -> str:
    """Explain why the requested error rate was not proven, and name a rate that can be."""
    target = f"an error rate of at most {100 * (rules.settings.max_error or 0):g}%"
    if rules.is_out_of_reach:
        text = (
            f"No row is accepted: even the most confident are not expected to have {target}, so "
            "more rows are unlikely to prove it."
        )
    else:
        text = (
            f"No row is accepted, since {target} could not be proven. That would need about "
            f"{rules.rows_needed:,} labelled rows."
        )
    if (rate := rules.provable_error) is not None:
        return (
            f"{text} The same labelled rows can prove an error rate of {100 * rate:g}%, which "
            f"accepts {rules.provable_share:.1%} of rows: fit again with --max-error {rate:g} "
            "(max_error in Python and params.yaml)."
        )
    if rules.provable_share == 0:
        return f"{text} These rows support no other rate up to {acceptance.MAX_ERROR_RATE:.0%}."
    return text


def _warn_if_none_is_accepted(rules: Rules) -> None:
    if rules.settings.max_error is not None and rules.accepts_none:
        warn(why_none_is_accepted(rules))
