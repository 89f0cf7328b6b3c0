"""Scores of a model's own training rows are refused, and those of excellent models are not."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.svm import SVC

import calibayes as cb
from calibayes.data.dependence import with_sampling
from calibayes.data.rows import Rows
from calibayes.data.tasks import CLASSES, MULTI_LABEL
from calibayes.data.training_rows import looks_like_training_rows
from calibayes.io.source import ScoreSource
from synthetic import draw_labels

ALL_X, ALL_Y = make_classification(4000, flip_y=0.25, random_state=0)
X, Y = ALL_X[:1500], ALL_Y[:1500]
REFUSAL = "look like those of the model's own training rows"
PROBS = {"scores": "probabilities"}


@cache
def forest():
    return RandomForestClassifier(random_state=0).fit(X, Y)


def is_refused(scores, labels, kind="probabilities", task=CLASSES, **sampling):
    rows = Rows.checked(scores, labels, kind=kind, task=task)
    return looks_like_training_rows(with_sampling(rows, **sampling))


def fitted():
    return cb.TemperatureScaling(**PROBS).fit(forest().predict_proba(ALL_X[1500:]), ALL_Y[1500:])


def fit_shift_aware(probs, labels, **options):
    shifted = [(forest().predict_proba(ALL_X[-200:] + 1), ALL_Y[-200:])]
    return cb.ShiftAware(cb.TemperatureScaling(**PROBS)).fit(probs, labels, shifted, **options)


ENTRY_POINTS = {
    "fit": cb.PlattScaling(**PROBS).fit,
    "fit_many": lambda *rows, **x: cb.fit_many([cb.PlattScaling(**PROBS)], *rows, **x),
    "ShiftAware": fit_shift_aware,
    "AutoAccept": cb.AutoAccept(0.02, **PROBS).fit,
    "PredictionSets": lambda *rows, **x: cb.PredictionSets(calibrator=fitted()).fit(*rows, **x),
    "evaluate": cb.evaluate,
    "compare": lambda *rows, **x: cb.compare(*rows, methods=["platt"], **PROBS, **x),
    "start": lambda *rows, **x: cb.shift.start(fitted(), *rows, **x),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_forests_training_rows_are_refused_unless_confirmed(name):
    probs = forest().predict_proba(X)
    with pytest.raises(ValueError, match=f"{REFUSAL}.*held_out=True"):
        ENTRY_POINTS[name](probs, Y)
    assert ENTRY_POINTS[name](probs, Y, held_out=True)


def test_a_frozen_estimator_is_checked():
    model = cb.CalibratedClassifier(FrozenEstimator(forest()), method="platt")
    with pytest.raises(ValueError, match=REFUSAL):
        model.fit(X, Y)
    assert model.fit(X, Y, held_out=True).score(X, Y) > 0.99
    assert model.fit(ALL_X[1500:], ALL_Y[1500:]).score(ALL_X[1500:], ALL_Y[1500:]) < 0.85


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"prob": forest().predict_proba(ALL_X)[:, 1], "label": ALL_Y})
    for name, rows in {"seen": table[:1500], "new": table[1500:3000], "test": table[3000:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    return tmp_path


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "line",
    [
        "evaluate seen.csv",
        "fit seen.csv -o other.safetensors --method platt --max-error 0.02",
        "compare new.csv seen.csv --method platt",
        "watch live --model model.safetensors --reference seen.csv",
    ],
)
def test_the_commands_refuse_training_rows_unless_confirmed(line, run_cli):
    run_cli("fit new.csv -o model.safetensors --method platt")
    assert "--held-out" in run_cli(line, status=2).err
    run_cli(f"{line} --held-out")


def test_a_project_checks_every_split_but_the_train_split(files):
    names = {"train": "seen.csv", "validation": "new.csv", "test": "test.csv"}
    assert len(ScoreSource(scores=names).load(files).splits) == 3
    names = {"validation": "seen.csv", "test": "test.csv"}
    with pytest.raises(ValueError, match=f"seen.csv.*{REFUSAL}"):
        ScoreSource(scores=names).load(files)
    assert len(ScoreSource(scores=names, read={"held_out": True}).load(files).splits) == 2


@pytest.mark.parametrize(
    "model",
    [ExtraTreesClassifier(10, random_state=0), HistGradientBoostingClassifier(random_state=0)],
)
def test_other_models_that_memorise_are_refused_only_on_their_training_rows(model):
    probs = model.fit(X[:1000], Y[:1000]).predict_proba(ALL_X)
    assert is_refused(probs[:1000], Y[:1000])
    assert not is_refused(probs[1000:], ALL_Y[1000:])


def test_many_classes_and_many_labels_are_checked():
    x, y = load_digits(return_X_y=True)
    flags = np.column_stack([y % 2, y > 4, y % 3 == 0])
    for labels, task in ((y, CLASSES), (flags, MULTI_LABEL)):
        model = RandomForestClassifier(random_state=0).fit(x[:1200], labels[:1200])
        assert is_refused(model.predict_proba(x[:1200]), labels[:1200], task=task)
        assert not is_refused(model.predict_proba(x[1200:]), labels[1200:], task=task)


def test_the_form_and_the_order_of_a_forests_scores_do_not_matter():
    probs = forest().predict_proba(X)
    assert is_refused(np.log(probs.clip(1e-12)).astype(np.float32), Y, "logits")
    for order in (Y.argsort(kind="stable"), probs[:, 1].argsort()):
        assert is_refused(probs[order], Y[order])


def test_evidence_is_counted_in_independent_rows():
    probs, labels = forest().predict_proba(X[:100]), Y[:100]
    copies = np.arange(100).repeat(20)
    assert not is_refused(probs[copies], labels[copies], groups=copies)
    assert not is_refused(probs[copies], labels[copies])
    assert not is_refused(probs, labels, weights=1000 + np.arange(100))
    assert not is_refused([0.1, 0.3, 0.7, 0.8], [0, 0, 1, 1])


def excellent_scores(random, rows):
    """Yield logits and labels of models with 99.5% to 99.9% accuracy on held-out rows."""
    labels = random.integers(10, size=rows)
    logits = 4.6 * (4.6 * np.eye(10)[labels] + random.normal(size=(rows, 10)))
    yield logits, labels
    yield np.log(0.9 * softmax(logits, axis=1) + 0.01), labels  # label smoothing
    sharp = random.normal(scale=100, size=(rows, 10))
    yield sharp, draw_labels(softmax(sharp, axis=1), random)
    yield 3.1 * (2 * (labels % 2) - 1) + random.normal(size=rows), labels % 2


@pytest.mark.parametrize("rows", [50, 300, 1000, 4000])
def test_excellent_models_are_not_refused_on_any_scale(rows):
    for seed in range(5):
        for logits, labels in excellent_scores(np.random.default_rng(seed), rows):
            assert not any(is_refused(x * logits, labels, "logits") for x in (0.1, 0.5, 1, 10))
            if logits.ndim == 1:
                assert not is_refused(expit(logits).round(3), labels)


def test_an_underconfident_forest_and_margins_are_not_refused():
    random = np.random.default_rng(0)
    y = random.integers(2, size=6000)
    x = random.normal(size=(6000, 20)) + 0.7 * (2 * y[:, None] - 1)
    probs = RandomForestClassifier(random_state=0).fit(x[:1000], y[:1000]).predict_proba(x[1000:])
    margins, labels = SVC().fit(x[:1000], y[:1000]).decision_function(x[1000:]), y[1000:]
    assert np.mean(probs.argmax(axis=1) == labels) > 0.995 > 0.92 > probs.max(axis=1).mean()
    for rows in (slice(300), slice(1000), slice(None)):
        assert not is_refused(probs[rows], labels[rows])
        assert not is_refused(margins[rows], labels[rows], "logits")
