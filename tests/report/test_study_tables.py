from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calibayes.report import study_tables as tables
from calibayes.report.results_table import as_summary, as_text
from calibayes.report.study_pages import bar_charts, study_files
from calibayes.study.grid import expand
from calibayes.study.records import Record, Results

PUBLISHED = Path(__file__).parents[3] / "shared/data/published/sensitivity_study.csv"
#: Tables 5.1, 5.2, 5.4 and 5.5 of Álvarez Balanya's thesis, in percent, in its topologies' order.
PRINTED = {
    ("cifar10", 95.49): ([78.95, 73.68, 39.47, 89.47], [100, 100, 100, 100]),
    ("cifar100", 78.80): (
        [55.26, 57.89, 0, 57.89, 0, 57.89, 42.11, 60.53, 44.74],
        [100, 91.67, 66.67, 100, 83.33, 100, 91.67, 100, 91.67],
    ),
    ("cars", 88.87): (
        [36.84, 0, 0, 36.84, 0, 47.37, 0, 47.37, 0],
        [100, 58.33, 0, 100, 83.33, 100, 83.33, 100, 83.33],
    ),
}


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the thesis's appendices are not at hand")
@pytest.mark.parametrize(("dataset", "accuracy"), PRINTED)
def test_the_thesis_appendices_give_its_success_rates(dataset, accuracy):
    rows = pd.read_csv(PUBLISHED).fillna({"hidden": "0"}).query("dataset == @dataset")
    rows = rows.assign(grid=rows.divergence, test_accuracy=rows.acc_best_k)
    rates = tables.success_rates(rows, accuracy)
    rates["widths"] = [tuple(map(int, each.split("-"))) for each in rates.hidden]
    found = 100 * rates.sort_values(["divergence", "widths"]).succeeded
    np.testing.assert_allclose(found, np.concatenate(PRINTED[dataset, accuracy]), atol=0.005)


def measures(accuracy, nll):
    return {"accuracy": accuracy, "ece": 0.1, "nll": nll}


@pytest.fixture
def results():
    """Return results whose best beta is 3 on the holdout and 5 on test. One fit diverges."""
    grid = {"method": "decoupled", "beta": [1, 2, 3, 4, 5, 6], "seed": [0, 1]}
    renyi = {"method": "decoupled", "alpha": [0.5, 1, 2], "initial_log_variance": -10}
    records = [Record(holdout={"nll": 9}, test=measures(0.9, 9))]
    for each in (*expand("kl", grid, ""), *expand("renyi", renyi, "")):
        beta, seed = each.settings["beta"], each.seed or 0
        record = Record(
            candidate=each,
            k=10,
            holdout={"nll": abs(beta - 3) + each.settings["alpha"]},
            test=measures(1 - beta / 10 + seed / 50, 1 + abs(beta - 5)),
            test_large_k=measures(0.95, 1),
        )
        records.append(Record(candidate=each, failure="!") if (beta, seed) == (6, 1) else record)
    return Results(records=records, large_k=200)


def test_seeds_give_a_mean_and_a_spread(results):
    table = tables.appendix(tables.networks(results)).query("grid == 'kl'")
    assert table.test_accuracy.tolist() == pytest.approx([0.91, 0.81, 0.71, 0.61, 0.51, 0.4])
    assert table.test_accuracy_sd[0] == pytest.approx(np.std([0, 0.02], ddof=1))
    assert table.seeds.tolist() == [2, 2, 2, 2, 2, 1]


def test_a_diverged_fit_counts_against_success_and_not_in_the_means(results):
    frame = tables.networks(results)
    rates = tables.success_rates(frame, 0.89)
    assert rates.to_numpy().tolist() == [
        ["kl", "KL", "32", 12, 5 / 12],
        ["renyi", "Rényi", "32", 3, 1],
    ]
    assert tables.influence_of_k(frame).large_k_accuracy.tolist() == pytest.approx([0.95, 0.95])


def test_the_comparison_is_chosen_on_the_holdout(results):
    table = tables.comparison(results)
    assert table.grid.tolist() == ["uncalibrated", "kl", "kl", "kl", "renyi"]
    assert table.beta.tolist()[1:4] == [2, 3, 4]
    assert table[table.chosen.eq(True)][["alpha", "beta"]].to_numpy().tolist() == [[1, 3], [0.5, 1]]


def test_the_files_and_charts_show_the_tables(results):
    files = study_files("set", results)
    assert "| kl * | KL | validation | 32 | 1 | 3 | 71.00 ± 1.41 |" in files["study.md"]
    charts = dict(bar_charts("set", results))
    assert list(charts) == ["by_beta_KL_hidden=32", "by_alpha_beta=1_hidden=32"]
    accuracy = charts["by_beta_KL_hidden=32"].axes[0]
    heights = [bar.get_height() for bar in accuracy.patches[:6]]
    assert heights == pytest.approx(
        pd.read_csv(StringIO(files["appendix.csv"])).test_accuracy[:6].tolist()
    )
    assert [
        line.get_ydata()[0] for line in accuracy.lines if line.get_label() == "uncalibrated"
    ] == [0.9]
    ticks = charts["by_alpha_beta=1_hidden=32"].axes[-1].get_xticklabels()
    assert [each.get_text() for each in ticks] == ["KL", "0.5", "1", "2"]


def test_a_beta_with_a_diverged_seed_is_excluded_and_every_grid_is_drawn(results):
    results.records[5] = Record(candidate=results.records[5].candidate, failure="!")  # beta 3
    assert 3 not in tables.comparison(results).beta.tolist()
    other = results.records[1].candidate.model_copy(update={"grid": "longer"})
    results.records.append(results.records[1].model_copy(update={"candidate": other}))
    [legend] = dict(bar_charts("set", results))["by_beta_KL_hidden=32"].legends
    assert "longer on validation, K*" in [each.get_text() for each in legend.texts]


def test_the_summary_has_six_rows_with_each_grid_and_no_k_column(results):
    table = as_summary(results)
    names = [row[0].rstrip(" *~") for row in table.rows]
    assert names[:3] == ["uncalibrated", "kl beta=3 seed=0", "renyi alpha=0.5"]
    assert (len(set(names)), table.best) == (6, 1)
    assert table.headings[0].strip() == "Calibrator (6 of 16)"
    assert not any("K" in heading for heading in table.headings)
    assert "\nK" in as_text(results).headings
