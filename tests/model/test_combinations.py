"""Every task and kind of model, against every basic operation."""

import json
import os
import pickle
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from mlflow import pyfunc

import calibayes as cb
from calibayes.calibrators.base import CALIBRATORS, Calibrator
from calibayes.calibrators.methods import METHODS
from calibayes.data.arrays import softmax
from calibayes.data.tasks import CLASSES
from calibayes.errors import InputError
from calibayes.model.steps import Step
from calibayes.monitor import driver
from calibayes.project.tracking import served
from graded_answers import answers
from synthetic import overconfident, several_labels

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

ROWS = 600
TASKS = {
    "two classes": overconfident(2 * ROWS, 2),
    "classes": overconfident(2 * ROWS, 4),
    "multi-label": several_labels(2 * ROWS, 3, level=-1)[:2],
}
#: The tasks whose scores are one confidence for each answer.
ANSWERS = {
    scale: (rows.confidence.to_numpy(), rows.correct.to_numpy())
    for scale in ("percentage", "rating", "log-probability")
    for rows in [answers(0, scale, 2 * ROWS)]
}
TASKS |= ANSWERS
#: The flags of `calibayes fit` for each kind of model.
KINDS = {method: f"--method {method}" for method in [*METHODS, "toy"]} | {
    "decoupled": "--method decoupled --set epochs=5 --set samples=8",
    "prediction sets": "--method vector --coverage 0.9",
    "auto-accept": "--method vector --max-error 0.3",
    "costs": "--method vector --costs costs.csv",
    "shift-aware": "--method vector --shifted shifted.npz",
    "everything": "--method platt --coverage 0.9 --max-error 0.3 --costs costs.csv "
    "--shifted shifted.npz",
    "features": "--method vector --features region,age",
    "features and costs": "--method vector --features region,age --costs costs.csv",
    "within": "--method vector --coverage 0.9 --per-class --max-error 0.4 --within region",
    "everything with features": "--method platt --features region,age --coverage 0.9 "
    "--max-error 0.4 --within shop --costs costs.csv --shifted shifted.npz",
}
FEATURES = pd.DataFrame(
    {
        "region": np.random.default_rng(1).choice(["coast", "hills"], 2 * ROWS),
        "age": np.random.default_rng(2).uniform(18, 80, 2 * ROWS),
        "shop": np.random.default_rng(3).integers(2, size=2 * ROWS).astype(float),
    }
)
#: The combinations that make no sense, with the reason that `fit` gives.
REFUSED = {
    ("multi-label", "decoupled"): "one network for each label",
    ("multi-label", "prediction sets"): "need one true class per row",
    ("multi-label", "auto-accept"): "need one true class per row",
    ("multi-label", "everything"): "need one true class per row",
    ("multi-label", "within"): "need one true class per row",
    ("multi-label", "everything with features"): "need one true class per row",
    ("multi-label", "shift-aware"): "needs one class per row",
}
#: The scales differ only in their first step, so most of them get only some kinds of model.
SOME_KINDS = {
    "rating": ["anchored", "decoupled", "temperature", "everything", "everything with features"],
    "log-probability": ["everything with features"],
}
CASES = [(task, kind) for task in TASKS for kind in SOME_KINDS.get(task, KINDS)]


@pytest.fixture(autouse=True)
def _toy_calibrator():
    """Define a new method, with all the code that its file would hold."""

    @dataclass(frozen=True, eq=False)
    class Blend(Step):
        frequencies: np.ndarray

        def __call__(self, logits):
            return 0.8 * softmax(logits) + 0.2 * self.frequencies

    class Toy(Calibrator, method="toy"):
        @classmethod
        def _fit(cls, settings, rows):
            counts = 1 + np.bincount(rows.labels, rows.weights, len(rows.classes))
            return [Blend(counts / counts.sum())]

    yield
    del CALIBRATORS["toy", CLASSES]


@dataclass
class Fitted:
    """A model in the file `model`, with held-out rows that are also in `test.npz`."""

    model: object
    logits: np.ndarray  # or confidences
    labels: np.ndarray
    cli: object
    features: pd.DataFrame  # the columns that the model needs, if any

    @property
    def given(self):
        return {"features": self.features} if self.model.model_.feature_columns else {}

    @property
    def probs(self):
        return self.model.predict_proba(self.logits, **self.given)

    @property
    def has_answers(self):
        return self.logits.ndim == 1

    @property
    def written(self):
        """The probabilities that a table holds."""
        return self.probs[:, 1:] if self.has_answers else self.probs

    @property
    def matrix(self):
        return self.logits.reshape(ROWS, -1)

    @property
    def columns(self):
        return self.model.columns(self.logits, **self.given)

    @property
    def table(self):
        if self.has_answers:
            return self.features.assign(confidence=self.logits)
        return self.features.join(pd.DataFrame(self.logits).add_prefix("logit_"))


def arrays(scores, labels):
    """Name the arrays of a file, so that its task is recognised."""
    names = ("confidence", "correct") if scores.ndim == 1 else ("logits", "labels")
    return dict(zip(names, (scores, labels), strict=True))


