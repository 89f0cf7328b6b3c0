"""One page on shift and ensembles, for several data sets."""

from collections.abc import Mapping
from pathlib import Path

from calibayes.report.robustness_tables import exact_tables
from calibayes.storage.atomic import write_text
from calibayes.storage.spreadsheets import frame_as_csv
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.records import Results
from calibayes.study.robustness import RobustnessResults


def write_comparison(
    datasets: Mapping[str, tuple[Results, RobustnessResults]], into: Path
) -> list[Path]:
    """A page with each data set's uncalibrated and selected model, if several have any to show."""
    page, table = into / "comparison.html", into / "comparison.csv"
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
        for file in (page, table):
            file.unlink(missing_ok=True)
        return []
    from calibayes.report.page import write_sections  # Matplotlib takes a while to import
    from calibayes.report.robustness import sections_of

    about = (
        "The figures show each data set's uncalibrated model. The tables also have it with its "
        "selected calibrator, after a +. Compare only those that have the same test rows."
    )
    write_sections(page, "Side by side", about, list(sections_of(subjects, plain, sizes, rows)))
    write_text(table, frame_as_csv(exact_tables(subjects, sizes)["corruptions"]))
    return [page, table]
