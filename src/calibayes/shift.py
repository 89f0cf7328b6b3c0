"""Monitor a calibrator in production, and take the smallest action that repairs it.

`step` is a pure function: it takes a state and new rows, and returns a new state and a `Check`. The
caller runs the loop, supplies the rows and stores the state.
"""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.estimator import ModelEstimator, model_of
from calibayes.calibrators.features.calibrator import estimator_of
from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import ArrayLike, to_numpy
from calibayes.data.dependence import with_sampling
from calibayes.data.features import checked_features, column_of, named_columns
from calibayes.data.training_rows import refuse_training_rows
from calibayes.decisions.estimators import as_estimator
from calibayes.errors import InputError, warn
from calibayes.metrics.segments import checked_segments
from calibayes.migrations.monitor_state import pickled_state
from calibayes.monitor.step.columns import Cells, combined_logits
from calibayes.monitor.step.findings import Check
from calibayes.monitor.step.labelled import Labels
from calibayes.monitor.step.monitor import advance, prepare_champion
from calibayes.monitor.step.origins import NO_GROUP, Origins
from calibayes.monitor.step.settings import StepSettings
from calibayes.monitor.step.state import (
    MONITOR_FILE,
    MonitorState,
    load_state,
    save_state,
    state_of,
)
from calibayes.settings import validate
from calibayes.storage.model_file import check_version
from calibayes.storage.tree import to_tree

__all__ = ["Check", "Labelled", "State", "start", "step"]


class Labelled(NamedTuple):
    """Rows whose labels have just arrived. Pass each row to `step` only once.

    Attributes
    ----------
    scores : array of shape (n, C) or Forecast
        The same scores that `step` received for these rows. Confidences have the shape (n,).
    labels : array of shape (n,), or (n, L) for a multi-label model
        The labels, in any form that the calibrator's `fit` accepts. A multi-label row in which no
        label is known is ignored, and may be passed again later.
    arrived : int or array of shape (n,), optional
        The `Check.number` of the step that received the scores. The default is the current step.
    sample_weight, groups, times : arrays of shape (n,), optional
        The same values that `step` received for these rows. If only a sample of the rows is
        labelled, `sample_weight` may instead say how many rows each labelled row stands for.
        Without `times`, list the rows in the order in which `step` received them.
    features, by : data frames or dicts of columns of shape (n,), optional
        The columns that the calibrator needs, and those that `start` received as `by`. If these
        rows are the `scores` of the same step, the columns may be given to `step` instead.
    """

    scores: ArrayLike
    labels: ArrayLike
    arrived: ArrayLike = None
    sample_weight: ArrayLike = None
    groups: ArrayLike = None
    times: ArrayLike = None
    features: ArrayLike = None
    by: ArrayLike = None


