"""The examples of docs/own-model.md, through the real DVC, MLflow and Prefect."""

import json
import os
import shutil
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.special import softmax

import calibayes as cb
from calibayes.errors import InputError
from calibayes.monitor.session import open_monitor
from calibayes.project.flow import stage_graph
from calibayes.project.monitor import checking, own_retraining, retraining, training_rows
from calibayes.project.params import load_params
from calibayes.project.steps.check import check
from calibayes.vision.images import Images
from calibayes.vision.summaries import load_ensemble
from monitors import drop
from projects import (
    ACTIVATED,
    DVC,
    FLOW,
    blocks,
    logged,
    new_project,
    run,
    run_stages,
    tracking,
    write_params,
)

pytestmark = pytest.mark.slow

SCRIPT, NETWORK = blocks("docs/own-model.md", "python")
STAGE, PARAMS, RECIPE = blocks("docs/own-model.md", "yaml")
CLASSES = np.array(["leaves", "pauses", "stays"])
FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(9000, 3)), columns=list("abc"))


def labels_of(ids, drift=0):
    """After the drift, a feature counts that the first model has learnt to ignore."""
    causes = 2 * FEATURES.loc[ids].to_numpy()[:, [2 * drift, 1]] @ [[1, -1, 0], [0, 0, 0.2]]
    noise = np.random.default_rng(ids[0]).gumbel(size=causes.shape)
    return CLASSES[(2 * causes + noise).argmax(axis=1)]


def own_project(folder):
    new_project(folder, datasets=None, fit="{temperature: {}}")
    (folder / "data").mkdir()
    FEATURES.to_csv(folder / "data/features.csv", index_label="id")
    ids, splits = np.arange(1500), np.repeat(["train", "validation", "test"], 500)
    labels = pd.DataFrame({"id": ids, "label": labels_of(ids), "split": splits})
    labels.to_csv(folder / "data/labels.csv", index=False)
    (folder / "train.py").write_text(SCRIPT)
    edit(folder / "params.yaml", "seed: 0\n", f"seed: 0\n{PARAMS}")
    edit(folder / "dvc.yaml", "  check:\n", f"{STAGE}\n  check:\n")
    return folder


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def assert_results_are_of_the_scores():
    scores = pd.read_csv("scores/test.csv")
    nll = cb.metrics.nll(scores.filter(like="p_").to_numpy(), CLASSES.searchsorted(scores.label))
    assert json.loads(Path("outputs/_metrics/churn.json").read_text())["raw_nll"] == pytest.approx(
        nll
    )
    return nll


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = own_project(tmp_path_factory.mktemp("own"))
    assert "Warning" not in run(folder, *DVC, "repro", env=ACTIVATED)
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(finished, tmp_path / "my churn"))
    return folder


def test_one_run_evaluates_exactly_the_scores_that_the_stage_wrote(project):
    first = assert_results_are_of_the_scores()
    edit(project / "params.yaml", "c: 1.0", "c: 0.001")
    edit(project / "dvc.yaml", STAGE, "")  # where DVC by itself would run it last
    edit(project / "dvc.yaml", "  track:\n", f"{STAGE}  track:\n")
    assert "Warning" not in run(project, *DVC, "repro", env=ACTIVATED)
    assert assert_results_are_of_the_scores() > 1.5 * first
    parents = logged(project, "pipeline", "FINISHED")
    assert [each.data.params["model.c"] for each in parents] == ["1.0", "0.001"]
    assert stage_graph()["check"] == ["my_model"]