def save(fitted):
    fitted.model.save("again")
    assert Path("again").read_bytes() == Path("model").read_bytes()
    copies = [cb.load("again")]
    if fitted.model.model_.method != "toy":  # Its class is local, so pickle cannot name it.
        copies.append(pickle.loads(pickle.dumps(fitted.model)))
    for each in copies:
        assert type(each) is type(fitted.model)
        np.testing.assert_array_equal(
            each.predict_proba(fitted.logits, **fitted.given), fitted.probs
        )
        np.testing.assert_equal(each.columns(fitted.logits, **fitted.given), fitted.columns)


def apply(fitted):
    fitted.cli("apply model test.npz -o out.parquet")
    written = pd.read_parquet("out.parquet")
    np.testing.assert_allclose(written.filter(like="prob_"), fitted.written, atol=1e-6)
    for name, column in fitted.columns.items():
        assert written[name].tolist() == pytest.approx(column.tolist(), abs=1e-6)


def evaluate(fitted):
    by = {"site": np.resize(["north", "south"], ROWS)}
    found = cb.evaluate(
        fitted.logits, fitted.labels, model=fitted.model, by=by, **fitted.given
    ).to_dict()
    assert bool(found.get("decisions")) == bool(fitted.model.model_.policies)
    printed = json.loads(fitted.cli("evaluate test.npz --model model --by site --json").out)
    assert printed["metrics"]["nll"]["value"] == pytest.approx(found["metrics"]["nll"]["value"])
    for each in (found, printed):  # The search of any features may add other segments.
        assert {x["value"] for x in each["segments"] if x["column"] == "site"} == {"north", "south"}


def export_to_onnx(fitted):
    fitted.model.to_onnx("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    names = [each.name for each in session.get_outputs()]
    inputs = {name: each.to_numpy() for name, each in fitted.features.items()}
    found = dict(zip(names, session.run(None, {"scores": fitted.matrix, **inputs}), strict=True))
    decided = (model := fitted.model.model_).decide(*model.decision_inputs(fitted.logits, inputs))
    expected = {"probs": fitted.probs, **decided}
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, err_msg=name)
    invalid = session.run(None, {"scores": np.full_like(fitted.matrix, np.nan), **inputs})
    assert np.isnan(invalid[0]).all()
    assert "accepted" not in names or not invalid[names.index("accepted")].any()


def export_to_sql(fitted):
    names = fitted.table.filter(regex="logit_|confidence").columns.tolist()
    if fitted.model.model_.task == CLASSES and len(names) > 2:
        with pytest.raises(InputError, match="Only a two-class"):
            fitted.model.to_sql(dialect="sqlite", columns=names)
        return
    with closing(sqlite3.connect(":memory:")) as database:
        fitted.table.to_sql("scores", database, index=False)
        found = pd.read_sql(fitted.model.to_sql(dialect="sqlite", columns=names), database)
    np.testing.assert_allclose(found.filter(like="prob_"), fitted.written, atol=1e-6)
    for name, column in fitted.columns.items():
        assert found[name].astype(column.dtype).tolist() == pytest.approx(column.tolist(), abs=1e-6)


def export_to_torch(fitted):
    if fitted.model.model_.input.feature_columns:
        with pytest.raises(InputError, match="features"):
            fitted.model.to_torch()
        return
    module, rows = fitted.model.to_torch(), torch.tensor(fitted.matrix)
    np.testing.assert_allclose(module(rows), fitted.probs, atol=1e-6)
    assert module(rows * torch.nan).isnan().all()


def serve(fitted):
    pyfunc.save_model(
        "served",
        python_model=served.__file__,
        artifacts={"calibrator": "model"},
        model_config={"reading": {}, "shape": []},
        pip_requirements=[],
        signature=False,
    )
    request = fitted.table if fitted.given else fitted.logits
    answer, model = pyfunc.load_model("served").predict(request), fitted.model
    model = (
        model.adapt(fitted.logits, **fitted.given) if isinstance(model, cb.ShiftAware) else model
    )
    columns = model.columns(fitted.logits, **fitted.given)
    probs = answer.filter(like="prob_") if columns or fitted.has_answers else answer
    expected = model.predict_proba(fitted.logits, **fitted.given)
    np.testing.assert_allclose(probs, expected[:, 1:] if fitted.has_answers else expected)
    for name, column in columns.items():
        np.testing.assert_array_equal(answer[name], column)


def watch(fitted):
    Path("live/inbox").mkdir(parents=True)
    columns = {name: np.array(each.tolist()) for name, each in fitted.features.items()}
    columns |= {"id": np.arange(ROWS), **arrays(fitted.logits, fitted.labels)}
    np.savez("live/inbox/batch.npz", **columns)
    os.utime("live/inbox/batch.npz", (0, 0))
    printed = fitted.cli("watch live --model model --reference fit.npz --alert-only --json").out
    check = json.loads(printed)["history"][-1]["check"]
    assert (check["status"], check["evidence"]["labelled_rows"]) == ("stable", ROWS)
    champion = cb.load("live/champion.safetensors")
    np.testing.assert_allclose(champion.predict_proba(fitted.logits, **fitted.given), fitted.probs)
    np.testing.assert_equal(champion.columns(fitted.logits, **fitted.given), fitted.columns)


