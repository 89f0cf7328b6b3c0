"""The result of a monitor check: its status, its action, its measurements and its explanation."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Status: TypeAlias = Literal[
    "too little data",
    "stable",
    "shifted, harm unknown",
    "shifted but benign",
    "harmful",
    "unusable input",  # Only a monitor that reads files gives this status.
]
Action: TypeAlias = Literal[
    "nothing", "correct priors", "repair", "renew thresholds", "refit", "retrain"
]
Verdict: TypeAlias = Literal["waiting", "promoted", "rejected"]

_STATES: dict[Status, str] = {
    "too little data": "Too few new rows have arrived to say how the model is doing",
    "stable": "No alarm: there is no evidence so far that the model has become worse",
    "shifted, harm unknown": "The model's scores have changed, and it takes more labels to say "
    "whether that does harm",
    "shifted but benign": "The model's scores have changed, but its predictions are still good",
}
_STABLE_WITHOUT_LABELS = (
    "No alarm: the model's scores have not changed, but no labels could be used to test them"
)
_OUTCOMES: dict[str, str] = {
    "promoted": "a better replacement has taken over",
    "retrain": "the model needs retraining",
    "refit": "a replacement is on trial",
    "correct priors": "the calibrator was adjusted to the new class frequencies",
    "renew thresholds": "the thresholds were renewed on recent rows",
    "repair": "the calibrator was adjusted to recent rows",
}


def has_labels(evidence: dict[str, float]) -> bool:
    """Return whether a check with this evidence tested the model on new labels."""
    return "loss" in evidence or "crps" in evidence


@dataclass(frozen=True)
class Check:
    """What one monitor check, which is a call of `shift.step`, found and what it did.

    Attributes
    ----------
    number : int
        The number of this check. The first check after `start` has the number 1.
    status : str
        "too little data", "stable", "shifted, harm unknown", "shifted but benign" or "harmful".
    action : str
        "nothing", "correct priors", "repair", "renew thresholds", "refit" or "retrain". The action
        "retrain" asks the caller to train a new classifier.
    challenger : str or None
        "waiting", "promoted" or "rejected", if a challenger was on trial during this check.
    evidence : dict of str to float
        The measured values by name. A value whose name ends in `_alarm` is an alarm from 1 upwards.
    reasons : list of str
        The summary, followed by sentences that describe the evidence.
    summary : str
        A short statement of the status and the action.
    segments : list of str
        The segments that have an alarm or a broken guarantee, such as "region = north".
    private_reasons : list of str
        Those of the `reasons` that quote a segment's value. No other service receives them.
    """

    number: int
    status: Status
    action: Action
    challenger: Verdict | None
    evidence: dict[str, float]
    reasons: list[str]
    summary: str = ""
    segments: list[str] = field(default_factory=list)
    private_reasons: list[str] = field(default_factory=list)


@dataclass
class Report:
    """The measurements and explanatory sentences that a monitor check has collected so far."""

    evidence: dict[str, float] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    harm: str = ""  # A clause that describes the harm, if there is an alarm.
    finding: str = ""  # A clause that replaces the usual one of a status without an alarm.
    waiting: str = ""  # A clause that explains why some labels are held back.
    segments: list[str] = field(default_factory=list)
    private_reasons: list[str] = field(default_factory=list)

    def add_private(self, reason: str, segment: str | None = None) -> None:
        """Add a sentence that quotes the user's data, and the segment whose alarm it explains."""
        self.reasons.append(reason)
        self.private_reasons.append(reason)
        self.segments += [segment] if segment and segment not in self.segments else []

    def add(self, reason: str | None = None, **evidence: float) -> None:
        """Add a sentence to a monitor check's report, with the values that it describes."""
        self.evidence |= {name: float(value) for name, value in evidence.items()}
        self.reasons += [reason] if reason else []

    def summary(
        self, status: Status, action: Action, verdict: Verdict | None, restraint: str
    ) -> str:
        """Summarise a monitor check's status and action. `restraint` says why it may not act."""
        state = f"Needs attention: {self.harm}" if status == "harmful" else _STATES[status]
        if status == "stable" and not has_labels(self.evidence):
            state = _STABLE_WITHOUT_LABELS
        if self.finding and status != "harmful":
            state = self.finding
        on_trial = "refit" if verdict == "waiting" and action == "nothing" else action
        outcome = _OUTCOMES.get("promoted" if verdict == "promoted" else on_trial)
        if self.evidence.get("skill_alarm", 0) >= 1 and action != "retrain" and outcome:
            outcome = "no calibrator can fix that"
        if restraint and status not in ("stable", "too little data"):
            outcome = f"nothing is repaired {restraint}"
        summary = f"{state}; {outcome}." if outcome else f"{state}."
        if self.waiting and not has_labels(self.evidence):
            return f"{summary} The labels are held back, because {self.waiting}."
        return summary
