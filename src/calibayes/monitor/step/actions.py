"""What to do when repairs are not enough: refit, or ask for a retrained model."""

from dataclasses import replace

import numpy as np

from calibayes.errors import DivergedError
from calibayes.monitor.step import gate, promises, watching
from calibayes.monitor.step.evidence import losses
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.fits import refit
from calibayes.monitor.step.state import Action, LabelledRows, Memory, Status, most_rows

_ROWS_FOR_A_REFIT = (200, 1500)
_ROWS_PER_CLASS, _ROWS_PER_NAT = 5, 200
_LASTING = 8  # harmful checks with labels
_GROWTH = 4  # of the labelled rows, at which a refit is tried again


def choose_action(memory: Memory, status: Status, found: Findings) -> tuple[Memory, Action]:
    onset, is_lasting = watching.onset(memory), memory.harmful_checks >= _LASTING
    rows = memory.labelled.take(memory.labelled.arrived >= onset)
    if is_lasting and len(rows) < _rows_for_a_refit(memory, rows):  # the drift never rests
        rows = memory.labelled.take(slice(-_ROWS_FOR_A_REFIT[1], None))
    alarms = watching.alarms(memory)
    is_too_high = status == "harmful" and _loss(rows) > watching.loss_limit(memory)
    is_too_high, shadow_wins = is_too_high or alarms.skill >= 1, alarms.shadow >= 1
    was_tried = memory.judged_after is not None and onset <= memory.judged_after
    is_beyond = is_too_high and (was_tried or (is_lasting and memory.judged_after is not None))

    # A refit is cheap and the gate guards its promotion, so it need not wait for proof of harm.
    why, last = None, memory.refit_rows
    if (is_too_high or shadow_wins or alarms.events >= 1) and not was_tried:
        why = "to repair the harm"
    elif 0 < last < len(rows) >= min(_GROWTH * last, most_rows(rows.logits)) and not is_beyond:
        why = f"because the last one had only {last:,}"
    elif status == "shifted, harm unknown" and len(rows) and not last:
        why = "in case the change does harm"
    if why and not memory.trial:
        if len(rows) >= (needed := _rows_for_a_refit(memory, rows)):
            return _refit_challenger(memory, rows, why, found), "refit"
        found.add(
            f"A new calibrator needs {needed:,} labelled rows since the change. "
            f"There are {len(rows):,}."
        )
    if shadow_wins and was_tried and memory.policy.method not in ("anchored", "vector", "matrix"):
        found.add(f"The method {memory.policy.method} cannot fix this. Vector scaling would help.")
    if is_beyond and not (memory.trial and memory.trial.normal):
        found.add("A new calibrator did not fix the harm, so the model needs retraining.")
        return memory, "retrain"
    return memory, "nothing"


def _loss(rows: LabelledRows) -> float:
    return float(losses(rows.served, rows.labels).mean()) if len(rows) else -np.inf


def _rows_for_a_refit(memory: Memory, rows: LabelledRows) -> int:
    """A fit's own error falls as 1 / rows, and should be small beside the excess that it mends."""
    excess = _loss(rows) - memory.normal.loss
    needed = np.clip(_ROWS_PER_NAT / max(excess, 1e-9), *_ROWS_FOR_A_REFIT)
    return int(min(max(needed, _ROWS_PER_CLASS * rows.logits.shape[1]), most_rows(rows.logits)))


def _refit_challenger(memory: Memory, rows: LabelledRows, why: str, found: Findings) -> Memory:
    memory = replace(memory, refit_rows=len(rows))
    try:
        calibrator = refit(memory.calibrator, memory.policy.method, rows.logits, rows.labels)
    except DivergedError as error:
        found.add(f"The fit of a new calibrator failed. {error}")
        return memory
    found.add(f"A new calibrator was fitted on {len(rows):,} labelled rows, {why}.")
    calibrator = promises.inherit_rules(calibrator, memory.calibrator)
    return gate.start_trial(memory, calibrator, int(rows.arrived.max()), len(rows))
