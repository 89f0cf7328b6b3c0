"""What holds for every method in the table."""

import copy
import pickle
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import calibayes as cb
from calibayes.calibrators.methods import METHODS
from calibayes.data.arrays import softmax
from synthetic import overconfident

pytestmark = pytest.mark.filterwarnings("ignore:AnchoredBNN has not converged")

LOGITS, LABELS = overconfident()
NAMES = np.array(["dog", "cat", "émeu"])
QUICK = {"anchored": {"epochs": 3}, "decoupled": {"epochs": 3, "samples": 20}}


@pytest.fixture(params=METHODS)
def calibrator(request):
    return METHODS[request.param](**QUICK.get(request.param, {}))


def changed(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


def test_a_fitted_calibrator_is_a_function_of_the_row(calibrator):
    probs = calibrator.fit(LOGITS, LABELS).predict_proba(LOGITS)
    np.testing.assert_allclose(probs.sum(axis=1), 1)
    alone = np.vstack([calibrator.predict_proba(row[None]) for row in LOGITS[:20]])
    np.testing.assert_allclose(alone, probs[:20], atol=1e-12)
    np.testing.assert_allclose(calibrator.predict_proba(LOGITS[::-1]), probs[::-1], atol=1e-12)
    np.testing.assert_array_equal(
        clone(calibrator).fit(LOGITS, LABELS).predict_proba(LOGITS), probs
    )
    assert calibrator.predict_proba(LOGITS[:0]).shape == (0, 3)


def test_global_generators_and_the_input_are_left_alone(calibrator):
    def state():
        legacy = np.random.get_state()  # noqa: NPY002
        return pickle.dumps([random.getstate(), legacy, torch.get_rng_state().tolist()])

    before, logits = state(), LOGITS.copy()
    calibrator.fit(logits, LABELS).predict_proba(logits)
    assert state() == before
    np.testing.assert_array_equal(logits, LOGITS)


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, pd.DataFrame, lambda a: torch.tensor(a, dtype=float, requires_grad=True)],
    ids=["list", "frame", "tensor"],
)
def test_takes_any_container(calibrator, convert):
    expected = clone(calibrator).fit(LOGITS, LABELS).predict_proba(LOGITS)
    calibrator.fit(convert(LOGITS), convert(LABELS))
    np.testing.assert_allclose(calibrator.predict_proba(convert(LOGITS)), expected, atol=1e-6)


def test_copies_and_saved_files_predict_the_same(calibrator, tmp_path):
    probs = softmax(LOGITS)
    calibrator.set_params(classes=list(NAMES), scores="probabilities").fit(probs, NAMES[LABELS])
    calibrator.save(tmp_path / "model.safetensors")
    loaded = cb.load(str(tmp_path / "model.safetensors"))
    assert loaded.get_params() == calibrator.get_params()
    for other in (loaded, copy.deepcopy(calibrator), pickle.loads(pickle.dumps(calibrator))):
        np.testing.assert_array_equal(other.predict_proba(probs), calibrator.predict_proba(probs))
        np.testing.assert_array_equal(other.predict(probs), calibrator.predict(probs))


@pytest.mark.parametrize("how", ["classes", "labels", "columns alone"])
def test_columns_are_matched_by_name(calibrator, how, tmp_path):
    frame = pd.DataFrame(LOGITS, columns=NAMES)
    if how == "classes":
        calibrator.set_params(classes=NAMES).fit(frame[sorted(NAMES)], LABELS)
    else:
        calibrator.fit(frame, pd.Series(NAMES[LABELS]) if how == "labels" else LABELS)
    calibrator.save(tmp_path / "model")
    expected = clone(calibrator).fit(LOGITS, LABELS).predict_proba(LOGITS)
    for each in (calibrator, cb.load(tmp_path / "model")):
        np.testing.assert_allclose(each.predict_proba(frame[NAMES[::-1]]), expected, atol=1e-6)
    with pytest.raises(ValueError, match="no column for 'cat'"):
        calibrator.predict_proba(frame.rename(columns={"cat": "cow"}))


@pytest.mark.parametrize(("columns", "order"), [([0, 1, 2], [2, 0, 1]), ([1, 2, 3], [0, 1, 2])])
def test_numbered_columns_are_read_alike_in_fit_and_predict(calibrator, columns, order):
    frame = pd.DataFrame(LOGITS, columns=columns).iloc[:, order]
    expected = clone(calibrator).fit(LOGITS, LABELS).predict_proba(LOGITS)
    probs = calibrator.fit(frame, LABELS).predict_proba(frame.iloc[:, ::-1])
    np.testing.assert_allclose(probs, expected, atol=1e-6)


def test_classes_may_be_numbers_in_any_order(calibrator):
    classes = np.array([7, 0, 1])
    expected = classes[clone(calibrator).fit(LOGITS, LABELS).predict(LOGITS)]
    calibrator.set_params(classes=classes).fit(LOGITS, classes[LABELS])
    np.testing.assert_array_equal(calibrator.predict(LOGITS), expected)


