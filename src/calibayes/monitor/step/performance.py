"""The served model's performance figures, which a monitor check reports but never alarms on.

The performance on labelled rows is measured. The performance on new rows is estimated: if a row's
probability p is right, the row counts as p events and 1 - p non-events. That gives an expected
confusion matrix and ROC curve, as in NannyML's confidence-based performance estimation (CBPE).
"""

import numpy as np
from scipy.special import ndtri

from calibayes.data.arrays import Floats, Indices
from calibayes.data.class_names import usual_event
from calibayes.data.quantiles import crps
from calibayes.data.sampling import Sampling
from calibayes.data.tasks import Task
from calibayes.metrics.discrimination import auc_and_precision
from calibayes.metrics.events import Events
from calibayes.model.model import Model
from calibayes.monitor.step.alarms import AUC_SCALE
from calibayes.monitor.step.baseline import Context
from calibayes.monitor.step.findings import Report
from calibayes.monitor.step.forecasts import interval
from calibayes.monitor.step.labelled import MIN_ROWS, LabelledRows, count_known, subsample
from calibayes.monitor.step.skill import events_of

_HIGHER_CRPS = 1.25  # A CRPS is mentioned if it exceeds that of the reference by this factor.
_MAX_ROWS = 1000  # This many rows estimate the accuracy. The estimates for a rare event use all.
_ASSUMPTION = (
    "This assumes that the probabilities are still right, so that 30% still means 30 times in 100; "
    "if that has changed, the model may be doing much worse, and only labels can show it."
)


def describe_labelled(context: Context, rows: LabelledRows, found: Report) -> None:
    """Report how well the served probabilities did on rows whose labels are newly in use."""
    (_describe_forecasts if context.has_forecasts else _describe_loss)(context, rows, found)
    if not rows.is_plain:
        text = f"Those rows are weighted or dependent, and are worth {rows.size:,.0f} rows."
        found.add(text, effective_rows=rows.size)
    if not context.has_two_classes:
        return
    sampling = Sampling(rows.weights, are_counts=False)
    events = events_of(rows.served, rows.labels, event := _event_column(context), sampling)
    observed, expected = events.observed, float(rows.weights @ events.probs)
    auc, unit = auc_and_precision(events)[0], "" if (rows.weights == 1).all() else "By weight, "
    found.add(
        f"{unit}{observed:,.0f} of those rows had {context.name_of(event)}, where the model "
        f"expected {expected:,.0f}.{f' The AUC is {auc.value:.2f}, {AUC_SCALE}.' if auc else ''}",
        observed_events=observed,
        expected_events=expected,
        event_rate=observed / sampling.total,
        observed_over_expected=observed / expected,
        **({"auc": auc.value} if auc else {}),
    )


def _describe_loss(context: Context, rows: LabelledRows, found: Report) -> None:
    baseline, limit = context.baseline, context.loss_limit
    loss = rows.mean(baseline.row_losses(rows.served, rows.labels))
    is_right = _predictions(context.calibrator.task, rows.served)[0] == rows.labels
    accuracy = (rows.weights @ is_right).sum() / count_known(rows.labels, rows.weights).sum()
    unit = "" if context.calibrator.task.is_exclusive else "the known labels of "
    found.add(
        f"The model was right in {accuracy:.1%} of {unit}{len(rows):,} newly labelled rows. The "
        f"loss of its probabilities was {loss:.3f}, where lower is better: {baseline.loss:.3f} is "
        f"usual, and a loss that stays above {limit:.3f} raises an alarm.",
        accuracy=accuracy,
        loss=loss,
        baseline_loss=baseline.loss,
        loss_limit=limit,
    )


def _describe_forecasts(context: Context, rows: LabelledRows, found: Report) -> None:
    """Report the coverage and the CRPS. A guarantee later replaces `coverage` and `width`."""
    coverage, limit = 1 - rows.mean(rows.events[1]), 1 - context.loss_limit
    both = rows.served, context.calibrator.task.probabilities(rows.logits)
    own, raw = (rows.mean(crps(each, rows.labels)) for each in both)
    found.add(
        f"The central 95% intervals covered {coverage:.1%} of {len(rows):,} new outcomes, and a "
        f"coverage that stays below {limit:.1%} raises an alarm. The CRPS, where lower is better, "
        f"was {own:.4g} with the calibration and {raw:.4g} without it.",
        coverage=coverage,
        width=rows.mean(np.ptp(interval(rows.served), axis=0)),
        coverage_95=coverage,
        coverage_95_limit=limit,
        crps=own,
        raw_crps=raw,
    )


