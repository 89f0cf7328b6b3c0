"""Tables and bar charts of a hyperparameter study of `DecoupledBNN`, as in its original thesis.

The thesis is Álvarez Balanya's.
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from calibayes.report import figures
from calibayes.report import study_tables as tables
from calibayes.report.tables import TextTable, format_measure
from calibayes.storage.spreadsheets import frame_as_csv
from calibayes.study.candidate import UNCALIBRATED, format_setting
from calibayes.study.records import Results

_MIN_BARS = {"beta": 5, "alpha": 4}
#: For each kind of bar chart: the varied setting, its column, the fixed setting, and its column.
_SWEEPS = ("beta", "beta", "alpha", "order"), ("alpha", "order", "beta", "beta")
_HELD = "hidden", "others"
_MEASURES = {"accuracy": "Acc %", "ece": "ECE %", "nll": "NLL"}


def study_files(dataset: str, results: Results) -> dict[str, str]:
    """Return the `DecoupledBNN` study's files by name: a CSV per table, and study.md with all.

    There are no files if the results have no decoupled network.
    """
    if (frame := tables.networks(results)).empty:
        return {}
    uncalibrated = results.succeeded[0].test["accuracy"]
    parts = {
        "comparison": ("Best on the held-out rows (*)", tables.comparison(results)),
        "success": ("Fits with 80% of the accuracy", tables.success_rates(frame, uncalibrated)),
        "influence_of_k": ("Means at K* and at the large K", tables.influence_of_k(frame)),
        "appendix": ("Every configuration", tables.appendix(frame)),
    }
    text = [f"# {dataset}: the decoupled networks, on {results.test_rows:,} test rows"]
    for title, table in parts.values():
        text += [f"## {title}", _text_table(table, results.large_k).markdown()]
    files = {f"{name}.csv": frame_as_csv(table) for name, (_, table) in parts.items()}
    return files | {"study.md": "\n\n".join(text) + "\n"}


def bar_charts(dataset: str, results: Results) -> Iterator[tuple[str, Figure]]:
    """Yield a named bar chart of `DecoupledBNN`'s metrics for each sweep over beta or alpha.

    These correspond to figures 5.2 to 5.6 of the thesis.
    """
    table = tables.appendix(tables.networks(results)).query("seeds > 0").copy()
    table["order"] = table.alpha.where(table.divergence != "KL", 0)
    lines = {
        record.name: record.test
        for grid, record in results.leaders().items()
        if grid == record.grid and record.method in (UNCALIBRATED, "temperature")
    }
    for axis, column, other, fixed in _SWEEPS:
        for (level, hidden, others), sweep in table.groupby([fixed, *_HELD], sort=False):
            if sweep[column].nunique() < _MIN_BARS[axis]:
                continue
            held = f"{other}={format_setting(level)}" if level or other == "beta" else "KL"
            words = [held, f"hidden={hidden}", *others.split()]
            figure = _chart(f"{dataset}: {', '.join(words)}", sweep, column, lines, results.large_k)
            yield "_".join([f"by_{axis}", *words]), figure


def _chart(
    title: str, sweep: pd.DataFrame, column: str, lines: dict[str, dict[str, float]], large_k: int
) -> Figure:
    places = sorted(set(sweep[column]))
    ticks = [f"{each:,g}" if each or column == "beta" else "KL" for each in places]
    series = "on " + sweep.fit_on
    if sweep.duplicated(["fit_on", column]).any():  # several grids share these settings
        series = sweep.grid + " " + series
    figure, axes = figures.stacked(len(_MEASURES), title, width=max(7, 0.6 * len(places)))
    for axis, name in zip(axes, _MEASURES, strict=True):
        bars = {}
        for label, rows in sweep.groupby(series):
            rows = rows.drop_duplicates(column).set_index(column).reindex(places)
            for at, k in (("test", "K*"), ("large_k", f"K = {large_k:,}")):
                bars[f"{label}, {k}"] = rows[f"{at}_{name}"], rows.get(f"{at}_{name}_sd")
        figures.draw_bars(axis, name, ticks, bars, {k: v[name] for k, v in lines.items()})
    axes[-1].set_xlabel("beta" if column == "beta" else "The divergence: KL, or Rényi's alpha")
    figures.legend_below(figure)
    return figure


def _text_table(table: pd.DataFrame, large_k: int) -> TextTable:
    headings = {
        f"{at}_{name}": f"{heading}, {k}"
        for name, heading in _MEASURES.items()
        for at, k in (("test", "K*"), ("large_k", f"K={large_k:,}"))
    }
    headings |= {"k": "K*", "holdout_nll": "Holdout NLL", "succeeded": "Succeeded %"}
    shown = [name for name in table if not name.endswith("_sd") and name not in ("chosen", "seeds")]
    optional = ("others", "diverged")
    shown = [name for name in shown if name not in optional or table[name].dropna().any()]
    rows = [[_cell(row, name) for name in shown] for row in table.to_dict("records")]
    return TextTable([headings.get(name, name) for name in shown], rows)


def _cell(row: dict[str, object], name: str) -> str:
    value, spread = row[name], row.get(f"{name}_sd")
    if not isinstance(value, float):
        return f"{value} *" if name == "grid" and row.get("chosen") is True else str(value)
    if pd.isna(value):
        return ""
    if name in ("alpha", "beta", "k", "diverged"):
        return f"{round(value) if name == 'k' else value:,g}"
    text = format_measure("accuracy" if name == "succeeded" else name, value)
    if isinstance(spread, float) and spread >= 0:
        return f"{text} ± {format_measure(name, spread)}"
    return text
