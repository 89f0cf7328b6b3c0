"""The report's sections and figures on shift and on ensembles."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from calibayes.report import diagrams, figures
from calibayes.report.page import Section
from calibayes.report.robustness_tables import (
    estimate_table,
    exact_tables,
    group_means,
    leaders_of,
    members_table,
    severity_table,
    unfamiliar_table,
    with_unfamiliar,
)
from calibayes.storage.atomic import write_text
from calibayes.storage.splits import CLEAN
from calibayes.storage.spreadsheets import frame_as_csv
from calibayes.study.records import Curves, Results
from calibayes.study.robustness import AWARE, MEASURES, Robustness, RobustnessResults, Unfamiliar

_SIZE = (4.4, 3.3)


def write_robustness(
    dataset: str, results: Results, shift: RobustnessResults, into: Path
) -> list[Section]:
    """Write exact tables and the figures, and return the page's sections."""
    sizes = {dataset: shift.by_members} if shift.by_members else {}
    for name, frame in exact_tables(shift.subjects, sizes).items():
        write_text(into / "shift" / f"{name}.csv", frame_as_csv(frame))
    drawn = leaders_of(results, shift)
    sections = list(sections_of(shift.subjects, drawn, sizes, shift.rows, shift.are_files))
    if AWARE in drawn:
        sections.append(_aware_section(drawn[AWARE], drawn[results.selected.name], shift.are_files))
    for section in sections:
        for part in section.parts:
            if isinstance(part, Figure):
                figures.save(part, into / "figures" / f"{part.get_label()}.png")
    return sections


def sections_of(
    subjects: Mapping[str, Robustness],
    drawn: Mapping[str, Robustness],
    sizes: Mapping[str, Curves],
    rows: int,
    are_files: bool = False,
) -> Iterator[Section]:
    names = list({**drawn, **sizes})
    if sizes:
        title = "Test rows against the ensemble's size"
        figure = _against("members", title, "members", sizes, names)
        yield Section(
            "Against the number of members",
            "Uncalibrated, on all test rows. Each size is a mean over ensembles of that size. The "
            "Brier score is summed over the classes.",
            [figure, *(members_table(sizes[name], name) for name in sizes)],
        )
    if are_files:
        yield Section(
            "Under shift",
            "On each shifted file. Calibrators were fitted on the validation file, and none was "
            "chosen by these figures.",
            [severity_table(subjects, name, by_file=True) for name in MEASURES],
        )
    elif corruptions := {name for each in subjects.values() for name in each.corrupted} - {CLEAN}:
        curves = {name: each.by_severity() for name, each in drawn.items()}
        figure = _against("shift", "Test images under corruption", "severity", curves, names)
        yield Section(
            "Under shift",
            f"Means over the corruptions {', '.join(sorted(corruptions))}, on up to {rows:,} test "
            "images. Severity 0 is the clean images. Calibrators were fitted on clean ones, and "
            "none was chosen by these figures. An image takes so many passes through a network.",
            [figure, *(severity_table(subjects, name) for name in MEASURES)],
        )
    if found := with_unfamiliar(subjects):
        yield Section(
            "Unfamiliar images",
            "A model should be unsure of images that belong to no class. AUROC is the chance that "
            "one gets a higher entropy than a known image. In the even mix of both, every "
            "unfamiliar image that is kept is an error.",
            [
                unfamiliar_table(found),
                _entropy_figure(with_unfamiliar(drawn)),
                _mixed_figure(with_unfamiliar(drawn), names),
            ],
        )


def _aware_section(aware: Robustness, plain: Robustness, are_files: bool) -> Section:
    fitted = (
        "the other shifted files" if are_files else "validation images under the other corruptions"
    )
    return Section(
        "Without labels",
        "The selected calibrator, adapted to each batch by ShiftAware, which also estimates the "
        f"batch's accuracy. Each figure is from a fit on {fitted}.",
        [
            *([] if are_files else [confidence_figure(aware, plain)]),
            estimate_table(aware, plain, are_files),
        ],
    )


def confidence_figure(aware: Robustness, plain: Robustness) -> Figure:
    figure, [axis] = figures.panels(1, "Accuracy and confidence under corruption", size=(6, 3.6))
    adapted, alone = (group_means(each.frame(), by_file=False) for each in (aware, plain))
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
    labels = {"threshold": "Least confidence to keep an image", "coverage": "Share that is kept"}
    for axis, (x, label) in zip(axes, labels.items(), strict=True):
        lines = {name: (each.mixed[x], each.mixed["accuracy"]) for name, each in found.items()}
        figures.draw_lines(axis, "accuracy", lines, among=among)
        axis.set_xlabel(label)
    figures.legend_below(figure)
    figure.set_label("confidence")
    return figure
