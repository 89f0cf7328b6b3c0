"""A `FeatureAware` calibrator in the other estimators, and in scikit-learn's model selection."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import softmax
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score

import calibayes as cb
from calibayes.decisions.estimators import as_estimator
from calibayes.decisions.fitting import add_policies
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError
from synthetic import draw_labels


def biased(count, seed, fog=0.0):
    """Return logits that overrate the first class in the south, their labels and their features."""
    random = np.random.default_rng(seed)
    honest, is_south = random.normal(0, 2, (count, 4)), random.random(count) < 0.5
    frame = pd.DataFrame({"region": np.where(is_south, "south", "north")})
    labels = draw_labels(softmax(honest, axis=1), random)
    seen = (1 - fog) * honest + fog * (random.normal(size=honest.shape) + np.array([3, 0, 0, 0]))
    return seen + np.outer(is_south, [2, 0, 0, 0]), labels, frame


LOGITS, LABELS, FRAME = biased(3000, 0)
NEW, NEW_LABELS, NEW_FRAME = biased(3000, 1)


def unfitted():
    return cb.FeatureAware(cb.TemperatureScaling())


@pytest.fixture(scope="module")
def aware():
    return unfitted().fit(LOGITS, LABELS, features=FRAME)


@pytest.mark.parametrize("estimator", [cb.PredictionSets(0.9), cb.AutoAccept(0.3)])
def test_the_default_calibrator_uses_the_features(estimator):
    rows, frame = (LOGITS[:, 0] - LOGITS[:, 1:].max(axis=1), LABELS == 0), FRAME.assign(shop=1)
    found = clone(estimator).fit(*rows, features=FRAME)
    north, south = found.predict_proba([1.0, 1.0], features={"region": ["north", "south"]})[:, 1]
    assert south < north - 0.1
    within = clone(estimator).set_params(within="region")
    assert type(within.fit(*rows, features=FRAME).calibrator_) is cb.AnchoredBNN
    assert type(within.fit(*rows, features=frame).calibrator_) is cb.FeatureAware


def test_features_that_nothing_would_use_are_refused_by_fit_and_named_by_predict():
    plain = cb.TemperatureScaling().fit(NEW, NEW_LABELS)
    for calibrator in (plain, clone(plain)):
        with pytest.raises(InputError, match=r"FeatureAware\(TemperatureScaling\(\)\)"):
            cb.AutoAccept(calibrator=calibrator).fit(LOGITS, LABELS, features=FRAME)
        with pytest.raises(InputError, match="would ignore them"):
            cb.ShiftAware(calibrator).fit(LOGITS, LABELS, [(NEW, NEW_LABELS)], features=FRAME)
    for method in (plain.predict_proba, plain.predict, plain.columns):
        with pytest.warns(UserWarning, match="fitted without features"):
            np.testing.assert_equal(method(LOGITS, features=FRAME), method(LOGITS))


def test_thresholds_and_costs_apply_to_the_probabilities_by_features(aware):
    costs = {"pass": [9, 0, 0, 0], "ask": 2}
    rows = aware.model_.input.rows(NEW, NEW_LABELS, features=NEW_FRAME)
    settings = DecisionSettings(coverage=0.9, max_error=0.2, costs=costs)
    model = as_estimator(add_policies(aware.model_, rows, settings, 0))
    logits, labels, frame = biased(6000, 2)
    columns, probs = (
        model.columns(logits, features=frame),
        aware.predict_proba(logits, features=frame),
    )
    np.testing.assert_array_equal(columns["action"], cb.decide(probs, costs))
    found = cb.evaluate(logits, labels, model=model, features=frame).to_dict()["decisions"]
    assert found["sets"]["coverage"]["value"] == pytest.approx(0.9, abs=0.02)
    assert 0.15 < found["auto_accept"]["error"]["value"] < 0.21
    assert found["costs"]["change"]["high"] < 0

    adapted = model.calibrator_.adapt_priors(priors=[4, 3, 2, 1])
    with pytest.warns(UserWarning, match="withdrawn"):
        assert not adapted.columns(logits, features=frame)["accepted"].any()


def test_thresholds_refuse_the_rows_that_fitted_the_tables():
    plain = cb.TemperatureScaling().fit(NEW, NEW_LABELS)
    aware = cb.FeatureAware(plain).fit(LOGITS, LABELS, features=FRAME)
    for logits, labels, frame in (LOGITS, LABELS, FRAME), (NEW, NEW_LABELS, NEW_FRAME):
        with pytest.raises(InputError, match="fitted on these rows"):
            cb.AutoAccept(calibrator=aware).fit(logits, labels, features=frame)


def test_new_priors_reweight_the_probabilities_by_features(aware, tmp_path):
    reference = NEW, NEW_LABELS, NEW_FRAME
    adapted = aware.adapt_priors(priors=[4, 3, 2, 1], reference=reference)
    probs = aware.predict_proba(NEW, features=NEW_FRAME)
    expected = probs * [4, 3, 2, 1] / probs.mean(axis=0)
    adapted.save(tmp_path / "model")
    for each in (adapted, cb.load(tmp_path / "model"), pickle.loads(pickle.dumps(adapted))):
        assert type(each) is cb.FeatureAware
        found = each.predict_proba(NEW, features=NEW_FRAME)
        np.testing.assert_allclose(found, expected / expected.sum(axis=1)[:, None], atol=1e-3)
    assert not aware.adapt_priors(NEW, features=NEW_FRAME).adaptation_.applied


def test_shift_aware_judges_a_batch_by_its_scores_and_features(tmp_path):
    keys = "scores", "labels", "features"
    shifted = [dict(zip(keys, biased(1000, 3, fog), strict=True)) for fog in (0.3, 0.8)]
    cb.ShiftAware(unfitted()).fit(LOGITS, LABELS, shifted, features=FRAME).save(tmp_path / "model")
    model = cb.load(tmp_path / "model")
    assert type(model.calibrator) is type(model.calibrator_) is cb.FeatureAware
    assert not model.adapt(NEW, features=NEW_FRAME).adaptation_.applied
    logits, labels, frame = biased(2000, 4, 0.6)
    before, after = model.calibrator_, model.adapt(logits, features=frame)
    assert after.score(logits, labels, features=frame) > before.score(
        logits, labels, features=frame
    )
    accuracy = np.mean(after.predict(logits, features=frame) == labels)
    assert after.adaptation_.accuracy.low < accuracy < after.adaptation_.accuracy.high
    with pytest.raises(InputError, match="needs the feature 'region'"):
        model.adapt(logits)
    with pytest.raises(InputError, match=r"Shifted set 1.*Give the set as a dict"):
        model.fit(LOGITS, LABELS, [(logits, labels)], features=FRAME)


def test_metadata_routing_passes_the_features_by_default():
    folds, params = KFold(2), {"features": FRAME}
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_score(unfitted(), LOGITS, LABELS, cv=folds, params=params)
        grid = {"calibrator": [cb.TemperatureScaling(), cb.VectorScaling()]}
        search = GridSearchCV(cb.FeatureAware(), grid, cv=folds, error_score="raise")
        search.fit(LOGITS, LABELS, **params)
        assert search.score(NEW, NEW_LABELS, features=NEW_FRAME) > found.mean() - 0.05
        with pytest.raises(InputError, match="needs the feature 'region'"):
            cross_val_predict(unfitted(), LOGITS, LABELS, cv=folds, params=params)
    alone = unfitted().fit(LOGITS[1500:], LABELS[1500:], features=FRAME[1500:])
    assert found[0] == alone.score(LOGITS[:1500], LABELS[:1500], features=FRAME[:1500])
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(found.mean())
