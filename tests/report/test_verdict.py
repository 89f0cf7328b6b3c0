import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import calibayes as cb
from calibayes.data.rows import Rows
from calibayes.metrics.diagnosis import ERROR_RATE, Diagnosis
from calibayes.metrics.effect import Effect
from calibayes.metrics.rows import Scored
from calibayes.report.verdict import verdict
from synthetic import draw_labels, overconfident


def groups(*parts):
    """Return scores and labels from parts of the form (score, rows, rows with the event)."""
    probs = np.concatenate([np.full(rows, score) for score, rows, _ in parts])
    return probs, np.concatenate([np.arange(rows) < events for _, rows, events in parts]).astype(
        int
    )


def risks(rows, rate, random):
    odds = np.exp(random.normal(size=rows))
    return odds / (odds + {0.01: 160, 0.3: 2.8}[rate])


def status(probs, labels):
    data = Rows.checked(probs, labels, kind="probabilities")
    return Diagnosis.of(data, Scored.of(data), ERROR_RATE).status


@pytest.mark.parametrize(
    ("parts", "expected", "words"),
    [
        (
            [(0.3, 1000, 400), (0.7, 1000, 800)],
            "miscalibrated",
            "1,000 such rows, and there are 1,200",
        ),
        ([(0.005, 5000, 75), (0.015, 5000, 225)], "miscalibrated", "observed to expected is 3.00"),
        ([(0.02, 5000, 20), (0.2, 5000, 400)], "miscalibrated", "for the class 1 are too high"),
        ([(0.995, 5000, 4925), (0.985, 5000, 4775)], "miscalibrated", "are too high"),
        ([(0.05, 1000, 200), (0.95, 1000, 800)], "miscalibrated", "are too extreme"),
        (
            [(0.1, 4000, 400), (0.4, 500, 300), (0.6, 500, 200), (0.9, 4000, 3600)],
            "miscalibrated",
            "In the 500 rows",
        ),
        (
            [(0.05, 20_000, 1000), (0.3, 20_000, 6000), (0.95, 60, 0)],
            "miscalibrated",
            "is miscalibrated: its probabilities for the class 1 are too high ",
        ),
        ([(0.01, 100_000, 1000), (0.3, 100, 30)], "calibrated", "as far as"),
        ([(0, 900, 30), (1, 100, 80)], "miscalibrated", "are predicted labels"),
        ([(0.001, 5000, 0), (0.999, 5000, 5000)], "hard to judge", "no labels leaked"),
        ([(0.02, 1000, 0), (0.1, 1000, 0)], "miscalibrated", "Every row has the same label"),
        (
            [(0, 1000, 30), (0.1, 2000, 190), (0.5, 2000, 980)],
            "miscalibrated",
            "too low in the range up to",
        ),
        ([(0.2, 500, 400), (0.8, 500, 100)], "miscalibrated", "scores are reversed"),
        ([(0.09, 5000, 500), (0.11, 5000, 500)], "uninformative", "No calibrator can fix"),
        ([(0.1, 1000, 100)], "uninformative", "AUC is 0.50 (95% interval 0.50 to 0.50)"),
        ([(0.005, 300, 2), (0.02, 200, 4)], "hard to judge", "about 8,300 rows"),
        ([(0.1, 2000, 200), (0.6, 1000, 600)], "calibrated", "as far as 3,000 rows"),
        ([(0.1, 50_000, 5100), (0.6, 50_000, 30_600)], "calibrated", "too small to matter"),
    ],
)
def test_two_classes_get_the_right_verdict(parts, expected, words):
    found = cb.evaluate(*groups(*parts))
    assert found.status == found.to_dict()["status"] == expected
    assert words in found.verdict


def test_faults_that_the_top_class_hides_are_found():
    probs = np.tile([[0.6, 0.3, 0.1], [0.3, 0.6, 0.1]], (1000, 1))
    truth = np.tile([[0.6, 0.2, 0.2], [0.2, 0.6, 0.2]], (1000, 1))
    found = cb.evaluate(probs, draw_labels(truth, np.random.default_rng(0)), classes=list("abc"))
    assert found.verdict.startswith(
        "The model is miscalibrated: its probabilities are too low for the class 'c'."
    )

    probs, truth = (
        np.tile([np.roll(row, k) for k in range(3)], (700, 1))
        for row in ([0.7, 0.3, 0], [0.7, 0.25, 0.05])
    )
    found = cb.evaluate(probs, draw_labels(truth, np.random.default_rng(0)))
    assert "too low for unlikely classes" in found.verdict


