"""The results table of a pipeline run: exact numbers for CSV files, rounded ones for display."""

import json
from typing import Any

import pandas as pd

from calibayes.metrics.forecasts import COVERAGES
from calibayes.report.results_text import explain_results
from calibayes.report.tables import TextTable, as_plain_markdown, format_measure
from calibayes.storage.spreadsheets import frame_as_csv
from calibayes.study.candidate import format_setting
from calibayes.study.records import Record, Results

_HEADINGS = {"accuracy": "Acc %", "ece": "ECE %", "mce": "MCE %", "nll": "NLL", "brier": "Brier"}
_MAIN_MEASURES = ("accuracy", "ece", "nll", "brier")
_LARGE_K_MEASURES = ("accuracy", "ece", "nll")
_OF_FORECASTS = {"crps": "\nCRPS", "interval_score": "Interval\nscore", "mae": "\nMAE"}
_OF_FORECASTS |= {name: f"Covered %\nat {level:.0%}" for name, level in COVERAGES.items()}
_OF_FORECASTS |= {"width": "Width\nat 95%"}
_MAIN_OF_FORECASTS = ("crps", "interval_score", "mae", "coverage_95")
_SUMMARY_ROWS = 6


def settings_of(record: Record) -> dict[str, Any]:
    """Return a fitted calibrator's method, settings and training rows as results table columns."""
    candidate = record.candidate
    if candidate is None:
        return {"method": record.method}
    settings = {
        key: value if isinstance(value, int | float) else format_setting(value)
        for key, value in candidate.settings.items()
        if key != "samples" or not record.k
    }
    if record.history:  # report the epochs that were run, even if params.yaml does not set them
        settings["epochs"] = int(record.history["epoch"][-1])
    if candidate.seed is not None:
        settings["seed"] = candidate.seed
    if candidate.uses_features:
        settings["features"] = True
    how = {"fit_on": candidate.fit_on, "fit_rows": record.fit_rows}
    return {"method": record.method, **how, **settings}


def measures_of(record: Record) -> dict[str, float]:
    """Return a fitted calibrator's metrics, under the names that results.csv and MLflow share."""
    parts = {"test": record.test, "large_k": record.test_large_k, "holdout": record.holdout}
    measures = {f"{at}_{name}": value for at in parts for name, value in parts[at].items()}
    if record.cv_loss is not None:
        measures[f"cv_{record.loss}"] = record.cv_loss
    if record.behind:
        measures |= {"behind_low": record.behind.low, "behind_high": record.behind.high}
    return measures | ({"k": record.k} if record.k else {})


def as_csv(results: Results) -> str:
    """Return the content of results.csv, with one row per calibrator and exact numbers."""
    selected = results.selected
    names = [{"name": r.name, "selected": r is selected} for r in results.records]
    parts = [names, map(settings_of, results.records), map(measures_of, results.records)]
    frame = pd.concat([pd.DataFrame(list(part), dtype=object) for part in parts], axis=1)
    frame["failure"] = [record.failure for record in results.records]
    return frame_as_csv(frame)


def headline_json(results: Results) -> str:
    """Return JSON with the main test measures of the selected calibrator and of the raw scores."""
    selected, raw = results.selected.test, results.raw_test
    names = ("ece", "nll", *["auc"] * results.has_answers, *_MAIN_OF_FORECASTS)
    figures = {x: selected[x] for x in ("accuracy", *names) if x in selected}
    figures |= {f"raw_{x}": raw[x] for x in names if x in raw}
    if results.effect and results.effect.decisions:
        figures |= results.effect.decisions.as_measures()
    return json.dumps(figures, indent=2) + "\n"


def reliability_csv(record: Record) -> str:
    """Return the bins of one calibrator's reliability diagram as CSV text."""
    bins = record.reliability
    columns = bins.model_dump(exclude={"names", "event"}) if bins else {}
    return frame_as_csv(pd.DataFrame(columns))


def as_markdown(dataset: str, results: Results) -> str:
    """Return the content of results.md: the rounded results table and its explanation."""
    table = TextTable(*_cells(results, results.records, tuple(_HEADINGS))).markdown()
    notes = map(as_plain_markdown, explain_results(results))
    return "\n\n".join([f"# {title_of(dataset, results)}", table, *notes]) + "\n"


def as_text(results: Results) -> TextTable:
    """Return the rounded results table; in a large study, only the best of each search grid."""
    shown = results.shown
    headings, rows = _cells(results, shown, _MAIN_MEASURES)
    if len(shown) < len(results.records):
        headings[0] = f"The best of each grid;\nall {len(results.records):,} are in results.md"
    return TextTable(headings, rows, shown.index(results.selected))


def summary_rows(results: Results) -> list[Record]:
    """Return the results of the raw scores, the selected calibrator and its closest rivals.

    The rivals are chosen on validation rows, with at most one from a grid while other grids remain.
    """
    raw = [results.uncalibrated] if results.uncalibrated else []
    by_name = {each.name: each for each in (*raw, *results.leaders().values(), *results.succeeded)}
    return list(by_name.values())[:_SUMMARY_ROWS]


def as_summary(results: Results) -> TextTable:
    """Return a short table of the `summary_rows`, without the columns on K or the minor ones."""
    shown = summary_rows(results)
    headings, rows = _cells(results, shown, _MAIN_MEASURES, is_full=False)
    if len(shown) < len(results.records):
        headings[0] += f" ({len(shown)} of {len(results.records):,})"
    return TextTable(headings, rows, shown.index(results.selected))


def title_of(dataset: str, results: Results) -> str:
    """Return the heading of a data set's results table."""
    return f"{dataset}: results on {results.test_rows:,} test rows"


def _cells(
    results: Results, shown: list[Record], measures: tuple[str, ...], is_full: bool = True
) -> tuple[list[str], list[list[str]]]:
    loss, headings = results.selected.loss, {name: f"\n{_HEADINGS[name]}" for name in measures}
    if results.has_forecasts:
        headings = {x: _OF_FORECASTS[x] for x in (_OF_FORECASTS if is_full else _MAIN_OF_FORECASTS)}
    columns = {f"holdout_{loss}": f"Holdout\n{loss.upper()}"}
    columns |= {f"test_{name}": heading for name, heading in headings.items()}
    if is_full and any(record.k for record in shown):
        columns["k"] = "\nK"
        at = f"K={results.large_k / 1000:g}k" if results.large_k >= 1000 else f"K={results.large_k}"
        columns |= {f"large_k_{name}": f"{at}\n{_HEADINGS[name]}" for name in _LARGE_K_MEASURES}
    if results.has_answers:  # A calibrator can change the ranking, but never the accuracy.
        columns = {"holdout_nll": "", "test_auc": "\nAUC"} | columns
        columns = {key: heading for key, heading in columns.items() if "accuracy" not in key}
    if any(record.cv_loss is not None for record in shown):
        columns = {f"holdout_{loss}": "", f"cv_{loss}": f"CV\n{loss.upper()}"} | columns
    marks = {record.name: " ~" for record in results.within_noise} | {results.selected.name: " *"}
    rows = []
    for record in shown:
        values = measures_of(record)
        cells = [_format_cell(key, values[key]) if key in values else "" for key in columns]
        if record.failure:
            cells[0] = "failed"
        rows.append([record.name + marks.get(record.name, ""), *cells])
    return ["\nCalibrator", *columns.values()], rows


def _format_cell(key: str, value: float) -> str:
    return f"{value:,}" if key == "k" else format_measure(key, value)
