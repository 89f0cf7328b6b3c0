"""The smallest action that may help: correct the priors, refit, or ask for a retrained model."""

from dataclasses import replace

import numpy as np
from scipy.special import rel_entr

from calibayes.calibrators.adapting import source_of
from calibayes.calibrators.predicting import predict_logits
from calibayes.calibrators.priors import estimate_adaptation, reweight
from calibayes.errors import DivergedError
from calibayes.predictions import Floats
from calibayes.shift import gate, watching
from calibayes.shift.evidence import losses
from calibayes.shift.fits import refit
from calibayes.shift.state import Action, LabelledRows, Memory, Status, most_rows
from calibayes.shift.watching import Findings

_MOST_CORRECTIONS = 100  # that are remembered, for labels that come late
_ROWS_FOR_A_REFIT = (200, 1500)
_ROWS_PER_CLASS, _ROWS_PER_NAT = 5, 200
_LASTING = 8  # harmful checks with labels
_GROWTH = 4  # of the labelled rows, at which a refit is tried again


def choose_action(memory: Memory, status: Status, found: Findings) -> tuple[Memory, Action]:
    # Under steady drift every check could correct, and harm would never get its refit.
    may_correct = status != "harmful" or not memory.corrected_rows
    if may_correct and (corrected := _correct_priors(memory, found)):
        return corrected, "correct priors"
    onset, is_lasting = watching.onset(memory), memory.harmful_checks >= _LASTING
    rows = memory.labelled.take(memory.labelled.arrived >= onset)
    if is_lasting and len(rows) < _rows_for_a_refit(memory, rows):  # the drift never rests
        rows = memory.labelled.take(slice(-_ROWS_FOR_A_REFIT[1], None))
    is_too_high = status == "harmful" and _loss(rows) > watching.loss_limit(memory)
    shadow_wins = watching.alarms(memory)[1] >= 1
    was_tried = memory.judged_after is not None and onset <= memory.judged_after
    is_beyond = is_too_high and (was_tried or (is_lasting and memory.judged_after is not None))

    # A refit is cheap and the gate guards its promotion, so it need not wait for proof of harm.
    why, last = None, memory.refit_rows
    if (is_too_high or shadow_wins) and not was_tried:
        why = "to repair the harm"
    elif 0 < last < len(rows) >= min(_GROWTH * last, most_rows(rows.logits)) and not is_beyond:
        why = f"since the last had only {last:,}"
    elif status == "shifted, harm unknown" and len(rows) and not last:
        why = "since harm is not ruled out"
    if why and not memory.trial:
        if len(rows) >= (needed := _rows_for_a_refit(memory, rows)):
            return _refit_challenger(memory, rows, why, found), "refit"
        found.add(f"A refit needs {needed:,} labelled rows since the change, not {len(rows):,}.")
    if shadow_wins and was_tried and memory.policy.method not in ("anchored", "vector", "matrix"):
        found.add(f"The method {memory.policy.method} cannot mend this. Vector scaling would help.")
    if is_beyond and not (memory.trial and memory.trial.normal):
        found.add("A refit did not recover the loss, so the model needs retraining.")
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
        found.add(f"The refit failed. {error}")
        return memory
    found.add(f"A challenger was fitted on {len(rows):,} labelled rows, {why}.")
    return gate.start_trial(memory, calibrator, int(rows.arrived.max()), len(rows))


def _correct_priors(memory: Memory, found: Findings) -> Memory | None:
    """The priors are set when the outputs change, and again when the rows have doubled."""
    recent, old = memory.recent, memory.weights_before(memory.checks)
    if "outputs_p_value" not in found.evidence:
        return None
    weights = None
    if memory.is_shifted:
        source, calibrator = source_of(memory.calibrator), memory.calibrator
        assert source  # `prepare_champion` or a fit made it
        probs = predict_logits(calibrator, recent)
        outcome = estimate_adaptation(source, probs, recent)
        weights = outcome.priors / source.source_priors if outcome.applied else None
        is_known = len(recent) < 2 * memory.corrected_rows
        if is_known and _is_as_good(probs, old, weights, memory.policy.tolerance):
            return None
        found.add(outcome.reason if outcome.applied or outcome.refused else None)
    if weights is None and old is None:
        return None
    if weights is None:
        found.add("The correction of the priors no longer holds, and was undone.")
    corrections = [*memory.corrections[-_MOST_CORRECTIONS:], (memory.checks, weights)]
    return replace(memory, corrections=corrections, corrected_rows=len(recent))


def _is_as_good(probs: Floats, old: Floats | None, new: Floats | None, tolerance: float) -> bool:
    """Whether the new correction expects to gain next to nothing on the old."""
    if old is None or new is None:
        return False
    better, worse = reweight(probs, new), reweight(probs, old)
    return bool(rel_entr(better, worse).sum(axis=1).mean() < tolerance / 5)
