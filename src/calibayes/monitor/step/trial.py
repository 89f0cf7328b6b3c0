"""The test that compares a replacement model (the challenger) with the served one on new rows."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.model.model import Model
from calibayes.monitor.step.baseline import Baseline, Context
from calibayes.monitor.step.evidence import STAKES, alarm_level, log_wealth
from calibayes.monitor.step.findings import Report, Verdict
from calibayes.monitor.step.labelled import MAX_LOSS, MIN_ROWS, LabelledRows, row_losses
from calibayes.monitor.step.outputs import OutputDetector
from calibayes.storage.tree import Stored

_PATIENCE = 5  # A trial ends after this many times the rows that the challenger was fitted on.
_MAX_TRIAL_ROWS = 20_000
_MIN_GAIN = 0.2  # A trial ends early if the gain is clearly below this share of the tolerance.


@dataclass(frozen=True)
class ChallengerTrial(Stored):
    """A replacement model under test, and its performance on rows newer than its training rows."""

    calibrator: Model
    after: int  # The last check whose rows the challenger was fitted on.
    seen_rows: int  # The effective number of rows that the challenger was fitted on.
    attempt: int  # The number of this trial among all trials of the monitor.
    baseline: Baseline | None = None  # This is set if the challenger has a retrained classifier.
    started: int | None = None  # The check that fitted the challenger, if it is a refit.
    later_rows: float = (
        0  # This effective count includes the rows that the challenger could not score.
    )
    evidence: Floats = field(default_factory=lambda: np.zeros(len(STAKES)))
    sums: Floats = field(default_factory=lambda: np.zeros(3))  # Of 1, gain and gain^2, by count.

    def updated(
        self,
        context: Context,
        outputs: OutputDetector,
        new: LabelledRows,
        rival: Floats | None,
        found: Report,
    ) -> tuple[Self, Verdict]:
        """Test a replacement model on new labels, and decide to promote it, reject it or wait.

        `rival` has a retrained classifier's logits for the same rows, or NaN where it has none.
        The k-th trial gets 1 / (k (k + 1)) of the false-alarm probability, and these sum to 1.

        A refitted calibrator is judged only on rows that it could have served, and must keep
        winning for longer than labels take to arrive. Otherwise it could win on a change that is
        over by the time it is served.
        """
        name = "retrained model" if self.baseline else "new calibrator"
        if not self.baseline and outputs.changed_at > self.after and not outputs.is_shifted:
            found.add("The scores are back to normal, so the new calibrator is rejected.")
            return self, "rejected"
        is_later = new.arrived > max(self.after, self.started or 0)
        latest = new.arrived.max(initial=0)
        has_lasted = self.started is None or latest - self.started > max(1, context.checks - latest)
        counts = new.loss_counts if self.baseline else new.counts
        trial = replace(self, later_rows=self.later_rows + float(counts @ is_later))
        row_limit = min(_PATIENCE * self.seen_rows, _MAX_TRIAL_ROWS)
        is_over = has_lasted and trial.later_rows >= row_limit
        logits = rival if self.baseline else new.logits
        if logits is not None and (usable := is_later & ~np.isnan(logits).any(axis=1)).any():
            rows, probs = new.take(usable), self.calibrator.predict(logits[usable])
            gains = row_losses(rows.served, rows.labels) - row_losses(probs, rows.labels)
            counts = counts[usable]
            has_lasted = has_lasted and (self.started is None or counts @ gains > 0)
            sums = self.sums + np.array([counts.sum(), counts @ gains, counts @ gains**2])
            evidence = self.evidence + log_wealth(gains, MAX_LOSS, counts)
            trial = replace(trial, evidence=evidence, sums=sums)
        if not (count := trial.sums[0]) and is_over:
            found.add(f"The {name} is rejected, because no labelled images arrived to judge it.")
            return trial, "rejected"
        if not count:
            found.add(f"The {name} is on trial, and waits for the labels of newer rows.")
            return trial, "waiting"

        gain, square = trial.sums[1:] / count
        max_gain = gain + 2 * np.sqrt(max(square - gain**2, 0) / count)
        threshold = self.attempt * (self.attempt + 1) / context.settings.false_alarms
        proof = alarm_level(trial.evidence, threshold)
        is_futile = count >= 2 * MIN_ROWS and max_gain < _MIN_GAIN * context.tolerance
        undecided: Verdict = "rejected" if is_over or is_futile else "waiting"
        verdict: Verdict = "promoted" if proof >= 1 and has_lasted else undecided
        outcome = {"promoted": "takes over", "rejected": "is rejected", "waiting": "stays on trial"}
        rows_name = f"{count:,.0f} later rows"
        if not context.labelled.is_plain or not new.is_plain:
            rows_name = f"later rows that are worth {count:,.0f} independent rows,"
        lower = f"lower than the champion's, which {'is not' if proof >= 1 else 'may be'} chance"
        found.add(
            f"The {name} {outcome[verdict]}. On {rows_name} its loss is "
            f"{abs(gain):.3f} {lower if gain > 0 else 'higher'}."
            f"{' The gain must last for more checks.' if proof >= 1 and not has_lasted else ''}",
            challenger_rows=count,
            challenger_gain=gain,
            challenger_proof=proof,
        )
        return trial, verdict