@dataclass(frozen=True)
class State:
    """The state of a monitor between two checks, which `start` and `step` return."""

    _memory: MonitorState

    @property
    def champion(self) -> Any:
        """The calibrator to serve, with the monitor's adjustments. Any `step` may change it.

        A monitor that was started with `PredictionSets` or `AutoAccept` returns the same class.
        """
        return as_estimator(self._memory.champion)

    @property
    def challenger(self) -> Calibrator | None:
        """The refitted calibrator that the monitor is testing as a replacement, or None."""
        return estimator_of(trial.calibrator) if (trial := self._memory.trial) else None

    def save(self, path: str | PathLike[str]) -> None:
        """Write the state as one safetensors file, with up to 65,000 rows of scores and labels."""
        save_state(Path(path).expanduser(), self._memory)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a state that `save` wrote, in this or an earlier release."""
        return cls(load_state(Path(path).expanduser()))

    def __getstate__(self) -> dict[str, Any]:
        # The state is pickled in the versioned form of a saved file, which names no module.
        return {"_stored": (MONITOR_FILE.version, to_tree(self._memory))}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        version, tree = pickled_state(attributes)
        check_version("The pickle", version, MONITOR_FILE.version)
        vars(self).update(_memory=state_of(tree, version))


def start(
    calibrator: ModelEstimator,
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    features: ArrayLike = None,
    by: ArrayLike = None,
    false_alarms: float = 0.05,
    horizon: int = 52,
    tolerance: float = 0.05,
    method: str = "anchored",
    priors: str = "auto",
    alert_only: bool = False,
    held_out: bool = False,
) -> State:
    """Start to monitor a fitted calibrator.

    Parameters
    ----------
    calibrator : estimator
        Any fitted calibrator, including `MultiLabel`. For `PredictionSets` and `AutoAccept`, the
        monitor also tests the guarantee and renews the threshold. `ShiftAware` adds a repair that
        needs no labels, and a better estimate of the accuracy. For a `ForecastCalibrator`, whose
        scores are a `Forecast` and whose labels are outcomes, the monitor only alerts.
    scores, labels : arrays
        The reference data: at least 50 rows like those of production while the model works well.
        The classifier must not have been trained on these rows, but the calibrator may have been.
    sample_weight, groups, times : arrays of shape (n,), optional
        The weight, the group (such as a patient) and the time of each reference row. Duplicated
        rows and serial dependence in the order of the rows are detected without these arguments.
    features : data frame or dict of columns of shape (n,), optional
        The columns that a `FeatureAware` calibrator, or thresholds `within` segments, need.
    by : data frame or dict of columns of shape (n,), optional
        Columns whose values are segments to watch. `Check.segments` names those that go wrong.
    false_alarms : float
        The highest probability of any alarm within `horizon` checks, if nothing has changed. The
        segments of `by` together have a second allowance of the same size.
    horizon : int
        The number of checks to which `false_alarms` applies.
    tolerance : float
        The rise of the negative log-likelihood, in nats, that counts as harmless. For a multi-label
        model, it applies to the mean over the labels. It is reduced for a model with little skill.
        For forecasts, it is the share of the CRPS that the calibration may cost.
    method : str
        The calibration method for refits. If it is the calibrator's own, its settings are kept.
    priors : "auto", "always" or "never"
        Whether new class frequencies are corrected without labels. "auto" corrects them only if
        they can be distinguished from other drift, which needs six or more distinct classes. This
        argument has no effect on a multi-label model.
    alert_only : bool
        If true, the monitor only reports, and never changes the champion.
    held_out : bool, default=False
        Confirm that the classifier was not trained on these rows. Otherwise, scores that look
        like those of its training rows are refused.

    Returns
    -------
    state : State
        The state to pass to the first call of `step`.
    """
    given = {"false_alarms": false_alarms, "horizon": horizon, "tolerance": tolerance}
    actions = {"method": method, "priors": priors, "alert_only": alert_only}
    settings = validate(StepSettings, given | actions, "")
    model = model_of(calibrator, "calibrator")
    rows = model.input.rows(scores, labels)
    columns = checked_features(features, len(rows), model.feature_columns)
    columns = {name: column_of(columns, name) for name in model.feature_columns}
    rows = replace(rows, features=columns, segments=checked_segments(by, len(rows)))
    reference = with_sampling(rows, sample_weight, groups, times)
    refuse_training_rows(reference, held_out)
    state = MonitorState.new(settings, *prepare_champion(model, reference))
    if state.low_limit_warning:
        warn(state.low_limit_warning)
    return State(state)


def step(
    state: State,
    scores: ArrayLike = None,
    labelled: Labelled | None = None,
    corrected: Labelled | None = None,
    *,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    features: ArrayLike = None,
    by: ArrayLike = None,
) -> tuple[State, Check]:
    """Run one monitor check on the new scores and on the rows whose labels have arrived.

    The same arguments always give the same result, and `state` is not changed.

    Parameters
    ----------
    state : State
        The state from `start` or from the previous step.
    scores : array of shape (n, C) or Forecast, optional
        The scores of the rows that are new since the previous step.
    labelled : Labelled, optional
        The rows whose labels have arrived since the previous step. A new row that comes with its
        label belongs in both `scores` and `labelled`.
    corrected : Labelled, optional
        Rows that an earlier step received with other labels. Give all labels of a multi-label row.
    sample_weight, groups, times : arrays of shape (n,), optional
        The weight, the group and the time of each row of `scores`. Use the same scale of weights
        and the same names of groups in every step. The state stores only hashes of the names.
    features, by : data frames or dicts of columns of shape (n,), optional
        The columns of the rows of `scores`, as in `start`. Only labelled rows need `by`.

    Returns
    -------
    state : State
        The state to pass to the next step.
    check : Check
        What this check found, and what it did.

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
    old = state._memory
    is_empty = scores is None or not len(scores)
    new = old.labelled.logits[:0] if is_empty else old.calibrator.input.raw_logits(scores)
    if labelled and not is_empty and _are_the_new_rows(old, labelled, new):
        given = {"features": features, "by": by}.items()
        labelled = labelled._replace(**{x: y for x, y in given if getattr(labelled, x) is None})
    new = _combined(old, new, features)
    scored = Origins.checked(len(new), sample_weight, groups, times)
    logits, labels, arrived = _checked(old, labelled)
    origins = _origins(old, scored, labelled, arrived) if labelled and len(labels) else None
    changes = _checked(old, corrected)
    cells = _cells(old, labelled, len(labels)) if labelled and len(labels) else None
    after, check = advance(old, new, logits, labels, arrived, None, changes, scored, origins, cells)
    return State(after), check


