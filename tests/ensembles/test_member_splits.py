"""Weights, groups and times in the ensembles for tables."""

import numpy as np
import pytest

import calibayes as cb
from calibayes.data.sampling import Sampling
from calibayes.ensembles.sampling import split_members

QUICK = {"members": 2, "hidden": (32,), "epochs": 30, "learning_rate": 0.02}


def test_each_member_holds_out_whole_groups_of_its_own():
    random = np.random.default_rng(0)
    groups = np.append(random.integers(60, size=400), [60] * 500)
    fitted, held = split_members(Sampling(np.ones(900), groups=groups), 3, 0.1, random)
    for own, others in zip(held, fitted, strict=True):
        assert not set(groups[own]) & set(groups[others])
        assert len({*own, *others}) == 900
        assert 70 < len(set(own)) <= 90
    assert not set(held[0]) & set(held[1])
    with pytest.raises(ValueError, match="All rows are in one group"):
        split_members(Sampling(np.ones(900), groups=0 * groups), 3, 0.1, random)


def test_with_times_the_latest_rows_are_held_out():
    random = np.random.default_rng(0)
    times = 1.0 * random.permutation(500)
    _, held = split_members(Sampling(np.ones(500), times=times), 3, 0.1, random)
    assert (np.sort(times[held]) == np.arange(450, 500)).all()


def test_weights_change_the_predicted_rate():
    x, y = np.random.default_rng(0).normal(size=(600, 1)), np.arange(600) % 2
    ensemble = cb.DeepEnsembleClassifier(**QUICK).fit(x, y, sample_weight=1000 + 3000 * y)
    assert ensemble.predict_proba(x)[:, 1].mean() == pytest.approx(0.8, abs=0.05)


def test_members_do_not_learn_the_noise_of_groups_or_of_copies():
    random, groups = np.random.default_rng(0), np.arange(100).repeat(8)
    x, y = random.normal(size=(1100, 10)), random.normal(size=1100)
    visits = x[groups] + random.normal(scale=0.01, size=(800, 10))

    def error(*rows, **sampling):
        mean, std = cb.DeepEnsembleRegressor(**QUICK).fit(*rows, **sampling).predict(x[100:], True)
        return np.mean(((y[100:] - mean) / std) ** 2)

    honest = error(visits, y[groups], groups=groups), error(x[groups], y[groups])
    assert max(honest) < 2 < error(visits, y[groups])
