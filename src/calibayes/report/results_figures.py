"""The figures that show the results of a pipeline run."""

from collections import defaultdict
from collections.abc import Iterator

from matplotlib.figure import Figure

from calibayes.report import diagrams, figures
from calibayes.report.tables import format_measure
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.records import Curves, Record, Results

_MAX_LINES = 12


def all_figures(dataset: str, results: Results, history: Curves) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each plot for which a pipeline run's results have data.

    `history` holds the training curves of the data set's first network, and may be empty.
    """
    if results.has_forecasts:
        yield "pit", _pit_histograms(dataset, results)
        return
    yield "reliability", _reliability(dataset, results)
    if 0 < len(sweeps := _beta_sweeps(results)) <= _MAX_LINES:
        yield "beta", _against_beta(dataset, results, sweeps)
    if chosen := [record for record in results.succeeded if record.selection]:
        best = sorted(chosen, key=lambda record: record.holdout["nll"])[:_MAX_LINES]
        yield "k", _against_k(dataset, [record for record in chosen if record in best])
    if history:
        yield "training", _training(dataset, history)


def _reliability(dataset: str, results: Results) -> Figure:
    leaders = results.leaders()
    shown = [record for record in results.succeeded if record is leaders[record.grid]]
    title = f"{dataset}: reliability on test rows, with 95% bands"
    figure, axes = figures.panels(len(shown), title)
    for axis, record in zip(axes, shown, strict=True):
        assert record.reliability
        diagrams.draw_reliability(axis, record.reliability)
        measures = f"ECE {record.test['ece']:.2%}, NLL {record.test['nll']:.4f}"
        axis.set_title(f"{record.name}\n{measures}", fontsize="medium", pad=14)
    return figure


def _pit_histograms(dataset: str, results: Results) -> Figure:
    assert results.effect  # the `evaluate` stage has run
    styles = (UNCALIBRATED, diagrams.BEFORE), (results.selected.name, diagrams.AFTER)
    shown = [
        (x, *y)
        for x, y in zip(results.effect.sides, styles, strict=False)
        if x.states_probabilities
    ]
    figure, axes = figures.panels(len(shown), f"{dataset}: PIT histogram of the test rows")
    for axis, (side, name, colour) in zip(axes, shown, strict=True):
        assert side.forecast
        diagrams.draw_pit(axis, side.forecast.levels, side.forecast.shares, colour)
        crps = format_measure("crps", side.metrics["crps"].value)
        axis.set_title(f"{name}\nCRPS {crps}", fontsize="medium")
    return figure


def _beta_sweeps(results: Results) -> dict[str, dict[float, Record]]:
    """Group the results of calibrators that differ only in beta, by their name without beta."""
    sweeps: dict[str, dict[float, Record]] = defaultdict(dict)
    for record in results.succeeded:
        if record.candidate and "beta" in record.candidate.settings:
            name = " ".join(word for word in record.name.split() if not word.startswith("beta="))
            sweeps[name][record.candidate.settings["beta"]] = record
    return {name: dict(sorted(sweep.items())) for name, sweep in sweeps.items() if len(sweep) > 1}


def _against_beta(dataset: str, results: Results, sweeps: dict[str, dict[float, Record]]) -> Figure:
    baselines = [
        record
        for grid, record in results.leaders().items()
        if grid == record.grid and record.method in (UNCALIBRATED, "temperature", "anchored")
    ]
    figure, axes = figures.panels(
        3, f"{dataset}: test results against beta, the weight of the divergence"
    )
    third = "brier" if results.has_answers else "accuracy"
    for axis, measure in zip(axes, ("ece", "nll", third), strict=True):
        lines = {
            name: (list(sweep), [record.test[measure] for record in sweep.values()])
            for name, sweep in sweeps.items()
        }
        figures.draw_lines(axis, measure, lines, {r.name: r.test[measure] for r in baselines})
        figures.log_x(axis, "beta", [beta for sweep in sweeps.values() for beta in sweep])
    figures.legend_below(figure)
    return figure


def _against_k(dataset: str, records: list[Record]) -> Figure:
    figure, axes = figures.panels(2, f"{dataset}: choosing K* (dots) on validation rows")
    for axis, measure in zip(axes, ("ece", "nll"), strict=True):
        lines = {r.name: (r.selection["samples"], r.selection[measure]) for r in records}
        figures.draw_lines(axis, measure, lines, marked={r.name: r.k for r in records if r.k})
        figures.log_x(axis, "K, the number of weight samples", records[0].selection["samples"])
    figures.legend_below(figure)
    return figure


def _training(dataset: str, history: Curves) -> Figure:
    figure, (loss, accuracy) = figures.panels(2, f"{dataset}: training the (first) network")
    epochs = history["epoch"]
    lines = {split: (epochs, history[f"{split}_nll"]) for split in ("validation", "train")}
    figures.draw_lines(loss, "nll", lines)
    loss.set_yscale("log")
    figures.draw_lines(accuracy, "accuracy", {"": (epochs, history["validation_accuracy"])})
    for axis in (loss, accuracy):
        figures.whole_x(axis, "Epoch")
    figures.legend_below(figure)
    return figure