def test_a_stage_that_dvc_would_run_again_after_the_evaluation_is_refused(project):
    edit(project / "dvc.yaml", STAGE, "")
    edit(project / "dvc.yaml", "  track:\n", f"{STAGE}    always_changed: true\n  track:\n")
    assert "Move my_model above `check`" in run(project, *DVC, "repro", env=ACTIVATED, status=255)


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ("shifted: {site: old.csv}\n    scores: {", "shifted.site"),
        ("scores: {train: old.csv, ", "scores.train"),
    ],
)
def test_score_files_that_a_new_model_would_not_rewrite_are_refused(entry, key, project):
    shutil.copy("scores/validation.csv", "old.csv")
    edit(project / "params.yaml", "scores: {", entry)
    with pytest.raises(InputError, match=f"{key}: .* no stage writes old.csv"):
        check(load_params(), into=Path("outputs/.fingerprints"))


def test_a_model_file_that_no_stage_writes_is_refused(project):
    edit(project / "params.yaml", "[model.joblib]", "modle.joblib")
    with pytest.raises(InputError, match=r"model_files: .*Did you mean 'model.joblib'"):
        check(load_params(), into=Path("outputs/.fingerprints"))


def test_a_stage_that_does_not_lead_to_the_scores_cannot_retrain(project):
    edit(project / "params.yaml", "retrain: my_model", "retrain: my_modle")
    with pytest.raises(InputError, match=r"monitor.retrain: .*Did you mean 'my_model'"):
        check(load_params(), into=Path("outputs/.fingerprints"))


