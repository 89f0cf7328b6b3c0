"""The detector of a shift in the classifier's scores, which needs no labels.

The test follows Rabanser, Günnemann and Lipton, "Failing Loudly: An Empirical Study of Methods for
Detecting Dataset Shift".
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import kolmogorov
from scipy.stats import ks_2samp

from calibayes.adapt.priors import mix_test
from calibayes.data.arrays import Floats, softmax
from calibayes.data.tasks import Task
from calibayes.model.class_mix import summary_features
from calibayes.monitor.step.baseline import Context
from calibayes.monitor.step.findings import Report
from calibayes.monitor.step.forecasts import outline
from calibayes.monitor.step.history import History
from calibayes.monitor.step.labelled import MIN_ROWS, max_rows, subsample
from calibayes.storage.tree import Stored


@dataclass(frozen=True)
class OutputDetector(Stored):
    """The latest scores, and whether their distribution differs from that of the reference data."""

    pending: Floats  # New logits that are still too few to test.
    recent: Floats  # The latest logits since their distribution last changed, equally weighted.
    changed_at: int  # The check at which that change happened.
    is_shifted: bool = False
    pending_weights: Floats = field(default_factory=lambda: np.empty(0))
    effect: float = 1.0  # The number of rows of `recent` that equal one independent row.

    def updated(
        self, context: Context, logits: Floats, weights: Floats, history: History, found: Report
    ) -> Self:
        """Test new scores for a shift from recent ones, and recent ones from the reference.

        Successive checks share rows, so their evidence is not multiplied. Each test of each check
        gets its own part of the false-alarm probability instead. `history` includes the new rows.
        """
        weights = np.append(self.pending_weights, weights)
        if len(new := np.concatenate([self.pending, logits])) < MIN_ROWS:
            found.add(f"Testing the scores needs {MIN_ROWS} new rows, and there are {len(new)}.")
            return replace(self, pending=new, pending_weights=weights)
        new, effect = subsample(new, weights, history.rows_per_score)
        task, baseline = context.calibrator.task, context.baseline
        level, effects = 1 / context.settings.threshold / 2, (max(self.effect, effect), effect)
        has_changed = len(self.recent) > 0 and p_value(self.recent, new, task, effects) < level
        recent = new if has_changed else np.concatenate([self.recent, new])[-max_rows(new) :]
        # A reference that covers a short time shows only a part of the serial dependence.
        is_serial = baseline.dependence.is_serial[-2:].any()
        effects = max(baseline.effect, effect * is_serial), effect
        p = max(p_value(baseline.logits, recent, task, effects), 1e-300)
        verb = "clearly differ from" if p < level else "look like"
        text = f"The scores of the last {len(recent):,} rows {verb} those of the reference data."
        found.add(text, outputs_p_value=p, outputs_alarm=np.log(p) / np.log(level) + 0)
        changed_at = context.checks if has_changed else self.changed_at
        return type(self)(new[:0], recent, changed_at, p < level, weights[:0], effect)


def p_value(
    first: Floats, second: Floats, task: Task, effects: tuple[float, float] = (1, 1)
) -> float:
    """Return the p-value of the hypothesis that two sets of logits have the same distribution.

    Half of the level goes to Kolmogorov-Smirnov tests of summary features, and the other half to a
    test of the mean predicted class frequencies, which a multi-label task does not have. `effects`
    gives for each set the number of rows that equal one independent row.
    """
    sizes = len(first) / effects[0], len(second) / effects[1]
    columns, of_means = [summary_features(each) for each in (first, second)], 1.0
    if task.is_exclusive:
        means = [softmax(each).mean(axis=0) for each in (first, second)]
        of_means = mix_test(means[0], sizes[0], means[1], sizes[1])[1]
    elif task.is_forecast:  # The rounding below must not depend on the unit of the outcomes.
        columns = [outline(task.probabilities(each)) for each in (first, second)]
        columns = [each / (np.abs(columns[0]).mean(axis=0) + 1e-100) for each in columns]
    else:  # The summary features are centred, so they ignore a shift of all log-odds together.
        columns = [np.c_[columns[0], first.mean(axis=1)], np.c_[columns[1], second.mean(axis=1)]]
    # Rounding keeps tied values tied, whatever precision a file was written with.
    distances = ks_2samp(*(each.round(4) for each in columns), method="asymp").statistic
    # At these sample sizes, the limiting distribution is conservative.
    size = np.sqrt(sizes[0] * sizes[1] / sum(sizes))
    return min(1.0, 2 * of_means, 2 * float(len(distances) * kolmogorov(size * distances.max())))
