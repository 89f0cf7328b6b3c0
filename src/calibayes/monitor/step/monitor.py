"""One monitor check: test new rows, judge any replacement model, and act as little as needed."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from calibayes.adapt.fitting import AnyResponse
from calibayes.data.arrays import Floats, Indices
from calibayes.data.dependence import as_independent
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.model.model import Model
from calibayes.monitor.step.actions import choose_action, onset
from calibayes.monitor.step.baseline import FOLDS, Baseline
from calibayes.monitor.step.biased_labels import describe_waiting, proven_surplus
from calibayes.monitor.step.columns import Cells
from calibayes.monitor.step.corrections import correct_labels
from calibayes.monitor.step.fairness import features_of
from calibayes.monitor.step.findings import Action, Check, Report, Status, Verdict, has_labels
from calibayes.monitor.step.labelled import MIN_ROWS, LabelledRows, Labels, count_known
from calibayes.monitor.step.origins import Origins
from calibayes.monitor.step.performance import describe_labelled, estimate_performance, still_covers
from calibayes.monitor.step.segment_alarms import describe_segments
from calibayes.monitor.step.state import Harm, MonitorState

_MIN_REFERENCE_ROWS = 50


def prepare_champion(calibrator: Model, reference: Rows) -> tuple[Model, Baseline]:
    """Return a calibrator in the form that a monitor keeps, and its performance on raw rows."""
    sampling = reference.sampling
    known = count_known(reference.labels, sampling.weights if sampling.are_counts else None)
    if known.min() < _MIN_REFERENCE_ROWS:
        name = calibrator.classes.tolist()[known.argmin()]
        which = f" in which the label {name!r} is known" if known.ndim else ""
        raise InputError(
            f"The reference data has {known.min():.0f} rows{which}, and a monitor needs at least "
            f"{_MIN_REFERENCE_ROWS}. Thousands of rows are better."
        )
    if sampling.groups is not None and sampling.units.max() + 1 < FOLDS:
        raise InputError(
            f"The reference data has {sampling.name}, and a monitor needs at least {FOLDS}. "
            "Hundreds of groups are better."
        )
    if calibrator.correction:
        raise InputError(
            "The monitor makes its own repairs, so start it with a calibrator that has no "
            "correction from adapt_priors, adapt or an earlier monitor."
        )
    calibrator, response = replace(calibrator, adapter=None), calibrator.adapter
    assert response is None or isinstance(response, AnyResponse)
    if calibrator.class_mix is None and calibrator.task.is_exclusive:
        calibrator = calibrator.with_class_mix(as_independent(calibrator.input.prepared(reference)))
    return calibrator, replace(Baseline.of(calibrator, reference), response=response)


def advance(
    state: MonitorState,
    new: Floats,
    logits: Floats,
    labels: Labels,
    arrived: Indices,
    rival: Floats | None = None,
    corrected: tuple[Floats, Labels, Indices] | None = None,
    new_origins: Origins | None = None,
    labelled_origins: Origins | None = None,
    cells: Cells | None = None,
) -> tuple[MonitorState, Check]:
    """Run one monitor check on validated arrays, and return the next state and the result.

    `new` has the logits of the new rows. `logits`, `labels` and `arrived` describe the newly
    labelled rows, and `rival` has a retrained classifier's logits for those rows. `corrected` has
    the logits, the new labels and the checks of arrival of rows whose labels have changed. The
    origins give the weights, groups and times of the new rows and of the newly labelled rows,
    and `cells` gives the segments of the latter. All logits come from `combined_logits`.
    """
    is_filled_in = False  # Filling in unknown labels may complete a batch that is waiting.
    if corrected and len(corrected[1]):
        is_filled_in = bool(np.isnan(state.waiting.rows.labels).any())
        state = correct_labels(state, *corrected)
    state, found = replace(state, checks=state.checks + 1), Report()
    model, usual = state.calibrator, state.baseline.dependence
    scored = Origins.checked(len(new)) if new_origins is None else new_origins
    given = Origins.checked(len(labels)) if labelled_origins is None else labelled_origins
    new, scored = model.input.floored(new)[scored.weights > 0], scored.take(scored.weights > 0)
    kept = np.unique(np.nonzero(~np.isnan(labels))[0])  # These rows have any label.
    kept = kept[given.weights[kept] > 0]
    logits = model.input.floored(logits)[kept]
    found.add(new_rows=len(new), labelled_rows=len(kept))
    plain, labelled_plain = _predict_once(model, new, logits)

    # The order of the rows shows serial dependence. After that is measured, the rows are shuffled,
    # because a batch may be sorted by class, and the state may keep only a part of it.
    history = state.score_history.with_scores(usual, model.task, new, plain, scored)
    state = replace(state, score_history=history)
    random = np.random.default_rng(state.checks)
    order = random.permutation(len(new))
    state, estimates = _use_scores(state, new[order], plain[order], scored.weights[order], found)
    rows = tested = LabelledRows.empty(model)
    order = random.permutation(len(kept))
    if len(kept):
        rows = state.repairs.serve(model, logits, labels[kept], arrived[kept], labelled_plain)
        known = {name: x[kept] for name, x in (cells or Cells())._asdict().items() if x is not None}
        rows = replace(rows, **known)
        history, rows = state.label_history.with_labels(usual, model.task, rows, given.take(kept))
        state, rows = replace(state, label_history=history), rows.take(order)
    if len(kept) or is_filled_in:
        state, rows, tested, positions = _use_labels(state, rows, found)
        if rival is not None:  # The challenger has no scores for the rows that have waited.
            rival = np.vstack([rival[kept[order]], np.full(rival.shape[1], np.nan)])[positions]
    elif rival is not None:
        rival = rival[:0]
    describe_waiting(state, found)
    promises, broken = state.promises.updated(state, tested, found)
    state, status = replace(state, promises=promises), _status(state, found)
    if status == "harmful":
        since = onset(state) if state.harm.since is None else state.harm.since
        checks = state.harm.checks + bool(len(rows))
        state = replace(state, harm=replace(state.harm, since=since, checks=checks))
    elif len(rows):
        state = replace(state, harm=Harm())

    state, action, verdict = _act(state, status, rows, rival, found)
    # No refit can fix a segment, so its alarm is raised only after the actions have been chosen.
    of_segments = describe_segments(state, state.segments, found)
    harm = broken or proven_surplus(state, found) or (found.harm if status == "harmful" else "")
    if harm or of_segments:
        status, found.harm = "harmful", ", and ".join(filter(None, [harm, of_segments]))
    found.add(None, repair_share=state.repairs.served_share, **estimates.evidence)
    summary = found.summary(status, action, verdict, _restraint(state))
    # A pager truncates a long message, so the estimates come last.
    reasons = [summary, *found.reasons, *estimates.reasons]
    check = Check(state.checks, status, action, verdict, found.evidence, reasons, summary)
    return state, replace(check, segments=found.segments, private_reasons=found.private_reasons)


def _predict_once(model: Model, new: Floats, labelled: Floats) -> list[Floats]:
    """Return the probabilities of both sets of logits, predicting each distinct row only once."""
    both = np.ascontiguousarray(np.concatenate([new, labelled]))
    keys = both.view(f"V{both.itemsize * both.shape[1]}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    probs = model.predict(both[first]) if len(both) else LabelledRows.empty(model).plain
    return np.split(probs[inverse], [len(new)])


def _use_scores(
    state: MonitorState, logits: Floats, plain: Floats, weights: Floats, found: Report
) -> tuple[MonitorState, Report]:
    """Test a batch's shuffled scores for a shift. Return the new state and label-free estimates."""
    outputs = state.outputs.updated(state, logits, weights, state.score_history, found)
    features = features_of(plain, state.has_forecasts)
    batches = state.waiting.batches.with_batch(state.checks, features, weights)
    refit_rows = 0 if outputs.changed_at == state.checks else state.refit_rows
    waiting = replace(state.waiting, batches=batches)
    state = replace(state, outputs=outputs, waiting=waiting, refit_rows=refit_rows)
    return state, estimate_performance(state, state.champion, logits, plain, weights)


