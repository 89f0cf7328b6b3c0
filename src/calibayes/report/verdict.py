"""The verdict of an evaluation: what is wrong, how large the problem is, and what to do next."""

import shlex
from collections import Counter
from collections.abc import Sequence

from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval
from calibayes.metrics.effect import Effect
from calibayes.metrics.findings import Assessment, Findings, Segment
from calibayes.report.answers import describe_automation
from calibayes.report.decisions import decision_headlines, describe_decisions
from calibayes.report.faults import describe_evidence, describe_model, describe_state
from calibayes.report.forecasts import advise_on_forecasts

HELPS = "The calibrator helps."

_MIN_OUTCOMES = 100  # A verdict usually needs about this many rows of the rarer outcome.
_WEAK_AUC = 0.65  # Below this AUC, a confidence needs further signals more than calibration.
_MAX_NAMED = 3  # the number of miscalibrated segments or labels that the verdict describes


def verdict(effect: Effect, failures: Sequence[str] = ()) -> list[str]:
    """Return the paragraphs of the verdict. The first one serves as the headline.

    `failures` are the reasons why any `--fail-if` conditions hold.
    """
    final, changes = effect.final, []
    opening, state = (
        [describe_model(final)],
        describe_state(final) if final.states_probabilities else "",
    )
    if (faulty := _faulty(effect.segments)) and not final.diagnosis.faults:
        opening = [f"The model is miscalibrated in some segments. Overall, it is {state}."]
    elif faulty:
        opening = [f"{opening[0]} It is also miscalibrated within {_count(faulty)}."]
    if effect.after:
        states = [f"After calibration, the model is {state}."]
        outcome = "The calibrator turns the ratings into probabilities."
        outcome = "The calibrator gives the predictions a spread." if final.forecast else outcome
        if effect.before.states_probabilities and (change := effect.loss_change):
            what = "forecasts" if final.forecast else "probabilities"
            before, outcome = describe_state(effect.before), describe_outcome(change, what)
            states.insert(0, f"Before calibration, the model is {before}.")
            if before == state:
                states = [f"Both before and after calibration, the model is {state}."]
        if faulty:
            states = [x.replace(", the model is", ", the model as a whole is", 1) for x in states]
            outcome = (
                f"After calibration, the model is miscalibrated in {_count(faulty)}. {outcome}"
            )
        opening = [outcome, *states]
        share = f"{effect.changed:.2%} of the rows" if effect.changed else "none of the rows"
        changes = [f"The calibrator changes the prediction for {share}."]
        changes = [] if final.answers or final.forecast else changes
    return [
        *([describe_failures(failures)] if failures else []),
        *decision_headlines(effect.decisions),
        *_warn_of_fitted_rows(effect),
        *describe_automation(effect),
        *opening,
        *describe_evidence(final),
        *_describe_reordering(effect),
        *filter(None, [" ".join(effect.sampling)]),
        *_describe_parts("label", effect.labels),
        *_describe_search(effect),
        *_describe_parts("segment", effect.segments),
        *_describe_repaired(effect.segments),
        *_caveats(effect),
        *changes,
        *filter(None, [_advice(effect)]),
        *describe_decisions(effect.decisions),
    ]


def describe_failures(failures: Sequence[str]) -> str:
    """Return a sentence that says why the `--fail-if` conditions hold."""
    return f"Failed: {'; '.join(failures)}."


def segment_verdict(found: Findings) -> list[str]:
    """Return the shorter verdict of one segment or one label."""
    return [describe_model(found.final), *describe_evidence(found.final)]


def describe_outcome(change: Interval, what: str = "probabilities") -> str:
    """Return a sentence on whether a calibrator helps, given the change of the loss."""
    if change.high < 0:
        return HELPS
    if change.low > 0:
        return f"The calibrator makes the {what} worse."
    return "The calibrator makes no statistically significant difference."


def describe_changes(change: dict[str, Interval]) -> str:
    """Return the words that complete "Calibration changes ...", for the loss and any ECE."""
    parts = []
    for name, spec in (("nll", "+.4f"), ("crps", "+.4g"), ("ece", "+.2%")):
        if figure := change.get(name):
            value, low, high = (format(each, spec) for each in figure)
            note = ", not significant" if figure.low <= 0 <= figure.high else ""
            parts.append(f"the {name.upper()} by {value} (95% interval {low} to {high}{note})")
    return ", and ".join(parts)


def describe_ranking(errors: int, close: int, uncalibrated_too: bool) -> str:
    """Return a sentence on how certain the winner of a ranking of methods is.

    `errors` is the winner's number of wrong predictions, and `close` is the number of methods that
    are not significantly worse. `uncalibrated_too` is true if the raw scores are among those.
    """
    if errors < ERRORS_TO_RANK:
        return (
            f"That method makes only {errors} error(s) on those rows, too few to rank calibrators, "
            "so no difference is significant (~)."
        )
    if not close:
        return "That method is significantly better than every other one, at the 95% level."
    among = ", including the uncalibrated model" if uncalibrated_too else ""
    return f"That method is not significantly better than the {close} marked with ~{among}."


