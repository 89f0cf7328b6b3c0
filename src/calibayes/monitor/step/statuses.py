"""From the tests' evidence to a check's status, with its reasons."""

import numpy as np

from calibayes.data.class_names import usual_event
from calibayes.metrics.discrimination import auc_and_precision
from calibayes.monitor.step import skill, watching
from calibayes.monitor.step.evidence import losses
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.state import FEWEST_ROWS, LabelledRows, Memory, Status

_AUC_SCALE = "where 1 is a perfect ranking and 0.5 is guessing"


def describe_labelled(memory: Memory, rows: LabelledRows, found: Findings) -> None:
    """Add how well the served probabilities did on the rows whose labels are newly in use."""
    loss, limit = losses(rows.served, rows.labels).mean(), watching.loss_limit(memory)
    accuracy = np.mean(rows.served.argmax(axis=1) == rows.labels)
    found.add(
        f"The model was right in {accuracy:.1%} of {len(rows):,} newly labelled rows. The loss of "
        f"its probabilities was {loss:.3f}, where lower is better: {memory.normal.loss:.3f} is "
        f"usual, and a loss that stays above {limit:.3f} raises an alarm.",
        accuracy=accuracy,
        loss=loss,
        baseline_loss=memory.normal.loss,
        loss_limit=limit,
    )
    if len(classes := memory.calibrator.classes.tolist()) > 2:
        return
    event = usual_event(memory.calibrator.classes, np.array([memory.normal.skill.commonest]))
    events = skill.events_of(rows.served, rows.labels, event)
    observed, expected = events.happened.sum(), events.probs.sum()
    auc = auc_and_precision(events)[0]
    found.add(
        f"{observed:,.0f} of those rows had the class {classes[event]!r}, where the model expected "
        f"{expected:,.0f}.{f' The AUC is {auc.value:.2f}, {_AUC_SCALE}.' if auc else ''}",
        observed_events=observed,
        expected_events=expected,
        event_rate=observed / len(rows),
        observed_over_expected=observed / expected,
        **({"auc": auc.value} if auc else {}),
    )


def status_of(memory: Memory, found: Findings) -> Status:
    alarms = watching.alarms(memory)
    found.add(None, **{f"{name}_alarm": level for name, level in alarms._asdict().items()})
    if max(alarms) >= 1:
        _describe_harm(memory, alarms, found)
        return "harmful"
    if not memory.is_shifted:
        has_labels = "loss" in found.evidence and found.evidence["labelled_rows"] >= FEWEST_ROWS
        has_news = has_labels or "outputs_p_value" in found.evidence
        return "stable" if has_news else "too little data"
    if (most := watching.most_excess(memory)) is None:
        found.add("Too few rows since the change have usable labels to say whether it does harm.")
        return "shifted, harm unknown"
    bound = f"Since the change, the loss has risen by {max(most, 0):.3f} at most."
    found.add(bound, most_excess=most)
    return "shifted but benign" if most < memory.tolerance else "shifted, harm unknown"


def _describe_harm(memory: Memory, alarms: watching.Alarms, found: Findings) -> None:
    """Add a sentence for each alarm, and keep the most specific cause for the summary."""
    found.harm = "the model's probabilities have become clearly worse"
    if alarms.loss >= 1:
        found.add("In recent labelled rows, the loss has stayed clearly higher than usual.")
    if alarms.shadow >= 1:
        found.add("A calibrator fitted on recent labels gives clearly better probabilities.")
    if alarms.events >= 1:
        name, more = _miscounted_class(memory)
        found.add(
            f"In recent labelled rows, the class {name!r} has come up {'more' if more else 'less'} "
            "often than the model expects, by more than the tolerated factor of "
            f"{memory.policy.events_factor:.3g}."
        )
        if max(alarms.loss, alarms.shadow) < 1 or len(memory.calibrator.classes) == 2:
            often = "more" if more else "less"
            found.harm = f"the class {name!r} comes up far {often} often than the model expects"
    if alarms.skill >= 1:
        known, place = memory.normal.skill, memory.skill_evidence.max(axis=1).argmax()
        name = memory.calibrator.classes.tolist()[known.watched[place]]
        found.add(
            f"In recent labelled rows, the AUC of the class {name!r} has fallen from "
            f"{known.aucs[place]:.2f} to below "
            f"{skill.least_aucs(known, memory.policy)[place]:.2f}, {_AUC_SCALE}."
        )
        found.harm = "the model tells the classes apart much worse than it did"


def _miscounted_class(memory: Memory) -> tuple[object, bool]:
    """Its name, and whether it has more rows than were expected. Of two, it is the rarer."""
    evidence = memory.events_evidence.copy()
    if len(evidence) == 2:
        evidence[memory.normal.skill.commonest] = -np.inf
    column, bet = np.unravel_index(evidence.argmax(), evidence.shape)
    return memory.calibrator.classes.tolist()[column], bool(skill.OFFSETS[bet] > 0)