def _use_labels(
    state: MonitorState, given: LabelledRows, found: Report
) -> tuple[MonitorState, LabelledRows, LabelledRows, Indices]:
    """Pass the labels that seem unbiased to the tests for harmful drift and to the repairs.

    Return the new state, the rows that are newly in use, those of them that were tested for harm,
    and the positions in `given` that `WaitingLabels.admit` returned.
    """
    before, labelled, repairs = state.waiting, state.labelled, state.repairs
    waiting, rows, positions, is_in_doubt = before.admit(state, given)
    if is_in_doubt:  # Drop the used labels of partial batches, and any repair based on them.
        labelled = labelled.take(~np.isin(labelled.arrived, before.batches.incomplete))
        repairs = repairs.without_records(before.batches.incomplete)
    held_back = set(before.rows.since(state.outputs.changed_at).arrived.tolist())
    repairs = repairs.with_records(state.calibrator, rows, held_back)
    repairs = replace(repairs, budget=repairs.budget.updated(rows))
    state = replace(state, waiting=waiting, labelled=labelled, repairs=repairs)
    is_straggler = waiting.are_stragglers(state, before.batches, rows)
    if len(tested := rows.take(~is_straggler)):
        describe_labelled(state, tested, found)
    if state.segments and len(tested):
        state = replace(state, segments=state.segments.updated(state.settings, labelled, tested))
    state = state.with_labels(tested)
    labelled = state.labelled.latest_with(rows.take(is_straggler))
    return replace(state, labelled=labelled), rows, tested, positions


