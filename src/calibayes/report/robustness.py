"""The tables and figures of shift and of ensembles: for one data set, and for several together."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from calibayes.report import diagrams, figures
from calibayes.report.page import Section, write_sections
from calibayes.report.tables import HEADINGS, TextTable, format_measure, print_sentences
from calibayes.storage.atomic import write_text
from calibayes.storage.splits import CLEAN
from calibayes.study.grid import UNCALIBRATED
from calibayes.study.records import Curves, Results
from calibayes.study.robustness import MEASURES, SINGLE, Robustness, RobustnessResults, Unfamiliar

_SIZE = (4.4, 3.3)
_OF_MEMBERS = {"error": "Error %", "top5_error": "Top-5 error %", "nll": "NLL", "brier": "Brier"}


def write_robustness(
    dataset: str, results: Results, shift: RobustnessResults, into: Path
) -> list[Section]:
    """Write exact tables and the figures, and return the page's sections."""
    sizes = {dataset: shift.by_members} if shift.by_members else {}
    for name, frame in _frames(shift.subjects, sizes).items():
        write_text(into / "shift" / f"{name}.csv", frame.to_csv(index=False))
    sections = list(_sections(shift.subjects, _leaders(results, shift), sizes, shift.rows))
    for section in sections:
        for part in section.parts:
            if isinstance(part, Figure):
                figures.save(part, into / "figures" / f"{part.get_label()}.png")
    return sections


def write_comparison(
    datasets: Mapping[str, tuple[Results, RobustnessResults]], into: Path
) -> list[Path]:
    """A page with each data set's uncalibrated and selected model, if several have any to show."""
    page, table = into / "comparison.html", into / "comparison.csv"
    subjects, plain, sizes = {}, {}, {}
    rows = max(shift.rows for _, shift in datasets.values())
    for name, (results, shift) in datasets.items():
        if shift.subjects:
            subjects[name] = plain[name] = shift.subjects[UNCALIBRATED]
        if shift.subjects and results.selected.candidate:
            subjects[f"{name} + {results.selected.name}"] = shift.subjects[results.selected.name]
        if shift.by_members:
            sizes[name] = shift.by_members
    if len({*plain, *sizes}) < 2:
        for file in (page, table):
            file.unlink(missing_ok=True)
        return []
    about = (
        "The figures show each data set's uncalibrated model. The tables also have it with its "
        "selected calibrator, after a +. Compare only those that have the same test rows."
    )
    write_sections(page, "Side by side", about, list(_sections(subjects, plain, sizes, rows)))
    write_text(table, _frames(subjects, sizes)["corruptions"].to_csv(index=False))
    return [page, table]


def print_robustness(results: Results, shift: RobustnessResults) -> None:
    if sizes := shift.by_members:
        print_sentences(["Against the number of members, uncalibrated"], "bold")
        _members_table(sizes).print()
    if shift.subjects:
        print_sentences([f"NLL under shift, on {shift.rows:,} test images"], "bold")
        _severity_table(_leaders(results, shift), "nll").print()


def _leaders(results: Results, shift: RobustnessResults) -> dict[str, Robustness]:
    names = {SINGLE, *(record.name for record in results.leaders().values())}
    return {name: subject for name, subject in shift.subjects.items() if name in names}


def _sections(
    subjects: Mapping[str, Robustness],
    drawn: Mapping[str, Robustness],
    sizes: Mapping[str, Curves],
    rows: int,
) -> Iterator[Section]:
    names = list({**drawn, **sizes})
    if sizes:
        title = "Test rows against the ensemble's size"
        figure = _against("members", title, "members", sizes, names)
        yield Section(
            "Against the number of members",
            "Uncalibrated, on all test rows. Each size is a mean over ensembles of that size. The "
            "Brier score is summed over the classes.",
            [figure, *(_members_table(sizes[name], name) for name in sizes)],
        )
    if corruptions := {name for each in subjects.values() for name in each.corrupted} - {CLEAN}:
        curves = {name: each.by_severity() for name, each in drawn.items()}
        figure = _against("shift", "Test images under corruption", "severity", curves, names)
        yield Section(
            "Under shift",
            f"Means over the corruptions {', '.join(sorted(corruptions))}, on up to {rows:,} test "
            "images. Severity 0 is the clean images. Calibrators were fitted on clean ones, and "
            "none was chosen by these figures. An image takes so many passes through a network.",
            [figure, *(_severity_table(subjects, name) for name in MEASURES)],
        )
    if found := _with_unfamiliar(subjects):
        yield Section(
            "Unfamiliar images",
            "A model should be unsure of images that belong to no class. AUROC is the chance that "
            "one gets a higher entropy than a known image. In the even mix of both, every "
            "unfamiliar image that is kept is an error.",
            [
                _unfamiliar_table(found),
                _entropy_figure(_with_unfamiliar(drawn)),
                _mixed_figure(_with_unfamiliar(drawn), names),
            ],
        )


def _with_unfamiliar(subjects: Mapping[str, Robustness]) -> dict[str, Unfamiliar]:
    return {name: each.unfamiliar for name, each in subjects.items() if each.unfamiliar}


def _frames(
    subjects: Mapping[str, Robustness], sizes: Mapping[str, Curves]
) -> dict[str, pd.DataFrame]:
    found = _with_unfamiliar(subjects)
    parts = {
        "corruptions": {k: v.frame().assign(passes=v.networks) for k, v in subjects.items()},
        "members": {k: pd.DataFrame(v).astype({"members": int}) for k, v in sizes.items()},
        "unfamiliar": {k: [v.model_dump(exclude={"histogram", "mixed"})] for k, v in found.items()},
        "entropy": {name: each.histogram for name, each in found.items()},
        "confidence": {name: each.mixed for name, each in found.items()},
    }
    return {
        title: pd.concat(
            {name: pd.DataFrame(rows) for name, rows in part.items()}, names=["name"]
        ).reset_index("name")
        if part
        else pd.DataFrame(columns=["name"])
        for title, part in parts.items()
    }


def _severity_table(subjects: Mapping[str, Robustness], measure: str) -> TextTable:
    curves = {name: each.by_severity() for name, each in subjects.items()}
    rows = [
        [name, str(subjects[name].networks), *(format_measure(measure, x) for x in curve[measure])]
        for name, curve in curves.items()
    ]
    levels = next(iter(curves.values()))["severity"]
    return TextTable([f"{HEADINGS[measure]} by severity", "Passes", *map(str, levels)], rows)


def _members_table(sizes: Curves, name: str = "") -> TextTable:
    shown = {key: heading for key, heading in _OF_MEMBERS.items() if key in sizes}
    rows = [
        [f"{size:g}", *(format_measure(key, sizes[key][row]) for key in shown)]
        for row, size in enumerate(sizes["members"])
    ]
    return TextTable([f"{name}: members" if name else "Members", *shown.values()], rows)


def _unfamiliar_table(found: Mapping[str, Unfamiliar]) -> TextTable:
    rows = [
        [name, *(f"{x:.3f}" for x in (each.auroc, each.known_entropy, each.unknown_entropy))]
        for name, each in found.items()
    ]
    return TextTable(["", "AUROC", "Mean entropy, known", "Mean entropy, unfamiliar"], rows)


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
