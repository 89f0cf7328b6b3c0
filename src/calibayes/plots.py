"""The report's figures, for a matplotlib axis of your own.

Each takes `probs` and `labels` as `calibayes.metrics` does, draws on `ax` (by default the current
axis) and returns it.
"""

from matplotlib.axes import Axes

from calibayes.data.containers import ArrayLike
from calibayes.errors import InputError
from calibayes.metrics.events import Events
from calibayes.metrics.groups import Groups, Thresholds
from calibayes.metrics.risk import RiskCurve
from calibayes.metrics.rows import Scored
from calibayes.metrics.scores import checked_probs
from calibayes.report import diagrams, risk_diagram

__all__ = [
    "accuracy_by_threshold",
    "confidence_histogram",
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
    classes: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """Draw the bins of `metrics.ece`, with a 95% band. Below the line, probabilities are too high.

    With two classes it shows the second class's rate against its probability. With more, it shows
    accuracy against confidence.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calibayes import plots
    >>> figure = Figure()
    >>> _ = plots.reliability([0.9, 0.8, 0.6, 0.3], [1, 1, 0, 0], ax=figure.add_subplot())
    >>> figure.savefig("reliability.png")
    """
    groups = Groups.by_confidence(_rows(probs, labels, classes).calibration, bins)
    diagrams.draw_reliability(ax := _axis(ax), groups, color)
    return ax


def risk_curve(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    classes: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """For two classes: the second's rate against its probability, smoothed, with a 95% band.

    Where either class is rare, the axes are in log-odds. Below the line, the risks are too high.
    """
    data = checked_probs(probs, labels, classes)
    if len(data.classes) != 2:
        raise InputError(f"risk_curve is for two classes, not {len(data.classes)}.")
    curve = RiskCurve.of(Events.of_class(data, 1))
    risk_diagram.draw_curve(ax := _axis(ax), curve, risk_diagram.limits_of([curve]), color)
    return ax


def confidence_histogram(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    bins: int = 15,
    classes: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """The share of rows in each bin of `reliability`."""
    groups = Groups.by_confidence(_rows(probs, labels, classes).calibration, bins)
    diagrams.draw_histogram(ax := _axis(ax), groups, bins, color)
    return ax


def accuracy_by_threshold(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    label: str = "",
    classes: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """The accuracy and the share of the rows that reach each confidence. `label` names the pair."""
    curve = Thresholds.of(_rows(probs, labels, classes).forecasts)
    diagrams.draw_thresholds(ax := _axis(ax), curve, color, label)
    return ax


def worst_classes(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    count: int = 10,
    classes: ArrayLike = None,
    color: str = diagrams.AFTER,
) -> Axes:
    """The predicted classes whose confidence lies furthest outside their accuracy's interval."""
    groups = Groups.worst_classes(_rows(probs, labels, classes), count)
    diagrams.draw_classes(ax := _axis(ax), groups, color)
    return ax


def _rows(probs: ArrayLike, labels: ArrayLike, classes: ArrayLike) -> Scored:
    return Scored.of(checked_probs(probs, labels, classes))


def _axis(given: Axes | None) -> Axes:
    if given is not None:
        return given
    from matplotlib import pyplot  # which chooses a backend, so only when it is needed

    return pyplot.gca()
