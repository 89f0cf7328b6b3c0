"""Say why labels are waiting, and what they prove although they are no fair sample."""

import numpy as np
from scipy.special import pdtrc

from calibayes.data.arrays import Floats
from calibayes.monitor.step import skill, waiting
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.state import LabelledRows, Memory

_MIN_ROWS_FOR_A_RATE = 30
_MAX_RELATIVE_ERROR = 0.15  # of an estimated share of a class
_ROWS_TO_COMPARE = 1000


def describe_waiting(memory: Memory, found: Findings) -> None:
    """Add the reason why labels wait to the findings."""
    if (share := waiting.labelled_share(memory)) is not None:
        found.add(labelled_share=share)
    if not len(memory.early):
        return
    count = max(memory.batches.waiting.sum(), len(memory.early))
    if not len(rows := waiting.latest_waiting(memory)):
        found.add(
            f"{count:,} label(s) of older batches are still held back. Newer labels are in use.",
            waiting_labels=count,
        )
        return
    sample = waiting.sample_of(memory, rows)
    if not sample.has_other_scores:
        cause = "it is too early to tell whether they are a fair sample"
    elif sample.has_other_counts and sample.fair_evidence < 0:
        favoured = int((sample.residual / np.sqrt(sample.information + 1))[:-1].argmax())
        cause = f"they favour the class {memory.calibrator.classes.tolist()[favoured]!r}"
        _estimate_rates(memory, rows, favoured, found)
    else:
        cause = "the labelled rows have other scores than the rest"
    found.waiting = cause
    found.add(
        f"{count:,} label(s) are not used yet, because {cause}. They are used once their batches "
        "are fully labelled, or once the labelled rows prove to be a random sample.",
        waiting_labels=count,
    )


def proven_surplus(memory: Memory, found: Findings) -> str:
    """Return the harm, if a class has more labels than all rows of its batches should have.

    The class has at least as many rows as labels, so this holds however the labels were chosen.
    """
    rows, size, expected = _with_their_batches(memory, waiting.latest_waiting(memory))
    counts = np.bincount(rows.labels, minlength=len(expected))
    limits = expected * np.exp(skill.tolerated_offsets(memory.normal.skill, memory.policy)[1])
    if not (counts > limits).any():
        return ""
    if len(recent := memory.recent[-_ROWS_TO_COMPARE:]):  # A repair may already expect more.
        served, plain = (x.predict(recent) for x in (memory.champion, memory.calibrator))
        limits *= np.maximum(1, served.sum(axis=0) / plain.sum(axis=0))
    p_values = np.where(counts > 0, pdtrc(counts - 1, limits), 1)
    if p_values.min() * len(counts) > 1 / memory.policy.threshold:
        return ""
    name = memory.calibrator.classes.tolist()[at := p_values.argmin()]
    found.add(
        f"{counts[at]:,} of {size:,.0f} recent rows already have the label {name!r}, where the "
        f"model expected {expected[at]:,.0f}. The missing labels can only add to that."
    )
    return f"the class {name!r} comes up far more often than the model expects"


def _with_their_batches(memory: Memory, rows: LabelledRows) -> tuple[LabelledRows, float, Floats]:
    """Return the rows whose batches' scores are known, and those batches' size and summed p."""
    groups = waiting.group_starts(memory, rows.arrived)
    checks = np.unique(groups)
    sums = waiting.of_groups(memory, memory.batches.sums, checks)[:, 0, :-1]
    is_known = ~np.isnan(sums).any(axis=1)
    expected = sums[is_known].sum(axis=0).clip(0)
    return rows.take(np.isin(groups, checks[is_known])), float(expected.sum()), expected


def _estimate_rates(memory: Memory, rows: LabelledRows, favoured: int, found: Findings) -> None:
    """Estimate a class's true share and its labelling rate, where the scores are sharp enough.

    The batches' mean probability of the class is a mix of its mean in the class's rows and its mean
    in the other rows. The labelled rows give those two means, whether or not the model has drifted.
    """
    rows, size, expected = _with_their_batches(memory, rows)
    own, rest = (rows.plain[(rows.labels == favoured) == side, favoured] for side in (True, False))
    if min(len(own), len(rest)) < _MIN_ROWS_FOR_A_RATE or (gap := own.mean() - rest.mean()) <= 0:
        return
    share = (expected[favoured] / size - rest.mean()) / gap
    error = np.sqrt(share**2 * own.var() / len(own) + (1 - share) ** 2 * rest.var() / len(rest))
    if error / gap > _MAX_RELATIVE_ERROR * min(share, 1 - share):
        return
    labelled = waiting.of_batches(memory, memory.batches.waiting, np.unique(rows.arrived)).sum()
    rates = np.array([len(own) / share, len(rest) / (1 - share)]) / len(rows) * labelled / size
    if rates.max() > 1 + 2 * _MAX_RELATIVE_ERROR:  # Then the labels depend on the scores too.
        return
    first, second = rates.clip(max=1)
    found.add(
        f"About {first:.0%} of the rows of the class "
        f"{memory.calibrator.classes.tolist()[favoured]!r} have a label, against {second:.0%} of "
        f"the other rows. If only the class decides which rows are labelled, the class makes up "
        f"about {share:.1%} of all rows, where the model expects {expected[favoured] / size:.1%}.",
        favoured_labelling_rate=first,
        other_labelling_rate=second,
        estimated_favoured_share=share,
    )
