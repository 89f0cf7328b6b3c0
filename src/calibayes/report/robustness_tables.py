"""Tables of the results on shifted data and of the results by ensemble size."""

from collections.abc import Mapping

import pandas as pd

from calibayes.report.tables import HEADINGS, TextTable, format_measure
from calibayes.storage.splits import CLEAN
from calibayes.study.records import Curves, Results
from calibayes.study.robustness import (
    AWARE,
    ESTIMATE,
    SINGLE,
    Robustness,
    RobustnessResults,
    Unfamiliar,
)

_OF_MEMBERS = {"error": "Error %", "top5_error": "Top-5 error %", "nll": "NLL", "brier": "Brier"}


def leaders_of(results: Results, shift: RobustnessResults) -> dict[str, Robustness]:
    """Return the results on shifted data for the best calibrator of each hyperparameter grid.

    The results of a single ensemble member and of `ShiftAware` are included if they exist.
    """
    names = {SINGLE, AWARE, *(record.name for record in results.leaders().values())}
    return {name: subject for name, subject in shift.subjects.items() if name in names}


def with_unfamiliar(subjects: Mapping[str, Robustness]) -> dict[str, Unfamiliar]:
    """Return the results on out-of-distribution images, for the models that have such results."""
    return {name: each.unfamiliar for name, each in subjects.items() if each.unfamiliar}


def exact_tables(
    subjects: Mapping[str, Robustness], sizes: Mapping[str, Curves]
) -> dict[str, pd.DataFrame]:
    """Return the unrounded tables on shift and ensemble size, keyed by their CSV file's name.

    A table without rows is left out.
    """
    found = with_unfamiliar(subjects)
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
        for title, part in parts.items()
        if part
    }


def severity_table(
    subjects: Mapping[str, Robustness], measure: str, by_file: bool = False
) -> TextTable:
    """Return a table of one measure, with a row per model and a column per severity or file."""
    means = {name: group_means(each.frame(), by_file)[measure] for name, each in subjects.items()}
    rows = [
        [name, str(subjects[name].networks), *(format_measure(measure, x) for x in curve)]
        for name, curve in means.items()
    ]
    title = f"{HEADINGS[measure]} by {'file' if by_file else 'severity'}"
    return TextTable([title, "Passes", *map(str, next(iter(means.values())).index)], rows)


def estimate_table(aware: Robustness, plain: Robustness, by_file: bool) -> TextTable:
    """Return a table that compares `ShiftAware`'s estimate of the accuracy with the true value.

    The error of the selected calibrator's mean confidence is shown as a baseline.
    """
    frame = aware.frame()
    value, low, high = (frame[name] for name in ESTIMATE)
    columns = {
        "Accuracy %": frame.accuracy,
        "Estimate %": value,
        "Estimate's error, in points": (value - frame.accuracy).abs(),
        "Mean confidence's error": (plain.frame().confidence - frame.accuracy).abs(),
        "Interval's width": high - low,
        "Interval's coverage, %": frame.accuracy.between(low, high),
    }
    means = group_means(frame.assign(**columns), by_file)
    rows = [[name, *(f"{100 * x:.1f}" for x in means[name])] for name in columns]
    return TextTable([f"By {'file' if by_file else 'severity'}", *map(str, means.index)], rows)


def group_means(frame: pd.DataFrame, by_file: bool) -> pd.DataFrame:
    """Average the measures for each shifted file, or for each severity of corruption."""
    groups = frame.corruption.replace(CLEAN, "test") if by_file else frame.severity
    return frame.groupby(groups, sort=False).mean(numeric_only=True)


def members_table(sizes: Curves, name: str = "") -> TextTable:
    """Return a table of the error rates and losses for each ensemble size."""
    shown = {key: heading for key, heading in _OF_MEMBERS.items() if key in sizes}
    rows = [
        [f"{size:g}", *(format_measure(key, sizes[key][row]) for key in shown)]
        for row, size in enumerate(sizes["members"])
    ]
    return TextTable([f"{name}: members" if name else "Members", *shown.values()], rows)


def unfamiliar_table(found: Mapping[str, Unfamiliar]) -> TextTable:
    """Return a table of how well each model's entropy detects out-of-distribution images."""
    rows = [
        [name, *(f"{x:.3f}" for x in (each.auroc, each.known_entropy, each.unknown_entropy))]
        for name, each in found.items()
    ]
    return TextTable(["", "AUROC", "Mean entropy, known", "Mean entropy, unfamiliar"], rows)
