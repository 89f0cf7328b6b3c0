"""Fits, verdicts, intervals and guarantees on weighted, repeated, grouped and ordered rows."""

import warnings

import numpy as np
import pytest
from scipy.special import expit, ndtr, softmax
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import calibayes as cb
from calibayes.data.dependence import with_sampling
from calibayes.data.rows import Rows
from calibayes.metrics.diagnosis import ERROR_RATE, Diagnosis
from calibayes.metrics.events import Events
from calibayes.metrics.risk import Risk
from calibayes.metrics.rows import Scored
from synthetic import overconfident, series, several_labels, visits

COUNTS = [0.3, 0.3, 0.7, 0.7], [0, 1, 0, 1]
FUTURE = visits(100_000, 1, 12345)[:2]
DESIGNS = {
    "1 row a person": lambda seed: visits(300, 1, seed),
    "5 rows a person": lambda seed: visits(300, 5, seed),
    "20 rows a person": lambda seed: visits(300, 20, seed),
    "a series": lambda seed: (*series(4000, seed), None),
}


def at_most(share, draws):
    """Return the highest count in so many draws that sampling error explains."""
    return binom.ppf(0.99, draws, share)


def scored(probs, labels, groups=None, weights=None):
    rows = with_sampling(Rows.checked(probs, labels, kind="probabilities"), weights, groups)
    return rows, Scored.of(rows)


def status(*rows):
    return Diagnosis.of(*scored(*rows), ERROR_RATE).status


def test_survey_weights_and_copies_give_the_plain_fit():
    logits, labels = overconfident(5500, classes=10)
    first, test = (logits[:500], labels[:500]), (logits[500:], labels[500:])
    plain = cb.AnchoredBNN().fit(*first).score(*test)
    weights = np.random.default_rng(0).integers(500, 1501, 500)
    assert cb.AnchoredBNN().fit(*first, weights).score(*test) == pytest.approx(plain, rel=0.01)
    copies = [each.repeat(10, axis=0) for each in first]
    assert cb.AnchoredBNN().fit(*copies).score(*test) == pytest.approx(plain)


def test_weights_that_depend_on_the_label_or_the_error_are_not_shrunk():
    risks, labels, _ = visits(4000, 1, 0)
    doubled = cb.AnchoredBNN(scores="probabilities").fit(risks, labels, 1.5 + 1.5 * labels)
    assert doubled.predict_proba([0.5])[0, 1] == pytest.approx(2 / 3, abs=0.03)
    logits, labels = overconfident(3000, classes=4, temperature=1)
    weights = 1.5 + 1.5 * (logits.argmax(axis=1) != labels)
    confidence = cb.AnchoredBNN().fit(logits, labels, weights).predict_proba(logits).max(axis=1)
    accuracy = np.average(weights == 1.5, weights=weights)
    assert accuracy < np.mean(weights == 1.5) - 0.15
    assert np.average(confidence, weights=weights) == pytest.approx(accuracy, abs=0.04)


def test_a_table_of_counts_equals_its_rows():
    counts = [600, 400, 200, 800]
    rows = [np.repeat(each, counts) for each in COUNTS]
    table, plain = cb.evaluate(*COUNTS, sample_weight=counts), cb.evaluate(*rows)
    assert table.status == plain.status == "miscalibrated"
    for name in ("rate", "ratio", "slope", "auc"):
        assert table.to_dict()["risk"][name] == pytest.approx(plain.to_dict()["risk"][name])
    fitted = cb.AnchoredBNN(scores="probabilities").fit(*COUNTS, counts)
    assert fitted.predict_proba([0.3, 0.7])[:, 1] == pytest.approx([0.4, 0.8], abs=0.01)
    gate = cb.AutoAccept(0.3, scores="probabilities").fit(*COUNTS, counts)
    assert gate.predict([0.7])[0]
    ranking = cb.compare(*COUNTS, scores="probabilities", sample_weight=counts, methods="platt")
    assert ranking.best == "platt"


