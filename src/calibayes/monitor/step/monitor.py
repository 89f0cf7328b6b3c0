"""Run one check: test the rows, judge the challenger, and take the smallest action that helps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibayes.adapt.repairs import repairs_of
from calibayes.adapt.response import Response
from calibayes.calibrators.estimator import ModelEstimator, model_of
from calibayes.data.arrays import Floats, Indices, floor_masks
from calibayes.data.containers import ArrayLike, to_numpy
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.model.model import Model
from calibayes.monitor.step import (
    gate,
    promises,
    repairing,
    statuses,
    unfair_labels,
    waiting,
    watching,
)
from calibayes.monitor.step.actions import choose_action
from calibayes.monitor.step.corrections import correct_labels
from calibayes.monitor.step.estimate import estimate_accuracy
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.fits import measure_baseline
from calibayes.monitor.step.state import (
    FEWEST_ROWS,
    Action,
    Baseline,
    Check,
    Memory,
    Policy,
    State,
    Trial,
    Verdict,
)
from calibayes.settings import validate

_FEWEST_FOR_A_REFERENCE = 50


class Labelled(NamedTuple):
    """Rows whose labels have just come. Pass each row once.

    `arrived` is the `Check.number` of the step that got their scores, for all or for each row. By
    default that is the present step.
    """

    scores: ArrayLike
    labels: ArrayLike
    arrived: ArrayLike = None


def start(
    calibrator: ModelEstimator,
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    false_alarms: float = 0.05,
    horizon: int = 52,
    tolerance: float = 0.05,
    method: str = "anchored",
    priors: str = "auto",
    alert_only: bool = False,
) -> State:
    """Start to watch a fitted calibrator. A `ShiftAware` adds a repair, and a better estimate.

    Of a `PredictionSets` or an `AutoAccept`, the promise is watched too, and the threshold renewed.

    Parameters
    ----------
    scores, labels
        The reference: rows like those of production while all is well. The classifier must not have
        been trained on them. The calibrator may have been.
    false_alarms, horizon
        The most chance of any alarm within `horizon` checks, if nothing has changed.
    tolerance
        The rise of the NLL, in nats, that does no harm. A model with little skill gets less.
    method
        That of a refit. If it is the calibrator's own, its settings are kept.
    priors : "auto", "always" or "never"
        Whether a new mix of classes is corrected without labels. "auto" does it only where that
        can be told from other drift, which takes six or more distinct classes.
    alert_only
        Whether the monitor only reports, and never changes the champion.
    """
    given = {"false_alarms": false_alarms, "horizon": horizon, "tolerance": tolerance}
    actions = {"method": method, "priors": priors, "alert_only": alert_only}
    policy = validate(Policy, given | actions, "")
    model = model_of(calibrator, "calibrator")
    return State(Memory.new(policy, *prepare_champion(model, model.input.rows(scores, labels))))


def step(
    state: State,
    scores: ArrayLike = None,
    labelled: Labelled | None = None,
    corrected: Labelled | None = None,
) -> tuple[State, Check]:
    """One check, on the `scores` that are new since the last and the rows that got their labels.

    A row that comes with its label belongs in both. `corrected` has rows that an earlier step got
    with another label. The same arguments give the same result, and `state` is left as it was.

    Examples
    --------
    >>> import numpy as np
    >>> import calibayes as cb
    >>> logits = np.linspace(-4, 4, 400)
    >>> labels = logits > np.random.default_rng(0).logistic(size=400)
    >>> state = cb.shift.start(cb.TemperatureScaling().fit(logits, labels), logits, labels)
    >>> cb.shift.step(state, logits)[1].status
    'stable'
    >>> cb.shift.step(state, 3 * logits)[1].status
    'shifted, harm unknown'
    """
    memory = state._memory
    none = memory.labelled.logits[:0]
    new = none if scores is None or not len(scores) else memory.calibrator.input.logits(scores)
    rows, corrections = (_checked(memory, each) for each in (labelled, corrected))
    memory, check = advance(memory, new, *rows, corrected=corrections)
    return State(memory), check


def _checked(memory: Memory, given: Labelled | None) -> tuple[Floats, Indices, Indices]:
    """Return the rows' logits, their labels, and the check at which each row arrived."""
    if given is None or not len(given.scores) + len(given.labels):
        none = memory.labelled.take(slice(0))
        return none.logits, none.labels, none.arrived
    data = memory.calibrator.input.rows(given.scores, given.labels, is_selection=True)
    now = memory.checks + 1
    arrived = to_numpy(now if given.arrived is None else given.arrived)
    is_check = arrived.dtype.kind in "iu" and ((arrived >= 1) & (arrived <= now)).all()
    if not is_check or arrived.shape not in ((), data.labels.shape):
        raise InputError(f"arrived: must be a check's number from 1 to {now}, or one per row.")
    return data.logits, data.labels, np.broadcast_to(arrived, data.labels.shape).astype(np.int64)


