"""Deciding whether the monitor refits the calibrator or asks for the classifier's retraining."""

from dataclasses import replace

import numpy as np

from calibayes.errors import DivergedError, InputError
from calibayes.monitor.step.baseline import refit
from calibayes.monitor.step.findings import Action, Report, Status
from calibayes.monitor.step.labelled import MIN_ROWS, LabelledRows, max_rows
from calibayes.monitor.step.state import MonitorState

_REFIT_ROWS = (200, 1500)  # The lowest and the highest number of rows that a refit waits for.
_ROWS_PER_CLASS, _ROWS_PER_NAT = 5, 200
_LASTING_CHECKS = 8  # Harm counts as lasting after so many harmful checks with labels.
_GROWTH = 4  # A refit is repeated once the labelled rows have grown by this factor.
_MIN_STEP = 3.5  # A change of the loss by so many standard errors is a change point.


def choose_action(
    state: MonitorState, status: Status, found: Report
) -> tuple[MonitorState, Action]:
    """Start testing a refitted calibrator if that may help, or else ask to retrain the model."""
    rows = state.labelled.since(start := onset(state))
    is_lasting, judged_after = state.harm.checks >= _LASTING_CHECKS, state.harm.judged_after
    if is_lasting and len(rows) < _rows_for_a_refit(state, rows):  # The data keep drifting.
        rows = state.labelled.latest(_REFIT_ROWS[1])
    alarms = {name for name, level in state.alarms.levels(state.settings).items() if level >= 1}
    exceeds_limit = status == "harmful" and _loss(state, rows) > state.loss_limit
    is_too_high = exceeds_limit or "skill" in alarms
    was_tried = judged_after is not None and start <= judged_after
    refit_failed = is_too_high and (was_tried or (is_lasting and judged_after is not None))

    # A refit is cheap and must pass a trial, so it need not wait for proof of harm.
    why, last, method = None, state.refit_rows, state.settings.method
    if (is_too_high or alarms & {"shadow", "events"}) and not was_tried:
        why = "to repair the harm"
    elif 0 < last < len(rows) >= min(_GROWTH * last, max_rows(rows.logits)) and not refit_failed:
        why = f"because the previous refit had only {last:,}"
    elif status == "shifted, harm unknown" and len(rows) and not last:
        why = "in case the change does harm"
    if why and not state.trial:
        if len(rows) >= (needed := _rows_for_a_refit(state, rows)):
            return _with_challenger(replace(state, refit_rows=len(rows)), rows, why, found), "refit"
        found.add(
            f"A new calibrator needs {needed:,} labelled rows since the change, and there are "
            f"{len(rows):,}."
        )
    if "shadow" in alarms and was_tried and method not in ("anchored", "vector", "matrix"):
        found.add(f"The method {method} cannot fix this miscalibration. Vector scaling would help.")
    if refit_failed and not (state.trial and state.trial.baseline):
        found.add("A new calibrator did not fix the harm, so the model needs retraining.")
        return state, "retrain"
    return state, "nothing"


def onset(state: MonitorState) -> int:
    """Return the number of the monitor check at which the scores or the loss last changed.

    The labelled rows are split where the losses before and after the split differ most. That is
    repeated on the later rows for as long as the difference is statistically significant.
    """
    start = state.outputs.changed_at
    while len(rows := state.labelled.since(start)) >= 2 * MIN_ROWS:
        # The unrepaired loss is used, so that a new repair does not look like a change of the data.
        losses = state.baseline.row_losses(rows.plain, rows.labels)
        checks, first = np.unique(rows.arrived, return_index=True)
        counts, total = rows.loss_counts, rows.loss_counts.sum()
        losses = losses - counts @ losses / total
        before, steps = (np.append(0, x.cumsum())[first] for x in (counts, counts * losses))
        sizes = np.abs(steps) / np.sqrt(np.maximum(before * (total - before), 1) / total)
        sizes[np.minimum(first, len(rows) - first) < MIN_ROWS] = 0
        if not sizes.max() > _MIN_STEP * np.sqrt(counts @ losses**2 / total) + 1e-9:
            break
        start = int(checks[sizes.argmax()])
    return start


def _loss(state: MonitorState, rows: LabelledRows) -> float:
    return rows.mean(state.baseline.row_losses(rows.served, rows.labels)) if len(rows) else -np.inf


def _rows_for_a_refit(state: MonitorState, rows: LabelledRows) -> int:
    """Return how many labelled rows a calibrator refit needs.

    A refit needs fewer rows if the loss rose more, and more rows if they are dependent.
    """
    excess = _loss(state, rows) - state.baseline.loss
    needed = np.clip(_ROWS_PER_NAT / max(excess, 1e-9), *_REFIT_ROWS)
    needed = max(needed, _ROWS_PER_CLASS * rows.logits.shape[1])
    effect = len(rows) / rows.size if len(rows) else 1
    return int(min(needed * effect, max_rows(rows.logits)))


def _with_challenger(
    state: MonitorState, rows: LabelledRows, why: str, found: Report
) -> MonitorState:
    """Refit the calibrator on recent labels, and start testing it against the served one.

    The new calibrator gets the served one's decision policies, but not their thresholds.
    """
    try:
        model = refit(
            state.calibrator, state.settings.method, rows.logits, rows.labels, rows.counts
        )
    except (DivergedError, InputError) as error:
        found.add(f"The fit of a new calibrator failed. {error}")
        return state
    found.add(f"A new calibrator was fitted on {len(rows):,} labelled rows, {why}.")
    model = model.with_policies([each.withdrawn() for each in state.calibrator.policies])
    return state.with_trial(model, int(rows.arrived.max()), round(rows.size))
