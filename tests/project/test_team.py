"""Two clones of a project, with a real MLflow server and a DVC remote between them."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

import calibayes as cb
from calibayes.errors import InputError, TransientError
from calibayes.project.params import load_params
from calibayes.project.scaffold import create_project
from calibayes.project.steps.check import check
from calibayes.project.steps.track import track
from calibayes.project.tracking.answering import answer
from calibayes.project.workspace import model_name
from projects import (
    ACTIVATED,
    DVC,
    empty_mlflow_store,
    mlflow_serving,
    run,
    stages_run,
    write_params,
)
from synthetic import overconfident

pytestmark = pytest.mark.slow

PETS = np.array(["dog", "cat", "bird"])


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A folder with `ours`, which has run and pushed, and the variables that name the server."""
    top = tmp_path_factory.mktemp("team")
    (top / "mlflow.db").write_bytes(empty_mlflow_store())
    server = ("server", "--backend-store-uri=sqlite:///mlflow.db", "--workers=1")
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with mlflow_serving(top, *server, env=ACTIVATED | quiet) as address:
        create_project(ours := top / "ours", "scores")
        files = "{validation: raw/validation.csv, test: raw/test.csv}"
        write_params(ours, datasets=f"{{pets: {{scores: {files}}}}}", fit="{temperature: {}}")
        (ours / "raw").mkdir()
        (ours / "raw/.gitignore").write_text("*")
        for seed, split in enumerate(("validation", "test")):
            logits, labels = overconfident(300, seed=seed)
            rows = pd.DataFrame(logits, columns=[f"logit_{name}" for name in PETS])
            rows.assign(label=PETS[labels]).to_csv(ours / f"raw/{split}.csv", index_label="id")
        env = ACTIVATED | {"MLFLOW_TRACKING_URI": address, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
        run(ours, *DVC, "remote", "add", "--default", "shared", str(top / "remote"))
        run(ours, *DVC, "repro", env=env)
        run(ours, *DVC, "push")
        run(ours, "git", "add", "--all")
        run(ours, "git", "commit", "--message", "A run")
        yield top, env


@pytest.fixture
def ours(team, monkeypatch):
    monkeypatch.chdir(team[0] / "ours")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", team[1]["MLFLOW_TRACKING_URI"])
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    return team[0] / "ours"


def test_a_colleague_continues_without_the_raw_files_and_an_experiment_moves_no_alias(team, ours):
    top, env = team
    run(top, "git", "clone", "ours", "theirs")
    run(theirs := top / "theirs", *DVC, "pull")
    output = run(theirs, *DVC, "repro", env=env)
    assert not (theirs / "raw").exists()
    assert stages_run(output) == ["check", "track"]
    assert "Already in MLflow" in output
    assert run(theirs, "git", "status", "--porcelain") == ""

    name, client = model_name("pets"), MlflowClient(env["MLFLOW_TRACKING_URI"])
    output = run(theirs, *DVC, "exp", "run", "--temp", "-S", "+fit.vector={}", env=env)
    assert "fit" in stages_run(output)
    assert f"models:/{name}/2" in output
    assert client.get_model_version_by_alias(name, "selected").version == "1"
    assert max(map(len, run(theirs, *DVC, "metrics", "show").splitlines())) <= 80


def test_splits_that_are_older_than_the_lock_are_refused(ours, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ours, tmp_path / "copy"))
    shutil.rmtree("raw")
    recorded = hashlib.md5(Path("outputs/.fingerprints/data/pets").read_bytes()).hexdigest()
    lock = Path("dvc.lock")  # As after `git pull` of a colleague's run on new data.
    lock.write_text(lock.read_text().replace(recorded, "f" * 32))
    with pytest.raises(InputError, match="Run `dvc pull`"):
        check(load_params(), into=Path("outputs/.fingerprints"))


def test_projects_of_one_name_register_under_different_ones(ours, tmp_path, monkeypatch):
    first = model_name("pets")
    create_project(tmp_path / "ours", "scores")
    monkeypatch.chdir(tmp_path / "ours")
    assert first != model_name("pets") != "calibayes-pets"
    Path(".calibayes-project").unlink()  # as in a project of an earlier release
    assert model_name("pets") == "calibayes-pets"


def test_the_served_model_answers_shuffled_keys_as_apply_does(team, ours, tmp_path, run_cli):
    def ask(**body):
        headers = {"Content-Type": "application/json"}
        request = Request(f"{address}/invocations", json.dumps(body).encode(), headers)
        try:
            with build_opener(ProxyHandler({})).open(request) as response:
                return json.load(response)["predictions"]
        except HTTPError as error:
            return f"{error.code} {json.load(error)['message'].rpartition('Error: ')[2]}"

    rows = pd.read_csv("raw/test.csv").head(20).round().astype({"logit_cat": int})
    rows.to_csv(tmp_path / "in.csv", index=False)
    model = "outputs/pets/calibrators/temperature.safetensors"
    run_cli(f"apply {model} {tmp_path}/in.csv -o {tmp_path}/out.csv")
    expected = pd.read_csv(tmp_path / "out.csv")[[f"prob_{name}" for name in PETS]]
    shuffled = rows[["logit_bird", "id", "logit_dog", "logit_cat"]]
    serve = ("models", "serve", f"-mmodels:/{model_name('pets')}@selected", "--env-manager=local")
    with mlflow_serving(tmp_path, *serve, env=team[1]) as address:
        for body in (
            {"dataframe_records": shuffled.to_dict("records")},
            {"dataframe_split": shuffled.to_dict("split", index=False)},
            {"inputs": shuffled.to_dict("list")},
            {"inputs": shuffled.to_dict("records")},
            {"instances": shuffled.to_dict("records")},
            {"inputs": rows.filter(like="logit").astype(int).to_numpy().tolist()},
        ):
            np.testing.assert_allclose(ask(**body), expected, atol=1e-6)
        for given, cause in (
            (shuffled.drop(columns="logit_cat").to_dict("records"), "lacks 'logit_cat'"),
            ([{"a": 0.5, "b": 1.5, "c": 2.5}], "the reference's scores are in"),
            ([{"logit_dog": 1, "logit_cat": None, "logit_bird": 2}], "logit_cat"),
            ([[7, 1, 2, 3]], "4"),
        ):
            refusal = ask(inputs=given)
            assert refusal.startswith("400")
            assert cause in refusal


def test_a_request_with_one_unnamed_column_is_refused():
    calibrator = cb.TemperatureScaling().fit(*overconfident(100, 2))
    with pytest.raises(MlflowException, match="a score for each of"):
        answer(calibrator, [[0.8]], {})


def test_mlflow_gets_the_current_report(ours, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ours, tmp_path / "copy"))
    Path("outputs/pets/report/report.html").write_text("rewritten")
    track(load_params(), outputs=Path("outputs"))
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    parent = client.get_model_version_by_alias(model_name("pets"), "selected").run_id
    assert Path(client.download_artifacts(parent, "pets/report.html")).read_text() == "rewritten"


def test_an_artifact_store_that_fails_is_named(team, ours, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "broken")
    number = MlflowClient(os.environ["MLFLOW_TRACKING_URI"]).create_experiment("broken")
    (team[0] / "mlartifacts" / number).write_text("a file, where the server wants a folder")
    with pytest.raises((InputError, TransientError), match="--artifacts-destination"):
        track(load_params(), outputs=Path("outputs"))