def prepare_champion(calibrator: Model, reference: Rows) -> tuple[Model, Baseline]:
    if len(reference) < _FEWEST_FOR_A_REFERENCE:
        raise InputError(
            f"The reference has {len(reference)} rows, and a monitor needs "
            f"{_FEWEST_FOR_A_REFERENCE}. Thousands are better."
        )
    if not calibrator.task.is_exclusive:
        raise InputError("The model is multi-label, and the monitor takes one class per row.")
    if calibrator.correction:
        raise InputError("The monitor makes its own repairs. Start it with no correction.")
    calibrator, response = replace(calibrator, adapter=None), calibrator.adapter
    assert response is None or isinstance(response, Response)
    if calibrator.class_mix is None:
        calibrator = calibrator.with_class_mix(reference)
    return calibrator, replace(measure_baseline(calibrator, reference), response=response)


def hold(memory: Memory, calibrator: Model, normal: Baseline) -> Memory:
    """Serve an earlier champion as it was, until `release`. A rollback clears no alarm."""
    new = memory.with_champion(calibrator.with_correction(None), normal)
    names = [f"{name}_evidence" for name in watching.Alarms._fields]
    names += ["is_shifted", "is_miscounted", "harmed_at", "harmful_checks"]
    standing = {name: getattr(memory, name) for name in names}
    if len(normal.skill.watched) != len(memory.normal.skill.watched):
        standing["skill_evidence"] = np.atleast_2d(memory.skill_evidence).max(axis=0, keepdims=True)
    repairs = [replace(new.repairs[0], served=repairs_of(calibrator))]
    return replace(new, is_held=True, repairs=repairs, **standing)


def with_policy(memory: Memory, policy: Policy) -> Memory:
    """Return the memory under other settings. A higher threshold ends no present alarm."""
    rise = max(0, np.log(policy.threshold / memory.policy.threshold))
    standing = [
        f"{name}_evidence" for name, x in watching.alarms(memory)._asdict().items() if x >= 1
    ]
    return replace(memory, policy=policy, **{k: getattr(memory, k) + rise for k in standing})


def release(memory: Memory) -> Memory:
    return replace(memory, is_held=False)


