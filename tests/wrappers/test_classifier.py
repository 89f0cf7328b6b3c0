import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import calibayes as cb

X, Y = make_classification(900, n_informative=4, n_redundant=12, n_classes=3, random_state=0)
WEIGHTS = 1 + 3 * (Y == 0)


def quick(estimator=None, **settings):
    return cb.CalibratedClassifier(estimator or GaussianNB(), method="temperature", **settings)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([cb.CalibratedClassifier(), quick(ensemble=False)])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ensemble", [True, False])
def test_it_mends_naive_bayes(ensemble):
    x, y = load_digits(return_X_y=True)
    fitted = cb.CalibratedClassifier(GaussianNB(), ensemble=ensemble).fit(x[::2], y[::2])
    raw = GaussianNB().fit(x[::2], y[::2])
    ours, theirs = (log_loss(y[1::2], each.predict_proba(x[1::2])) for each in (fitted, raw))
    assert ours < theirs / 3
    assert len(fitted.estimators_) == (5 if ensemble else 1)


@pytest.mark.parametrize(
    ("estimator", "method", "kind"),
    [
        (GaussianNB(), "predict_proba", "probabilities"),
        (LinearSVC(), "decision_function", "logits"),
    ],
)
def test_the_calibrator_is_fitted_on_held_out_scores(estimator, method, kind):
    held_out = cross_val_predict(estimator, X, Y, method=method)
    calibrator = cb.TemperatureScaling(scores=kind).fit(held_out, Y)
    expected = calibrator.predict_proba(getattr(clone(estimator).fit(X, Y), method)(X))
    probs = quick(estimator, ensemble=False).fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(probs, expected, atol=1e-5)


def test_a_frozen_estimator_is_not_fitted_again_and_keeps_its_classes():
    names = np.array(["cat", "ant", "dog"])[Y]
    forest = RandomForestClassifier(10, random_state=0).fit(X[:400], names[:400])
    rows = 400 + np.flatnonzero(Y[400:] < 2)
    with pytest.warns(UserWarning, match="never appear"):
        fitted = quick(FrozenEstimator(forest)).fit(X[rows], names[rows])
    assert fitted.classes_.tolist() == ["ant", "cat", "dog"]
    np.testing.assert_array_equal(fitted.predict(X), forest.predict(X))
    with pytest.raises(ValueError, match="label 0 is not among the estimator's"):
        fitted.fit(X, Y)


@pytest.mark.parametrize("is_routed", [False, True])
def test_weights_and_groups_reach_a_pipelines_last_step_and_the_folds(is_routed):
    folds, groups = GroupKFold(3), np.arange(900) % 7
    alone = quick(cv=list(folds.split(X, Y, groups))).fit(X, Y, WEIGHTS)
    with sklearn.config_context(enable_metadata_routing=is_routed):
        last = GaussianNB().set_fit_request(sample_weight=True) if is_routed else GaussianNB()
        piped = quick(make_pipeline("passthrough", last), cv=folds).fit(X, Y, WEIGHTS, groups)
    np.testing.assert_allclose(piped.predict_proba(X), alone.predict_proba(X))
    assert alone.estimators_[0].class_prior_[0] > 0.6


def test_an_estimator_without_weights_is_named():
    with pytest.warns(UserWarning, match="KNeighborsClassifier takes no sample_weight"):
        quick(KNeighborsClassifier()).fit(X, Y, WEIGHTS)


def test_a_search_tunes_the_estimator_and_the_method_within_a_pipeline():
    model = make_pipeline(StandardScaler(), quick(LogisticRegression(), cv=2))
    grid = {
        "calibratedclassifier__estimator__C": [1e-9, 1],
        "calibratedclassifier__method": ["sigmoid", cb.VectorScaling(penalty=2)],
    }
    frame = pd.DataFrame(X).add_prefix("x")
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    assert search.fit(frame, Y).best_params_["calibratedclassifier__estimator__C"] == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [GaussianNB(), LogisticRegression()])
@pytest.mark.parametrize("ensemble", [True, False])
def test_a_fold_may_lack_a_class(estimator, ensemble):
    labels = np.append(Y[:-3], [3, 3, 3])
    with pytest.raises(ValueError, match="No fold has the class 3"):
        cb.CalibratedClassifier(estimator, cv=TimeSeriesSplit(3)).fit(X, labels)
    probs = (
        cb.CalibratedClassifier(estimator, cv=KFold(3), ensemble=ensemble)
        .fit(X, labels)
        .predict_proba(X)
    )
    assert probs.shape == (900, 4)
    assert 0 < probs[:, 3].mean() < 0.05
    assert log_loss(labels, probs) < np.log(3)


def test_a_precomputed_kernel_gives_the_answers_of_its_features():
    expected = quick(SVC(kernel="linear"), ensemble=False).fit(X[:200], Y[:200]).predict_proba(X)
    fitted = quick(SVC(kernel="precomputed")).fit(X[:200] @ X[:200].T, Y[:200])
    np.testing.assert_allclose(fitted.predict_proba(X @ X[:200].T), expected, atol=1e-2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"method": "isotonc"}, "Did you mean 'isotonic'"), ({"ensemble": "yes"}, "True, False or")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        cb.CalibratedClassifier(**settings).fit(X, Y)


