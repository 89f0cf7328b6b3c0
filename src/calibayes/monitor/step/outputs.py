"""The detector of a shift in the classifier's scores, which needs no labels.

The test follows Rabanser, Günnemann and Lipton, "Failing Loudly: An Empirical Study of Methods for
Detecting Dataset Shift".
"""

from dataclasses import dataclass, replace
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
from calibayes.monitor.step.labelled import MIN_ROWS, max_rows, subsample
from calibayes.storage.tree import Stored


@dataclass(frozen=True)
class OutputDetector(Stored):
    """The latest scores, and whether their distribution differs from that of the reference data."""

    pending: Floats  # New logits that are still too few to test.
    recent: Floats  # The latest logits since their distribution last changed.
    changed_at: int  # The check at which that change happened.
    is_shifted: bool = False

    def updated(self, context: Context, logits: Floats, found: Report) -> Self:
        """Test new scores for a shift from recent ones, and recent ones from the reference.

        Successive checks share rows, so their evidence is not multiplied. Each test of each check
        gets its own part of the false-alarm probability instead.
        """
        if len(new := np.concatenate([self.pending, logits])) < MIN_ROWS:
            found.add(f"Testing the scores needs {MIN_ROWS} new rows, and there are {len(new)}.")
            return replace(self, pending=new)
        new, task = subsample(new), context.calibrator.task
        level = 1 / context.settings.threshold / 2
        has_changed = len(self.recent) > 0 and p_value(self.recent, new, task) < level
        recent = new if has_changed else np.concatenate([self.recent, new])[-max_rows(new) :]
        p = max(p_value(context.baseline.logits, recent, task), 1e-300)
        verb = "clearly differ from" if p < level else "look like"
        text = f"The scores of the last {len(recent):,} rows {verb} those of the reference data."
        found.add(text, outputs_p_value=p, outputs_alarm=np.log(p) / np.log(level) + 0)
        changed_at = context.checks if has_changed else self.changed_at
        return type(self)(new[:0], recent, changed_at, p < level)


def p_value(first: Floats, second: Floats, task: Task) -> float:
    """Return the p-value of the hypothesis that two sets of logits have the same distribution.

    Half of the level goes to Kolmogorov-Smirnov tests of summary features, and the other half to a
    test of the mean predicted class frequencies, which a multi-label task does not have.
    """
    columns, of_means = [summary_features(each) for each in (first, second)], 1.0
    if task.is_exclusive:
        means = [softmax(each).mean(axis=0) for each in (first, second)]
        of_means = mix_test(means[0], len(first), means[1], len(second))[1]
    else:  # The summary features are centred, so they ignore a shift of all log-odds together.
        columns = [np.c_[columns[0], first.mean(axis=1)], np.c_[columns[1], second.mean(axis=1)]]
    # Rounding keeps tied values tied, whatever precision a file was written with.
    distances = ks_2samp(*(each.round(4) for each in columns), method="asymp").statistic
    # At these sample sizes, the limiting distribution is conservative.
    size = np.sqrt(len(first) * len(second) / (len(first) + len(second)))
    return min(1.0, 2 * of_means, 2 * float(len(distances) * kolmogorov(size * distances.max())))
