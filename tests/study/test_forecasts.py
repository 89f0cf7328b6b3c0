"""A data set of forecasts: its splits, the selection of a calibrator, and its results."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import calibayes as cb
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError
from calibayes.execution.runner import Compute
from calibayes.metrics.row_losses import RowLosses
from calibayes.project.steps.evaluate import evaluate
from calibayes.project.steps.fit import fit
from calibayes.project.steps.report import report
from calibayes.project.steps.select_k import select_k
from calibayes.report.results_text import explain_selection
from calibayes.report.run_comparison import ComparedRun, RunComparison
from calibayes.storage.id_order import IdOrder
from calibayes.storage.json_file import JsonFile
from calibayes.storage.splits import read_split, write_splits
from calibayes.study import pairing
from calibayes.study.grid import candidates_for, expand
from calibayes.study.records import Record, Results
from calibayes.study.scoring import Evaluation, Selection, selected_calibrator
from calibayes.study.selection import choose
from calibayes.vision.summaries import NetworkSummary

LOGITS, CALIBRATORS, RESULTS = Path("logits"), Path("calibrators"), Path("results")
GRIDS = [x for name in ("anchored", "temperature", "decoupled") for x in expand(name, {}, "fit")]
OF_CLASSES = re.compile(r"accuracy|\bacc\b|\bece\b|nll|brier", re.IGNORECASE)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def forecasts(seed, form="normal", spread=0.5, unit=1.0, count=300):
    """Return rows whose stated spread is `spread` times the true one."""
    mean, errors = unit * np.random.default_rng(seed).normal(size=(2, count)) * [[3], [1]]
    quantiles = mean[:, None] + spread * unit * norm.ppf([0.25, 0.5, 0.75])
    given = {
        "point": {"mean": mean},
        "normal": {"mean": mean, "std": spread * unit},
        "quantiles": {"quantiles": quantiles, "levels": [25, 50, 75]},
        "members": {"members": quantiles},
    }
    return Rows.checked(cb.Forecast(**given[form]), mean + errors, kind="forecast")


def study(validation, test, **decisions):
    write_splits(LOGITS, {"validation": validation, "test": test})
    compute = Compute(workers=1)
    shared = {"seed": 0, "logits": LOGITS, "compute": compute}
    fit(GRIDS, into=Path("fitted"), **shared)
    asked = DecisionSettings(**decisions)
    select_k(Selection(), decisions=asked, fitted=Path("fitted"), into=CALIBRATORS, **shared)
    paths = {"test": LOGITS / "test.npz", "into": RESULTS, "metrics": Path("metrics")}
    evaluate(Evaluation(), calibrators=CALIBRATORS, compute=compute, **paths)
    return Results.load(RESULTS), selected_calibrator(Path())


@pytest.mark.parametrize("form", ["point", "normal", "quantiles", "members"])
def test_a_split_keeps_the_form_of_the_forecasts(form):
    write_splits(LOGITS, {"test": (rows := forecasts(0, form))})
    found = read_split(LOGITS / "test.npz")
    assert found.task == rows.task
    np.testing.assert_array_equal(found.scores, rows.scores)
    np.testing.assert_array_equal(found.labels, rows.labels)


def test_methods_that_need_classes_are_left_out():
    assert [x.name for x in candidates_for(GRIDS, "mine", False, forecasts(0))] == ["anchored"]
    with pytest.raises(InputError, match="No method in `fit` supports forecasts"):
        candidates_for(GRIDS[1:], "mine", False, forecasts(0))


def test_narrow_forecasts_are_calibrated_alike_in_any_unit():
    results, _ = study(forecasts(0), test := forecasts(1))
    assert [each.name for each in results.records] == ["uncalibrated", "anchored"]
    assert "on 300 validation rows it lowers the CRPS" in explain_selection(results)[0]
    z = (test.labels - test.scores[:, 0]) / 0.5
    crps = 0.5 * np.mean(z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    assert results.uncalibrated.test["crps"] == pytest.approx(crps, rel=1e-3)
    assert results.uncalibrated.test["coverage_95"] == np.mean(abs(z) <= norm.ppf(0.975))
    assert results.selected.test["coverage_95"] > 0.9
    for unit in (1e-6, 1e6):
        scaled = study(forecasts(0, unit=unit), forecasts(1, unit=unit))[0].selected
        assert scaled.cv_loss == pytest.approx(unit * results.selected.cv_loss, rel=1e-3)
        assert scaled.test["crps"] == pytest.approx(unit * results.selected.test["crps"], rel=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("lead", "is_in_time", "winner"),
    [
        (-1.5, False, "uncalibrated"),
        (-0.5, False, "anchored"),
        (1.5, True, "uncalibrated"),
        (2.5, True, "anchored"),
    ],
)
def test_the_calibrators_lead_is_measured_in_standard_errors(lead, is_in_time, winner, unit):
    sampling, noise = Sampling.independent(400), np.random.default_rng(0).normal(0, 0.1, 400)
    sampling = sampling.grouped(np.arange(400) // 10, "blocks") if is_in_time else sampling
    gains = noise - noise.mean() + lead * sampling.standard_error(noise)
    records = [Record(candidate=x, holdout={"crps": unit}, errors=400) for x in (None, GRIDS[0])]
    losses = {"uncalibrated": unit * (1 + gains), "anchored": np.full(400, unit)}
    assert choose(records, losses, "recommended", sampling).winner == winner


def test_a_calibrator_that_fails_badly_on_one_row_is_not_selected():
    records = [Record(candidate=x, holdout={"crps": 1}, errors=400) for x in (None, GRIDS[0])]
    losses = {"uncalibrated": np.ones(400), "anchored": np.append(np.full(399, 0.95), 500)}
    found = choose(records, losses, "recommended", Sampling.independent(400))
    assert found.winner == "uncalibrated"


def test_a_few_outcomes_are_not_called_errors():
    results, _ = study(forecasts(0), forecasts(1))
    few = [each.model_copy(update={"errors": 8}) for each in results.records]
    text = explain_selection(results.model_copy(update={"records": few}))[0]
    assert "8 independent outcome(s) are too few" in text


def test_forecasts_that_are_right_stay_unchanged_and_get_guaranteed_intervals():
    rows = forecasts(0, spread=1, count=100)
    results, model = study(rows, test := forecasts(1, spread=1), coverage=0.9)
    assert "The forecasts stay unchanged" in explain_selection(results)[0]
    np.testing.assert_array_equal(model.predict(test.scores), test.probabilities)
    assert results.selected.test["coverage"] == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("form", ["point", "quantiles"])
def test_the_report_has_the_figures_of_forecasts_and_none_of_classes(form):
    test = replace(forecasts(1, form), segments={"site": np.array(["a", "b"] * 150)})
    results, _ = study(forecasts(0, form), test, coverage=0.9)
    assert bool(results.uncalibrated) == (form != "point")
    NetworkSummary().save(Path("network"))
    JsonFile().save(Path("shift"))
    given = {name: Path(name) for name in ("network", "shift", "into", "headline")}
    report("mine", evaluation=RESULTS, **given)
    assert [each.name for each in Path("into/figures").iterdir()] == ["pit.png"]
    page = re.sub(r'src="[^"]*"', "", Path("into/report.html").read_text())
    assert all(each in page for each in ("site = a", "Guaranteed intervals", "Selected (*)"))
    files = [*Path("into").glob("*.csv"), Path("into/results.md"), *Path("metrics").iterdir()]
    assert not OF_CLASSES.findall(" ".join([page, *(each.read_text() for each in files)]))
    headline = json.loads(Path("headline").read_text())
    table = pd.read_csv("into/results.csv", index_col="name")
    assert headline["raw_crps"] > headline["crps"] == pytest.approx(table.test_crps["anchored"])


def run_on(rows, ids=None):
    write_splits(LOGITS, {"test": rows})
    RowLosses.of(rows).save(Path("losses.npz"))
    losses, by_id = RowLosses.load(Path("losses.npz")), ids and IdOrder.of([ids])
    return pairing.Tested(pairing.RowIdentity.of(LOGITS / "test.npz", losses, by_id), losses)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_two_runs_on_the_same_outcomes_are_compared_by_their_crps(unit):
    ids, order = [f"row-{x * 7}" for x in range(300)], np.random.default_rng(0).permutation(300)
    narrow, right = forecasts(0, spread=0.3, unit=unit), forecasts(0, "quantiles", 1, unit)
    for runs in (
        (run_on(narrow), run_on(right)),
        (run_on(narrow, ids), run_on(right.take(order), [ids[x] for x in order])),
    ):
        both = zip("ab", pairing.paired(*runs), strict=True)
        found = RunComparison(*(ComparedRun(x, x, own, "", "") for x, own in both))
        assert found.sentence.startswith("b is better than a: its test CRPS is")
        gap = right.mean_loss() - narrow.mean_loss()
        assert found.differences["crps"].value == pytest.approx(gap, rel=1e-4)
        assert not OF_CLASSES.findall(found.table().markdown())


def test_runs_on_other_outcomes_or_of_another_task_are_refused():
    rows = forecasts(0)
    classes = Rows.checked(rows.scores, rows.labels > 0, kind="logits")
    for other, cause in (
        (forecasts(1), "different labels"),
        (forecasts(0, unit=10), "different labels"),
        (rows.take(slice(None, None, -1)), "in another order"),
        (classes, "tested on forecasts, and the second on rows with one class"),
    ):
        with pytest.raises(InputError, match=cause):
            pairing.paired(run_on(rows), run_on(other))
