"""`CalibratedClassifier` on grouped, duplicated, weighted and time-ordered rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import calibayes as cb
from calibayes.data.feature_copies import find_copies

X, Y = make_classification(3000, n_features=8, n_informative=4, flip_y=0.3, random_state=0)
NEW_X, NEW_Y = X[1000:], Y[1000:]
FOREST = RandomForestClassifier(25, random_state=0)
PEOPLE = np.random.default_rng(0).permutation(np.arange(300).repeat(5))


class Recorder(GaussianNB):
    """A classifier that keeps the first feature of its training rows."""

    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return super().fit(X, y)


def loss(model):
    return log_loss(NEW_Y, model.predict_proba(NEW_X))


@pytest.mark.parametrize("is_routed", [False, True])
def test_the_default_folds_keep_groups_whole(is_routed):
    visits = X[PEOPLE] + np.random.default_rng(1).normal(scale=0.01, size=(1500, 8))
    with sklearn.config_context(enable_metadata_routing=is_routed):
        default, explicit = (
            cb.CalibratedClassifier(FOREST, cv=cv).fit(visits, Y[PEOPLE], groups=PEOPLE)
            for cv in (None, GroupKFold())
        )
    assert loss(default) < loss(explicit) + 0.015
    assert loss(default) < loss(cb.CalibratedClassifier(FOREST).fit(visits, Y[PEOPLE])) - 0.2


def test_rows_that_a_join_repeated_give_the_fit_of_the_originals():
    plain = cb.CalibratedClassifier(FOREST).fit(X[:300], Y[:300])
    assert loss(cb.CalibratedClassifier(FOREST).fit(X[PEOPLE], Y[PEOPLE])) < loss(plain) + 0.03


def test_group_folds_are_stratified_and_as_many_as_asked():
    groups = np.arange(300) // 5
    labels, x = groups % 20 == 0, np.column_stack([groups, X[:300, 0]])
    fitted = cb.CalibratedClassifier(Recorder(), method="platt", cv=3).fit(x, labels, groups=groups)
    assert [each.class_count_.tolist() for each in fitted.estimators_] == [[190, 10]] * 3
    assert all(len(set(each.seen_)) == 40 for each in fitted.estimators_)
    with pytest.raises(ValueError, match=r"cannot make 3 fold\(s\) from 2 independent"):
        fitted.fit(x, labels, groups=groups % 2)


def test_an_outer_cross_validation_routes_groups_to_the_default_folds():
    model, groups = cb.CalibratedClassifier(Recorder(), method="platt"), np.arange(300) % 20
    x, options = np.column_stack([groups, X[:300]]), {"cv": GroupKFold(2), "return_estimator": True}
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(model, x, Y[:300], params={"groups": groups}, **options)
    assert {len(set(each.seen_)) for each in found["estimator"][0].estimators_} == {8}


def test_with_times_each_fold_trains_on_earlier_rows_and_the_last_fit_on_all():
    times = np.random.default_rng(0).permutation(600)
    x, model = (
        np.column_stack([times, X[:600]]),
        cb.CalibratedClassifier(Recorder(), method="platt"),
    )
    assert [len(each.seen_) for each in model.fit(x, Y[:600], times=times).estimators_] == [600]
    folds = model.set_params(ensemble=True).fit(x, Y[:600], times=times).estimators_
    assert [sorted(each.seen_) for each in folds] == [list(range(x)) for x in range(100, 600, 100)]


def test_a_pipeline_routes_times_to_the_default_folds():
    model = cb.CalibratedClassifier(GaussianNB(), method="platt")
    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(model).fit(X[:300], Y[:300], times=np.arange(300), held_out=True)
    assert len(model.estimators_) == 1


def test_a_row_that_is_held_out_repeatedly_counts_once():
    once, often = (
        cb.CalibratedClassifier(GaussianNB(), method="platt", cv=cv).fit(X[:200], Y[:200])
        for cv in (KFold(), RepeatedKFold(n_repeats=5, random_state=0))
    )
    assert once.calibrator_.model_.class_mix.counts.sum() == 200
    assert often.calibrator_.model_.class_mix.counts.sum() < 250


@pytest.mark.parametrize("method", ["temperature", "anchored"])
def test_weights_count_although_the_estimator_takes_none(method):
    kept = np.flatnonzero((Y[:1000] == 1) | (np.arange(1000) % 4 == 0))
    model = cb.CalibratedClassifier(LinearDiscriminantAnalysis(), method=method)
    full = loss(model.fit(X[:1000], Y[:1000]))
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        model.fit(X[kept], Y[kept], sample_weight=4 - 3 * Y[kept])
    assert loss(model) < full + 0.02
    assert model.predict_proba(NEW_X)[:, 1].mean() == pytest.approx(NEW_Y.mean(), abs=0.03)


@pytest.mark.parametrize("ensemble", [True, False])
def test_an_estimator_without_weights_never_sees_rows_of_weight_zero(ensemble):
    x = np.column_stack([np.arange(400), X[:400]])
    model = cb.CalibratedClassifier(Recorder(), method="platt", ensemble=ensemble)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        model.fit(x, Y[:400], sample_weight=np.arange(400) % 2)
    assert all((each.seen_ % 2).all() for each in model.estimators_)


def frame(x):
    return pd.DataFrame(x).add_prefix("x").assign(site="north")


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.ndarray.tolist,
        sparse.csr_array,
        frame,
        lambda x: pl.DataFrame(frame(x).to_dict("list")),
        lambda x: pa.table(frame(x)),
        lambda x: list(map(str, x)),
        lambda x: np.tile(x, 40),
        lambda x: x[:, :1],
    ],
)
def test_copies_are_found_in_every_form_of_features(form):
    assert find_copies(form(X[:300]), Y[:300]) is None
    copies = find_copies(form(X[PEOPLE]), Y[PEOPLE])
    assert len(set(copies)) == len(set(zip(copies, PEOPLE, strict=True))) == 300


def test_features_of_few_values_repeat_by_chance():
    random = np.random.default_rng(0)
    flags, category = random.integers(2, size=(3000, 6)), random.integers(100, size=3000)
    noisy = random.random(3000) < random.beta(0.5, 0.5, 100)[category]
    assert find_copies(flags, flags.sum(axis=1) % 2) is None  # The labels have no noise.
    for features in (category[:, None], np.eye(100)[category], X[category]):
        assert find_copies(features, noisy) is None