def test_works_in_a_grid_search_over_a_pipeline(calibrator):
    pipeline = make_pipeline(FunctionTransformer(), calibrator)
    grid = {"functiontransformer__func": [None, np.zeros_like]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    assert np.isfinite(search.fit(LOGITS, LABELS).cv_results_["mean_test_score"]).all()


@pytest.mark.parametrize("labels", [LABELS, NAMES[LABELS]], ids=["numbers", "names"])
def test_the_default_score_is_minus_the_nll_whatever_the_order_of_names(calibrator, labels):
    expected = cross_val_score(calibrator, LOGITS, LABELS, scoring="neg_log_loss", cv=KFold(2))
    scores = cross_val_score(calibrator.set_params(classes=NAMES), LOGITS, labels, cv=KFold(2))
    np.testing.assert_allclose(scores, expected, rtol=1e-3)


def test_a_flat_row_is_not_taken_for_a_column(calibrator):
    logits, labels = overconfident(classes=2)
    for row in (logits[0], logits[0].tolist(), torch.tensor(logits[0])):
        with pytest.raises(ValueError, match="For one row"):
            calibrator.fit(logits, labels).predict_proba(row)
    assert calibrator.fit(logits[:, 1], labels).predict_proba(logits[:2, 1]).shape == (2, 2)


def test_names_may_be_bytes_and_paths_may_start_at_home(calibrator, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    names = np.char.encode(NAMES)
    calibrator.set_params(classes=names).fit(LOGITS, names[LABELS]).save("~/model")
    assert (tmp_path / "model").exists()
    assert cb.load("~/model").classes_.tolist() == NAMES.tolist()


def test_rows_of_weight_zero_play_no_part(calibrator):
    expected = clone(calibrator).fit(LOGITS[:200], LABELS[:200]).predict_proba(LOGITS)
    calibrator.fit(LOGITS, LABELS, sample_weight=np.arange(300) < 200)
    np.testing.assert_array_equal(calibrator.predict_proba(LOGITS), expected)


def test_an_unseen_class_gives_a_warning_and_is_never_ruled_out(calibrator):
    with pytest.warns(UserWarning, match="never appear as a label, such as 1"):
        calibrator.fit([[2, 0, 0]] * 3 + [[0, 0, 2]] * 2, [0, 0, 2, 2, 2])
    assert (calibrator.predict_proba([[0, 2, 0], [1e6, -1e6, 0]]) > 0).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((changed(LOGITS, (7, 1), np.nan), LABELS), "row 7 has nan"),
        ((changed(LOGITS, (8, 0), np.inf), LABELS), "row 8 has inf"),
        ((changed(LOGITS, 9, -np.inf), LABELS), "largest logit must be finite, but row 9"),
        ((LOGITS, LABELS[1:]), "300 rows of scores but 299 labels"),
        ((LOGITS, changed(LABELS, 4, 3)), "from 0 to 2, but row 4 has 3"),
        ((LOGITS, changed(LABELS, 5, 0.5)), "row 5 has 0.5"),
        ((LOGITS, changed(LABELS, 6, np.nan)), "row 6 has nan"),
        ((LOGITS, [None, *LABELS[1:]]), "missing, but row 0 is empty"),
        ((LOGITS, NAMES[LABELS]), "class names in column order"),
        ((LOGITS, np.eye(3)[LABELS]), r"labels of the shape \(rows,\)"),
        ((softmax(LOGITS), LABELS), "look like probabilities"),
        ((softmax(LOGITS).round(3), LABELS), "look like probabilities"),
        ((softmax(LOGITS)[:, 0], LABELS > 0), "look like probabilities"),
        ((LOGITS[None], LABELS), r"shape \(rows, classes\)"),
        (([[1, 2], [3]], [0, 1]), "rows of equal length"),
        ((LOGITS[:0], LABELS[:0]), "no rows"),
        ((LOGITS, LABELS, -np.ones(300)), "not negative, but row 0"),
        ((LOGITS, LABELS, np.zeros(300)), "All weights are zero"),
    ],
)
def test_bad_input_names_its_cause(calibrator, arguments, message):
    with pytest.raises(ValueError, match=message):
        calibrator.fit(*arguments)


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({"scores": "probabilities"}, LABELS, "Are these logits"),
        ({"classes": ["a", "b"]}, LABELS, "2 classes, but got 3"),
        ({"classes": ["a", "b", "a"]}, LABELS, "'a' appears twice"),
        ({"classes": ["cat", "dog", "cow"]}, NAMES[LABELS], "has 'émeu'"),
    ],
)
def test_input_that_contradicts_the_settings_is_refused(calibrator, settings, labels, message):
    with pytest.raises(ValueError, match=message):
        calibrator.set_params(**settings).fit(LOGITS, labels)


def test_prediction_checks_its_input_too(calibrator):
    with pytest.raises(NotFittedError):
        calibrator.predict_proba(LOGITS)
    calibrator.fit(LOGITS, LABELS)
    with pytest.raises(ValueError, match="3 classes, but got 2"):
        calibrator.predict_proba(LOGITS[:, :2])
    with pytest.raises(ValueError, match="row 7 has nan"):
        calibrator.predict_proba(changed(LOGITS, (7, 1), np.nan))


def test_importing_the_package_and_its_command_loads_nothing_heavy():
    heavy = "{'torch', 'matplotlib', 'mlflow', 'dvc', 'prefect', 'sklearn'}"
    code = f"import sys, calibayes.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
