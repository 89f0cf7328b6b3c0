"""`calibayes.evaluate`, and the evaluation code that it shares with the `evaluate` command."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from calibayes.data.arrays import Declared
from calibayes.data.class_names import usual_event
from calibayes.data.confidence import Confidence
from calibayes.data.containers import ArrayLike, is_one_column, per_row
from calibayes.data.flattening import flattened
from calibayes.data.forecasts import FORECAST, Forecast, as_forecast
from calibayes.data.multilabel import is_label_matrix
from calibayes.data.rows import Rows
from calibayes.data.tasks import CLASSES, MULTI_LABEL
from calibayes.data.training_rows import refuse_training_rows
from calibayes.errors import InputError, suggest
from calibayes.metrics.effect import Effect
from calibayes.metrics.groups import BINS
from calibayes.metrics.rows import changed
from calibayes.metrics.segments import checked_segments
from calibayes.model.model import Model
from calibayes.report.evaluation_json import effect_as_json
from calibayes.report.learned import add_learned
from calibayes.report.verdict import verdict
from calibayes.settings import Count, Settings, validate
from calibayes.storage.atomic import write_text


class _Options(Settings):
    scores: Declared
    bins: Annotated[Count, Field(le=1000)]


class EvaluationReport:
    """The result of `calibayes.evaluate`. A notebook displays it as an HTML page with diagrams.

    Attributes
    ----------
    status : {"calibrated", "miscalibrated", "uninformative", "hard to judge"}
        The status of all rows together, after calibration if a model was given. For multi-label
        rows, this is the status of the worst label, or "miscalibrated" if the labels together are.
        Ratings that are informative have a fifth status, "ranking only", and point predictions
        have the status "no spread".
    verdict : str
        A few sentences that say what is wrong, how large the problem is, and what to do next.
    """

    def __init__(
        self, effect: Effect, about: str, title: str = "Calibration", failures: Sequence[str] = ()
    ) -> None:
        self._effect, self._about, self._title, self._failures = effect, about, title, failures
        self.status, self.verdict = effect.status, " ".join(verdict(effect))

    def to_dict(self) -> dict[str, Any]:
        """Return the report as a dict, with the keys that `calibayes evaluate --json` prints."""
        return effect_as_json(self._effect)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write the report as a single HTML file, which needs no network and no script.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        write_text(Path(path).expanduser(), self._page(is_whole=True))

    def __repr__(self) -> str:
        return "\n".join(verdict(self._effect))

    def _repr_html_(self) -> str:
        return self._page(is_whole=False)

    def _page(self, is_whole: bool) -> str:
        from calibayes.report.page import render_page  # matplotlib is slow to import

        content = self._title, self._about, self._effect
        return render_page(*content, is_whole=is_whole, failures=self._failures)


def evaluate(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    by: Mapping[str, ArrayLike] | None = None,
    features: ArrayLike = None,
    model: Any = None,
    scores: Declared | None = None,
    classes: ArrayLike = None,
    event: object = None,
    bins: int = BINS,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    held_out: bool = False,
) -> EvaluationReport:
    """Test whether a classifier's scores can be trusted as probabilities, or test forecasts.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,), or Forecast
        The classifier's scores. A single column is the score of the second of two classes. The
        scores of tokens and pixels may have more leading axes, as in a calibrator's `fit`. With
        `scores="confidence"`, each answer's confidence, or a calibrator's `predict_proba` of it.
    labels : array-like of shape (n,) or (n, C)
        The true classes, as column numbers or as class names. A matrix of 1, 0 and NaN (unknown)
        marks multi-label data, in which each label also gets its own verdict. For confidences,
        whether each answer was right. For a `Forecast`, the outcomes.
    by : dict or data frame of columns of shape (n,), optional
        Columns that split the rows into segments. Each distinct value of each column is a segment,
        and gets its own verdict. The tests are corrected for the number of segments.
    features : dict or data frame of columns of shape (n,), optional
        Other numeric and categorical columns, including any that `model` needs. Their categories,
        ranges and pairs are searched for the most miscalibrated segments. For calibrated scores,
        the search reports a segment in at most 4% of samples.
    model : fitted calibrator, optional
        A calibrator that was fitted on other rows. The report then compares the scores before and
        after calibration, and checks the model's prediction sets, accepted rows and costs.
    scores : "logits", "probabilities" or "confidence", optional
        The kind of scores in `probs`. By default, the kind that `model` was fitted on, or
        "probabilities" if there is no model. A confidence is a probability, a percentage, a
        log-probability or a rating. Its report opens with how many answers can be automated.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the classes of `model`.
    event : class name, optional
        With two classes, the positive class, whose probability the report describes. The default
        is the class that a single column scores, or else a class named like "yes", or else a named
        class that is rare, or else the second class.
    bins : int, default=15
        The number of bins for the expected calibration error (ECE).
    sample_weight : array-like of shape (n,), optional
        How much each row matters, such as a survey weight, or 10 for a class of which a tenth was
        kept. Whole numbers count rows only in a table that lists each score with several labels.
    groups : array-like of shape (n,), optional
        The patient, user or other unit that each row belongs to. Intervals and tests allow for any
        dependence within a group. Without groups, duplicated rows and serial dependence in the
        order of the rows are detected.
    times : array-like of shape (n,), optional
        Each row's date, time or number in a sequence. Intervals and tests allow for dependence
        between rows that are close in time, and the report shows calibration over time.
    held_out : bool, default=False
        Confirm that the classifier was not trained on these rows. Otherwise, scores that look
        like those of its training rows are refused.

    Returns
    -------
    EvaluationReport
        The report, with the attributes `status` and `verdict` and the methods `to_dict` and
        `to_html`.

    Examples
    --------
    >>> import calibayes as cb
    >>> risks = [0.01] * 2000 + [0.05] * 2000
    >>> found = cb.evaluate(risks, [1] * 40 + [0] * 1960 + [1] * 200 + [0] * 1800)
    >>> found.status, round(found.to_dict()["risk"]["ratio"]["value"], 1)
    ('miscalibrated', 2.0)
    """
    fitted = None if model is None else _checked_model(model, scores, classes)
    if scores == "forecast" or isinstance(probs, Forecast) or (fitted and fitted.task.is_forecast):
        probs, scores = as_forecast(probs), "forecast"
    flat = fitted.input.flattened(probs, labels) if fitted else flattened(probs, labels, classes)
    probs, labels, layout = flat
    task = FORECAST if scores == "forecast" else MULTI_LABEL if is_label_matrix(labels) else CLASSES
    if fitted and task == MULTI_LABEL != fitted.task:
        raise InputError("The labels are multi-label, but the model expects one class per row.")
    is_one_score = task == CLASSES and scores != "confidence" and is_one_column(probs)
    if is_one_score and model is None and classes is None and isinstance(event, str):
        others = set(per_row(labels, "labels").tolist()) - {event}
        classes = [*others, event] if len(others) == 1 and isinstance(min(others), str) else None
    options = validate(_Options, {"scores": scores or "probabilities", "bins": bins}, "")
    with layout.locating():
        if fitted is None:
            rows = Rows.checked(probs, labels, kind=options.scores, classes=classes, task=task)
        else:
            rows = fitted.input.rows(probs, labels)
    if event is None and is_one_score and rows.task == CLASSES:
        event = rows.classes.item(1)
    rows = replace(rows, segments=checked_segments(layout.columns(by, "by"), len(rows)))
    rows = flat.sampled(lambda *_: rows, sample_weight, groups, times, features=features)
    refuse_training_rows(rows, held_out)
    effect = evaluate_rows(rows, fitted, event, options.bins)
    return EvaluationReport(effect, describe_rows(effect, type(model).__name__ if fitted else None))


def evaluate_rows(rows: Rows, model: Model | None, event: object, bins: int) -> Effect:
    """Evaluate the rows and each of their segments, before and after calibration by `model`."""
    after = changed(rows, model.calibrate) if model else None
    effect = Effect.of(rows, after, bins, event=(column := _event_column(rows, event)))
    if isinstance(rows.task, Confidence):
        from calibayes.decisions.automation import measure_automation  # This imports scikit-learn.

        effect.automation = measure_automation(rows, after.take(slice(None)) if after else None)
    if model:
        from calibayes.decisions.checking import check_decisions  # scipy.stats is slow to import

        effect.decisions = check_decisions(model, rows)
        effect.fitted_on = model.share_fitted_on(rows)
        add_learned(effect, model, column)
    return effect


def describe_rows(effect: Effect, model: str | None) -> str:
    """Return a report's subtitle, which gives the size of the data and the name of any model."""
    what = "labels" if effect.labels else "classes"
    how = f"before and after calibration with {model}" if model else "without a calibrator"
    if forecast := effect.before.forecast:
        return f"{effect.rows:,} forecasts with {forecast.description}, {how}."
    if effect.scale:
        return f"{effect.rows:,} answers with confidences on the {effect.scale} scale, {how}."
    return f"{effect.rows:,} rows with {effect.classes:,} {what}, {how}."


def _checked_model(given: object, kind: Declared | None, classes: ArrayLike) -> Model:
    """Return a calibrator's fitted model, after checking its score kind and classes."""
    from calibayes.calibrators.estimator import model_of  # scikit-learn is slow to import

    return model_of(given, "model", kind, classes)


def _event_column(rows: Rows, event: object) -> int:
    """Return the column of the positive class, which `event` names unless it is None."""
    if rows.task != CLASSES or len(rows.classes) != 2:
        if event is not None:
            raise InputError(
                "The event must be one of two classes. It cannot be chosen for multi-label rows, "
                "for more than two classes, for answers with a confidence, or for forecasts."
            )
        return 1
    if event is None:
        return usual_event(rows.classes, rows.labels)
    names = rows.classes.tolist()
    for column, name in enumerate(names):
        if name == event or str(name) == str(event):
            return column
    raise InputError(f"The event {event!r} is not a class. {suggest(event, map(str, names))}")
