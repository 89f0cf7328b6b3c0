"""Convert a monitor's memory of an earlier format version, in a file or a pickle."""

from dataclasses import replace
from typing import Any

import numpy as np

from calibayes.adapt.repairs import BIASES, no_repairs
from calibayes.data.arrays import PROBABILITY_FLOOR, reweight
from calibayes.monitor.step.mixing import draw_labels
from calibayes.monitor.step.repairing import PRIORS
from calibayes.monitor.step.skill import measure_skill
from calibayes.monitor.step.state import (
    CANDIDATES,
    Baseline,
    Batches,
    LabelledRows,
    Memory,
    Policy,
    Repairs,
)


def from_version_2(fields: dict[str, Any]) -> Memory:
    """Convert a memory that counted each batch's unused rows, but kept nothing of their scores."""
    fields = dict(fields)
    unused, early = fields.pop("unlabelled").clip(0), fields["early"]
    positions = early.arrived - fields["checks"] - 1 + len(unused)
    batches = Batches.without_scores(unused, unused, len(fields["calibrator"].classes))
    waiting = np.bincount(positions[positions >= 0], minlength=len(unused))
    fields["policy"] = Policy(**vars(fields["policy"]))
    return Memory(**fields, batches=replace(batches, waiting=waiting))


def from_version_1(fields: dict[str, Any]) -> Memory:
    """It serves what it served, until its next check."""
    fields = dict(fields)
    calibrator, old, trial = fields["calibrator"], fields["labelled"], fields["trial"]
    corrections, classes = fields.pop("corrections"), len(calibrator.classes)
    del fields["corrected_rows"]
    fields["policy"] = Policy(**vars(fields["policy"]))
    fields["normal"] = _with_skill(fields["normal"], calibrator)
    if trial and trial.normal:
        fields["trial"] = replace(trial, normal=_with_skill(trial.normal, trial.calibrator))
    plain = calibrator.predict(old.logits)
    fields["labelled"] = LabelledRows(old.logits, old.labels, old.arrived, old.served, plain)

    memory = Memory.new(fields["policy"], calibrator, fields["normal"])
    repairs = list(memory.repairs)
    for check, weights in corrections:
        candidates, served = no_repairs(classes, CANDIDATES), None
        if weights is not None:
            served = no_repairs(classes)
            served[0, BIASES] = np.log(np.maximum(weights, PROBABILITY_FLOOR))
            candidates[0, 0], candidates[PRIORS] = 0, served[0]
        repairs.append(Repairs(check, candidates, served, uses_priors=weights is not None))
    return replace(memory, **fields, repairs=repairs)


def _with_skill(old: Baseline, calibrator: Any) -> Baseline:
    """The reference's labels were not kept, but the calibrator knows how many each class had.

    Labels drawn from its probabilities, moved to those counts, stand in, with twice the errors.
    """
    probs, source = calibrator.predict(old.logits), calibrator.class_mix
    assert source  # `prepare_champion` or a fit made it
    moved, shares = probs, (source.counts + 0.5) / (source.counts + 0.5).sum()
    for _ in range(100):
        moved = reweight(moved, shares / moved.mean(axis=0))
    skill = measure_skill(probs, draw_labels(moved))
    skill = replace(skill, offset_errors=2 * skill.offset_errors, auc_errors=2 * skill.auc_errors)
    return Baseline(old.logits, old.loss, old.error, skill)
