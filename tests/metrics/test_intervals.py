import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest, bootstrap

from calibayes import metrics
from synthetic import overconfident

LOGITS, LABELS = overconfident(100_000, 4, temperature=1.0)
CALIBRATED, SHARPENED = softmax(LOGITS, axis=1), softmax(1.6 * LOGITS, axis=1)
NOISY = softmax(LOGITS + np.random.default_rng(1).normal(scale=0.5, size=LOGITS.shape), axis=1)
NAMES = ("accuracy", "ece", "nll", "brier")


def true_values(probs):
    """Return the expected metrics of `probs` if the labels follow the CALIBRATED probabilities."""
    rows, top = np.arange(len(probs)), probs.argmax(axis=1)
    right, confidence = CALIBRATED[rows, top], probs[rows, top]
    gaps = np.bincount(np.ceil(confidence * 15).astype(int), right - confidence)
    nll, brier = -CALIBRATED * np.log(probs), probs**2 - 2 * probs * CALIBRATED + CALIBRATED
    return np.array([right.sum(), np.abs(gaps).sum(), nll.sum(), brier.sum()]) / len(probs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sides", [[CALIBRATED], [SHARPENED], [SHARPENED, CALIBRATED], [NOISY, CALIBRATED]]
)
def test_intervals_cover_the_truth(sides):
    """The level is 80%, so that 200 samples can also reveal intervals that are too wide."""
    truth = true_values(sides[0]) - sum(map(true_values, sides[1:]))
    function = metrics.intervals if len(sides) == 1 else metrics.differences
    covered = []
    for rows in np.split(np.arange(len(LABELS)), 200):
        found = function(*(each[rows] for each in sides), LABELS[rows], level=0.8, resamples=200)
        low, high = np.array([found[name][1:] for name in NAMES]).T
        covered.append((low <= truth + 1e-12) & (truth <= high))
    coverage = np.mean(covered, axis=0)
    assert (coverage > 0.71).all()
    assert (coverage[2:] < 0.89).all()  # Accuracy and ECE are conservative by design.


def test_values_match_the_metrics_and_intervals_match_scipy():
    probs, labels = SHARPENED[:1000], LABELS[:1000]
    found = metrics.intervals(probs, labels)
    for name in NAMES:
        assert found[name].value == pytest.approx(getattr(metrics, name)(probs, labels))
    losses = -np.log(probs[np.arange(1000), labels])
    expected = bootstrap((losses,), np.mean, method="percentile", rng=0).confidence_interval
    assert found["nll"][1:] == pytest.approx(tuple(expected), abs=0.01)


@pytest.mark.parametrize("right", [50, 45])
def test_accuracy_has_the_clopper_pearson_interval(right):
    found = metrics.intervals(
        [0.9, 0.9], [1, 0], sample_weight=[right, 50 - right], resamples=20000
    )
    expected = binomtest(right, 50).proportion_ci()
    assert found["accuracy"][1:] == pytest.approx(tuple(expected), abs=0.004)


def test_the_ece_interval_separates_miscalibration_from_noise():
    calibrated, sharpened = (
        metrics.intervals(p[:2000], LABELS[:2000])["ece"] for p in (CALIBRATED, SHARPENED)
    )
    assert calibrated.low == 0 < calibrated.value
    assert 0.05 < sharpened.low < sharpened.high < sharpened.low + 0.07


def test_paired_intervals_detect_a_difference_that_separate_ones_miss():
    noisy, calibrated, labels = NOISY[:1500], CALIBRATED[:1500], LABELS[:1500]
    assert (
        metrics.intervals(noisy, labels)["nll"].low
        < metrics.intervals(calibrated, labels)["nll"].high
    )
    assert metrics.differences(noisy, calibrated, labels)["nll"].low > 0
    assert metrics.differences(calibrated, calibrated, labels)["nll"] == (0, 0, 0)


def test_a_seed_fixes_the_result():
    first, again, other = (
        metrics.intervals(SHARPENED[:50], LABELS[:50], random_state=seed) for seed in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("baseline", "options", "message"),
    [
        (SHARPENED[:9], {}, "9 rows of scores but 10 labels"),
        (np.full((10, 5), 0.2), {}, "baseline has 5"),
        (SHARPENED[:10], {"level": 95}, "level: must be less than 1"),
        (SHARPENED[:10], {"resamples": 0}, "resamples"),
    ],
)
def test_bad_input_names_its_cause(baseline, options, message):
    with pytest.raises(ValueError, match=message):
        metrics.differences(CALIBRATED[:10], baseline, LABELS[:10], **options)


def test_equal_fractional_weights_give_the_unweighted_result():
    probs, labels, weights = SHARPENED[:512], LABELS[:512], np.full(512, 1 / 512)
    assert metrics.intervals(probs, labels, sample_weight=weights) == metrics.intervals(
        probs, labels
    )
    assert metrics.ece_floor(probs, sample_weight=weights) == metrics.ece_floor(probs)


def test_very_many_rows_are_pooled_and_keep_their_interval():
    logits, labels = overconfident(100_000)
    order = np.argsort(labels == logits.argmax(axis=1))  # Adjacent rows are now alike.
    probs, labels = softmax(logits[order], axis=1), labels[order]
    losses = -np.log(probs[np.arange(len(labels)), labels])
    value, low, high = metrics.intervals(probs, labels)["nll"]
    assert value == pytest.approx(losses.mean())
    assert high - low == pytest.approx(2 * 1.96 * losses.std() / len(losses) ** 0.5, rel=0.07)
