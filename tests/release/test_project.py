"""After `calibayes upgrade`, a project that a release made continues with its runs and history."""

import json
import logging
import shutil
import sys
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.store.db.utils import _upgrade_db
from ruamel.yaml import YAML
from sqlalchemy import create_engine

import calibayes as cb
from calibayes.project import launcher, upgrade
from calibayes.project.fingerprints import hash_code
from calibayes.project.params import load_params
from calibayes.project.scaffold import Release, exit_if_outdated, pipeline_files
from calibayes.project.steps.check import check
from calibayes.vision.images import Images
from projects import ACTIVATED, DVC, REPOSITORY, logged, new_project, run, run_stages, tracking
from release import record

pytestmark = pytest.mark.slow

ADVICE = "Run `calibayes upgrade` in the project's folder."
OWN_STAGE = """\
  # My own stage.
  score:
    cmd: "python3 score.py"
    outs: [validation.csv]

"""


def files_under(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def read_stages(path):
    return YAML(typ="safe").load(Path(path))["stages"]


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def test_an_upgraded_project_keeps_its_runs_models_and_monitor_history(release, project, run_cli):
    _upgrade_db(create_engine(f"sqlite:///{project}/mlflow.db"))  # MLflow itself may be newer.
    runs = {each.info.run_id for each in logged(project, status="FINISHED")}
    results = pd.read_csv("outputs/mine/report/results.csv")
    run(project, "git", "init")
    refusal = run(project, *DVC, "repro", env=ACTIVATED, status=255)
    assert ADVICE in refusal
    assert "Traceback" not in refusal

    run_cli("upgrade")
    run(project, *DVC, "repro", env=ACTIVATED)
    today = pd.read_csv("outputs/mine/report/results.csv")
    assert set(results.columns) <= set(today.columns)
    # The selected calibrator is refitted on all validation rows, which release 0.1.0 did not do.
    same = results.columns.difference(["selected", "behind_low", "behind_high"])
    pd.testing.assert_frame_equal(
        today[same][~today.selected], results[same][~today.selected], rtol=1e-4
    )
    assert len(runs) == 4
    assert runs <= {each.info.run_id for each in logged(project, status="FINISHED")}

    client, (logits, _) = tracking(project), record.rows(6, 5)
    [registered] = client.search_registered_models()  # The project has kept its model's name.
    champion = client.get_model_version_by_alias(registered.name, "champion")
    expected = cb.load("monitor/mine/champion.safetensors").predict_proba(logits)

    record.write_batch(project / "monitor/mine/inbox/again.csv", 4, scale=18)
    record.write_batch(project / "monitor/mine/inbox/new.csv", 5, scale=18)
    run(project, sys.executable, "-m", "flows.retrain")
    *history, last = json.loads(run_cli("status --json").out)["history"]
    for entry, stored in zip(history, release["status"]["history"], strict=True):
        if stored["check"]:  # The checks of release 0.1.0 have gained a summary.
            stored["check"].setdefault("summary", entry["check"]["summary"])
            stored["check"] |= {"segments": [], "private_reasons": []}  # No release had segments.
        assert entry == stored
    checked = last["check"]
    assert (checked["number"], checked["action"]) == (3, "refit")
    assert checked["evidence"]["new_rows"] == 300

    model = mlflow.pyfunc.load_model(
        without_its_code(client.download_artifacts(champion.run_id, "model-1"))
    )
    np.testing.assert_allclose(model.predict(logits), expected)


def without_its_code(folder):
    """Make a registered model use the installed calibayes, as it does once that is imported."""
    model = mlflow.models.Model.load(folder)
    model.flavors["python_function"]["code"] = None
    model.save(f"{folder}/MLmodel")
    return folder


def test_a_released_model_reads_named_columns(project):
    [file] = project.glob("mlruns/*/artifacts/model-1/MLmodel")
    model, (logits, _) = mlflow.pyfunc.load_model(without_its_code(file.parent)), record.rows(6, 5)
    if not model.model_config:
        pytest.skip("The models of that release read columns only by position.")
    named = pd.DataFrame(logits, columns=[f"logit_{name}" for name in record.CLASSES])
    np.testing.assert_allclose(model.predict(named.iloc[:, ::-1]), model.predict(logits))


def test_a_released_models_network_is_served_by_a_process_that_imported_calibayes(release, project):
    calibrator = release.folder / "temperature.safetensors"
    mlflow.pyfunc.save_model(
        "model",
        python_model="served_pair.py",
        artifacts={"calibrator": str(calibrator), "network": str(release.folder / "network")},
        model_config={"shape": [4, 4, 1]},
        pip_requirements=[],
        signature=False,
    )
    pixels = Images(release.folder / "images.npz").pixels(slice(3))
    expected = cb.load(calibrator).predict_proba(release["network"])
    np.testing.assert_allclose(
        mlflow.pyfunc.load_model("model").predict(pixels), expected, atol=1e-5
    )


@pytest.mark.parametrize("flow", ["pipeline", "retrain", "replay"])
def test_the_flows_of_an_old_project_say_to_upgrade(flow, project):
    output = run(project, sys.executable, "-m", f"flows.{flow}", status=2)
    assert output.startswith("Error: ")
    assert ADVICE in output


def test_unedited_files_are_replaced_and_no_other_file_changes(project, run_cli):
    Path("stages/mine.py").write_text("def main(params): ...")
    script = Path("stages/fit.py")
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))  # Git may convert line endings.
    before, template = files_under("."), pipeline_files()
    assert "Renewed stages/fit.py.\n" in run_cli("upgrade").out
    after = files_under(".")
    assert all(after[Path(name)] == file.read_bytes() for name, file in template.items())
    changed = {str(path) for path in after if after[path] != before.get(path)} - template.keys()
    assert {name for name in changed if not name.startswith(".calibayes/")} == {
        ".calibayes-release"
    }
    assert before.keys() <= after.keys()
    assert "already up to date" in run_cli("upgrade").out
    assert files_under(".") == after


