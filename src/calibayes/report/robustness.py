"""The report's sections and figures on distribution shift and on ensemble size."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from calibayes.report import diagrams, figures
from calibayes.report import robustness_tables as tables
from calibayes.report.page import Section
from calibayes.storage.splits import CLEAN
from calibayes.study.records import Curves, Results
from calibayes.study.robustness import AWARE, MEASURES, Robustness, RobustnessResults, Unfamiliar

_SIZE = (4.4, 3.3)


def robustness_sections(dataset: str, results: Results, shift: RobustnessResults) -> list[Section]:
    """Return the report's sections on shifted data and ensemble size, for one data set."""
    sizes = {dataset: shift.by_members} if shift.by_members else {}
    drawn = tables.leaders_of(results, shift)
    sections = list(sections_of(shift.subjects, drawn, sizes, shift.rows, shift.are_files))
    if AWARE in drawn:
        sections.append(_aware_section(drawn[AWARE], drawn[results.selected.name], shift.are_files))
    return sections


def sections_of(
    subjects: Mapping[str, Robustness],
    drawn: Mapping[str, Robustness],
    sizes: Mapping[str, Curves],
    rows: int,
    are_files: bool = False,
) -> Iterator[Section]:
    """Yield the report sections on ensemble size, shifted data and unfamiliar images.

    The tables list every model in `subjects`, and the figures show only the models in `drawn`.
    `sizes` holds each data set's measures against the number of ensemble members.
    """
    names = list({**drawn, **sizes})
    if sizes:
        title = "Test rows against the ensemble's size"
        figure = _against("members", title, "members", sizes, names)
        yield Section(
            "Against the number of members",
            "These are the uncalibrated ensemble's results on all test rows, averaged over several "
            "ensembles of each size. The Brier score is summed over the classes.",
            [figure, *(tables.members_table(sizes[name], name) for name in sizes)],
        )
    if are_files:
        yield Section(
            "Under shift",
            "These are the results on each shifted file. The calibrators were fitted on the "
            "validation file, and these results played no part in selecting one.",
            [tables.severity_table(subjects, name, by_file=True) for name in MEASURES],
        )
    elif corruptions := {name for each in subjects.values() for name in each.corrupted} - {CLEAN}:
        curves = {name: each.by_severity() for name, each in drawn.items()}
        figure = _against("shift", "Test images under corruption", "severity", curves, names)
        yield Section(
            "Under shift",
            f"Means over the corruptions {', '.join(sorted(corruptions))}, on up to {rows:,} test "
            "images. Severity 0 means clean images. The calibrators were fitted and selected on "
            "clean images. 'Passes' is the number of network evaluations for each image.",
            [figure, *(tables.severity_table(subjects, name) for name in MEASURES)],
        )
    if found := tables.with_unfamiliar(subjects):
        yield Section(
            "Unfamiliar images",
            "A model should be unsure of images that belong to no class. AUROC is the chance that "
            "such an image gets a higher entropy than a known image. In the equal mix of known and "
            "unfamiliar images, every unfamiliar image that is accepted counts as an error.",
            [
                tables.unfamiliar_table(found),
                _entropy_figure(tables.with_unfamiliar(drawn)),
                _mixed_figure(tables.with_unfamiliar(drawn), names),
            ],
        )


def _aware_section(aware: Robustness, plain: Robustness, are_files: bool) -> Section:
    fitted = "the other shifted files" if are_files else "images with the other corruptions"
    return Section(
        "Without labels",
        "ShiftAware adapts the selected calibrator to each batch, and estimates the batch's "
        f"accuracy. For each result, ShiftAware was fitted on {fitted}.",
        [
            *([] if are_files else [confidence_figure(aware, plain)]),
            tables.estimate_table(aware, plain, are_files),
        ],
    )


def confidence_figure(aware: Robustness, plain: Robustness) -> Figure:
    """Plot accuracy and mean confidence against severity, with and without `ShiftAware`."""
    figure, [axis] = figures.panels(1, "Accuracy and confidence under corruption", size=(6, 3.6))
    adapted, alone = (tables.group_means(each.frame(), by_file=False) for each in (aware, plain))
    axis.plot(alone.confidence, "o-", color=diagrams.BEFORE, label="Confidence, calibrated")
    axis.plot(adapted.confidence, "o-", color=diagrams.AFTER, label="With ShiftAware")
    axis.plot(adapted.accuracy, "k--", label="Accuracy")
    axis.set_ylim(0, 1)
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    figures.whole_x(axis, "Severity")
    figures.legend_below(figure)
    figure.set_label("aware")
    return figure


def _against(
    name: str, title: str, x: str, curves: Mapping[str, Curves], among: Sequence[str]
) -> Figure:
    first = next(iter(curves.values()))
    measures = [key for key in first if key != x and all(key in each for each in curves.values())]
    figure, axes = figures.panels(len(measures), title, across=2, size=_SIZE)
    for axis, measure in zip(axes, measures, strict=True):
        lines = {key: (each[x], each[measure]) for key, each in curves.items()}
        figures.draw_lines(axis, measure, lines, among=among)
        figures.whole_x(axis, x.capitalize())
        axis.set_ylim(bottom=max(0, axis.get_ylim()[0]))
    figures.legend_below(figure)
    figure.set_label(name)
    return figure


def _entropy_figure(found: Mapping[str, Unfamiliar]) -> Figure:
    figure, axes = figures.panels(len(found), "Entropy of the predictions", 3, (3, 2.4))
    sides = {"known": ("Known", diagrams.AFTER), "unknown": ("Unfamiliar", diagrams.BEFORE)}
    most = max(max(each.histogram[side]) for each in found.values() for side in sides)
    for axis, (name, each) in zip(axes, found.items(), strict=True):
        edges = np.append(0, each.histogram["entropy"])
        for side, (label, colour) in sides.items():
            shares = each.histogram[side]
            axis.stairs(shares, edges, fill=True, alpha=0.5, color=colour, label=label)
        axis.set(xlabel="Entropy (nats)", ylabel="Share", ylim=(0, 1.05 * most))
        axis.set_title(f"{name}\nAUROC {each.auroc:.3f}", fontsize="medium")
    figures.legend_below(figure)
    figure.set_label("entropy")
    return figure


def _mixed_figure(found: Mapping[str, Unfamiliar], among: Sequence[str]) -> Figure:
    figure, axes = figures.panels(2, "Accuracy on known and unfamiliar images, mixed", size=_SIZE)
    labels = {"threshold": "Confidence threshold", "coverage": "Share of images accepted"}
    for axis, (x, label) in zip(axes, labels.items(), strict=True):
        lines = {name: (each.mixed[x], each.mixed["accuracy"]) for name, each in found.items()}
        figures.draw_lines(axis, "accuracy", lines, among=among)
        axis.set_xlabel(label)
    figures.legend_below(figure)
    figure.set_label("confidence")
    return figure