def _are_the_new_rows(state: MonitorState, given: Labelled, raw: Floats) -> bool:
    """Return whether the labelled rows are exactly this step's new rows, and need other columns."""
    model = state.calibrator
    if not (model.takes_features or state.segments) or len(given.scores) != len(raw):
        return False
    is_now = given.arrived is None or bool(np.all(to_numpy(given.arrived) == state.checks + 1))
    own = model.input.rows(given.scores, given.labels, is_selection=True).logits
    return is_now and np.array_equal(own, raw)


def _combined(state: MonitorState, raw: Floats, features: ArrayLike) -> Floats:
    """Validate the features of some rows, and return the logits that the state works on."""
    needed = state.calibrator.input.feature_columns
    columns = checked_features(features, len(raw), needed) if needed and len(raw) else {}
    return combined_logits(state.calibrator, raw, columns)


def _cells(state: MonitorState, given: Labelled, rows: int) -> Cells:
    """Validate the columns of labelled rows, and return the segments that the rows belong to."""
    model, within = state.calibrator, None
    if model.within:
        within = model.segments(checked_features(given.features, rows, [model.within.name]))
    if not (watched := state.segments):
        if given.by is not None:
            raise InputError("by: the monitor watches no segments. Pass by= to start.")
        return Cells(within)
    columns = named_columns(given.features, rows, "features") | named_columns(given.by, rows, "by")
    for name in watched.columns:
        if name not in columns:
            raise InputError(f"The monitor watches {name!r}, so pass it to Labelled with by=.")
    values = checked_segments({name: columns[name] for name in watched.columns}, rows)
    return Cells(within, watched.cells(values, rows))


def _origins(state: MonitorState, new: Origins, given: Labelled, arrived: Indices) -> Origins:
    """Validate labelled rows' weights, groups and times, and refuse to let any be forgotten."""
    batches, is_new = state.waiting.batches, arrived > state.checks
    mean_weights = batches.lookup(batches.weights / batches.rows.clip(1), arrived[~is_new])
    is_weighted = (abs(mean_weights - 1) > 1e-9).any() or (
        is_new.any() and (new.weights != 1).any()
    )
    keys = new.groups if is_new.any() else state.score_history.groups
    has_groups = len(keys) > 0 and (keys != NO_GROUP).all()
    for name, is_needed in ("sample_weight", is_weighted), ("groups", has_groups):
        if is_needed and getattr(given, name) is None:
            raise InputError(
                f"The scores of the labelled rows came with {name}, so pass {name} to Labelled too."
            )
    return Origins.checked(len(arrived), given.sample_weight, given.groups, given.times)


def _checked(state: MonitorState, given: Labelled | None) -> tuple[Floats, Labels, Indices]:
    """Validate labelled rows, and return their logits, labels and monitor check numbers."""
    if given is None or not len(given.scores) + len(given.labels):
        return state.labelled.logits[:0], state.labelled.labels[:0], state.labelled.arrived[:0]
    rows = state.calibrator.input.rows(given.scores, given.labels, is_selection=True)
    now = state.checks + 1
    arrived = to_numpy(now if given.arrived is None else given.arrived)
    is_check = arrived.dtype.kind in "iu" and ((arrived >= 1) & (arrived <= now)).all()
    if not is_check or arrived.shape not in ((), (len(rows),)):
        raise InputError(f"arrived: must be a check's number from 1 to {now}, or one per row.")
    logits = _combined(state, rows.logits, given.features)
    return logits, rows.labels, np.broadcast_to(arrived, len(rows)).astype(np.int64)