@pytest.mark.parametrize(("rate", "rows"), [(0.01, 300), (0.01, 5000), (0.3, 500), (None, 600)])
def test_calibrated_scores_are_seldom_called_miscalibrated(rate, rows):
    random = np.random.default_rng(0)
    probs = softmax(random.normal(scale=2, size=(rows, 10)), axis=1)
    if rate:
        probs = np.c_[1 - (second := risks(rows, rate, random)), second]
    found = [status(probs, draw_labels(probs, random)) for _ in range(150)]
    assert found.count("miscalibrated") <= 7


def test_a_bias_of_50_percent_is_detected_and_random_scores_are_never_called_calibrated():
    probs = risks(11_500, 0.01, random := np.random.default_rng(0))
    more = [status(probs, random.random(11_500) < 1.5 * probs) for _ in range(40)]
    assert more.count("miscalibrated") >= 36
    for rows in (100, 1000, 11_500):
        for narrow in (0.3 + probs[:rows] / 100, probs[:rows]):
            labels = random.random((20, rows)) < narrow.mean()
            assert "calibrated" not in {status(narrow, each) for each in labels}


@pytest.mark.slow
def test_segments_share_one_error_rate():
    probs = risks(1500, 0.3, random := np.random.default_rng(0))
    by, alarms = {"part": np.arange(1500) % 15}, 0
    for _ in range(40):
        found = cb.evaluate(probs, random.random(1500) < probs, by=by).to_dict()
        alarms += "miscalibrated" in {each["status"] for each in [found, *found["segments"]]}
    assert alarms <= 3


def test_segments_come_worst_first_and_small_ones_are_hard_to_judge():
    probs = risks(9000, 0.3, random := np.random.default_rng(1))
    region = random.choice(["fine", "low", "far too high"], 9000, p=[0.5, 0.35, 0.15]).astype(
        object
    )
    factor = np.select([region == "low", region == "far too high"], [1.2, 0.5], 1)
    labels, region[:12], region[12:15] = random.random(9000) < factor * probs, 7.0, None
    found = cb.evaluate(probs, labels, by=pd.DataFrame({"region": region}))
    assert (found.status, found.verdict[:44]) == (
        "calibrated",
        "The model is miscalibrated in some segments.",
    )
    segments = found.to_dict()["segments"]
    assert [each["value"] for each in segments[:2]] == ["far too high", "low"]
    assert {each["value"]: each["status"] for each in segments[2:]} == {
        "7": "hard to judge",
        "(missing)": "hard to judge",
        "fine": "calibrated",
    }
    alone = cb.evaluate(probs[region == "low"], labels[region == "low"]).to_dict()
    assert (segments[1]["rows"], segments[1]["risk"]) == (alone["rows"], alone["risk"])


def test_a_segment_with_one_wrong_score_is_named():
    probs, labels = groups((0.05, 20_000, 1000), (0.3, 20_000, 6000), (0.1, 300, 90))
    found = cb.evaluate(probs, labels, by={"new": probs == 0.1})
    assert found.verdict.startswith("The model is miscalibrated in some segments.")
    assert "Where new is 'True', the model is uninformative: its scores do" in found.verdict
    assert "and they are also too low." in found.verdict


def test_a_marker_among_probabilities_is_not_taken_for_a_logit():
    probs = np.where(np.arange(100) % 10 == 3, -1, np.linspace(0, 1, 100))
    with pytest.raises(ValueError, match="marker for a missing score, but row 3 has -1"):
        cb.PlattScaling().fit(probs, probs > 0.5)


def test_the_event_can_be_either_class_and_logits_keep_their_order():
    probs, labels = groups((0.005, 5000, 75), (0.015, 5000, 225))
    both, names = np.c_[probs, 1 - probs], np.array(["stay", "churn"])[labels]
    risk = cb.evaluate(both, names, classes=["churn", "stay"], event="churn").to_dict()["risk"]
    assert (risk["event"], risk["observed"], round(risk["expected"])) == ("churn", 300, 100)
    answers = np.array(["no", "yes"])[labels]
    assert cb.evaluate(both, answers, classes=["yes", "no"]).to_dict()["risk"]["observed"] == 300
    assert cb.evaluate(both, names, classes=["churn", "stay"]).to_dict()["risk"] == risk
    assert cb.evaluate(probs, names, event="churn").to_dict()["risk"] == risk
    far = cb.evaluate(*groups((101, 200, 150), (97, 200, 50)), scores="logits")
    assert far.to_dict()["risk"]["auc"]["value"] == 0.75