@pytest.mark.parametrize("ensemble", [True, False])
@pytest.mark.parametrize("method", ["anchored", "isotonic", "matrix"])
def test_a_class_that_comes_late_is_not_predicted_everywhere(method, ensemble):
    def fit(first):
        labels = np.where((np.arange(900) < first) & (Y == 2), 0, Y)
        model = cb.CalibratedClassifier(method=method, cv=TimeSeriesSplit(3), ensemble=ensemble)
        return model.fit(X, labels), labels

    with pytest.raises(ValueError, match="No fold has the class 2 among both"):
        fit(675)
    with pytest.warns(UserWarning, match="whose class is in no training row of their fold"):
        fitted, labels = fit(300)
    raw = LogisticRegression().fit(X, labels)
    assert all(len(each.classes_) == 3 for each in fitted.estimators_)
    assert fitted.score(X[675:], Y[675:]) > raw.score(X[675:], Y[675:]) - 0.1


@pytest.mark.parametrize("ensemble", [True, False])
@pytest.mark.parametrize("cv", [TimeSeriesSplit(5), KFold(2)])
@pytest.mark.parametrize(("classes", "method"), [(2, "anchored"), (3, "vector")])
def test_folds_that_score_on_different_scales_share_a_calibrator(classes, method, cv, ensemble):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4500, 4))
    logits = features @ rng.normal(size=(4, classes))
    x, y = 0.01 * features, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    fitted = cb.CalibratedClassifier(method=method, cv=cv, ensemble=ensemble).fit(
        x[:1500], y[:1500]
    )
    probs = pickle.loads(pickle.dumps(fitted)).predict_proba(x[1500:])
    assert log_loss(y[1500:], probs) < log_loss(y[1500:], softmax(logits[1500:], axis=1)) + 0.015


def test_the_default_estimator_takes_routed_weights():
    expected = cb.CalibratedClassifier(method="temperature").fit(X, Y, WEIGHTS).predict_proba(X)
    with sklearn.config_context(enable_metadata_routing=True):
        fitted = cb.CalibratedClassifier(method="temperature").fit(X, Y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(fitted.predict_proba(X), expected)


@pytest.mark.parametrize("estimator", [GaussianNB(), make_pipeline("passthrough", GaussianNB())])
def test_it_records_the_features_names(estimator):
    frame = pd.DataFrame(X).add_prefix("x")
    fitted = quick(estimator).fit(frame, Y)
    assert fitted.feature_names_in_.tolist() == list(frame.columns)
    assert not hasattr(fitted.fit(X, Y), "feature_names_in_")


def test_splits_may_be_masks():
    half = np.arange(900) < 450
    masks, numbers = [(~half, half), (half, ~half)], KFold(2)
    one, other = (quick(cv=cv).fit(X, Y).predict_proba(X) for cv in (masks, numbers))
    np.testing.assert_array_equal(one, other)


def test_a_frozen_estimator_is_calibrated_on_the_rows_that_cv_holds_out():
    frozen = FrozenEstimator(KNeighborsClassifier(3).fit(X[:400], Y[:400]))
    split = quick(frozen, cv=[(np.arange(400), np.arange(400, 900))]).fit(X, Y)
    expected = quick(frozen).fit(X[400:], Y[400:]).predict_proba(X)
    np.testing.assert_array_equal(split.predict_proba(X), expected)


@pytest.mark.parametrize("ensemble", [True, False])
def test_routed_metadata_goes_where_it_is_asked_for(ensemble):
    groups = np.arange(900) % 7
    with sklearn.config_context(enable_metadata_routing=True):
        unweighted = GaussianNB().set_fit_request(sample_weight=False)
        fitted = quick(unweighted, ensemble=ensemble).fit(X, Y, WEIGHTS)
        assert fitted.estimators_[0].class_prior_[0] < 0.4
        assert fitted.calibrator_.temperature_ != quick().fit(X, Y).calibrator_.temperature_
        aliased = GaussianNB().set_fit_request(sample_weight="own")
        fitted = quick(aliased, ensemble=ensemble).fit(X, Y, own=WEIGHTS)
        assert fitted.estimators_[0].class_prior_[0] > 0.6
        nested = quick(cv=GroupKFold(3), ensemble=ensemble)
        found = cross_validate(nested, X, Y, cv=GroupKFold(2), params={"groups": groups})
        assert found["test_score"].min() > 0.4


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LinearRegression(), "has neither"),
        (SVC(decision_function_shape="ovo"), "='ovr'"),
        (make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo")), "='ovr'"),
        (FrozenEstimator(make_pipeline(SVC(decision_function_shape="ovo")).fit(X, Y)), "='ovr'"),
        (GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}, cv=2), "='ovr'"),
    ],
)
def test_an_estimator_without_a_score_for_each_class_is_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        quick(estimator).fit(X, Y)