def test_weighted_figures_match_scikit_learn():
    risks, labels, _ = visits(1000, 1, 0)
    weights, log_odds = np.random.default_rng(0).uniform(1, 9, 1000), np.log(risks / (1 - risks))
    found = cb.evaluate(risks, labels, sample_weight=weights).to_dict()
    slope = LogisticRegression(C=1e12, tol=1e-10).fit(log_odds[:, None], labels, weights).coef_
    expected = {
        "auc": roc_auc_score(labels, risks, sample_weight=weights),
        "average_precision": average_precision_score(labels, risks, sample_weight=weights),
        "nll": log_loss(labels, risks, sample_weight=weights),
        "ratio": weights @ labels / (weights @ risks),
        "slope": slope.item(),
    }
    values = {name: (found["metrics"] | found["risk"])[name]["value"] for name in expected}
    assert values == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_the_scale_of_the_weights_changes_no_interval(scale):
    logits, labels = overconfident(500, temperature=1.3)
    weights = np.random.default_rng(0).integers(1, 4, 500)
    first, second = (
        cb.evaluate(logits, labels, scores="logits", sample_weight=x)
        for x in (weights, weights * scale)
    )
    assert first.status == second.status
    for name, interval in first.to_dict()["metrics"].items():
        assert second.to_dict()["metrics"][name] == pytest.approx(interval)


def test_down_sampled_negatives_are_judged_as_the_full_sample():
    random, covered, alarms = np.random.default_rng(0), [], 0
    for _ in range(100):
        risks = expit(random.normal(-3, 2, 10_000))
        labels = 1 * (random.random(10_000) < risks)
        kept = (labels == 1) | (random.random(10_000) < 0.1)
        rows, found = scored(risks[kept], labels[kept], None, np.where(labels[kept], 1, 10))
        risk = Risk.of(Events.of(found), 1)
        covered.append([each.low <= 1 <= each.high for each in (risk.ratio, risk.slope)])
        alarms += Diagnosis.of(rows, found, ERROR_RATE).status == "miscalibrated"
    assert (100 - np.sum(covered, axis=0)).max() <= at_most(0.05, 100) >= alarms
    assert status(risks[kept], labels[kept]) == "miscalibrated"


@pytest.mark.parametrize("design", DESIGNS)
def test_calibrated_rows_are_rarely_called_miscalibrated_and_intervals_cover(design):
    alarms, missed, truth = 0, [], cb.metrics.accuracy(*FUTURE)
    for risks, labels, ids in map(DESIGNS[design], range(100)):
        rows, found = scored(risks, labels, ids)
        alarms += Diagnosis.of(rows, found, ERROR_RATE).status == "miscalibrated"
        risk = Risk.of(Events.of(found), 1)
        accuracy = cb.metrics.intervals(risks, labels, groups=ids, resamples=200)["accuracy"]
        cases = (risk.ratio, 1), (risk.slope, 1), (accuracy, truth)
        missed.append([not interval.low <= value <= interval.high for interval, value in cases])
    assert alarms <= at_most(0.05, 100)
    assert np.sum(missed, axis=0).max() <= at_most(0.07, 100)


def test_a_fault_is_found_as_often_as_in_that_many_independent_rows():
    alone, grouped = (
        sum(status(*visits(300, each, seed, 0.5)) == "miscalibrated" for seed in range(60))
        for each in (1, 20)
    )
    assert 30 < alone < grouped + 8


