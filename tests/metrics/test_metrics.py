from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binom
from sklearn.metrics import accuracy_score, log_loss

from calibayes import metrics
from synthetic import draw_labels, overconfident

ALL = [
    metrics.accuracy,
    metrics.brier,
    metrics.classwise_ece,
    metrics.debiased_ece,
    metrics.ece,
    partial(metrics.ece, binning="mass"),
    metrics.mce,
    metrics.nll,
]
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
    probs = np.c_[1 - confidence, confidence, np.zeros(2, dtype)]
    assert metrics.ece(probs, [1, 0], bins=10) == pytest.approx(edge - 0.52, abs=1e-6)


def test_a_probability_of_zero_costs_the_documented_floor():
    assert metrics.nll([[1.0, 0.0]], [1]) == pytest.approx(30 * np.log(10))


@pytest.mark.parametrize("metric", [each for each in ALL if each is not metrics.debiased_ece])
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


@pytest.mark.parametrize("bins", [1, 3, 10, 15, 60])
def test_bins_of_equal_mass_match_a_sort(bins):
    probs, labels = probabilities(0)
    errors = (probs.argmax(axis=1) == labels) - probs.max(axis=1)
    expected = np.abs(errors[probs.max(axis=1).argsort()].reshape(bins, -1).mean(axis=1)).mean()
    assert metrics.ece(probs, labels, bins, binning="mass") == pytest.approx(expected)


def test_equal_confidences_share_a_bin_of_equal_mass():
    assert metrics.ece([0.75] * 8, [1] * 6 + [0] * 2, bins=4, binning="mass") == 0
    with pytest.raises(ValueError, match="Did you mean 'mass'"):
        metrics.ece([0.75], [1], binning="equal-mass")


@given(seeds)
def test_classwise_ece_matches_a_loop(seed):
    probs, labels = probabilities(seed)
    errors, index = np.eye(4)[labels] - probs, np.ceil(probs * 5)
    sums = [errors[index[:, c] == b, c].sum() for c in range(4) for b in range(1, 6)]
    assert metrics.classwise_ece(probs, labels, 5) == pytest.approx(np.abs(sums).sum() / 60 / 4)


def test_a_probability_of_zero_is_in_the_first_bin():
    assert metrics.classwise_ece([0, 0, 0.7], [0, 1, 1], 5) == pytest.approx(0.4333, abs=1e-4)


def test_the_debiased_estimate_is_unbiased_in_its_square():
    rng, confidence = np.random.default_rng(0), np.repeat([0.55, 0.75, 0.95], 100)
    truth = confidence - np.repeat([0.2, 0.0, 0.2], 100)
    draws = [metrics.debiased_ece(confidence, rng.random(300) < truth) for _ in range(1500)]
    # The plain estimate would be 0.002 too high.
    assert np.mean(np.square(draws)) == pytest.approx(0.08 / 3, abs=0.0007)


@pytest.mark.parametrize(("rows", "confidence"), [(1, 0.7), (10, 0.8), (50, 0.999), (20, 1.0)])
def test_the_floor_of_one_bin_is_the_binomial_mean_absolute_deviation(rows, confidence):
    expected = binom(rows, confidence).expect(lambda right: abs(right / rows - confidence))
    assert metrics.ece_floor([confidence] * rows) == pytest.approx(expected)
    assert metrics.ece_floor([confidence], sample_weight=[rows]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rows", "bins", "binning"), [(60, 15, "width"), (600, 15, "mass"), (600, 1, "width")]
)
def test_the_floor_matches_a_simulation(rows, bins, binning):
    rng, probs = np.random.default_rng(0), softmax(overconfident(rows, 4, 1.5)[0], axis=1)
    draws = [
        metrics.ece(probs, draw_labels(probs, rng), bins, binning=binning) for _ in range(1000)
    ]
    assert metrics.ece_floor(probs, bins, binning=binning) == pytest.approx(
        np.mean(draws), rel=0.06
    )


def test_the_threshold_curve_matches_a_loop():
    probs, labels = probabilities(0)
    confidence, correct = probs.max(axis=1), probs.argmax(axis=1) == labels
    curve = metrics.threshold_curve(probs, labels)
    np.testing.assert_array_equal(curve.threshold, np.sort(confidence))
    for threshold, coverage, accuracy in zip(*curve, strict=True):
        assert coverage == pytest.approx((confidence >= threshold).mean())
        assert accuracy == pytest.approx(correct[confidence >= threshold].mean())


def test_thresholds_may_be_given():
    curve = metrics.threshold_curve([0.6, 0.1], [0, 0], [0.9, 0, 0.95], sample_weight=[3, 1])
    np.testing.assert_allclose(curve.coverage, [0.25, 1, 0])
    np.testing.assert_allclose(curve.accuracy, [1, 0.25, np.nan])
    with pytest.raises(ValueError, match=r"in \[0, 1\]"):
        metrics.threshold_curve([0.6], [0], 90)


def test_a_float32_confidence_reaches_its_own_threshold():
    assert metrics.threshold_curve(np.float32([[0.9, 0.1]]), [0], [0.9]).coverage == [1]