def still_covers(context: Context, rows: LabelledRows, found: Report) -> bool:
    """Return whether the rows since a change show that the coverage is within its limit."""
    coverage, limit = 1 - rows.mean(rows.events[1]), 1 - context.loss_limit
    deviations = -ndtri(context.settings.false_alarms)
    margin = deviations * np.sqrt(limit * (1 - limit) / rows.loss_counts.sum())
    found.add(
        f"Since the change, the central 95% intervals have covered {coverage:.1%} of {len(rows):,} "
        f"outcomes. It takes {min(1, limit + margin):.1%} to show a coverage above the limit."
    )
    if coverage <= limit + margin or found.finding:  # Held-back outcomes may contradict these.
        return False
    found.finding = (
        f"The forecasts have changed, but their central 95% intervals still cover over {limit:.1%}"
    )
    own, usual = rows.mean(losses := crps(rows.served, rows.labels)), context.baseline.crps
    error = np.sqrt(rows.mean((losses - own) ** 2) / rows.size)
    if usual and own - deviations * error > _HIGHER_CRPS * usual:
        found.finding += f", although their CRPS has risen from {usual:.4g} to {own:.4g}"
    return True


def estimate_performance(
    context: Context, champion: Model, logits: Floats, plain: Floats, weights: Floats
) -> Report:
    """Estimate the accuracy of new rows, and for two classes also the AUC, precision and recall.

    The rows must be in a random order, and `plain` holds their unrepaired probabilities.
    """
    found, rows = Report(), slice(None if context.has_two_classes else _MAX_ROWS)
    if len(logits) < MIN_ROWS or context.has_forecasts:
        return found
    if response := context.baseline.response:
        sample, _ = subsample(logits[:_MAX_ROWS], weights[:_MAX_ROWS], 1)
        _, finding = response.correct(sample, context.calibrator.predict(sample), hedged=False)
        value, low, high = finding.accuracy
        found.add(
            f"Without labels, the new rows' accuracy is estimated at {value:.1%}, and is very "
            f"likely between {low:.0%} and {high:.0%}."
            if finding.is_familiar
            else "The new rows are unlike any that the calibrator was fitted on, so their accuracy "
            "cannot be estimated without labels.",
            estimated_accuracy=value,
            estimated_accuracy_low=low,
            estimated_accuracy_high=high,
        )
        if not context.has_two_classes:
            return found
    probs = champion.finish(plain[rows], logits[rows])
    if not response:
        accuracy = np.average(_predictions(champion.task, probs)[1], 0, weights[rows]).mean()
        text = f"Without labels, the new rows' accuracy is estimated at {accuracy:.1%}."
        found.add(text, estimated_accuracy=accuracy)
    if context.has_two_classes:
        if not context.has_answers:  # Every answer is given, so no row is flagged.
            _estimate_precision(context, probs, weights, found)
        _estimate_auc(probs[:, _event_column(context)], weights, found)
    found.add(_ASSUMPTION)
    return found


def _predictions(task: Task, probs: Floats) -> tuple[Indices, Floats]:
    """Return the prediction for each row or label, and the probability that it is right."""
    if task.is_exclusive:
        return task.top_class(probs)
    return (probs > 0.5).astype(np.int64), np.maximum(probs, 1 - probs)


def _estimate_precision(context: Context, probs: Floats, weights: Floats, found: Report) -> None:
    """Estimate the precision and recall of predicting the more probable of two classes."""
    name, chances = context.name_of(event := _event_column(context)), probs[:, event]
    if len(flagged := np.flatnonzero(probs.argmax(axis=1) == event)):
        hits = float(weights[flagged] @ chances[flagged])
        precision, recall = hits / weights[flagged].sum(), hits / float(weights @ chances)
        found.add(
            f"The model predicts {name} for the {len(flagged):,} new row(s) where its probability "
            f"is above 50%. An estimated {precision:.0%} of those predictions are right "
            f"(precision), and they find {recall:.0%} of the rows of that class (recall).",
            estimated_precision=precision,
            estimated_recall=recall,
        )
    else:
        found.add(
            f"The model predicts {name} for no new row, because its probability is never above "
            f"50%. About {weights @ chances / weights.mean():,.1f} of the rows are expected to be "
            "of that class, and the predictions find none of them.",
            estimated_recall=0,
        )


def _estimate_auc(chances: Floats, weights: Floats, found: Report) -> None:
    """Estimate the AUC from the event's probabilities alone."""
    # The AUC depends only on the order of the scores, so the scores need not be log-odds.
    if auc := auc_and_precision(Events(chances, chances, Sampling(weights)))[0]:
        found.add(f"The estimated AUC is {auc.value:.3f}, {AUC_SCALE}.", estimated_auc=auc.value)


def _event_column(context: Context) -> int:
    """Return the column of the positive class, such as fraud, in a two-class model."""
    return usual_event(context.calibrator.classes, np.array([context.baseline.skill.commonest]))
