"""The stage scripts in this process, against a real MLflow store."""

import json
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from scipy.special import softmax

import calibayes as cb
from calibayes.errors import InputError, TransientError
from calibayes.loading import load_model
from calibayes.project.params import load_params
from calibayes.project.stage import report_if_stopped
from calibayes.project.tracking import runs
from calibayes.project.tracking.comparing import compare_runs
from calibayes.project.tracking.registry import Servable, new_version
from calibayes.report.results_table import as_markdown
from calibayes.study.records import Results
from calibayes.study.scoring import selected_calibrator
from calibayes.vision.images import Images
from projects import (
    REPOSITORY,
    logged,
    new_project,
    refusing_port,
    registered,
    run,
    run_stages,
    tracking,
    write_params,
)
from synthetic import overconfident

pytestmark = pytest.mark.slow


def work():
    shutil.rmtree("outputs", ignore_errors=True)
    run_stages()


def track():
    import_module("stages.track").main(load_params())


def table(project):
    return pd.read_csv(project / "outputs/mine/report/results.csv")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = new_project(tmp_path_factory.mktemp("finished"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        work()
        track()
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    folder = shutil.copytree(finished, tmp_path / "a copy")
    monkeypatch.chdir(folder)
    return folder


def test_every_row_of_the_table_is_a_child_with_the_same_numbers(project):
    [parent] = logged(project, "pipeline", "FINISHED")
    children = {each.info.run_name: each for each in logged(project, "calibrator", "FINISHED")}
    rows = table(project).set_index("name")
    assert sorted(children) == sorted(rows.index)
    for name, child in children.items():
        assert child.data.tags[runs.PARENT] == parent.info.run_id
        assert child.data.tags["data_hash"] == parent.data.tags["data_hash"]
        for metric in ("test_accuracy", "test_ece", "test_mce", "test_nll", "holdout_nll"):
            assert child.data.metrics[metric] == pytest.approx(rows.loc[name, metric], rel=1e-12)
    assert parent.data.metrics["test_ece"] == pytest.approx(rows[rows.selected].test_ece.item())
    assert parent.data.params["fit.decoupled.beta"] == "[1, 5]"
    commit = run(project, "git", "rev-parse", "HEAD").strip()
    assert parent.data.tags["mlflow.source.git.commit"] == commit

    network, client = children["decoupled alpha=0.5 beta=5"], tracking(project)
    assert network.data.params["beta"] == "5.0"
    assert len(client.get_metric_history(network.info.run_id, "train_nll")) == 20
    assert len(client.get_metric_history(network.info.run_id, "by_k_ece")) == 25


def test_the_parent_has_the_verdict_and_leaves_the_noisiest_metrics_to_its_children(project):
    [parent] = logged(project, "pipeline")
    verdict = json.loads(Path("outputs/mine/evaluation/verdict.json").read_text())
    metrics, tags = parent.data.metrics, parent.data.tags
    assert (tags["verdict"], tags["uncalibrated_verdict"]) == (verdict["status"], "miscalibrated")
    expected = {
        "test_ratio": (1 - metrics["test_accuracy"]) / (1 - verdict["mean_confidence"]),
        "test_ece_low": verdict["metrics"]["ece"]["low"],
        "uncalibrated_nll": verdict["before"]["metrics"]["nll"]["value"],
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert metrics["uncalibrated_slope"] < metrics["test_slope"] < 1.5
    assert next(iter(metrics)) == "test_nll"
    assert not {"test_mce", "holdout_mce", "holdout_ece"} & metrics.keys()


def test_a_runs_duration_counts_from_its_command_and_leaves_out_pauses(project, monkeypatch):
    monkeypatch.setattr(runs, "pipeline_start", lambda: time.time() - 600)
    with runs.working_on("train") as parent:
        pass
    later = time.time() + 3600
    with monkeypatch.context() as patch:  # A second command starts an hour later, and takes 60 s.
        patch.setattr(runs, "pipeline_start", lambda: later)
        patch.setattr(runs, "time", SimpleNamespace(time=lambda: later + 60))
        with runs.working_on("track", then="FINISHED"):
            pass
    found = tracking(project).get_run(parent)
    seconds = (found.info.end_time - found.info.start_time) / 1000
    assert found.data.metrics["duration_seconds"] == pytest.approx(seconds, abs=0.01)
    assert seconds == pytest.approx(660, abs=30)


def test_the_command_compares_runs_by_default_by_name_and_by_id(project, run_cli):
    def rerun(test, validation="validation.npz"):
        files = f"{{mine: {{scores: {{validation: {validation}, test: {test}}}}}}}"
        write_params(project, datasets=files, fit="{temperature: {}}")
        work()
        track()
        return logged(project, "pipeline")[-1].info

    assert "but MLflow has 1" in run_cli("compare-runs", status=2).err
    [first] = (each.info for each in logged(project, "pipeline"))
    for split in ("validation", "test"):
        rows = dict(np.load(f"{split}.npz"))
        hints = 5 * np.eye(3)[rows["labels"]]
        np.savez(f"better-{split}.npz", logits=rows["logits"] + hints, labels=rows["labels"])
    better = rerun("better-test.npz", "better-validation.npz")
    output = " ".join(run_cli("compare-runs").out.split())
    assert output.startswith(f"{better.run_name} is better than {first.run_name}")
    assert "datasets.mine.scores.test test.npz better-test.npz" in output
    found = json.loads(
        run_cli(f"compare-runs {better.run_id[:6]} {first.run_name}/mine --json").out
    )
    found, nll = found["datasets"]["mine"], table(project).query("selected").test_nll.item()
    assert found["winner"] == found["first"]["id"] == better.run_id
    assert found["first"]["metrics"]["nll"] == pytest.approx(nll)
    assert found["differences"]["nll"]["low"] > 0

    logits, labels = overconfident(100, seed=9)
    np.savez("other.npz", logits=logits, labels=labels)
    rerun("other.npz")
    assert "different labels" in run_cli(f"compare-runs {first.run_name}", status=2).err
    assert first.run_name in run_cli("compare-runs nothing", status=2).err
    assert "no data set 'x'" in run_cli(f"compare-runs {first.run_name}/x", status=2).err


def test_a_run_of_an_earlier_release_gains_its_losses_when_it_is_reproduced(project, run_cli):
    [parent] = logged(project, "pipeline")
    line = f"compare-runs {parent.info.run_name} {parent.info.run_id}"
    [folder] = project.glob("mlruns/**/test_rows")
    (folder / "losses.npz").write_text("damaged")
    assert "are damaged" in run_cli(line, status=2).err
    shutil.rmtree(folder)
    tracking(project).delete_tag(parent.info.run_id, "verdict")
    assert "before runs kept them" in run_cli(line, status=2).err
    # This process remembers where the run's artifacts were before the project was copied.
    run(project, sys.executable, "-m", "stages", "track")
    assert "verdict" in logged(project, "pipeline")[0].data.tags
    assert "equal on every test row" in run_cli(line).out


def test_comparing_outside_a_project_creates_no_store(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    assert "There is no mlflow.db" in run_cli("compare-runs", status=2).err
    assert not list(tmp_path.iterdir())


def test_a_saved_calibrator_gives_the_numbers_in_the_table(project):
    test, row = np.load("test.npz"), table(project).iloc[-1]
    calibrator = cb.load("outputs/mine/calibrators/decoupled_alpha=0.5_beta=5.safetensors")
    assert calibrator.samples == row.k
    nll = cb.metrics.nll(calibrator.predict_proba(test["logits"]), test["labels"])
    assert nll == pytest.approx(row.test_nll, rel=1e-12 if row.k <= 1000 else 1e-5)


def test_doing_the_same_work_again_adds_no_run(project):
    before = [each.info.run_id for each in logged(project)]
    with runs.working_on("train"):  # as when a network is trained again
        work()
    assert len(logged(project, status="SCHEDULED")) == 1
    track()
    assert [each.info.run_id for each in logged(project)] == before


def test_test_labels_change_no_choice(project):
    def chosen():
        return {path.name: path.read_bytes() for path in Path("outputs/mine/calibrators").iterdir()}

    before, accuracy, test = chosen(), table(project).test_accuracy[0], dict(np.load("test.npz"))
    np.savez("test.npz", **test | {"labels": (test["labels"] + 1) % 3})
    work()
    assert chosen() == before
    assert table(project).test_accuracy[0] < accuracy


def test_artifacts_follow_a_project_that_moved(project):
    track()
    [parent] = logged(project, "pipeline")
    assert unquote(parent.info.artifact_uri).startswith(f"file://{project}/")
    figures = tracking(project).list_artifacts(parent.info.run_id, "mine/figures")
    assert {Path(each.path).name for each in figures} == {"beta.png", "k.png", "reliability.png"}


@pytest.mark.filterwarnings("ignore:.*diverged")
def test_a_diverged_network_is_a_failed_child_and_the_rest_go_on(project, capsys):
    write_params(project, fit="{decoupled: {beta: [0, 1, 1e38], epochs: 2}}")
    work()
    track()
    [failed] = logged(project, status="FAILED")
    assert "beta=1e+38" in failed.data.tags["error"]
    assert "Failed (decoupled beta=1e+38): DecoupledBNN(" in capsys.readouterr().out

    write_params(project, fit="{decoupled: {beta: 1e38, epochs: 2}}")
    with pytest.raises(cb.DivergedError, match="No calibrator could be fitted"):
        work()
    last = logged(project, "pipeline")[-1]
    assert (last.info.status, last.data.tags["stage"]) == ("FAILED", "fit@mine")
    assert "No calibrator could be fitted" in last.data.tags["error"]


def test_the_table_warns_when_k_star_costs_nll(project):
    results = Results.load(project / "outputs/mine/evaluation")
    for record in results.records[2:]:
        record.k, record.selection = 100, {"samples": [10, 100], "nll": [3.7, 0.5]}
    assert "far worse NLL" not in as_markdown("mine", results)
    results.records[-1].k = 10
    assert "For 1 network(s)" in as_markdown("mine", results)


def test_only_runs_whose_process_died_are_marked_killed(project):
    dies = "from calibayes.project.tracking import runs; runs.start('dead', {'kind': 'pipeline'})"
    run(project, sys.executable, "-c", dies)
    runs.start("alive", {"kind": "pipeline"})
    track()
    status = {each.info.run_name: each.info.status for each in logged(project, "pipeline")}
    assert (status["dead"], status["alive"]) == ("KILLED", "RUNNING")


def test_results_reach_a_store_that_is_named_later(project, monkeypatch):
    uri = f"sqlite:///{project}/other.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    track()
    client = MlflowClient(uri)
    assert len(client.search_runs([client.get_experiment_by_name("calibayes").experiment_id])) == 7


def test_an_outage_is_transient_and_shows_the_table_but_no_password(project, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with refusing_port() as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{port}")
        with pytest.raises(TransientError, match=f"127.0.0.1:{port}") as error:
            track()
    assert "secret" not in str(error.value)
    assert "uncalibrated" in capsys.readouterr().out


@pytest.mark.parametrize("uri", ["htp://127.0.0.1", "./folder"])
def test_an_unusable_uri_is_not_a_transient_error(project, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(InputError, match="cannot be used"):
        track()


def test_an_old_schema_is_not_retried_and_has_a_remedy(project, monkeypatch):
    with closing(sqlite3.connect(shutil.copy("mlflow.db", "old.db"))) as old, old:
        old.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///old.db")
    with pytest.raises(InputError, match=r"`mlflow db upgrade sqlite:///old\.db`"):
        track()


def test_an_experiment_resolves_a_relative_uri_against_the_project(project, monkeypatch):
    monkeypatch.chdir(copy := shutil.copytree(project, project.parent / "temporary"))
    monkeypatch.setenv("DVC_ROOT", str(project))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    write_params(copy, seed=1)
    track()
    shutil.rmtree(copy)
    monkeypatch.chdir(project)
    [_, parent] = logged(project, "pipeline", "FINISHED")
    assert tracking(project).list_artifacts(parent.info.run_id, "mine")
    assert compare_runs([]).datasets["mine"].differ_only_in_seed


def test_the_registered_model_answers_as_the_selected_calibrator(project):
    track()  # The project is a copy, and this updates its artifact paths.
    assert not list(project.glob("mlruns/**/*.pkl"))
    logits, selected = np.load("test.npz")["logits"], selected_calibrator(Path("outputs/mine"))
    np.testing.assert_allclose(
        registered(project, "selected", logits),
        selected.predict(selected.input.logits(logits)),
        atol=1e-9,
    )


def test_the_alias_follows_the_latest_run_even_if_nothing_beats_the_raw_scores(project):
    def version():
        work()
        track()
        return tracking(project).get_model_version_by_alias("calibayes-mine", "selected").version

    logits, labels = overconfident(500, temperature=1, seed=7)
    np.savez("honest.npz", logits=logits, labels=labels)
    honest = "{mine: {scores: {validation: honest.npz, test: test.npz}}}"
    write_params(project, datasets=honest, fit="{decoupled: {beta: 1e6, epochs: 2}}")
    assert version() == 2
    logits = logits.astype(np.float32)
    np.testing.assert_allclose(
        registered(project, "selected", logits), softmax(logits, axis=1), atol=1e-6
    )
    write_params(project)
    assert version() == 1
    assert len(tracking(project).search_model_versions()) == 2


@pytest.mark.parametrize("is_training", [True, False])
def test_a_failed_train_stage_is_one_failed_run(is_training, project):
    with pytest.raises(OSError, match="full"), report_if_stopped("train@mine"):  # noqa: PT012
        with runs.working_on("train@mine"):
            if is_training:
                raise OSError("The disk is full")
        raise OSError("The disk is full")
    assert [each.info.status for each in logged(project, "pipeline")] == ["FINISHED", "FAILED"]


def test_an_error_in_a_users_file_is_not_quoted_in_mlflow(project):
    Path("test.csv").write_text(
        "logit_0,logit_1,logit_2,label\n" + "1,2,3,0\n" * 9 + "1,2,3,ann@x.org"
    )
    write_params(project, datasets="{mine: {scores: {validation: validation.npz, test: test.csv}}}")
    with pytest.raises(InputError, match=r"ann@x\.org"):
        run_stages(["download"])
    [failed] = logged(project, "pipeline", "FAILED")
    assert failed.data.tags["stage"] == "download@mine"
    assert "ann@x.org" not in str(failed.data.tags)


def test_a_registered_network_takes_pixels_or_scores(project):
    stored = REPOSITORY / "tests/stored/e4c8bce"
    file, images = stored / "temperature.safetensors", Images(stored / "images.npz")
    model = Servable(load_model(file), {}, {Path(): stored / "network"}, images.shape)
    version = new_version("mine", runs.start("pair", {"kind": "test"}), "pair", model, {})
    tracking(project).set_registered_model_alias("calibayes-mine", "pair", version)
    logits = json.loads((stored / "network.json").read_text())
    for request in (images.pixels(slice(3))[..., 0], logits):
        predicted = registered(project, "pair", request)
        np.testing.assert_allclose(predicted, cb.load(file).predict_proba(logits), atol=1e-5)
