"""Evaluation of multi-label rows: losses, intervals, and the error rates of the verdict."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, ndtr
from sklearn.metrics import accuracy_score, log_loss

from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.metrics.bootstrap import Options, mean_losses, resample
from calibayes.metrics.diagnosis import ERROR_RATE, SEGMENTS_ERROR_RATE, Diagnosis
from calibayes.metrics.effect import Effect
from calibayes.metrics.multilabel import diagnose_labels
from calibayes.metrics.rows import Scored
from calibayes.report.evaluation_json import effect_as_json

#: A label without a fault, for tests that concern only the sum over all labels.
NO_FAULT = {
    "a": Diagnosis(
        status="calibrated", faults=[], rows=1, observed=0, expected=0, size=0, p_value=1
    )
}


def simulate(logits, rng, correlation=0.0, shift=0.0):
    """Return rows whose labels follow `logits + shift`, correlated through a Gaussian copula."""
    noise = correlation**0.5 * rng.normal(size=(len(logits), 1))
    noise = noise + (1 - correlation) ** 0.5 * rng.normal(size=logits.shape)
    labels = ndtr(noise) < expit(logits + shift)
    return Rows.checked(logits, labels, task=MULTI_LABEL, kind="logits")


def test_the_metrics_cover_the_known_labels_only():
    rng = np.random.default_rng(0)
    data = simulate(rng.normal(size=(300, 4)), rng)
    data.labels[rng.random((300, 4)) < 0.6] = np.nan  # Some rows now have no known label.
    known = ~np.isnan(data.labels)
    labels, probs = data.labels[known], data.probabilities[known]
    found = resample([Scored.of(data)], Options())[0].intervals()
    assert found["nll"].value == pytest.approx(log_loss(labels, probs))
    assert found["accuracy"].value == pytest.approx(accuracy_score(labels, probs > 0.5))
    assert found["nll"] == pytest.approx(mean_losses(data)["before"], abs=0.005)


def test_copies_of_a_label_do_not_narrow_the_intervals():
    rng = np.random.default_rng(0)
    one = simulate(rng.normal(size=(400, 1)), rng)
    scores, labels = (each.repeat(9, axis=1) for each in (one.scores, one.labels))
    nine = replace(one, scores=scores, labels=labels, classes=np.arange(9))
    first, second = (resample([Scored.of(x)], Options())[0].intervals() for x in (one, nine))
    assert second["nll"] == pytest.approx(first["nll"])


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_the_sum_of_calibrated_labels_seldom_raises_a_false_alarm(correlation):
    rng = np.random.default_rng(0)
    logits = rng.normal(-4.5, 1.5, (500, 40))
    samples = (simulate(logits, rng, correlation) for _ in range(500))
    assert sum(bool(diagnose_labels(x, NO_FAULT, ERROR_RATE, None).faults) for x in samples) <= 10


@pytest.mark.parametrize("correlation", [0, 0.9])
@pytest.mark.parametrize("size", [1, 25])
def test_the_sums_in_small_segments_seldom_raise_a_false_alarm(correlation, size):
    """A small segment cannot show by itself how strongly the labels of a row are correlated."""
    rng, alarms = np.random.default_rng(0), 0
    logits, rate = rng.normal(-3, 1.5, (500, 60)), SEGMENTS_ERROR_RATE / 20
    for data in (simulate(logits, rng, correlation) for _ in range(150)):
        dispersion = diagnose_labels(data, NO_FAULT, ERROR_RATE, None).dispersion
        parts = map(data.take, np.arange(20 * size).reshape(20, size))
        alarms += any(diagnose_labels(x, NO_FAULT, rate, dispersion).faults for x in parts)
    assert alarms <= 3


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0, 0.8])
def test_calibrated_segments_share_one_error_rate(correlation):
    rng = np.random.default_rng(0)
    logits, by = rng.normal(-1.5, 1.5, (900, 3)), {"part": (np.arange(900) % 6).astype(str)}
    found = (Effect.of(simulate(logits, rng, correlation), by=by) for _ in range(60))
    assert sum(any(x.final.diagnosis.faults for x in each.segments) for each in found) <= 3


@pytest.mark.parametrize(
    ("shift", "words"),
    [
        (0.8, "summed over all labels, its probabilities are too low"),
        (np.array([0, 0, 1, -1.5, 0]), "for 2 of its 5 labels"),
    ],
)
def test_the_verdict_names_the_miscalibrated_segment(shift, words):
    rng = np.random.default_rng(0)
    region = np.repeat(["north", "south", "west", "unknown"], [5000, 500, 2000, 10])
    shifts = (region == "south")[:, None] * shift
    data = simulate(rng.normal(-1.5, 1.5, (len(region), 5)), rng, 0.3, shifts)
    data.labels[region == "unknown"] = np.nan
    found = effect_as_json(Effect.of(replace(data, segments={"region": region})))
    worst, *others = found["segments"]
    assert (worst["value"], worst["status"], worst["rows"]) == ("south", "miscalibrated", 500)
    assert {x["value"]: x["status"] for x in others} == {
        "north": "calibrated",
        "west": "calibrated",
    }
    assert set(np.flatnonzero(shift * np.ones(5)).astype(str)) == set(worst["miscalibrated_labels"])
    assert "Where region is 'south', the model is miscalibrated" in found["verdict"]
    assert words in found["verdict"]