def test_many_classes_and_labels_that_a_group_shares_raise_no_false_alarm():
    random, ids, alarms = np.random.default_rng(0), np.arange(150).repeat(20), np.zeros(2)
    for _ in range(30):
        probs = softmax(
            2 * random.normal(size=(150, 5))[ids] + random.normal(size=(3000, 5)) / 2, 1
        )
        labels = (probs.cumsum(axis=1)[:, :-1] < ndtr(random.normal(size=150))[ids, None]).sum(1)
        alarms += [status(probs, labels, x) == "miscalibrated" for x in (ids, np.arange(3000))]
    assert alarms[0] <= at_most(0.05, 30)
    assert alarms[1] > 20

    _, flags, chances = several_labels(300, 3, level=-1)
    once, copies = (cb.evaluate(chances.repeat(k, 0), flags.repeat(k, 0)) for k in (1, 20))
    assert copies.status == once.status != "miscalibrated"
    assert copies.to_dict()["nll"]["before"] == pytest.approx(
        once.to_dict()["nll"]["before"], rel=0.01
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_promises_hold_for_new_groups_and_later_rows(design):
    risks, labels = (each[:10_000] for each in FUTURE)
    broken, accepted, coverage = 0, [], []
    options = {"calibrator": cb.TemperatureScaling(), "scores": "probabilities"}
    for *rows, ids in map(DESIGNS[design], range(60)):
        with warnings.catch_warnings(action="ignore"):
            gate = cb.AutoAccept(0.1, **options).fit(*rows, groups=ids)
            sets = cb.PredictionSets(0.9, **options).fit(*rows, groups=ids)
        errors = np.minimum(risks, 1 - risks)[gate.predict(risks)]
        broken += errors.sum() > 0.1 * len(errors)
        accepted.append(len(errors) / len(risks))
        coverage.append(sets.predict(risks)[np.arange(len(risks)), labels].mean())
    assert broken <= at_most(0.05, 60)
    assert np.mean(accepted) > 0.2
    assert 0.89 < np.mean(coverage) < 0.93


@pytest.mark.parametrize("is_named", [False, True])
def test_no_promise_is_made_that_the_last_rows_refute(is_named):
    risks, labels, ids = visits(4000, 1, 0)
    labels = np.where((ids >= 3600) & (ids % 3 == 0), 1 - labels, labels)
    times, last = ids if is_named else None, np.arange(3600, 4000)
    with warnings.catch_warnings(action="ignore"):
        gate = cb.AutoAccept(0.15, scores="probabilities").fit(risks, labels, times=times)
    assert not gate.predict(risks).any()
    sets = cb.PredictionSets(0.9, scores="probabilities").fit(risks, labels, times=times)
    assert sets.predict(risks)[last, labels[last]].mean() > 0.875
    order = np.random.default_rng(0).permutation(4000)
    shuffled = cb.AutoAccept(0.15, scores="probabilities").fit(risks[order], labels[order])
    assert shuffled.predict(risks).mean() > 0.5


def test_a_promise_is_judged_by_groups():
    gate = cb.AutoAccept(0.1, scores="probabilities").fit(*visits(5000, 1, 0)[:2])
    risks, labels = np.full(400, 0.99), 1 * (np.arange(400) >= 80)  # 4 of 20 people are wrong.
    statuses = [
        cb.evaluate(risks, labels, model=gate, groups=each).to_dict()["decisions"]["auto_accept"][
            "status"
        ]
        for each in (np.arange(400), np.arange(400) // 20)
    ]
    assert statuses == ["broken", "within noise"]


def test_too_few_groups_for_a_coverage_are_refused():
    risks, labels, ids = visits(12, 100, 0)
    with pytest.raises(ValueError, match="19 independent rows or groups"):
        cb.PredictionSets(0.95, scores="probabilities").fit(risks, labels, groups=ids)


def test_compare_holds_out_whole_groups():
    logits, labels = overconfident(150, classes=10, temperature=1)
    ids = np.arange(150).repeat(10)
    logits = logits[ids] + np.random.default_rng(0).normal(0, 0.01, (1500, 10))
    best = [
        cb.compare(logits, labels[ids], methods="matrix", groups=each).to_dict()
        for each in (np.arange(1500), ids)
    ]
    losses = [{x["method"]: x["metrics"]["nll"]["value"] for x in each["methods"]} for each in best]
    assert losses[0]["matrix"] < 0.9 * losses[0]["uncalibrated"]
    assert losses[1]["matrix"] > 0.99 * losses[1]["uncalibrated"]


def test_a_segment_that_covers_a_short_time_is_still_judged():
    parts = [visits(1500, 1, seed, shift) for seed, shift in enumerate([0, 1, 0, -1, 0, 0, 0, 0])]
    risks, labels, _ = map(np.concatenate, zip(*parts, strict=True))
    found = cb.evaluate(risks, labels, by={"month": np.arange(8).repeat(1500)}).to_dict()
    assert "blocks of time" in found["evidence"]
    assert {x["value"] for x in found["segments"] if x["status"] == "miscalibrated"} == {"1", "3"}


def test_the_report_shows_calibration_over_time():
    risks, labels, ids = visits(4000, 1, 0)
    labels = labels * (ids < 3000)
    report = cb.evaluate(risks, labels, times=np.datetime64("2020-01-01") + ids // 10)
    first, *_, last = report.to_dict()["periods"]
    assert first["start"].startswith("2020-01-01")
    assert first["rows"] == 200
    assert first["observed"]["low"] < first["predicted"] < first["observed"]["high"]
    assert last["observed"]["high"] < last["predicted"]
    assert "Calibration over time" in report._repr_html_()
    assert "Calibration over time" not in cb.evaluate(*visits(300, 1, 0)[:2])._repr_html_()


def test_coarse_scores_that_repeat_within_large_groups_keep_their_frequencies():
    random = np.random.default_rng(0)
    risks = random.choice([0.1, 0.5, 0.9], 3000)
    labels, groups = random.random(3000) < np.minimum(risks, 0.5), np.arange(3000) % 3
    grouped, plain = (
        cb.AnchoredBNN(scores="probabilities").fit(risks, labels, groups=each).predict_proba([0.1])
        for each in (groups, None)
    )
    assert grouped == pytest.approx(plain, abs=0.02)