@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_the_verdict_recognises_the_rows_that_a_model_was_fitted_on(kind):
    logits, labels = overconfident(2000)
    scores = logits if kind == "logits" else softmax(logits, axis=1)
    model = cb.TemperatureScaling(scores=kind).fit(scores[:1000], labels[:1000])

    def verdict_on(rows):
        found = cb.evaluate(scores[rows].astype(np.float32), labels[rows], model=model)
        assert found.to_dict()["fitted_on"] == ("fitted on" in found.verdict)
        return found.verdict

    assert verdict_on(slice(999, None, -1)).startswith(
        "These are the rows that the calibrator was fit"
    )
    assert verdict_on(slice(300)).startswith("These are the rows")
    assert verdict_on(slice(500, 1500)).startswith("Many of these are the rows")
    assert verdict_on(slice(1000, None)).startswith("The calibrator helps.")


@pytest.mark.parametrize("places", [1, 2, 3, 4])
def test_rounded_scores_that_repeat_by_chance_are_not_taken_for_the_fitted_rows(places):
    probs = risks(6000, 0.3, random := np.random.default_rng(0)).round(places)
    labels = random.random(6000) < probs
    model = cb.PlattScaling(scores="probabilities").fit(probs[:3000], labels[:3000])
    assert cb.evaluate(probs[:3000], labels[:3000], model=model).to_dict()["fitted_on"]
    assert not cb.evaluate(probs[3000:], labels[3000:], model=model).to_dict()["fitted_on"]


@pytest.mark.filterwarnings("error")
@given(
    st.lists(
        st.tuples(
            st.sampled_from([-np.inf, -1e300, -800, -30, -1, 0, 2, 40, 1e9]), st.integers(0, 2)
        ),
        min_size=1,
        max_size=40,
    ),
    st.integers(2, 3),
)
def test_any_rows_give_a_verdict_in_strict_json(rows, classes):
    scores, labels = np.array(rows).T
    logits = np.column_stack([0 * labels, scores, -1 + 0 * labels])[:, :classes]
    for given_as in ({"probs": logits - 2, "scores": "logits"}, {"probs": softmax(logits, axis=1)}):
        found = cb.evaluate(labels=labels % classes, **given_as)
        assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["rows"] == len(rows)


@pytest.mark.parametrize(
    ("given_as", "message"),
    [
        ({"by": ["a", "b"] * 1000}, "must name its columns"),
        ({"by": {"a": [1, 2]}}, r"shape \(2000,\), not \(2,\)"),
        ({"by": {"id": np.arange(2000)}}, "2,000 values, and the limit is 1,000"),
        ({"event": "yes"}, "'yes' is not a class"),
        ({"bins": 10**9}, "bins: must be less"),
        ({"model": "model.safetensors"}, "must be a fitted calibrator"),
    ],
)
def test_bad_arguments_name_their_cause(given_as, message):
    with pytest.raises(ValueError, match=message):
        cb.evaluate(expit(np.arange(2000) - 1000), np.arange(2000) % 2, **given_as)


def test_blocks_and_deferred_rows_give_the_same_report(monkeypatch):
    logits, labels = overconfident(3000, 5)
    model = cb.VectorScaling().fit(logits[:500], labels[:500])
    evaluate = partial(cb.evaluate, logits[500:], labels[500:], by={"half": np.arange(2500) % 2})
    whole = evaluate(model=model).to_dict()
    monkeypatch.setattr("calibayes.metrics.rows._BLOCK_SIZE", 300)
    rounded = partial(json.loads, parse_float=lambda text: round(float(text), 8))
    assert rounded(json.dumps(evaluate(model=model).to_dict())) == rounded(json.dumps(whole))


def test_a_study_that_kept_the_raw_scores_is_not_told_to_fit_a_calibrator():
    effect = Effect.of(Rows.checked(*overconfident(2000), kind="logits"))
    assert "fit a calibrator" in verdict(effect)[-1]
    effect.is_left_raw = True
    assert verdict(effect)[-1].startswith("No calibrator clearly helped")