def test_an_edited_script_is_saved_before_it_is_replaced(project, run_cli):
    for text in ("# The first edit.", "# The second edit."):
        Path(".calibayes-release").unlink(missing_ok=True)
        Path("stages/fit.py").write_text(text)
        assert "your version is saved as stages/fit.py." in run_cli("upgrade").out
    copies = {path.read_text() for path in Path("stages").glob("*.bak")}
    assert copies == {"# The first edit.", "# The second edit."}
    assert Path("stages/fit.py").read_bytes() == (REPOSITORY / "stages/fit.py").read_bytes()


def test_an_edited_script_stays_if_the_release_did_not_change_it(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(new_project(tmp_path))
    Path("stages/fit.py").write_text("# An edit.")
    Path("stages/report.py").unlink()
    assert run_cli("upgrade").out.startswith("Added stages/report.py.\nUpgraded")
    assert Path("stages/fit.py").read_text() == "# An edit."


def test_the_users_stages_and_entries_stay_in_dvc_yaml(project, run_cli):
    edit("dvc.yaml", "  check:\n", f"{OWN_STAGE}  check:\n")
    edit(
        "dvc.yaml",
        "      params: [seed, train]\n",
        "      params: [seed, train]\n      frozen: true\n",
    )
    edit("dvc.yaml", "- stages/report.py\n", "- stages/report.py\n        - notes.md\n")
    edit("dvc.yaml", "- outputs/${key}/fitted\n", "- outputs/${key}/fitted: {cache: false}\n")
    edited = Path("dvc.yaml").read_text()
    run_cli("upgrade")
    stages, expected = read_stages("dvc.yaml"), read_stages(REPOSITORY / "dvc.yaml")
    assert list(stages) == ["score", *expected]
    assert OWN_STAGE in Path("dvc.yaml").read_text()
    assert stages["train"]["do"].pop("frozen")
    assert stages["fit"]["do"]["outs"] == [{"outputs/${key}/fitted": {"cache": False}}]
    stages["fit"]["do"]["outs"] = ["outputs/${key}/fitted"]
    stages["report"]["do"]["deps"].remove("notes.md")
    assert_same_entries(stages, expected)
    assert {path.read_text() for path in Path().glob("dvc.yaml*")} >= {edited}
    assert "already up to date" in run_cli("upgrade").out


def assert_same_entries(stages, expected):
    for name, stage in expected.items():
        found, wanted = (each.get("do", each) for each in (stages[name], stage))
        assert found.keys() == wanted.keys()
        for key in wanted.keys() & {"params", "deps", "outs", "metrics", "plots"}:
            assert sorted(map(str, found[key])) == sorted(map(str, wanted[key]))


def test_stages_that_a_project_lacks_are_added_in_order(tmp_path, monkeypatch, run_cli):
    with tarfile.open(REPOSITORY / "tests/stored/project-v1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    assert "Added stages/shift.py." in run_cli("upgrade").out
    stages, expected = read_stages("dvc.yaml"), read_stages(REPOSITORY / "dvc.yaml")
    assert list(stages) == list(expected)
    assert_same_entries(stages, expected)


@pytest.mark.parametrize("text", ["stages: [", "stages: [1]", "vars: []"])
def test_an_unusable_dvc_yaml_stops_the_upgrade_before_any_change(text, project, run_cli):
    Path("dvc.yaml").write_text(text)
    before = files_under("stages")
    assert "dvc.yaml" in run_cli("upgrade", status=2).err
    assert (files_under("stages"), Path("dvc.yaml").read_text()) == (before, text)


def test_a_folder_that_is_no_project_is_refused(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    assert "is not a calibayes project" in run_cli("upgrade", status=2).err
    assert not list(tmp_path.iterdir())


def test_an_interrupted_upgrade_must_be_run_again(project, monkeypatch, run_cli):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(upgrade, "finish_project", interrupt)
        run_cli("upgrade", status=130)
    with pytest.raises(SystemExit):
        exit_if_outdated(project)
    run_cli("upgrade")
    exit_if_outdated(project)


def test_a_project_of_this_release_is_upgraded_by_the_next(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(new_project(tmp_path))
    exit_if_outdated(tmp_path)
    monkeypatch.setattr(cb, "__version__", "99.0")
    monkeypatch.setattr("calibayes.project.scaffold.hash_code", lambda stage: "next")
    with pytest.raises(SystemExit):
        exit_if_outdated(tmp_path)
    assert ".bak" not in run_cli("upgrade").out
    exit_if_outdated(tmp_path)
    assert Release.load(tmp_path).training_code[:2] == ["next", hash_code("train")]


@pytest.fixture
def trained(release, project, caplog):
    """Lay the release's trained image project over its scripts, and return the trained files."""
    shutil.rmtree("outputs")
    with tarfile.open(release.folder / "trained.tar.xz") as archive:
        archive.extractall(project, filter="data")
    caplog.set_level(logging.INFO, "calibayes")
    return networks()


def networks():
    """Return the weights of each network under outputs/, and the keys that identify them."""
    summaries = sorted(Path("outputs").glob("*/network/summary.json"))
    keys = [x["key"] for file in summaries for x in json.loads(file.read_text())["members"]]
    return keys, {x: x.read_bytes() for x in Path("outputs").glob("*/network/*.safetensors")}


def train_again(stages=("download", "train")):
    """Run the stages as DVC does when they are outdated, which is after deleting their outputs."""
    check(load_params(), into=Path("outputs/.fingerprints"))
    for name in load_params().datasets:
        shutil.rmtree(f"outputs/{name}")
    run_stages(stages)


@pytest.mark.parametrize("kept", ["cache", "outputs", "outputs pulled after the upgrade"])
def test_an_upgrade_retrains_no_network(kept, trained, caplog):
    if kept != "cache":
        shutil.rmtree(".calibayes")
        shutil.rmtree("outputs/.fingerprints")
    if kept == "cache":
        for file in Path("outputs").glob("*/network/*.safetensors"):
            file.unlink()
    elif kept != "outputs":
        Path("outputs").rename("remote")
    upgrade.upgrade_project()
    if Path("remote").exists():
        Path("remote").rename("outputs")
    train_again(("download", "train", "logits"))
    assert "Epoch" not in caplog.text
    assert networks() == trained
    assert len(trained[1]) == 4
    assert caplog.text.count("kept from before the upgrade") == 2  # These had repeated images.


@pytest.mark.parametrize(
    ("change", "count"),
    [("members", 2), ("epochs", 4), ("split", 4), ("force", 4), ("training code", 4)],
)
def test_a_real_change_after_an_upgrade_still_trains(change, count, trained, caplog, monkeypatch):
    upgrade.upgrade_project()
    if change == "members":
        edit("params.yaml", "members: 2", "members: 3")
    elif change == "epochs":
        edit("params.yaml", "epochs: 1", "epochs: 2")
    elif change == "split":
        text = Path("params.yaml").read_text()
        Path("params.yaml").write_text(text.replace("share: 0.25", "share: 0.3"))
    elif change == "force":
        monkeypatch.setattr(launcher, "is_forced", lambda: True)
    else:
        monkeypatch.setattr(launcher, "hash_code", lambda stage: "edited")
    train_again()
    assert caplog.text.count("Epoch 1/") == count
