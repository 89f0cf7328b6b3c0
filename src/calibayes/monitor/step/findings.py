"""Collect what a check has to say: its evidence, and a summary for whoever is on call."""

from dataclasses import dataclass, field

from calibayes.monitor.step.state import Action, Status, Verdict

_STATES: dict[Status, str] = {
    "too little data": "Too few new rows have come to say how the model is doing",
    "stable": "No alarm: nothing shows so far that the model has become worse",
    "shifted, harm unknown": "The model's scores have changed, and it takes more labels to say "
    "whether that does harm",
    "shifted but benign": "The model's scores have changed, but its probabilities are still good",
}
_OUTCOMES: dict[str, str] = {
    "promoted": "a better replacement has taken over",
    "retrain": "the model needs retraining",
    "refit": "a replacement is on trial",
    "correct priors": "the calibrator was adjusted to the mix of classes",
    "renew thresholds": "the thresholds were renewed on recent rows",
    "repair": "the calibrator was adjusted to recent rows",
}


@dataclass
class Findings:
    """What one check has found so far."""

    evidence: dict[str, float] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    harm: str = ""  # the harm in plain words, if there is an alarm
    waiting: str = ""  # the reason why some labels are not used

    def add(self, reason: str | None = None, **evidence: float) -> None:
        self.evidence |= {name: float(value) for name, value in evidence.items()}
        self.reasons += [reason] if reason else []

    def summary(
        self, status: Status, action: Action, verdict: Verdict | None, restraint: str
    ) -> str:
        """Return the state and what was done. `restraint` says why the monitor may not act."""
        state = f"Needs attention: {self.harm}" if status == "harmful" else _STATES[status]
        has_labels = "loss" in self.evidence
        if status == "stable" and not has_labels:
            state = (
                "No alarm: the model's scores look as they did, but no labels could be used to "
                "test them"
            )
        on_trial = "refit" if verdict == "waiting" and action == "nothing" else action
        outcome = _OUTCOMES.get("promoted" if verdict == "promoted" else on_trial)
        if self.evidence["skill_alarm"] >= 1 and action != "retrain" and outcome:
            outcome = "no calibrator can fix that"
        if restraint and status not in ("stable", "too little data"):
            outcome = f"nothing is repaired {restraint}"
        summary = f"{state}; {outcome}." if outcome else f"{state}."
        if self.waiting and not has_labels:
            return f"{summary} The labels are held back, because {self.waiting}."
        return summary
