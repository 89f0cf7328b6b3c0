"""Ids and features that give away the label are refused, and legitimate features are not."""

import numpy as np
import pytest
from scipy.special import expit

import calibayes as cb

N = 1000
RANDOM = np.random.default_rng(0)
SCORES, NOISE, UNIFORM = RANDOM.normal(-1.5, 1, N), RANDOM.normal(size=N), RANDOM.random(N)
LABELS = 1 * (RANDOM.random(N) < expit(SCORES))

IDS = {
    "row number": np.arange(N),
    "sample of row numbers": RANDOM.choice(10 * N, N, replace=False) + 10**9,
    "multiples": 10.0 * RANDOM.permutation(N),
    "unique text": np.array([f"u{each:x}" for each in RANDOM.integers(2**60, size=N)]),
    "time": np.datetime64("2024-01-01T00:00") + RANDOM.choice(10**6, N, replace=False),
}
LEAKS = {
    "other spelling": np.array(["kept", "churned"])[LABELS],
    "several spellings": np.where(LABELS, "yes", RANDOM.choice(["no", "never", "n"], N)),
    "opposite": 1 - LABELS,
    "a few errors": LABELS ^ (UNIFORM < 0.003),
    "jittered": LABELS + 0.05 * NOISE,
    "filled for events": np.where(LABELS, NOISE, np.nan),
    "filled for some events": np.where(LABELS * (UNIFORM < 0.5), "fraud", ""),
    "amount of a claim": np.where(LABELS * (UNIFORM < 0.6), np.exp(NOISE), 0),
}
LEGITIMATE = {
    "measurement": NOISE,
    "whole measurement": np.round(50_000 * np.exp(NOISE)),
    "large whole measurement": np.round(1e9 * UNIFORM),
    "sorted measurement": np.sort(NOISE),
    "strong measurement": 3 * LABELS + NOISE,
    "strong flag": LABELS ^ (UNIFORM < 0.05),
    "the score": SCORES,
    "segment without events": (LABELS == 0) & (UNIFORM < 0.5),
    "many categories": RANDOM.integers(3000, size=N).astype(str),
}


def fit(features, scores=SCORES, labels=LABELS, calibrator=None, **options):
    aware = cb.FeatureAware(calibrator or cb.TemperatureScaling())
    return aware.fit(scores, labels, features=features, **options)


@pytest.mark.parametrize("name", IDS)
def test_an_id_is_refused(name):
    with pytest.raises(ValueError, match=f"^The feature '{name}' is an id"):
        fit({"x": NOISE, name: IDS[name]})


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_refused(name):
    with pytest.raises(ValueError, match=f"^The feature '{name}' gives away the label"):
        fit({"x": NOISE, name: LEAKS[name]})


def test_legitimate_features_are_used():
    aware = fit(LEGITIMATE)
    assert aware.score(SCORES, LABELS, features=LEGITIMATE) > aware.calibrator_.score(
        SCORES, LABELS
    )


def test_every_bad_feature_is_named_at_once():
    with pytest.raises(ValueError, match=r"(?s)'a' is an id.*'b' gives away"):
        fit({"a": IDS["row number"], "b": LABELS})


def test_the_groups_are_an_id_but_their_other_features_are_not():
    patients = np.arange(N) // 10
    labels = LABELS[::10][patients]
    with pytest.raises(ValueError, match="'patient' is an id"):
        fit({"patient": patients}, labels=labels, groups=patients)
    assert not fit({"weight": NOISE[patients]}, labels=labels, groups=patients).effects_


def test_a_leak_of_one_of_many_classes_or_labels_is_refused():
    random = np.random.default_rng(1)
    scores = random.normal(size=(N, 12))
    classes = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    with pytest.raises(ValueError, match="'folder' gives away"):
        fit({"folder": np.char.add("class ", classes.astype(str))}, scores, classes)
    labels = 1 * (random.random((N, 3)) < expit(scores[:, :3]))
    with pytest.raises(ValueError, match="'treated' gives away"):
        fit({"treated": labels[:, 2] == 1}, scores[:, :3], labels, cb.MultiLabel())


def test_a_label_with_gaps_and_a_status_that_only_events_have_are_leaks():
    random = np.random.default_rng(0)
    log_odds = random.normal(-1, 1, 2000)
    labels = log_odds > random.logistic(size=2000)
    status = np.where(
        labels & (random.random(2000) < 0.6), "churned", random.choice(["a", "b"], 2000)
    )
    for column in (np.where(random.random(2000) < 0.2, np.nan, labels), status):
        with pytest.raises(ValueError, match="'f' gives away the label"):
            cb.FeatureAware().fit(log_odds, labels, features={"f": column})


@pytest.mark.parametrize("classes", [2, 4])
def test_a_feature_that_says_whether_the_prediction_is_right_is_a_leak(classes):
    random = np.random.default_rng(2)
    scores = random.normal(size=(N, classes))
    labels = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    with pytest.raises(ValueError, match=r"'hit' gives away the label.*the correctness"):
        fit({"hit": scores.argmax(axis=1) == labels}, scores, labels)