def advance(
    memory: Memory,
    new: Floats,
    logits: Floats,
    labels: Indices,
    arrived: Indices,
    rival: Floats | None = None,
    corrected: tuple[Floats, Indices, Indices] | None = None,
) -> tuple[Memory, Check]:
    """`step`, for checked logits. `rival` has a challenging network's, for the labelled rows.

    `corrected` has the logits, the new labels and the arrivals of rows whose labels have changed.
    """
    if corrected:
        memory = correct_labels(memory, *corrected)
    memory, found = replace(memory, checks=memory.checks + 1), Findings()
    found.add(new_rows=len(new), labelled_rows=len(labels))
    # Keeping the latest rows cuts through a batch, which may be sorted by class.
    random = np.random.default_rng(memory.checks)
    new, order = random.permutation(floor_masks(new)), random.permutation(len(labels))
    logits, labels, arrived = floor_masks(logits)[order], labels[order], arrived[order]
    rival = None if rival is None else rival[order]
    memory = watching.watch_outputs(waiting.add_batch(memory, new), new, found)
    estimate_accuracy(memory, new, estimates := Findings())
    rows = tested = memory.labelled.take(slice(0))
    before, waited = memory, set(memory.early.arrived.tolist())
    if len(labels):
        given = repairing.served_rows(memory, logits, labels, arrived)
        memory, rows, origins = waiting.admit_labels(memory, given)
        if rival is not None:  # The challenger has no scores for the rows that waited.
            rival = np.vstack([rival, np.full_like(rival[:1], np.nan)])[origins]
    if len(rows):
        is_straggler = waiting.are_stragglers(before, memory, rows)
        if len(tested := rows.take(~is_straggler)):
            statuses.describe_labelled(memory, tested, found)
        memory = watching.watch_labels(memory, tested)
        if is_straggler.any():
            memory = replace(memory, labelled=memory.labelled.latest_with(rows.take(is_straggler)))
        memory = repairing.keep_records(memory, rows, waited)
    unfair_labels.describe_waiting(memory, found)
    memory, broken = promises.watch_promises(memory, tested, found)
    status = statuses.status_of(memory, found)
    if status == "harmful":
        since = watching.onset(memory) if memory.harmed_at is None else memory.harmed_at
        count = memory.harmful_checks + bool(len(rows))
        memory = replace(memory, harmed_at=since, harmful_checks=count)
    elif len(rows):
        memory = replace(memory, harmed_at=None, harmful_checks=0, judged_after=None)

    action: Action = "nothing"
    verdict: Verdict | None = None
    restraint = "while a rollback holds" if memory.is_held else ""
    restraint = "because the monitor only alerts" if memory.policy.alert_only else restraint
    if memory.trial and not memory.policy.alert_only:
        trial, verdict = gate.judge_challenger(memory.trial, memory, rows, rival, found)
        memory = replace(memory, trial=trial if verdict == "waiting" else None)
        if verdict != "waiting" and status == "harmful":
            memory = replace(memory, judged_after=trial.after)
        if verdict == "promoted":
            memory = _promote(memory, trial)
    if verdict != "promoted" and not restraint:
        memory, repair = repairing.repair(memory, len(rows) > 0, found)
        memory, action = choose_action(memory, status, found)
        action = repair if action == "nothing" else action
    if not restraint:
        memory, is_renewed = promises.renew_thresholds(memory, found)
        if is_renewed and action not in ("refit", "retrain"):
            action = "renew thresholds"
    if harm := broken or unfair_labels.proven_surplus(memory, found):
        status, found.harm = "harmful", harm
    found.add(repair_share=repairing.repair_share(memory))
    found.evidence |= estimates.evidence
    summary = found.summary(status, action, verdict, restraint)
    # A pager cuts a long message, so the estimates come last.
    reasons = [summary, *found.reasons, *estimates.reasons]
    return memory, Check(memory.checks, status, action, verdict, found.evidence, reasons, summary)


def _promote(memory: Memory, trial: Trial) -> Memory:
    """A refit keeps the baseline's loss, so that what it cannot recover still counts as harm."""
    if trial.normal:
        return memory.with_champion(trial.calibrator, trial.normal)
    is_enough = memory.is_shifted and len(memory.recent) >= FEWEST_ROWS
    normal = replace(memory.normal, logits=memory.recent) if is_enough else memory.normal
    new = replace(
        memory.with_champion(trial.calibrator, replace(normal, response=None)),  # the old one's
        waiting=memory.waiting,
        changed_at=memory.changed_at,
        harmed_at=memory.harmed_at,
        harmful_checks=memory.harmful_checks,
        judged_after=memory.judged_after,
        refit_rows=memory.refit_rows,
    )
    new = repairing.with_way_back(new, memory)
    batches = replace(new.batches, waiting=memory.batches.waiting, used=memory.batches.used)
    if len(early := memory.early):
        early = repairing.served_rows(new, early.logits, early.labels, early.arrived)
    new = replace(new, early=early, batches=batches)
    unseen = memory.labelled.take(memory.labelled.arrived > trial.after)
    rows = repairing.served_rows(new, unseen.logits, unseen.labels, unseen.arrived)
    # The order of the scores is the same, so what was known of the skill still holds.
    return replace(watching.watch_labels(new, rows), skill_evidence=memory.skill_evidence)