def serve_a_batch(number):
    """As production would: with the champion's model, once the monitor has one."""
    model = joblib.load(
        next(filter(Path.exists, map(Path, ["monitor/churn/model/model.joblib", "model.joblib"])))
    )
    ids = np.arange(500) + 1500 + 500 * number
    batch = pd.DataFrame(model.predict_proba(FEATURES.loc[ids]), ids, [f"p_{x}" for x in CLASSES])
    (inbox := Path("monitor/churn/inbox")).mkdir(parents=True, exist_ok=True)
    batch = batch.assign(customer_id=ids // 2, sample_weight=1 + ids % 2 / 10)
    batch.assign(label=labels_of(ids, drift=1)).to_csv(inbox / "new.csv", index_label="id")
    os.utime(inbox / "new.csv", (0, 0))
    return checking.check(load_params())


def drift():
    return next(filter(lambda entry: entry.request, map(serve_a_batch, range(12))))


@pytest.fixture
def drifted(project):
    return drift()


# Every made-up secret contains SECRET, and every customer's row contains CUSTOMER.
SECRET, CUSTOMER = "Zq7SeCr3t", "@customers.example"
WAREHOUSE = f"""
warehouse:
  url: postgresql://me:{SECRET}1@db.example/crm?sslpassword={SECRET}2
  dsn: host=db.example password={SECRET}3
  api_key: {SECRET}4
# notify: slack://{SECRET}5/channel
"""
FETCH = f"""  fetch:
    cmd: python3 fetch.py '${{warehouse.url}}' ${{warehouse.api_key}} --token {SECRET}6
    params: [warehouse]
    outs: [data]
"""
FETCH_SCRIPT = """
import os, shutil, sys
print("Using", *sys.argv[1:], os.environ["CRM_PASSWORD"])
shutil.copytree("source", "data")
"""


def add_secrets_and_customers(folder):
    """Make the retraining start at a stage that logs in to a warehouse and fetches rows."""
    (folder / "data").rename(folder / "source")
    (folder / "source/customers.csv").write_text(f"id,email\n1,ann{CUSTOMER}\n")
    (folder / "fetch.py").write_text(FETCH_SCRIPT)
    (folder / "uv.lock").write_text(f"# https://me:{SECRET}7@index.example")
    (folder / "pyproject.toml").touch()
    edit(folder / "dvc.yaml", STAGE, FETCH + STAGE)
    edit(folder / "params.yaml", "seed: 0\n", f"seed: 0{WAREHOUSE}")
    edit(folder / "params.yaml", "retrain: my_model", "retrain: fetch")
    run(folder, "git", "remote", "add", "origin", f"https://{SECRET}8@git.example/churn")


@pytest.fixture(scope="module")
def retrained(finished, tmp_path_factory):
    """A project after the pipeline's flow, a drift, and the monitor's flow that retrains."""
    folder = shutil.copytree(finished, tmp_path_factory.mktemp("retrained") / "my churn")
    add_secrets_and_customers(folder)
    env = {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db", "CRM_PASSWORD": f"{SECRET}9"}
    output = run(folder, *FLOW, env=env)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        row = f"1,0.2,0.3,0.5,bob{CUSTOMER}\n"  # The reason for its rejection quotes the label.
        drop("bad.csv", f"id,p_leaves,p_pauses,p_stays,label\n{row}")
        entry = drift()
        own = {x: Path(x).read_bytes() for x in ("model.joblib", "scores/test.csv", "dvc.lock")}
    output += run(folder, sys.executable, "-m", "flows.retrain", env=env)
    return folder, entry, own, output


def test_no_secret_and_no_customers_row_is_logged_or_printed(retrained):
    project, _, _, output = retrained
    assert (project / "monitor/churn/model/data/customers.csv").exists()
    assert CUSTOMER in next(project.glob("monitor/churn/rejected/*/*.txt")).read_text()
    places = {
        "MLflow's store": project.glob("mlflow.db*"),
        "MLflow's artifacts": project.glob("mlruns/**/*"),
        "Prefect's store": Path(os.environ["PREFECT_HOME"]).glob("prefect.db*"),
        "log files": project.glob(".calibayes/**/*.log"),
    }
    found = {k: b"".join(x.read_bytes() for x in v if x.is_file()) for k, v in places.items()}
    found["the terminal"] = output.encode()
    a_row = (project / "source/features.csv").read_text().splitlines()[1]
    private = [SECRET, CUSTOMER, a_row]
    assert [(k, x) for k, content in found.items() for x in private if x.encode() in content] == []
    # The search did reach the places where the secrets would have been.
    assert all(b"postgresql://me:***@db.example/crm" in content for content in found.values())


def test_drift_makes_the_monitor_retrain_the_model_and_promote_it(retrained, run_cli, monkeypatch):
    project, drifted, own, output = retrained
    monkeypatch.chdir(project)
    assert "Retraining. Challenger: promoted." in output, output
    assert own == {name: Path(name).read_bytes() for name in own}

    before, after = drifted.check, serve_a_batch(13).check
    assert (before.status, after.status) == ("harmful", "stable")
    assert after.evidence["accuracy"] > before.evidence["accuracy"] + 0.25

    [parent], client = logged(project, "retraining", "FINISHED"), tracking(project)
    assert parent.data.params["model.c"] == "1.0"
    files = [each.path for each in client.list_artifacts(parent.info.run_id, "churn")]
    assert "churn/report.html" in files
    assert (
        client.get_model_version_by_alias("calibayes-churn", "selected").run_id
        != parent.info.run_id
    )
    champion = client.get_model_version_by_alias("calibayes-churn", "champion")
    stored = client.download_artifacts(champion.run_id, champion.source.rpartition("/")[2])
    served = Path("monitor/churn/model/model.joblib")
    assert [x.read_bytes() for x in Path(stored).rglob("model.joblib")] == [served.read_bytes()]

    run_cli("rollback")
    assert served.read_bytes() == own["model.joblib"]


def test_a_model_that_is_not_shown_to_be_better_is_rejected(project, drifted):
    with open_monitor(load_params().monitor, load_params().monitor_paths) as monitor:
        memory, request = monitor.state(), drifted.request
        fair = training_rows.fair_batches(monitor, memory, request)
        training_rows.write_labelled(monitor, request, fair, Path("rows.csv"))
        rows = pd.read_csv("rows.csv")
        assert rows.groupby("split").id.min().to_dict() == {
            "train": 1500,
            "validation": 2500,
            "test": 3000,
        }
        truth = np.concatenate([labels_of(x, 1) for x in np.split(rows.id.to_numpy(), 4)])
        is_test = rows.split == "test"
        assert (rows.label == truth)[~is_test].all()
        assert rows[is_test][["label", "sample_weight"]].isna().all(axis=None)
        assert (rows.sample_weight == 1 + rows.id % 2 / 10)[~is_test].all()
        assert rows.groupby("group_id").split.agg(["size", "nunique"]).eq([2, 1]).all(axis=None)

        _, judging = training_rows.withheld_rows(monitor, request, Path("rows.csv"))
        assert CLASSES[judging.labels].tolist() == truth[is_test].tolist()
        logits = training_rows.store_of(monitor, request).contents(judging.numbers)
        served = memory.repairs.serve(memory.calibrator, logits, judging.labels, judging.arrived)
        after, verdict, _ = own_retraining.run_trial(
            memory, memory.calibrator, memory.baseline, served, np.zeros_like(logits)
        )
        assert (verdict, after.attempts) == ("rejected", memory.attempts + 1)


def test_alert_only_leaves_a_pending_retraining_alone(project, drifted):
    edit(project / "params.yaml", "monitor: {", "monitor: {alert_only: true, ")
    assert not retraining.is_asked_for(load_params())
    retraining.retrain(load_params(), print)
    assert not Path("monitor/churn/state/retraining").exists()
    edit(project / "params.yaml", "alert_only: true, ", "")
    assert retraining.is_asked_for(load_params())


def test_a_stage_that_learns_from_every_label_cannot_memorise_its_test_rows(project, drifted):
    """A tree is perfect on the rows that it saw, and with this noise it is useless on others."""
    edit(project / "train.py", 'rows[rows.split == "train"]', "rows.dropna()")
    edit(project / "train.py", "LogisticRegression(C=float(sys.argv[1]))", "Tree()")
    imports = "from sklearn.tree import DecisionTreeClassifier as Tree\n"
    edit(project / "train.py", "features = pd", f"{imports}features = 0.0 * pd")
    noise = "features += np.random.default_rng(1).normal(size=features.shape)\n"
    edit(project / "train.py", "rows = pd", f"import numpy as np\n{noise}rows = pd")
    edit(project / "train.py", "probs = model", "probs = 0.01 + 0.97 * model")
    retraining.retrain(load_params(), print)
    with open_monitor(load_params().monitor, load_params().monitor_paths) as monitor:
        assert (monitor.head.kind, monitor.head.judged) == ("retraining", "rejected")


def test_a_users_network_is_trained_and_its_module_is_a_dependency(tmp_path, monkeypatch):
    def fingerprint():
        check(load_params(), into=Path("outputs/.fingerprints"))
        return Path("outputs/.fingerprints/recipe/digits").read_text()

    monkeypatch.chdir(new_project(tmp_path))
    recipe = RECIPE.removeprefix("train: ")
    write_params(tmp_path, datasets="{digits: {images: digits}}", train=recipe)
    with pytest.raises(InputError, match=r"no file nets\.py"):
        fingerprint()
    Path("nets.py").write_text(NETWORK)
    first = fingerprint()
    run_stages(["download", "train", "logits"])
    test = np.load("outputs/digits/logits/test.npz")
    assert cb.metrics.accuracy(softmax(test["logits"], axis=1), test["labels"]) > 0.9

    Path("nets.py").write_text(NETWORK.replace("16", "WIDTH") + "\nfrom sizes import WIDTH\n")
    Path("sizes.py").write_text("WIDTH = 4")
    second = fingerprint()
    Path("sizes.py").write_text("WIDTH = 5")
    assert len({first, second, fingerprint()}) == 3
    images = Images(Path("outputs/digits/data/test.npz"))
    [logits] = load_ensemble(Path("outputs/digits/network"), "cpu").logits(
        images.batches(), len(images)
    )
    np.testing.assert_allclose(logits, test["logits"], atol=1e-5)
    run_stages(["train"])
    weights = load_file("outputs/digits/network/small_cnn.safetensors")
    assert (5, 1, 3, 3) in [each.shape for each in weights.values()]
