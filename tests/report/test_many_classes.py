"""`evaluate` and `compare` with many classes or labels."""

import numpy as np
import pytest
from scipy.special import expit

import calibayes as cb
from calibayes import metrics
from calibayes.calibrators.base import Traits
from calibayes.metrics import bootstrap


def test_slow_methods_are_left_out_unless_they_are_named(monkeypatch):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(200, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    for slow in (cb.DecoupledBNN, cb.AnchoredBNN, cb.MatrixScaling):
        monkeypatch.setattr(slow, "traits", Traits(max_compared_classes=3))
    found = cb.compare(logits, labels).to_dict()
    assert found["skipped"] == ["anchored", "decoupled", "matrix"]
    assert "slow with 4 classes: anchored, decoupled, matrix. To rank" in found["verdict"]
    assert not {each["method"] for each in found["methods"]} & set(found["skipped"])
    named = cb.compare(logits, labels, methods=["matrix"]).to_dict()
    assert not named["skipped"]
    assert len(named["methods"]) == 2


def test_labels_that_share_their_random_weights_get_the_intervals_of_their_own_bootstrap():
    rng = np.random.default_rng(0)
    probs = expit(rng.normal(-1, 2, (1500, 3)))
    labels = 1.0 * (rng.random(probs.shape) < probs)
    labels[600:, 2] = np.nan
    for found in cb.evaluate(probs, labels).to_dict()["labels"]:
        known = ~np.isnan(labels[:, column := int(found["name"])])
        for name, alone in metrics.intervals(probs[known, column], labels[known, column]).items():
            reach = 0.15 * (alone.high - alone.low)
            assert list(found["metrics"][name].values()) == pytest.approx(alone, abs=reach)


def test_dense_and_sparse_sums_give_the_same_intervals(monkeypatch):
    rng = np.random.default_rng(0)
    probs = rng.random(300)
    labels = 1 * (rng.random(300) < probs)
    dense = metrics.intervals(probs, labels)
    monkeypatch.setattr(bootstrap, "_MAX_DENSE_SUMS", 0)
    for name, interval in metrics.intervals(probs, labels).items():
        assert interval == pytest.approx(dense[name])


def test_compare_warns_once_of_classes_without_a_label():
    logits = np.random.default_rng(0).normal(size=(100, 60))
    labels = (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(axis=1)
    with pytest.warns(UserWarning, match="never appear as a label") as caught:
        cb.compare(logits, labels, methods=["temperature", "histogram"])
    assert len(caught) == 1
