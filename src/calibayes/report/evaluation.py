"""`calibayes.evaluate`, whose report the command prints too."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from calibayes.data.arrays import ScoreKind
from calibayes.data.class_names import usual_event
from calibayes.data.containers import ArrayLike, as_table, is_one_column, per_row, to_numpy
from calibayes.data.rows import Rows
from calibayes.data.tasks import CLASSES, MULTI_LABEL
from calibayes.errors import InputError, suggest
from calibayes.metrics.effect import Effect
from calibayes.metrics.groups import BINS
from calibayes.metrics.rows import AnyPredictions, changed
from calibayes.metrics.segments import SegmentColumns, checked_segments
from calibayes.report import evaluation_tables as tables
from calibayes.report.decisions import decisions_table
from calibayes.report.evaluation_json import effect_as_json
from calibayes.report.findings import Report
from calibayes.report.tables import print_sentences
from calibayes.report.verdict import verdict
from calibayes.settings import Count, Settings, validate

if TYPE_CHECKING:
    from calibayes.model.model import Model

_SEGMENTS_TO_PRINT = 20


class _Options(Settings):
    scores: ScoreKind
    bins: Annotated[Count, Field(le=1000)]


class EvaluationReport(Report):
    """What `calibayes.evaluate` found. A notebook shows it as a page.

    Attributes
    ----------
    status : "calibrated", "miscalibrated", "uninformative" or "hard to judge"
        Of all the rows together and, with a model, after it.
    verdict : str
        What is wrong, how large that is, and what to do next.
    """

    def __init__(self, effect: Effect, about: str, title: str = "Calibration") -> None:
        self._effect, self._about, self._title = effect, about, title
        super().__init__(effect.status, verdict(effect))

    def to_dict(self) -> dict[str, Any]:
        """What `calibayes evaluate --json` prints."""
        return effect_as_json(self._effect)

    def _print(self) -> None:
        _print_evaluation(self._effect, self._about)

    def _page(self, is_whole: bool) -> str:
        from calibayes.report.page import render_page  # matplotlib takes a second to import

        return render_page(self._title, self._about, self._effect, is_whole=is_whole)


def evaluate(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    by: Mapping[str, ArrayLike] | None = None,
    model: Any = None,
    scores: ScoreKind | None = None,
    classes: ArrayLike = None,
    event: object = None,
    bins: int = BINS,
) -> Report:
    """Say whether a classifier's scores can be trusted as probabilities.

    Parameters
    ----------
    probs : array of shape (n, C), or (n,) for the second of two classes
    labels : array of shape (n,)
        Or (n, C) for several labels a row, as `MultiLabel` takes them. Each then gets a verdict.
    by : dict or data frame of (n,) columns, optional
        Each value of each column is a segment, and gets a verdict of its own.
    model : calibrator, optional
        One that was fitted on other rows. The report compares the scores before and after it,
        and checks the promises of a `PredictionSets` or an `AutoAccept`.
    scores : "logits" or "probabilities"
        What `probs` holds. By default probabilities, or what the model takes.
    classes : sequence, optional
        The names of the columns, in order. By default the model's.
    event : optional
        With two classes, the one that the report is about. By default that of a lone column,
        or "yes" or the like, or a named class that is rare, or else the second.
    bins : int
        For the ECE.

    Returns
    -------
    report
        It has `status`, `verdict`, `to_dict()` and `to_html(path)`.

    Examples
    --------
    >>> import calibayes as cb
    >>> risks = [0.01] * 2000 + [0.05] * 2000
    >>> found = cb.evaluate(risks, [1] * 40 + [0] * 1960 + [1] * 200 + [0] * 1800)
    >>> found.status, round(found.to_dict()["risk"]["ratio"]["value"], 1)
    ('miscalibrated', 2.0)
    """
    probs, labels = as_table(probs), as_table(labels)
    task = MULTI_LABEL if _is_several(labels) else CLASSES
    is_lone = is_one_column(probs)
    if is_lone and model is None and classes is None and isinstance(event, str):
        others = set(per_row(labels, "labels").tolist()) - {event}
        classes = [*others, event] if len(others) == 1 and isinstance(min(others), str) else None
    options = validate(_Options, {"scores": scores or "probabilities", "bins": bins}, "")
    fitted = None if model is None else _checked_model(model, scores, classes)
    if fitted is None:
        data = Rows.checked(probs, labels, kind=options.scores, classes=classes, task=task)
    elif task == MULTI_LABEL != fitted.task:
        raise InputError(
            "The labels are multi-label, but the model was fitted on one class per row."
        )
    else:
        data = fitted.input.rows(probs, labels)
    if event is None and is_lone and data.task.is_exclusive:
        event = data.classes.tolist()[1]
    effect = measure(data, fitted, checked_segments(by, len(data)), event, options.bins)
    return EvaluationReport(effect, describe_rows(effect, type(model).__name__ if fitted else None))


def measure(
    data: AnyPredictions, model: "Model | None", by: SegmentColumns, event: object, bins: int
) -> Effect:
    column = _event_column(data, event)
    if model is None:
        return Effect.of(data, None, bins, by, column)
    from calibayes.decisions.checking import check_decisions

    assert isinstance(data, Rows)
    effect = Effect.of(data, changed(data, model.calibrate), bins, by, column)
    effect.fitted_on, effect.decisions = model.share_fitted_on(data), check_decisions(model, data)
    return effect


def describe_rows(effect: Effect, model: str | None) -> str:
    what = "labels" if effect.labels else "classes"
    how = f"before and after {model}" if model else "as they are"
    return f"{effect.rows:,} rows of {effect.classes:,} {what}, {how}."


def _print_evaluation(effect: Effect, about: str) -> None:
    headline, *rest = verdict(effect)
    print_sentences([headline], "bold")
    print_sentences([*rest, "", about])
    if risk := tables.risk_table(effect):
        risk.print()
        print()
    tables.measures_table(effect).print()
    if risk:
        print_sentences([tables.BRIER_NOTE])
    if effect.decisions:
        print()
        decisions_table(effect.decisions).print()
    if effect.labels:
        tables.segments_table(effect.labels[:_SEGMENTS_TO_PRINT]).print()
    if effect.segments:
        print()
        tables.segments_table(effect.segments[:_SEGMENTS_TO_PRINT]).print()
    if (more := len(effect.segments) - _SEGMENTS_TO_PRINT) > 0:
        print(f"The worst come first. The JSON and the HTML report have the other {more:,}.")


def _is_several(labels: ArrayLike) -> bool:
    first = labels[:1] if isinstance(labels, list | tuple) else labels
    return len(shape := to_numpy(first).shape) == 2 and shape[1] > 1


def _checked_model(estimator: object, scores: ScoreKind | None, classes: ArrayLike) -> "Model":
    from calibayes.calibrators.estimator import model_of

    model = model_of(estimator, "model")
    if scores not in (None, model.input.kind):
        raise InputError(f"The model takes {model.input.kind}, not {scores}.")
    if classes is not None and not np.array_equal(classes, model.classes):
        raise InputError("With a model, the classes are its own. Leave `classes` out.")
    return model


def _event_column(data: AnyPredictions, event: object) -> int:
    if isinstance(data, Rows) and not data.task.is_exclusive:
        if event is not None:
            raise InputError(
                "With multi-label rows every label is an event, so none can be chosen."
            )
        return 1
    if event is None:
        return usual_event(data.classes, data.labels)
    if not isinstance(data, Rows) or len(data.classes) != 2:
        raise InputError(f"An event is one of two classes, and there are {len(data.classes):,}.")
    names = data.classes.tolist()
    for column, name in enumerate(names):
        if name == event or str(name) == str(event):
            return column
    raise InputError(f"The event {event!r} is no class. {suggest(event, map(str, names))}")
