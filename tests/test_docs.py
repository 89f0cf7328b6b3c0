"""The examples in the manual run, and its reference pages are complete."""

import csv
import os
import re
from pathlib import Path

import pytest

import calibayes as cb
from calibayes import metrics
from calibayes.calibrators.methods import METHODS
from calibayes.decisions.settings import DecisionSettings
from calibayes.execution.runner import Compute
from calibayes.io.options import ReadOptions
from calibayes.io.source import ScorePaths, ScoreSource
from calibayes.monitor.settings import Monitoring
from calibayes.project.params import load_params
from calibayes.study.grid import _schema
from calibayes.study.scoring import Evaluation, Selection
from calibayes.vision.corruptions import CorruptionSettings
from calibayes.vision.data.source import ImageSource
from calibayes.vision.recipe import Recipe
from projects import ACTIVATED, REPOSITORY, blocks, run, write_params

PARAMS_PAGE = (REPOSITORY / "docs/params.md").read_text(encoding="utf-8")


def read_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def run_shell_blocks(page, folder):
    """Run a page's shell blocks in one shell, and return the output of each block."""
    script = "\necho END-OF-BLOCK\n".join(blocks(page, "sh"))
    output = run(folder, "bash", "-e", "-c", script, env=ACTIVATED)
    return [" ".join(each.split()) for each in output.split("END-OF-BLOCK")]


@pytest.mark.slow
def test_the_engineers_tutorial_calibrates_and_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scores, serve = blocks(page := "docs/tutorials/engineer.md", "python")
    exec(write_scores, {})
    before, *_ = run_shell_blocks(page, tmp_path)
    assert "is miscalibrated" in before
    rows = read_rows("decisions.csv")
    assert {row["action"] for row in rows} == {"do nothing", "send an offer"}
    risks, labels = ([float(row[name]) for row in rows] for name in ("prob_1", "label"))
    assert cb.evaluate(risks, labels).status == "calibrated"
    assert Path("model.onnx").stat().st_size > 0
    exec(serve, names := {})
    assert names["churn_risks"] == pytest.approx([0.03, 0.23, 0.73], abs=0.06)


@pytest.mark.slow
def test_the_page_on_answers_accepts_the_same_answers_in_python_and_in_the_shell(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page := "docs/answers.md", "python")), names := {})
    assert "overconfident" in run_shell_blocks(page, tmp_path)[0]
    assert [row["accepted"] == "true" for row in read_rows("decided.csv")] == [*names["accepted"]]
    assert names["accepted"].mean() > 0.3
    assert names["new"].correct[names["accepted"]].mean() > 0.9


@pytest.mark.slow
def test_the_page_on_forecasts_gives_the_same_intervals_in_python_and_in_the_shell(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page := "docs/forecasts.md", "python")), names := {})
    assert "too narrow" in run_shell_blocks(page, tmp_path)[0]
    lower = [float(row["lower"]) for row in read_rows("calibrated.csv")]
    assert lower == pytest.approx(names["guaranteed"][:, 0], abs=0.01)
    assert 0.93 < names["new"].y.between(*names["guaranteed"].T).mean() < 0.97


@pytest.mark.slow
def test_the_operators_tutorial_promotes_and_rolls_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [write_batches] = blocks(page := "docs/tutorials/operator.md", "python")
    exec(write_batches, {})
    for batch in tmp_path.glob("*.csv"):
        os.utime(batch, (0, 0))  # The monitor skips files that were modified a moment ago.
    started, normal, drifted, _ = run_shell_blocks(page, tmp_path)
    assert "The calibrator helps" in started
    assert "stable" in normal
    assert "harmful" in drifted
    assert "promoted" in drifted
    original, served = map(cb.load, ("model.safetensors", "fraud/champion.safetensors"))
    assert served.predict_proba([-2.0, 2.0]) == pytest.approx(original.predict_proba([-2.0, 2.0]))


