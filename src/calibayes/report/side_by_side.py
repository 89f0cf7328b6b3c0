"""A report that compares the robustness and the ensembles of several data sets side by side."""

from collections.abc import Mapping

from calibayes.report.robustness_tables import exact_tables
from calibayes.storage.spreadsheets import frame_as_csv
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.records import Results
from calibayes.study.robustness import RobustnessResults


def comparison_files(datasets: Mapping[str, tuple[Results, RobustnessResults]]) -> dict[str, str]:
    """Return the names and contents of a page and a table that compare several data sets.

    Both contents are empty if fewer than two data sets have robustness results to compare. The
    table's content is also empty without results on corrupted images.
    """
    subjects, plain, sizes = {}, {}, {}
    rows = max(shift.rows for _, shift in datasets.values())
    for name, (results, shift) in datasets.items():
        if shift.subjects and not shift.are_files:
            subjects[name] = plain[name] = shift.subjects[UNCALIBRATED]
        if name in plain and results.selected.candidate:
            subjects[f"{name} + {results.selected.name}"] = shift.subjects[results.selected.name]
        if shift.by_members:
            sizes[name] = shift.by_members
    if len({*plain, *sizes}) < 2:
        return {"comparison.html": "", "comparison.csv": ""}
    from calibayes.report.page import render_sections  # matplotlib is slow to import
    from calibayes.report.robustness import sections_of

    about = (
        "The figures show the uncalibrated model of each data set. The tables also show each model "
        "with its selected calibrator, whose name follows a +. Results are comparable only between "
        "data sets that have the same test rows."
    )
    page = render_sections("Side by side", about, list(sections_of(subjects, plain, sizes, rows)))
    table = frame_as_csv(exact_tables(subjects, sizes)["corruptions"]) if subjects else ""
    return {"comparison.html": page, "comparison.csv": table}
