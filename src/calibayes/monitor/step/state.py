"""`MonitorState`: everything that a monitor keeps between checks. Its size is bounded.

Class and field names are part of the stored format, so renaming one needs a migration.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, cast

import numpy as np

from calibayes.adapt.repairs import repaired, repairs_of
from calibayes.calibrators.methods import METHODS
from calibayes.data.arrays import Floats
from calibayes.data.sampling import Sampling
from calibayes.data.tasks import CLASSES, MULTI_LABEL
from calibayes.errors import InputError
from calibayes.migrations.monitor_state import upgrade_state
from calibayes.model.model import Model
from calibayes.monitor.step.alarms import HarmDetector
from calibayes.monitor.step.baseline import Baseline, Context
from calibayes.monitor.step.batches import Batches
from calibayes.monitor.step.fairness import Sample, features_of
from calibayes.monitor.step.history import History
from calibayes.monitor.step.labelled import LabelledRows
from calibayes.monitor.step.mixing import sample_labels
from calibayes.monitor.step.outputs import OutputDetector
from calibayes.monitor.step.promises import Promises
from calibayes.monitor.step.repairs import Repairs
from calibayes.monitor.step.segments import Segments
from calibayes.monitor.step.settings import StepSettings
from calibayes.monitor.step.skill import BaselineSkill
from calibayes.monitor.step.trial import ChallengerTrial
from calibayes.monitor.step.waiting import WaitingLabels
from calibayes.storage.model_file import Format, reporting_damage
from calibayes.storage.tree import Stored, Tree, from_tree, to_tree, with_arrays, write_tree

MONITOR_FILE = Format("monitor", version=3)


@dataclass(frozen=True)
class Harm(Stored):
    """The monitor's current period of harmful drift, which ends once labels raise no alarm."""

    since: int | None = None  # The estimated first check of the harm, or None if there is no harm.
    checks: int = 0  # The number of checks with labels during the harm.
    judged_after: int | None = None  # The `after` of the last challenger judged during the harm.


