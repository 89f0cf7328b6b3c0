"""The figures of the HTML report, as functions that draw on your own matplotlib axes.

Each function takes `probs` and `labels` in the same forms as the functions in `calibayes.metrics`.
"""

from matplotlib.axes import Axes

from calibayes.data.containers import ArrayLike
from calibayes.errors import InputError
from calibayes.metrics.automation import Automation
from calibayes.metrics.events import Events
from calibayes.metrics.groups import Groups, Thresholds
from calibayes.metrics.risk import RiskCurve
from calibayes.metrics.rows import Scored
from calibayes.metrics.scores import Stated, sampled_probs
from calibayes.report import diagrams

__all__ = [
    "accuracy_by_threshold",
    "confidence_histogram",
    "error_curve",
    "reliability",
    "risk_curve",
    "worst_classes",
]


def reliability(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    bins: int = 15,
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """Draw a reliability diagram from the bins of `metrics.ece`, with a 95% confidence band.

    With two classes, the diagram shows the observed rate of the second class against its predicted
    probability. With more classes, it shows accuracy against confidence. Where the curve is below
    the diagonal, the predicted probabilities are too high.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, the current axes of pyplot.
    bins : int, default=15
        The number of probability bins.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.
    color : str, optional
        The matplotlib colour of the plotted data.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calibayes import plots
    >>> figure = Figure()
    >>> _ = plots.reliability([0.9, 0.8, 0.6, 0.3], [1, 1, 0, 0], ax=figure.add_subplot())
    >>> figure.savefig("reliability.png")
    """
    found = Groups.by_confidence(
        _rows(probs, labels, classes, sample_weight, groups, times, scores=scores).calibration, bins
    )
    diagrams.draw_reliability(ax := _axis(ax), found, color)
    return ax


def risk_curve(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """Draw a smoothed calibration curve for two classes, with a 95% confidence band.

    The curve shows the observed rate of the second class against its predicted probability. Where
    the curve is below the diagonal, the predicted probabilities are too high. If either class is
    rare, both axes have a log-odds scale.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, the current axes of pyplot.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.
    color : str, optional
        The matplotlib colour of the plotted data.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    data = sampled_probs(probs, labels, classes, sample_weight, groups, times)
    if len(data.classes) != 2:
        raise InputError(f"risk_curve needs two classes, but there are {len(data.classes)}.")
    curve = RiskCurve.of(Events.of(Scored.of(data)))
    diagrams.draw_risk_curve(ax := _axis(ax), curve, diagrams.limits_of([curve]), color)
    return ax


def confidence_histogram(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    bins: int = 15,
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """Draw the share of rows in each bin of the reliability diagram.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, the current axes of pyplot.
    bins : int, default=15
        The number of probability bins.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.
    color : str, optional
        The matplotlib colour of the plotted data.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    found = Groups.by_confidence(
        _rows(probs, labels, classes, sample_weight, groups, times, scores=scores).calibration, bins
    )
    diagrams.draw_histogram(ax := _axis(ax), found, bins, color)
    return ax


def accuracy_by_threshold(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    label: str = "",
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """Draw the accuracy and the share of the rows that reach each confidence threshold.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, the current axes of pyplot.
    label : str, optional
        The name of the model in the legend.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.
    color : str, optional
        The matplotlib colour of the plotted data.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    curve = Thresholds.of(
        _rows(probs, labels, classes, sample_weight, groups, times, scores=scores).forecasts
    )
    diagrams.draw_thresholds(ax := _axis(ax), curve, color, label)
    return ax


def error_curve(
    confidence: ArrayLike,
    correct: ArrayLike,
    *,
    ax: Axes | None = None,
    label: str = "",
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """Draw the error rate of the most confident answers against their share, with a 95% band.

    This is also called the risk-coverage curve. Answers of equal confidence cannot be separated, so
    a dotted line joins the points between which no threshold lies.

    Parameters
    ----------
    confidence : array-like of shape (n,) or (n, 2)
        Any number where higher means surer, or the result of a calibrator's `predict_proba`.
    correct : array-like of shape (n,)
        Whether each answer was right.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, the current axes of pyplot.
    label : str, optional
        The name of the curve in the legend.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.
    color : str, optional
        The matplotlib colour of the plotted data.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    given = confidence, correct, None, sample_weight, groups, times
    found = Automation.observed_in(sampled_probs(*given, scores="confidence", takes_ratings=True))
    diagrams.draw_errors(ax := _axis(ax), found.curve, color, label)
    return ax


def worst_classes(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    count: int = 10,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """Draw the mean confidence and the accuracy of the most miscalibrated predicted classes.

    The classes are sorted by how far their mean confidence lies outside the 95% confidence interval
    of their accuracy.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, the current axes of pyplot.
    count : int, default=10
        The number of classes to show.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.
    color : str, optional
        The matplotlib colour of the plotted data.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    found = Groups.worst_classes(_rows(probs, labels, classes, sample_weight, groups, times), count)
    diagrams.draw_classes(ax := _axis(ax), found, color)
    return ax


def _rows(
    probs: ArrayLike,
    labels: ArrayLike,
    classes: ArrayLike,
    *sampling: ArrayLike,
    scores: Stated = "probabilities",
) -> Scored:
    return Scored.of(sampled_probs(probs, labels, classes, *sampling, scores=scores))


def _axis(given: Axes | None) -> Axes:
    if given is not None:
        return given
    from matplotlib import pyplot  # Importing pyplot selects a backend, so it is deferred.

    return pyplot.gca()
