"""A repaired calibrator whose thresholds were set before the repairs."""

import pickle

import numpy as np
import pandas as pd
import pytest

import calibayes as cb
from calibayes.adapt import repairs
from calibayes.calibrators.methods import fit_model
from calibayes.data.rows import Rows
from calibayes.decisions.estimators import as_estimator
from calibayes.decisions.fitting import fit_with_policies
from calibayes.decisions.settings import DecisionSettings
from editing import with_repairs
from synthetic import of_classes

COSTS = {"pass": [0, 5, 5, 5], "ask": 1}
TABLE = np.array([[0.8, 1, 0.4, 3, 0, 0, 0], [0.2, 0.5, 1, 0, 0, 0, 0]])  # favours the first class
LOGITS, LABELS = of_classes(1000, np.random.default_rng(1))
LOGITS = LOGITS.astype(np.float32)
LOGITS[(np.arange(1000) % 5 == 0) & (LABELS != 3), 3] = -np.inf
ROWS = np.arange(1000)
BOTH = {"coverage": 0.95, "max_error": 0.05}


def models(**asked):
    """Return a model with decisions, and the same model with repairs."""
    rows = Rows.checked(*of_classes(3000, np.random.default_rng(0)), kind="logits")
    settings = DecisionSettings(costs=COSTS, **asked)
    plain, _ = fit_with_policies(lambda x: fit_model("temperature", x), rows, settings, 0)
    return as_estimator(plain), as_estimator(repairs.repaired(plain, TABLE))


@pytest.mark.parametrize(
    "asked", [BOTH, {"max_error": 0.05}, {"coverage": 0.95}, {"coverage": 0.95, "per_class": True}]
)
def test_a_repair_changes_neither_the_decisions_nor_the_predictions_that_they_cover(asked):
    plain, repaired = models(**asked)
    before, after = plain.columns(LOGITS), repaired.columns(LOGITS)
    for name in before.keys() - {"action", "expected_cost"}:
        np.testing.assert_array_equal(after[name], before[name])

    free = with_repairs(plain.calibrator_, TABLE).predict_proba(LOGITS)
    was, wanted = plain.calibrator_.predict(LOGITS), free.argmax(axis=1)
    decided = plain.model_.decide(plain.predict_proba(LOGITS), LOGITS)
    conflicts = decided.get("accepted", False) & (wanted != was)
    if "in_set" in decided:
        conflicts |= ~decided["in_set"][ROWS, wanted]
    assert 0 < conflicts.sum() < np.sum(wanted != was)
    probs, predicted = repaired.predict_proba(LOGITS), repaired.calibrator_.predict(LOGITS)
    np.testing.assert_array_equal(predicted, np.where(conflicts, was, wanted))
    np.testing.assert_array_equal(probs.astype(np.float32).argmax(axis=1), predicted)
    np.testing.assert_array_equal(probs[~conflicts], free[~conflicts])
    np.testing.assert_array_equal(probs == 0, np.isinf(LOGITS))
    np.testing.assert_allclose(probs.sum(axis=1), 1)
    np.testing.assert_array_equal(after["action"], cb.decide(probs, COSTS))
    assert (after["action"] != before["action"]).any()


def test_costs_alone_leave_the_repairs_as_they_are():
    plain, repaired = models()
    free = with_repairs(plain.calibrator_, TABLE).predict_proba(LOGITS)
    np.testing.assert_array_equal(repaired.predict_proba(LOGITS), free)
    np.testing.assert_array_equal(repaired.columns(LOGITS)["action"], cb.decide(free, COSTS))


def test_files_pickles_and_commands_give_the_same_decisions(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain, repaired = models(**BOTH)
    repaired.save("model")
    expected = repaired.columns(LOGITS)
    for each in (cb.load("model"), pickle.loads(pickle.dumps(repaired))):
        np.testing.assert_equal(each.columns(LOGITS), expected)

    np.savez("rows.npz", logits=LOGITS, labels=LABELS)
    assert "withdrawn" not in run_cli("apply model rows.npz -o out.csv").text
    applied = pd.read_csv("out.csv")
    for name in ("prediction_set", "accepted", "action"):
        np.testing.assert_array_equal(applied[name], expected[name])
    for predicted in (applied.predicted, applied.filter(like="prob_").to_numpy().argmax(axis=1)):
        np.testing.assert_array_equal(predicted, repaired.calibrator_.predict(LOGITS))

    before, after = (
        cb.evaluate(LOGITS, LABELS, model=each).to_dict()["decisions"] for each in (plain, repaired)
    )
    assert (after["sets"], after["auto_accept"]) == (before["sets"], before["auto_accept"])
    assert after["costs"] != before["costs"]


@pytest.mark.slow
def test_exports_and_the_served_model_give_the_same_decisions(tmp_path):
    import onnxruntime
    import torch

    from calibayes.project.tracking.answering import answer

    plain, repaired = models(**BOTH)
    probs, served = repaired.predict_proba(LOGITS), answer(repaired, LOGITS, {})
    for name, column in repaired.columns(LOGITS).items():
        np.testing.assert_array_equal(served[name], column)
    np.testing.assert_array_equal(served.predicted, probs.argmax(axis=1))

    repaired.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    exported, in_set, accepted = session.run(["probs", "in_set", "accepted"], {"scores": LOGITS})
    decided = plain.model_.decide(plain.predict_proba(LOGITS), LOGITS)
    np.testing.assert_equal([in_set, accepted], [decided["in_set"], decided["accepted"]])
    for each in (exported, repaired.calibrator_.to_torch()(torch.tensor(LOGITS)).numpy()):
        np.testing.assert_allclose(each, probs, atol=1e-6)
        np.testing.assert_array_equal(each.argmax(axis=1), served.predicted)


def test_thresholds_that_were_set_after_the_repairs_apply_to_the_repaired_probabilities():
    plain, repaired = models(**BOTH)
    for given in (repaired.calibrator_, with_repairs(plain.calibrator_, TABLE)):
        gate = cb.AutoAccept(0.4, calibrator=given).fit(LOGITS, LABELS)
        probs = gate.predict_proba(LOGITS)
        np.testing.assert_array_equal(probs, given.predict_proba(LOGITS))
        np.testing.assert_array_equal(gate.predict(LOGITS), probs.max(axis=1) >= gate.threshold_)
        assert gate.predict(LOGITS).any()


def test_any_other_change_still_withdraws_the_thresholds():
    plain, repaired = (each.calibrator_ for each in models(**BOTH))
    assert with_repairs(repaired, None).model_.policies == repaired.model_.policies
    assert repaired.model_.policies == plain.model_.policies
    assert repaired.adapt_priors(priors=[4, 3, 2, 1]).model_.is_withdrawn
    assert with_repairs(repaired, TABLE).model_.is_withdrawn
