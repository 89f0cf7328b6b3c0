"""Reporting why labels are held back, and what those labels prove although they may be biased."""

import numpy as np
from scipy.special import gammainc

from calibayes.data.arrays import Floats
from calibayes.monitor.step.batches import Batches
from calibayes.monitor.step.findings import Report
from calibayes.monitor.step.labelled import LabelledRows, count_events, event_flags
from calibayes.monitor.step.state import MonitorState
from calibayes.monitor.step.waiting import TESTED_BATCHES

_MIN_ROWS_FOR_A_RATE = 30
_MAX_RELATIVE_ERROR = 0.15  # A less precise estimate of a class's frequency is not reported.
_ROWS_TO_COMPARE = 1000


def describe_waiting(state: MonitorState, found: Report) -> None:
    """Report the share of the latest rows that have labels, and why any labels are held back."""
    batches, task = state.waiting.batches, state.calibrator.task
    if len(latest := np.flatnonzero(batches.rows)[-TESTED_BATCHES:]):
        missing = (batches.unused - batches.waiting)[latest].clip(0).sum()
        found.add(labelled_share=1 - missing / batches.rows[latest].sum())
    if not len(state.waiting.rows):
        return
    count = max(batches.waiting.sum(), len(state.waiting.rows))
    if not len(rows := state.waiting.latest):
        text = f"{count:,} label(s) of older batches are still held back. Newer labels are in use."
        found.add(text, waiting_labels=count)
        return
    outlook = (
        "They are used once their batches are fully labelled, or once the labelled rows prove to "
        "be a random sample."
    )
    if (sample := batches.sample(rows)).has_other_counts and state.has_forecasts:
        coverage, limit = 1 - rows.mean(rows.events[1]), 1 - state.loss_limit
        found.waiting = f"a selective choice of them could explain their coverage of {coverage:.1%}"
        outlook = (
            "They may never be used unless their batches become fully labelled. If you know that "
            "they are a random sample, take their coverage as that of all rows."
        )
        if coverage < limit:
            found.finding = (
                f"Possible harm: the central 95% intervals cover only {coverage:.1%} of "
                f"{len(rows):,} held-back outcomes, below the limit of {limit:.1%}, and the "
                "coverage of the rows without an outcome is unknown"
            )
    elif not sample.has_other_scores:
        found.waiting = "it is too early to tell whether they are a representative sample"
    elif sample.has_other_counts and sample.evidence(task) < 0:
        errors = sample.standard_residuals
        column = int((errors if task.is_exclusive else np.abs(errors)).argmax())
        name = f"rows with {state.name_of(column)}" if state.has_answers else state.name_of(column)
        found.waiting = f"they {'favour' if errors[column] > 0 else 'omit'} {name}"
        _estimate_rates(state, rows, column, found)
    else:
        found.waiting = "the labelled rows have other scores than the rest"
    text = f"{count:,} label(s) are not used yet, because {found.waiting}. {outlook}"
    found.add(text, waiting_labels=count)


def proven_surplus(state: MonitorState, found: Report) -> str:
    """Report a class whose held-back labels alone exceed its expected count, or return "".

    A class has at least as many rows as labels, so this test is valid however labels were chosen.
    """
    rows, size, expected = _with_their_batches(state.waiting.batches, state.waiting.latest)
    labels, expected = rows.events[1], expected[: len(state.baseline.skill.shares)]
    counts = count_events(labels, len(expected), rows.weights)
    limits = expected * np.exp(state.baseline.skill.tolerated_offsets(state.settings)[1])
    if not (counts > limits).any():
        return ""
    recent = state.outputs.recent[-_ROWS_TO_COMPARE:]
    if len(recent) and state.is_repaired:  # A repair may expect more events.
        served = state.champion.finish(plain := state.calibrator.predict(recent), recent)
        limits *= np.maximum(1, served.sum(axis=0) / plain.sum(axis=0))
    squares = count_events(labels, len(expected), rows.weights**2 * rows.dependence)
    effects = np.where(counts > 0, squares / counts.clip(1e-300), 1)
    p_values = np.where(counts > 0, gammainc(counts / effects, limits / effects), 1)
    if p_values.min() * len(counts) > 1 / state.settings.threshold:
        return ""
    name = state.name_of(at := p_values.argmin())
    found.add(
        f"{counts[at]:,.0f} of {size:,.0f} recent rows are already known to have {name}, where the "
        f"model expected {expected[at]:,.0f}. The missing labels can only add to that."
    )
    return f"{name} comes up far more often than the model expects"


def _with_their_batches(batches: Batches, rows: LabelledRows) -> tuple[LabelledRows, float, Floats]:
    """Return the rows whose batch scores are known, with the batches' weight and class counts.

    The event counts are those that the unrepaired model expects.
    """
    checks = np.unique(groups := batches.groups(rows.arrived))
    sums = batches.group_sums(batches.sums, checks)[:, 0, :-1]
    is_known = ~np.isnan(sums).any(axis=1)
    size = float(batches.group_sums(batches.unused_weights, checks[is_known]).sum())
    return rows.take(np.isin(groups, checks[is_known])), size, sums[is_known].sum(axis=0).clip(0)


def _estimate_rates(state: MonitorState, rows: LabelledRows, column: int, found: Report) -> None:
    """Estimate a class's true frequency and how often it gets labelled, if the scores allow.

    The batches' mean probability of the class is a mixture of its mean in the class's rows and its
    mean in the other rows. The labelled rows give those two means, even if the model has drifted.
    """
    rows, size, expected = _with_their_batches(batches := state.waiting.batches, rows)
    sides = [rows.take(event_flags(rows.labels, column) == side) for side in (1, 0)]
    sizes = np.array([each.score_counts.sum() for each in sides])
    if sizes.min() < _MIN_ROWS_FOR_A_RATE:
        return
    own, rest = (each.mean(each.plain[:, column]) for each in sides)
    if (gap := own - rest) <= 0:
        return
    share = (expected[column] / size - rest) / gap
    variances = [
        x.mean((x.plain[:, column] - m) ** 2) for x, m in zip(sides, (own, rest), strict=True)
    ]
    shares = np.array([share, 1 - share])
    if np.sqrt(shares**2 @ (variances / sizes)) / gap > _MAX_RELATIVE_ERROR * shares.min():
        return
    labelled = batches.lookup(batches.waiting, np.unique(rows.arrived)).sum()
    rates = np.array([each.weights.sum() for each in sides]) / shares / len(rows) * labelled / size
    if rates.max() > 1 + 2 * _MAX_RELATIVE_ERROR:  # Then the labelling depends on the scores too.
        return
    first, second = rates.clip(max=1)
    found.add(
        f"About {first:.0%} of the rows with {state.name_of(column)} are labelled, against "
        f"{second:.0%} of the other rows. If nothing else decides which rows are labelled, such "
        f"rows make up about {share:.1%} of all rows, where the model expects "
        f"{expected[column] / size:.1%}.",
        favoured_labelling_rate=first,
        other_labelling_rate=second,
        estimated_favoured_share=share,
    )