@dataclass(frozen=True)
class MonitorState(Context):
    """A monitor's served calibrator, its reference performance, and the state of every test."""

    outputs: OutputDetector
    repairs: Repairs
    waiting: WaitingLabels
    score_history: History = field(default_factory=lambda: History.empty(is_labelled=False))
    label_history: History = field(default_factory=lambda: History.empty(is_labelled=True))
    alarms: HarmDetector = HarmDetector()
    harm: Harm = Harm()
    promises: Promises = Promises()
    trial: ChallengerTrial | None = None
    attempts: int = 0  # The number of challengers that have been put on trial.
    refit_rows: int = 0  # The number of rows in the last refit since the scores changed.
    repaired_at: int = -1  # The last check that changed the served repairs or thresholds.
    is_held: bool = False  # Whether a rollback forbids checks to change the champion.
    segments: Segments | None = None

    @classmethod
    def new(cls, settings: StepSettings, calibrator: Model, baseline: Baseline) -> Self:
        """Return the state of a monitor that has not yet run a check."""
        if calibrator.task == MULTI_LABEL and METHODS[settings.method].traits.fits_with_torch:
            raise InputError(f"method: {settings.method} cannot refit a multi-label model.")
        empty = LabelledRows.empty(calibrator)
        width = features_of(empty.plain, calibrator.task.is_forecast).shape[1]
        batches = Batches.without_scores(0, empty.arrived, empty.arrived, width)
        waiting = WaitingLabels(empty, batches, np.zeros((len(Sample._fields), width)))
        outputs, repairs = OutputDetector(empty.logits, empty.logits, 0), Repairs.new(calibrator)
        parts = outputs, repairs, waiting
        return cls(settings, calibrator, baseline, empty, 0, *parts, segments=baseline.segments)

    @property
    def champion(self) -> Model:
        """The model to serve: the calibrator with the monitor's current adjustments."""
        return repaired(self.calibrator, self.repairs.latest.served)

    @property
    def is_repaired(self) -> bool:
        """Whether the monitor currently adjusts the served calibrator's probabilities."""
        return self.repairs.latest.served is not None

    @property
    def has_new_repairs(self) -> bool:
        """Whether the last monitor check changed the served adjustments or thresholds."""
        return self.repaired_at == self.checks

    def with_labels(self, new: LabelledRows) -> Self:
        """Test newly labelled rows for harmful drift, and keep them for later refits."""
        if not len(new):
            return self
        alarms = self.alarms.updated(self, new, self.repairs.latest.uses_priors)
        return replace(self, alarms=alarms, labelled=self.labelled.latest_with(new))

    def with_settings(self, settings: StepSettings) -> Self:
        """Return the state under other settings. A higher threshold ends no active alarm."""
        alarms = self.alarms.rescaled(self.settings, settings)
        segments = self.segments and self.segments.rescaled(self.settings, settings)
        return replace(self, settings=settings, alarms=alarms, segments=segments)

    def with_trial(
        self, calibrator: Model, after: int, rows: int, baseline: Baseline | None = None
    ) -> Self:
        """Start testing a replacement calibrator, fitted on `rows` rows up to the check `after`.

        A challenger with a retrained classifier has its own `baseline`.
        """
        attempt, started = self.attempts + 1, None if baseline else self.checks
        trial = ChallengerTrial(calibrator, after, rows, attempt, baseline, started)
        return replace(self, attempts=attempt, trial=trial)

    def with_champion(self, calibrator: Model, baseline: Baseline) -> Self:
        """Restart the monitor's tests with another served calibrator, keeping only its counters."""
        new, old = self.new(self.settings, calibrator, baseline), self.waiting.batches
        batches = Batches.without_scores(self.checks, old.rows, old.unused, old.sums.shape[2])
        outputs = replace(new.outputs, changed_at=self.checks)
        new = replace(new, outputs=outputs, waiting=replace(new.waiting, batches=batches))
        return replace(new, checks=self.checks, attempts=self.attempts)

    def promoted(self, trial: ChallengerTrial) -> Self:
        """Return the monitor's state after the tested replacement becomes the served model.

        A refitted calibrator keeps the baseline loss, so a loss that it cannot recover still counts
        as harm. It also keeps the evidence on the AUC and on the segments, which no refit changes.
        """
        if trial.baseline:
            return self.with_champion(trial.calibrator, trial.baseline)
        model, outputs, old = trial.calibrator, self.outputs, self.waiting
        has_new_scores = outputs.is_shifted and len(outputs.recent)
        baseline = replace(self.baseline, response=None)
        if has_new_scores:
            baseline = replace(baseline, logits=outputs.recent, effect=outputs.effect)
        new = self.with_champion(model, baseline)
        held, unseen = (
            new.repairs.serve_again(model, rows)
            for rows in (old.rows, self.labelled.since(trial.after + 1))
        )
        batches = replace(new.waiting.batches, waiting=old.batches.waiting)
        new = replace(
            new,
            outputs=replace(outputs, recent=outputs.recent[:0], is_shifted=False),
            score_history=self.score_history,
            label_history=self.label_history,
            repairs=self.repairs.after_promotion(self, model),
            waiting=WaitingLabels(held, batches, old.used),
            harm=self.harm,
            segments=self.segments,
            refit_rows=self.refit_rows,
        ).with_labels(unseen)
        return replace(new, alarms=replace(new.alarms, skill=self.alarms.skill))

    def rolled_back(self, champion: Model, baseline: Baseline) -> Self:
        """Serve an earlier calibrator, frozen until the user releases it. Alarms stay active."""
        new, alarms = self.with_champion(champion.with_correction(None), baseline), self.alarms
        is_other_shape = len(baseline.skill.watched) != len(self.baseline.skill.watched)
        if is_other_shape and alarms.skill is not None:
            alarms = replace(alarms, skill=np.atleast_2d(alarms.skill).max(axis=0, keepdims=True))
        outputs = replace(new.outputs, is_shifted=self.outputs.is_shifted)
        new = replace(new, repairs=Repairs.new(champion, repairs_of(champion)), is_held=True)
        if self.segments and new.segments and self.segments.has_same_segments(new.segments):
            is_alarm = self.segments.levels(self.settings).max() >= 1
            new = replace(new, segments=self.segments) if is_alarm else new
        harm = replace(self.harm, judged_after=None)
        return replace(new, outputs=outputs, alarms=alarms, harm=harm)

    def released(self) -> Self:
        """Let the monitor change the served calibrator again after a rollback."""
        return replace(self, is_held=False)


def save_state(path: Path, state: MonitorState) -> None:
    """Write a monitor's state, including its models, as one safetensors file."""
    write_tree(MONITOR_FILE, path, {"memory": to_tree(state)})


def load_state(path: Path) -> MonitorState:
    """Read a monitor's state from a file of any format version."""
    header, arrays = MONITOR_FILE.read(path)
    with reporting_damage(path):
        return state_of(with_arrays(header["memory"], arrays), header["format_version"])


def state_of(tree: Tree, version: int) -> MonitorState:
    """Rebuild a monitor's state from its serialised data of the given format version."""

    def predict(model: Tree, logits: Floats) -> Floats:
        return cast(Model, from_tree(model)).predict(logits)

    def simulate_skill(probs: Floats, truth: Floats) -> Tree:
        return to_tree(
            BaselineSkill.of(probs, sample_labels(CLASSES, truth), Sampling.independent(len(probs)))
        )

    return cast(MonitorState, from_tree(upgrade_state(tree, version, predict, simulate_skill)))