@pytest.mark.parametrize(("task", "kind"), CASES)
def test_a_model_works_everywhere_or_is_refused(
    task, kind, run_cli, tmp_path, monkeypatch, subtests
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "write_timeline", lambda *_: None)  # Drawing takes a second.
    logits, labels = TASKS[task]
    logits, sites = logits.astype(np.float32), np.resize(["north", "south"], ROWS)
    old, new = {}, {}
    if has_features := "--features" in KINDS[kind] or "--within" in KINDS[kind]:
        is_hilly = (FEATURES.region == "hills").to_numpy()
        if task in ANSWERS:
            labels = np.where(is_hilly, labels * np.resize([0, 0, 1], 2 * ROWS), labels)
        else:
            logits[is_hilly, 0] += 9
        columns = {name: np.array(each.tolist()) for name, each in FEATURES.items()}
        old = {name: each[:ROWS] for name, each in columns.items()}
        new = {name: each[ROWS:] for name, each in columns.items()}
    np.savez("fit.npz", **arrays(logits[:ROWS], labels[:ROWS]), **old)
    if task in ANSWERS:
        shifted = answers(0, task, 2 * ROWS, inflation=1).confidence[:ROWS].to_numpy()
    else:
        shifted = logits[:ROWS] / 3 + np.eye(logits.shape[1])[0]
    np.savez("shifted.npz", **arrays(shifted, labels[:ROWS]), **old)
    np.savez("test.npz", **arrays(logits[ROWS:], labels[ROWS:]), site=sites, **new)
    outcomes = range(4 if task == "classes" else 2)
    costs = {"pass": [5 * bool(each) for each in outcomes], "review": [1] * len(outcomes)}
    pd.DataFrame(costs).T.to_csv("costs.csv", index_label="action")

    fit = f"fit fit.npz -o model {KINDS[kind]}"
    if reason := REFUSED.get((task, kind)):
        assert reason in " ".join(run_cli(fit, status=2).err.split())
        assert not Path("model").exists()
        return
    run_cli(fit)
    needed = (model := cb.load("model")).model_.feature_columns
    assert ("region" in needed) == has_features
    features = FEATURES[ROWS:][needed].reset_index(drop=True)
    fitted = Fitted(model, logits[ROWS:], labels[ROWS:], run_cli, features)
    operations = [save, apply, evaluate, export_to_onnx, export_to_torch, serve, watch]
    for operation in operations + [export_to_sql] * has_features:
        with subtests.test(operation.__name__):
            operation(fitted)


@pytest.mark.parametrize("task", TASKS)
def test_a_new_method_is_compared_and_can_refit_a_monitor(task):
    logits, labels = TASKS[task]
    given = {"scores": "confidence"} if task in ANSWERS else {}
    assert "toy" in repr(cb.compare(logits, labels, methods=["toy"], **given))
    model = cb.MultiLabel() if task == "multi-label" else cb.VectorScaling(**given)
    model.fit(logits, labels)
    assert cb.shift.start(model, logits, labels, method="toy").champion.classes_.size > 1


def test_shift_aware_and_thresholds_wrap_each_other():
    logits, labels = TASKS["classes"]
    first, second = (logits[:ROWS], labels[:ROWS]), (logits[ROWS:], labels[ROWS:])
    shifted = [(first[0] / 3 + [3, 0, 0, 0], first[1])]
    outer = cb.ShiftAware(cb.PredictionSets(0.9)).fit(*first, shifted)
    inner = cb.PredictionSets(0.9, calibrator=cb.ShiftAware().fit(*first, shifted)).fit(*second)
    assert inner.model_.adapter is not None
    assert outer.adapt(second[0]).columns(second[0])["set_size"].mean() < 3
    with pytest.warns(UserWarning, match="withdrawn"):
        sizes = outer.adapt(second[0] / 3 + [3, 0, 0, 0]).columns(second[0])["set_size"]
    assert (sizes == 4).all()
    with pytest.raises(ValueError, match=r"ShiftAware\(PredictionSets\(\)\)"):
        cb.PredictionSets(calibrator=cb.ShiftAware()).fit(*first)


def test_a_loaded_shift_aware_model_is_fitted_afresh(tmp_path):
    logits, labels = TASKS["classes"]
    aware = cb.ShiftAware(cb.PredictionSets(0.9, calibrator=cb.TemperatureScaling()))
    aware.fit(logits, labels, [(logits / 2, labels)]).save(tmp_path / "model")
    rows = 5 * logits, np.roll(labels, 1), [(logits, labels)]
    expected = aware.fit(*rows).columns(logits)
    np.testing.assert_equal(cb.load(tmp_path / "model").fit(*rows).columns(logits), expected)


def test_the_calibrator_of_a_wrapper_exports_only_probabilities(tmp_path):
    sets = cb.PredictionSets(calibrator=cb.TemperatureScaling()).fit(*TASKS["classes"])
    sets.calibrator_.to_onnx(tmp_path / "model.onnx")
    [output] = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_outputs()
    assert output.name == "probs"