@pytest.mark.slow
def test_the_researchers_tutorial_trains_its_network_once(tmp_path):
    *_, baseline, experiment = run_shell_blocks("docs/tutorials/researcher.md", tmp_path)
    assert "Running stage 'train@digits'" in baseline
    assert "Running stage 'train@digits'" not in experiment
    rows = read_rows(tmp_path / "my-study/outputs/digits/report/results.csv")
    assert len(rows) == 6  # The uncalibrated scores, two methods, and three values of beta.
    assert min(float(row["test_accuracy"]) for row in rows) > 0.8


def test_the_api_reference_lists_every_public_name():
    pages = (page.read_text(encoding="utf-8") for page in (REPOSITORY / "docs/api").glob("*.md"))
    assert set(re.findall(r"(?m)^::: calibayes\.(\w+)$", "\n".join(pages))) == set(cb.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("example", blocks("docs/library.md", "python"), ids=lambda _: "")
def test_python_examples_run_and_calibrate(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})
    assert metrics.ece(names["probs"], names["y_held"]) < 0.08  # Before calibration, about 0.2.


@pytest.mark.slow
def test_the_ensemble_example_gives_intervals_that_cover_the_targets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = blocks("docs/ensembles.md", "python")
    exec(example, names := {})
    assert 0.9 < (abs(names["y_new"] - names["mean"]) < 2 * names["std"]).mean() < 0.99


def test_the_multi_label_example_calibrates_every_label():
    [example] = blocks("docs/multi-label.md", "python")
    exec(example, names := {})
    for probs, labels in zip(names["probs"].T, names["labels"][3000:].T, strict=True):
        assert metrics.ece(probs, labels) < 0.05  # Before calibration, about 0.09.


def test_the_monitors_example_repairs_its_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = blocks("docs/monitor.md", "python")
    exec(example, names := {})
    assert names["check"].status == "stable"
    assert (
        metrics.ece(names["state"].champion.predict_proba(names["logits"]), names["labels"]) < 0.08
    )


@pytest.mark.slow
def test_the_shift_example_lowers_the_loss_of_its_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("docs/shift.md", "python")), names := {})
    assert names["clean_columns"]["set_size"].mean() < 2
    assert set(names["shifted_columns"]["set_size"]) == {5}
    before = metrics.nll(names["aware"].predict_proba(names["batch"]), names["labels"])
    assert metrics.nll(names["probs"], names["labels"]) < 0.8 * before


@pytest.mark.slow
def test_the_decisions_page_runs_on_the_readmes_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("README.md", "python")[0], {})
    [script], [example] = (blocks("docs/decisions.md", each) for each in ("sh", "python"))
    run(tmp_path, "bash", "-e", "-c", script, env=ACTIVATED)
    assert {"prediction_set", "accepted", "action"} <= read_rows("decided.csv")[0].keys()
    exec(example, names := {})
    assert (names["predicted"] != names["test"]["labels"])[names["accepted"]].mean() < 0.05


@pytest.mark.parametrize("example", blocks("docs/params.md", "yaml"))
def test_params_examples_are_valid(example, tmp_path):
    key, block = example.split(":", 1)
    assert len(getattr(load_params(write_params(tmp_path, **{key: block})), key)) > 1


@pytest.mark.parametrize(
    "schema",
    [
        ImageSource,
        ScoreSource,
        ScorePaths,
        Recipe,
        Selection,
        DecisionSettings,
        Evaluation,
        Compute,
        CorruptionSettings,
        Monitoring,
        *map(_schema, METHODS),
    ],
)
def test_every_param_is_documented_with_its_default(schema):
    for key, field in schema.model_fields.items():
        plain = isinstance(field.default, int | float | str) and key not in ("method", "samples")
        default = f"{str(field.default).lower()} |" if plain else ""
        assert f"| `{key}` | {default}".strip() in PARAMS_PAGE


@pytest.mark.parametrize("key", ReadOptions.model_fields)
def test_every_reading_option_is_documented(key):
    assert f"| `{key}` | `--" in (REPOSITORY / "docs/files.md").read_text(encoding="utf-8")