def _warn_of_fitted_rows(effect: Effect) -> list[str]:
    if not effect.fitted_on:
        return []
    which = "These are the rows" if effect.fitted_on > 0.95 else "Many of these are the rows"
    return [f"{which} that the calibrator was fitted on, so the results are too optimistic."]


def _describe_reordering(effect: Effect) -> list[str]:
    """Return a sentence on the AUC of answers before calibration, if calibration changes it."""
    before, after = (
        each.answers.auc if each.answers else None for each in (effect.before, effect.final)
    )
    if not before or not after or f"{before.value:.2f}" == f"{after.value:.2f}":
        return []
    return [f"Before calibration, the AUC is {before.value:.2f}."]


def _faulty(parts: list[Segment]) -> list[Segment]:
    return [each for each in parts if each.final.diagnosis.faults]


def _count(segments: list[Segment]) -> str:
    return f"{len(segments):,} segment{'s' if len(segments) > 1 else ''}"


def _names(names: Sequence[str], most: int = _MAX_NAMED) -> str:
    """Return the first names in quotes, followed by the number of any others."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def _describe_search(effect: Effect) -> list[str]:
    """Return a paragraph on the columns that were searched for segments or skipped."""
    if effect.unsearched:
        columns = shlex.quote(",".join(effect.unsearched))
        return [
            "The features were not searched, because ratings have no calibration to test. To "
            f"combine the features with the ratings, use calibayes fit --features {columns}."
        ]
    if (searched := effect.searched) is None:
        return []
    sentences, found = [], [each for each in _faulty(effect.segments) if each.conditions]
    count = len(searched.columns)
    search = f"A search of {count:,} feature column{'s' if count > 1 else ''}"
    if searched.undecided and not found:
        sentences.append(f"{search} is inconclusive.")
    elif searched.columns:
        result = (
            _count(found) if found else "no further segment" if effect.segments else "no segment"
        )
        when = " after calibration" if effect.after else ""
        verb = "are" if len(found) > 1 else "is"
        sentences.append(
            f"{search} found {result} that {verb} significantly worse than the other rows{when}."
        )
    if searched.undecided:
        sentences.append(
            f"Some segments of {_names(searched.undecided)} look miscalibrated, but the rows have "
            f"too few independent units to tell ({effect.final.diagnosis.evidence} in total). "
            "Label rows from more groups, or from a longer time."
        )
    if not searched.is_complete:
        sentences.append("The search stopped at its limit, so there may be more.")
    skipped = list(searched.skipped.items())
    for name, reason in skipped[:_MAX_NAMED]:
        sentences.append(f"The column {name!r} was not searched, because it {reason}.")
    if others := [name for name, _ in skipped[_MAX_NAMED:]]:
        sentences.append(f"These columns were not searched either: {_names(others, 10)}.")
    return [" ".join(sentences)]


def _describe_repaired(segments: list[Segment]) -> list[str]:
    names = [x.name for x in segments if x.before.diagnosis.faults and not x.final.diagnosis.faults]
    if not names:
        return []
    subject = "segment was" if len(names) == 1 else "segments were"
    verb = "shows" if len(names) == 1 else "show"
    return [
        f"{len(names):,} {subject} miscalibrated before calibration, and {verb} no fault after "
        f"it: {_names(names)}."
    ]


def _describe_parts(kind: str, parts: list[Segment]) -> list[str]:
    """Return sentences that count the segments or labels by status, and describe the worst."""
    if not parts:
        return []
    counts = Counter(each.status for each in parts)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    lines = [f"Status of the {kind}s: {tally}."]
    for each in _faulty(parts)[:_MAX_NAMED]:
        where, state = f"Where {each.column} is {each.value!r}", describe_state(each.final)
        if kind == "label":
            where = f"For the label {each.value!r}"
            state = state.replace(f" for the class {each.value!r}", "")
        elif each.conditions:
            where = f"Where {each.name}"
        lines.append(f"{where}, the model is {state}.")
    if others := _faulty(parts)[_MAX_NAMED:]:
        more = f"{len(others):,} more {kind}{'s' if len(others) > 1 else ''}"
        names = _names([each.name for each in others])
        lines.append(f"The model is also miscalibrated for {more}: {names}.")
    return lines


def _caveats(effect: Effect) -> list[str]:
    if count := len(effect.unlabelled):
        return [f"{count:,} label(s) are unknown in every row, so they are not evaluated."]
    if (count := effect.final.ruled_out) and effect.final.answers:
        return [
            f"{count:,} answer(s) are wrong at a confidence of 100%, or right at 0%. Each one adds "
            "69 nats to the summed log loss (NLL)."
        ]
    if count := effect.final.ruled_out:
        return [
            f"In {count:,} row(s), the model gives the true class a probability of 0. Each such "
            "row adds 69 nats to the summed log loss (NLL). If the scores are rounded or are "
            "predicted labels, export the full probabilities instead."
        ]
    return []


def _advice(effect: Effect) -> str | None:
    """Return the most important next step, or None if nothing needs to be done."""
    found, risk = effect.final.diagnosis, effect.final.risk
    if effect.fitted_on:
        return "Evaluate the calibrator on rows that it was not fitted on."
    if effect.final.forecast:
        return advise_on_forecasts(effect)
    if effect.final.answers and (advice := _advise_on_answers(effect)):
        return advice
    if found.has_one_label and found.faults:
        return "Every row has the same label. Check that no rows of the other classes are missing."
    if risk and risk.auc and risk.auc.low > 0.9 and risk.auc.value == 1:
        return "The scores separate the classes perfectly. Check that no labels leaked into them."
    if found.status == "uninformative":
        return (
            "No calibrator can fix uninformative scores. Check that the scores and the labels "
            "belong to the same rows."
        )
    if risk and found.faults and effect.sampling and abs(risk.rate.value - 0.5) < 1e-4:
        return "If the weights were made to balance the classes for training, leave them out."
    if found.is_reversed:
        return "Check which class each column of scores belongs to."
    if effect.change and effect.change["nll"].low > 0:
        return "Use the uncalibrated scores, or fit the calibrator again on rows like these."
    faults = [fault for each in effect.segments for fault in each.final.diagnosis.faults]
    directions = {fault.observed > fault.expected for fault in faults if fault.kind == "total"}
    stands_out = any(_stands_out(each, effect) for each in _faulty(effect.segments))
    if len(directions) == 2 or stands_out or (faults and not found.faults):
        return _advise_features(effect)
    if found.faults and effect.after:
        return "Fit the calibrator again on more rows, or on rows that are more like these."
    if found.faults and effect.is_left_raw:
        return "No calibrator clearly helped on the validation rows. Try again with more of them."
    if found.faults and effect.final.answers:
        return f"Fit a calibrator before you rely on the confidence (calibayes fit).{_hint(effect)}"
    if found.faults:
        return "Before you use the scores as probabilities, fit a calibrator (calibayes fit)."
    worst = effect.labels[0] if effect.labels else effect
    return _ask_for_more_rows(worst.final) if found.status == "hard to judge" else None


def _advise_on_answers(effect: Effect) -> str | None:
    """Return the next step where that for answers differs from the one for a classifier."""
    found = effect.final.diagnosis
    if found.has_one_label:
        return "Check that the file has both the right and the wrong answers."
    if found.status == "uninformative":
        return (
            "No calibrator can make this confidence rank the answers. Try another signal, or "
            "combine several with the subject (calibayes fit --features)."
        )
    if found.is_reversed:
        return (
            "Check that the labels mark the right answers. If a higher number means less sure, as "
            "with an entropy or a perplexity, negate the numbers."
        )
    if not effect.final.states_probabilities:
        return (
            "To turn the ratings into probabilities of being right, fit a calibrator (calibayes "
            f"fit).{_hint(effect)}"
        )
    return None


def _hint(effect: Effect) -> str:
    """Return a sentence that suggests features if a confidence ranks the answers poorly."""
    if effect.final.diagnosis.skill.value >= _WEAK_AUC or effect.unsearched:
        return ""
    return " To automate more answers, give it further signals or the subject (--features)."


def _stands_out(segment: Segment, effect: Effect) -> bool:
    """Return whether a segment's miscalibration differs from that of all rows."""
    if segment.conditions or not (segment.ratios and effect.ratios) or segment.ratios.name:
        return bool(segment.conditions)
    own, whole = segment.ratios.values[-1], effect.ratios.values[-1]
    return bool(own and whole and (own.low > whole.high or own.high < whole.low))


