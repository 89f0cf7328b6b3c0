"""From the tests' evidence to a check's status, with its reasons."""

import numpy as np

from calibayes.labels import usual_event
from calibayes.metrics.discrimination import auc_and_precision
from calibayes.shift import skill, watching
from calibayes.shift.evidence import losses
from calibayes.shift.findings import Findings
from calibayes.shift.state import FEWEST_ROWS, LabelledRows, Memory, Status


def describe_labelled(memory: Memory, rows: LabelledRows, found: Findings) -> None:
    """How what was served has done on the rows whose labels have just come."""
    loss, limit = losses(rows.served, rows.labels).mean(), watching.loss_limit(memory)
    accuracy = np.mean(rows.served.argmax(axis=1) == rows.labels)
    found.add(
        f"On {len(rows):,} newly labelled rows the accuracy is {accuracy:.1%}, and the loss is "
        f"{loss:.3f} nats. The baseline's is {memory.normal.loss:.3f}, and harm starts at "
        f"{limit:.3f}.",
        accuracy=accuracy,
        loss=loss,
        baseline_loss=memory.normal.loss,
        loss_limit=limit,
    )
    if len(classes := memory.calibrator.classes_.tolist()) > 2:
        return
    event = usual_event(memory.calibrator.classes_, np.array([memory.normal.skill.commonest]))
    events = skill.events_of(rows.served, rows.labels, event)
    rate, ratio = events.happened.mean(), events.happened.sum() / events.probs.sum()
    auc = auc_and_precision(events)[0]
    found.add(
        f"The class {classes[event]!r} is {100 * rate:.3g}% of them, {ratio:.2f} times what was "
        f"expected.{f' The AUC is {auc.value:.3f}.' if auc else ''}",
        event_rate=rate,
        observed_over_expected=ratio,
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
        found.add("Too few rows since the shift have labels to tell its harm.")
        return "shifted, harm unknown"
    bound = f"The loss since the shift is at most {most:+.3f} from the baseline's."
    found.add(bound, most_excess=most)
    return "shifted but benign" if most < memory.tolerance else "shifted, harm unknown"


def _describe_harm(memory: Memory, alarms: watching.Alarms, found: Findings) -> None:
    """The summary gets the most telling of the causes."""
    found.harm = "the model's probabilities have become clearly worse"
    beyond = f"by more than the tolerated {memory.tolerance:.2g} nats"
    if alarms.loss >= 1:
        found.add(
            f"Over the latest labelled checks, the loss has been above the baseline's {beyond}."
        )
    if alarms.shadow >= 1:
        found.add(f"A calibrator that was fitted on recent labels does better {beyond}.")
    if alarms.events >= 1:
        name, more = _miscounted_class(memory)
        found.add(
            f"Over the latest labelled checks, the class {name!r} has been "
            f"{'above' if more else 'below'} its expected count: its odds are off by more than the "
            f"tolerated factor of {memory.policy.events_factor:.3g}."
        )
        if max(alarms.loss, alarms.shadow) < 1 or len(memory.calibrator.classes_) == 2:
            often = "more" if more else "less"
            found.harm = f"the class {name!r} comes up far {often} often than the model expects"
    if alarms.skill >= 1:
        known, place = memory.normal.skill, memory.skill_evidence.max(axis=1).argmax()
        name = memory.calibrator.classes_.tolist()[known.watched[place]]
        found.add(
            f"Over the latest labelled checks, the AUC of the class {name!r} has been below "
            f"{skill.least_aucs(known, memory.policy)[place]:.3f}. The reference's is "
            f"{known.aucs[place]:.3f}."
        )
        found.harm = "the model tells the classes apart much worse than it did"


def _miscounted_class(memory: Memory) -> tuple[object, bool]:
    """Its name, and whether it has more rows than were expected. Of two, it is the rarer."""
    evidence = memory.events_evidence.copy()
    if len(evidence) == 2:
        evidence[memory.normal.skill.commonest] = -np.inf
    column, bet = np.unravel_index(evidence.argmax(), evidence.shape)
    return memory.calibrator.classes_.tolist()[column], bool(skill.OFFSETS[bet] > 0)
