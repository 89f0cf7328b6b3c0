"""With two classes, every calibration error is the event's, whichever class is listed second."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.calibration import calibration_curve

import calibayes as cb
from calibayes.metrics.rows import Scored
from calibayes.metrics.scores import checked_probs
from calibayes.study.records import measures


def class_weighted(rows=20_000, seed=0):
    """Return risks with a mean near 36%, and labels with about 6% events."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-3.4, 1.25, rows)
    return expit(log_odds + 2.65), (rng.random(rows) < expit(log_odds)).astype(int)


RISKS, LABELS = class_weighted()


def oracle(risks, labels, bins=15):
    """Return the ECE and the MCE from scikit-learn's calibration curve."""
    rate, mean = calibration_curve(labels, risks, n_bins=bins)
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], risks))
    gaps = np.abs(rate - mean)
    return np.average(gaps, weights=counts[counts > 0]), gaps.max()


ECE, MCE = oracle(RISKS, LABELS)


@pytest.mark.parametrize("risks", [RISKS, (RISKS * 8).round() / 8], ids=["smooth", "on edges"])
@pytest.mark.parametrize("bins", [4, 15])
def test_ece_and_mce_match_scikit_learn(risks, bins):
    found = cb.metrics.ece(risks, LABELS, bins), cb.metrics.mce(risks, LABELS, bins)
    assert found == pytest.approx(oracle(risks, LABELS, bins))
    assert found[0] == pytest.approx(0.3, abs=0.02)


def test_every_view_of_the_ece_agrees():
    assert cb.metrics.intervals(RISKS, LABELS)["ece"].value == pytest.approx(ECE)
    assert cb.metrics.intervals(RISKS, LABELS)["ece"].low > 0.28
    assert ECE < cb.metrics.debiased_ece(RISKS, LABELS) < MCE
    assert measures(Scored.of(checked_probs(RISKS, LABELS)))["ece"] == pytest.approx(ECE)
    other = RISKS / 6
    change = cb.metrics.differences(other, RISKS, LABELS)["ece"]
    assert change.value == pytest.approx(oracle(other, LABELS)[0] - ECE)
    assert change.high < -0.2
    for event in (0, 1):
        report = cb.evaluate(RISKS, LABELS, event=event, by={"all": np.zeros(len(RISKS))}).to_dict()
        for part in (report, *report["segments"]):
            assert part["metrics"]["ece"]["value"] == pytest.approx(ECE)
            assert part["ece_floor"] == pytest.approx(cb.metrics.ece_floor(RISKS))
            assert part["metrics"]["accuracy"]["value"] == pytest.approx(
                np.mean((RISKS > 0.5) == LABELS)
            )


def test_compare_and_several_labels_measure_the_event():
    ranked = cb.compare(RISKS, LABELS, scores="probabilities", methods=["temperature"]).to_dict()
    [raw] = [each for each in ranked["methods"] if each["method"] == "uncalibrated"]
    assert raw["metrics"]["ece"]["value"] == pytest.approx(ECE)
    report = cb.evaluate(np.c_[RISKS, 1 - RISKS], np.c_[LABELS, 1 - LABELS]).to_dict()
    assert [x["metrics"]["ece"]["value"] for x in report["labels"]] == pytest.approx([ECE, ECE])


def test_the_floor_is_the_mean_ece_of_calibrated_risks():
    rng, risks = np.random.default_rng(0), RISKS[:2000]
    draws = [oracle(risks, rng.random(len(risks)) < risks)[0] for _ in range(200)]
    assert cb.metrics.ece_floor(risks) == pytest.approx(np.mean(draws), rel=0.05)


@pytest.mark.parametrize("binning", ["width", "mass"])
@pytest.mark.parametrize("bins", [2, 10, 15])
@pytest.mark.parametrize(
    "risks", [RISKS[:330], RISKS[:330].round(1), np.tile(np.arange(11) / 10, 30)]
)
def test_the_order_of_the_classes_changes_nothing(risks, bins, binning):
    labels = (np.random.default_rng(0).random(len(risks)) < risks**0.8).astype(int)

    def figures(probs, labels):
        return [
            cb.metrics.ece(probs, labels, bins, binning=binning),
            cb.metrics.debiased_ece(probs, labels, bins, binning=binning),
            cb.metrics.ece_floor(probs, bins, binning=binning),
            cb.metrics.mce(probs, labels, bins),
            *cb.metrics.intervals(probs, labels, bins=bins, resamples=50)["ece"],
        ]

    assert figures(1 - risks, 1 - labels) == pytest.approx(figures(risks, labels))


def test_the_reliability_diagram_shows_the_bins_of_the_ece():
    names = np.array(["well", "ill"])
    axis = cb.plots.reliability(RISKS, names[LABELS], classes=names, ax=Figure().add_subplot())
    rate, mean = calibration_curve(LABELS, RISKS, n_bins=15)
    np.testing.assert_allclose(axis.lines[-1].get_xydata(), np.c_[mean, rate])
    assert axis.get_xlabel() == "Probability of the class 'ill'"


@pytest.mark.parametrize(
    "columns",
    [
        {"score": RISKS},
        {"predicted": (RISKS > 0.5).astype(int), "confidence": np.maximum(RISKS, 1 - RISKS)},
    ],
    ids=["risk", "predicted label and its score"],
)
def test_the_gate_fails_a_class_weighted_model(columns, tmp_path, run_cli):
    pd.DataFrame({"label": LABELS, **columns}).to_csv(file := tmp_path / "risks.csv", index=False)
    result = run_cli(f"evaluate {file} --json --fail-if ece>0.05", status=1)
    assert json.loads(result.out)["metrics"]["ece"]["value"] == pytest.approx(ECE)