def _advise_features(effect: Effect) -> str:
    """Return the advice to fit a calibrator on the columns of the miscalibrated segments."""
    wrong = [name for each in _faulty(effect.segments) for name in each.columns]
    if effect.features and set(wrong) <= set(effect.features):
        return (
            "The calibrator already uses the columns of these segments. Fit it again on more rows, "
            "or on rows that are more like these."
        )
    columns = shlex.quote(",".join(dict.fromkeys([*effect.features, *wrong])))
    return (
        "A calibrator of the scores alone cannot fix differences between segments. Fit one "
        f"that also uses their columns (calibayes fit --features {columns}, or FeatureAware in "
        "Python)."
    )


def _ask_for_more_rows(measures: Assessment) -> str:
    found = measures.diagnosis
    rarer = max(min(each, found.rows - each) for each in (found.observed, found.expected))
    if found.effect != 1:
        return (
            "The tests neither confirm nor rule out a miscalibration. Label more independent rows."
        )
    if rarer >= _MIN_OUTCOMES:
        return "The tests neither confirm nor rule out a miscalibration. Label more rows."
    needed = float(f"{found.rows * _MIN_OUTCOMES / max(rarer, 1):.2g}")
    in_total = f", which means about {needed:,.0f} rows in total" if rarer >= 1 else ""
    what = "rows of each outcome" if measures.risk else "wrong predictions"
    what = "right and as many wrong answers" if measures.answers else what
    return f"Label more rows. A reliable verdict needs about {_MIN_OUTCOMES} {what}{in_total}."