def _status(state: MonitorState, found: Report) -> Status:
    """Return the monitor's status from its tests of scores and labels, and report the reasons."""
    if state.alarms.describe(state, found):
        return "harmful"
    if not state.outputs.is_shifted:
        is_tested = has_labels(found.evidence) and found.evidence["labelled_rows"] >= MIN_ROWS
        return "stable" if is_tested or "outputs_p_value" in found.evidence else "too little data"
    if len(rows := state.labelled.since(state.outputs.changed_at)) < MIN_ROWS:
        found.add("Too few rows since the change have usable labels to say whether it does harm.")
        return "shifted, harm unknown"
    if state.has_forecasts:
        is_benign = still_covers(state, rows, found)
        return "shifted but benign" if is_benign else "shifted, harm unknown"
    losses = state.baseline.row_losses(rows.served, rows.labels)
    variance = rows.mean((losses - rows.mean(losses)) ** 2) / rows.loss_counts.sum()
    error = np.hypot(np.sqrt(variance), state.baseline.error)
    excess = rows.mean(losses) - state.baseline.loss * state.base_loss_growth
    bound = excess - ndtri(state.settings.false_alarms) * error
    text = f"Since the change, the loss has risen by {max(bound, 0):.3f} at most."
    found.add(text, most_excess=bound)
    return "shifted but benign" if bound < state.tolerance else "shifted, harm unknown"


def _restraint(state: MonitorState) -> str:
    """Return a clause on why the monitor may not change the served model, or "" if it may."""
    if state.settings.alert_only:
        return "because the monitor only alerts"
    if state.has_forecasts:  # Renewing the intervals can do harm after a passing change.
        return "because the monitor only alerts for forecasts"
    return "while a rollback holds" if state.is_held else ""


def _act(
    state: MonitorState, status: Status, rows: LabelledRows, rival: Floats | None, found: Report
) -> tuple[MonitorState, Action, Verdict | None]:
    """Judge any replacement model, then adjust or refit the calibrator and its thresholds."""
    action: Action = "nothing"
    verdict, may_act = None, not _restraint(state)
    if state.trial and not state.settings.alert_only:
        trial, verdict = state.trial.updated(state, state.outputs, rows, rival, found)
        state = replace(state, trial=trial if verdict == "waiting" else None)
        if verdict != "waiting" and status == "harmful":
            state = replace(state, harm=replace(state.harm, judged_after=trial.after))
        if verdict == "promoted":
            state = state.promoted(trial)
    if may_act and verdict != "promoted":
        has_rows, is_serial = len(rows) > 0, state.label_history.has_serial_errors
        repairs, repair = state.repairs.updated(state, state.outputs, has_rows, is_serial, found)
        state = state if repair == "nothing" else replace(state, repaired_at=state.checks)
        state, action = choose_action(replace(state, repairs=repairs), status, found)
        action = repair if action == "nothing" else action
    if may_act and (renewal := state.promises.renewed(state, found)):
        state = replace(state, promises=renewal[0], calibrator=renewal[1], repaired_at=state.checks)
        action = action if action in ("refit", "retrain") else "renew thresholds"
    return state, action, verdict
