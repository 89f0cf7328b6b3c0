import os
import sys
from pathlib import Path

import pytest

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
from projects import REPOSITORY, blocks, run, write_params

PARAMS_PAGE = (REPOSITORY / "docs/params.md").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("example", blocks("docs/library.md", "python"), ids=lambda _: "")
def test_python_examples_run_and_calibrate(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})
    assert metrics.ece(names["probs"], names["y_held"]) < 0.08  # uncalibrated, it is about 0.2


@pytest.mark.slow
def test_the_ensembles_example_runs_and_covers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = blocks("docs/ensembles.md", "python")
    exec(example, names := {})
    assert 0.9 < (abs(names["y_new"] - names["mean"]) < 2 * names["std"]).mean() < 0.99


def test_the_monitors_example_repairs_its_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = blocks("docs/monitor.md", "python")
    exec(example, names := {})
    assert names["check"].status == "stable"
    assert (
        metrics.ece(names["state"].champion.predict_proba(names["logits"]), names["labels"]) < 0.08
    )


@pytest.mark.slow
def test_the_shift_example_softens_its_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = blocks("docs/shift.md", "python")
    exec(example, names := {})
    before = metrics.nll(names["aware"].predict_proba(names["batch"]), names["labels"])
    assert metrics.nll(names["probs"], names["labels"]) < 0.8 * before


@pytest.mark.slow
def test_the_decisions_page_runs_on_the_readmes_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    exec(blocks("README.md", "python")[0], {})
    [script], [example] = (blocks("docs/decisions.md", each) for each in ("sh", "python"))
    assert "are accepted" in run(tmp_path, "bash", "-e", "-c", script)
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
def test_every_way_to_settle_a_doubt_is_documented(key):
    assert f"| `{key}` | `--" in (REPOSITORY / "docs/files.md").read_text(encoding="utf-8")
