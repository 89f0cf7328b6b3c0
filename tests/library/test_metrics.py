import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import accuracy_score, log_loss

from calibayes import metrics
from synthetic import overconfident

ALL = [getattr(metrics, name) for name in metrics.__all__]
seeds = st.integers(0, 10_000)


def probabilities(seed, classes=4):
    logits, labels = overconfident(60, classes, temperature=1.5, seed=seed)
    return softmax(logits, axis=1), labels


@given(seeds, st.integers(2, 6))
def test_scores_match_their_oracles(seed, classes):
    probs, labels = probabilities(seed, classes)
    assert metrics.accuracy(probs, labels) == accuracy_score(labels, probs.argmax(axis=1))
    assert metrics.nll(probs, labels) == pytest.approx(
        log_loss(labels, probs, labels=range(classes))
    )
    squares = (probs - np.eye(classes)[labels]) ** 2
    assert metrics.brier(probs, labels) == pytest.approx(squares.sum(axis=1).mean())


@given(seeds, st.integers(1, 20))
def test_calibration_errors_match_a_loop_over_bins(seed, bins):
    probs, labels = probabilities(seed)
    confidence, correct = probs.max(axis=1), probs.argmax(axis=1) == labels
    inside = [(m / bins < confidence) & (confidence <= (m + 1) / bins) for m in range(bins)]
    filled = [rows for rows in inside if rows.any()]
    gaps = [abs(correct[rows].mean() - confidence[rows].mean()) for rows in filled]
    shares = [rows.mean() for rows in filled]
    assert metrics.ece(probs, labels, bins=bins) == pytest.approx(np.dot(gaps, shares))
    assert metrics.mce(probs, labels, bins=bins) == pytest.approx(max(gaps))


def test_a_confidence_of_one_is_in_the_last_bin():
    assert metrics.ece([0.92, 0.92, 1, 1], [1, 1, 1, 0], bins=10) == pytest.approx(0.21)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("edge", [0.6, 0.7, 0.8, 0.9])
def test_bins_are_closed_on_the_right(dtype, edge):
    confidence = np.array([edge - 0.04, edge], dtype=dtype)
    assert metrics.ece(confidence, [1, 0], bins=10) == pytest.approx(edge - 0.52, abs=1e-6)


def test_a_probability_of_zero_costs_the_documented_floor():
    assert metrics.nll([[1.0, 0.0]], [1]) == pytest.approx(30 * np.log(10))


@pytest.mark.parametrize("metric", ALL)
def test_weights_count_rows(metric):
    probs, labels = probabilities(0)
    weights = np.arange(60) % 3
    repeated = metric(probs.repeat(weights, axis=0), labels.repeat(weights))
    assert metric(probs, labels, sample_weight=weights) == pytest.approx(repeated)


@pytest.mark.parametrize("metric", ALL)
def test_naming_and_moving_the_classes_changes_nothing(metric):
    probs, labels = probabilities(0)
    names, order = np.array(list("dacb")), [2, 0, 3, 1]
    moved = metric(probs[:, order], names[labels].tolist(), classes=names[order])
    assert moved == pytest.approx(metric(probs, labels))


@pytest.mark.parametrize("metric", ALL)
def test_logits_are_refused(metric):
    with pytest.raises(ValueError, match="Are these logits"):
        metric(*overconfident())


@pytest.mark.parametrize("bins", [0, 2.5])
def test_impossible_bins_are_refused(bins):
    with pytest.raises(ValueError, match="bins"):
        metrics.ece(*probabilities(0), bins=bins)
