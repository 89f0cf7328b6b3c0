"""The report on answers with a confidence: what can be automated, and the verdict's words."""

import base64
import re
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, logit
from sklearn.metrics import log_loss, roc_auc_score

import calibayes as cb
from calibayes import metrics, plots
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.metrics.automation import Automation
from calibayes.report.gates import parse_gate
from calibayes.report.ranking import describe_trial
from calibayes.study.comparison import try_on_held_out

RNG = np.random.default_rng(0)
TRUTH = expit(RNG.normal(1, 2, 3000))
RIGHT = 1 * (RNG.random(3000) < TRUTH)
BOLD = expit(logit(TRUTH) + 1.5)
MARKS = np.ceil(10 * TRUTH)


def report(confidence, correct=RIGHT, **options):
    return cb.evaluate(confidence, correct, scores="confidence", **options)


def shares(found, name):
    return [each[name] for each in found["automation"]]


@pytest.fixture(scope="module")
def bold():
    return report(BOLD)


@pytest.fixture(scope="module")
def marks():
    return report(MARKS)


@pytest.mark.parametrize(
    "values",
    [TRUTH, TRUTH.round(1), (100 * TRUTH).round(), np.log(TRUTH.round(2) / 2 + 0.5), MARKS - 4.3],
)
def test_observed_shares_are_the_best_that_any_threshold_gives(values):
    weights = np.random.default_rng(1).uniform(0.2, 3, len(values))
    found = report(values, sample_weight=weights).to_dict()

    def at(threshold):
        kept = values >= threshold
        return weights[kept].sum() / weights.sum(), np.average(1 - RIGHT, weights=weights * kept)

    every = [at(each) for each in np.unique(values)]
    for level in found["automation"]:
        best = max((share for share, error in every if error <= level["max_error"]), default=0)
        assert level["observed"] == pytest.approx(best)
        assert (at(level["threshold"])[0] if best else 0) == pytest.approx(best)
    for point in found["error_curve"]:
        assert at(point["threshold"]) == pytest.approx((point["answered"], point["error"]["value"]))


def test_equal_confidences_are_not_separated_even_if_the_file_sorts_them():
    found = report([0.9] * 1000, [1] * 800 + [0] * 200).to_dict()
    assert shares(found, "observed") == shares(found, "guaranteed") == [0, 0, 0]
    assert [each["answered"] for each in found["error_curve"]] == [1]
    assert found["status"] == "uninformative"
    assert found["verdict"].startswith("No answers can be automated with a guarantee at 1%, 5% or")
    assert "does not tell right answers from wrong ones" in found["verdict"]


def test_surely_wrong_answers_are_not_automated():
    right = np.random.default_rng(0).random(2000) < np.tile([0.001, 0.6], 1000)
    found = report(np.tile([0.001, 0.6], 1000), right).to_dict()
    assert shares(found, "observed") == [0, 0, 0]
    assert found["metrics"]["accuracy"]["value"] == pytest.approx(right.mean())


@pytest.mark.parametrize("values", [BOLD, MARKS])
def test_guaranteed_shares_are_those_of_auto_accept(values):
    groups = np.arange(len(values)) // 3
    found = report(values, groups=groups).to_dict()
    for level in found["automation"]:
        with warnings.catch_warnings(action="ignore"):
            gate = cb.AutoAccept(level["max_error"], scores="confidence")
            gate.fit(values, RIGHT, groups=groups)
        assert level["guaranteed"] == pytest.approx(gate.predict(values).mean())
    assert 0.2 < level["guaranteed"] <= level["observed"]


def test_groups_of_copies_widen_the_curve_and_add_no_guarantee():
    few = np.arange(150)
    rows = few.repeat(20)
    alone, copied = report(TRUTH[few], RIGHT[few]), report(TRUTH[rows], RIGHT[rows], groups=rows)
    assert shares(copied.to_dict(), "guaranteed")[:2] == [0, 0]
    first, second = (each.to_dict()["error_curve"][-1]["error"] for each in (alone, copied))
    assert second == pytest.approx(first, abs=0.005)


def test_the_observed_threshold_often_misses_its_rate_on_new_rows():
    rng, missed = np.random.default_rng(0), []
    for _ in range(60):
        confidence = rng.uniform(0.6, 1, 300)
        rows = Rows.checked(confidence, rng.random(300) < confidence, kind="confidence")
        missed.append(Automation.observed_in(rows).levels[2].threshold < 0.8)
    assert 0.4 < np.mean(missed) < 0.8


def test_the_report_leads_with_automation_and_speaks_of_answers(bold):
    assert bold.verdict.startswith("The share of answers that can be automated with a guarantee")
    for words in ("is optimistic", "The model is overconfident.", "from wrong ones well"):
        assert words in bold.verdict
    assert "The model is underconfident." in report(expit(logit(TRUTH) - 1)).verdict
    page = bold._repr_html_()
    assert re.search(r'<img src="[^"]*" alt="([^"]*)"', page)[1].startswith("Errors against")
    figures = "".join(base64.b64decode(x).decode() for x in re.findall(r'base64,([^"]*)', page))
    text = " ".join(re.findall(r">([^<]+)<", page.partition("</style>")[2] + figures))
    assert not re.search(r"\b(class|classes|events?|positives?)\b", text, re.IGNORECASE)


def test_the_metrics_are_those_of_the_confidence(bold):
    found = bold.to_dict()
    assert next(iter(found)) == "automation"
    assert found["risk"]["auc"]["value"] == pytest.approx(roc_auc_score(RIGHT, BOLD))
    expected = {"accuracy": RIGHT.mean(), "nll": log_loss(RIGHT, BOLD)}
    bins = np.ceil(15 * BOLD).astype(int)
    expected["ece"] = abs(np.bincount(bins, RIGHT - BOLD)).sum() / len(BOLD)
    for name, value in expected.items():
        assert found["metrics"][name]["value"] == pytest.approx(value)
        assert getattr(metrics, name)(100 * BOLD, RIGHT, scores="confidence") == pytest.approx(
            value
        )
    change = metrics.differences(TRUTH, BOLD, RIGHT, scores="confidence")
    assert change["accuracy"].value == 0 > change["nll"].high


def test_ratings_are_ranked_and_not_judged_as_probabilities(marks):
    found = marks.to_dict()
    assert (found["status"], found["scale"]) == ("ranking only", "rating")
    assert list(found["metrics"]) == ["accuracy"]
    assert found["mean_confidence"] is found["risk"]["slope"] is found["risk"]["ratio"] is None
    assert found["risk"]["auc"]["value"] == pytest.approx(roc_auc_score(RIGHT, MARKS))
    assert "To turn the ratings into probabilities" in marks.verdict
    text = re.sub(r'base64,[^"]*', "", marks._repr_html_())
    assert not re.search("ECE|NLL|Reliability|overconfident|underconfident", text)
    assert marks._repr_html_().count("<img") == 1
    assert "means less sure" in report(11 - MARKS).verdict
    assert report(MARKS[::-1]).status == "uninformative"
    with pytest.raises(InputError, match="ratings and not probabilities"):
        metrics.ece(MARKS, RIGHT, scores="confidence")


def test_ratings_have_segments_and_times_but_no_search():
    parts = {"part": np.arange(3000) % 2}
    found = report(MARKS, by=parts, features=parts, times=np.arange(3000.0))
    assert [each["status"] for each in found.to_dict()["segments"]] == ["ranking only"] * 2
    assert "The features were not searched" in found.verdict
    assert found._repr_html_().count("<img") == 1


def test_a_calibrator_of_ratings_has_no_figures_before_it():
    model = cb.PlattScaling(scores="confidence").fit(MARKS[:1000], RIGHT[:1000])
    parts = {"part": np.arange(2000) % 2}
    found = cb.evaluate(MARKS[1000:], RIGHT[1000:], model=model, by=parts, features=parts)
    content = found.to_dict()
    assert (content["change"], list(content["before"]["metrics"])) == ({}, ["accuracy"])
    assert shares(content, "observed") == shares(content["before"], "observed")
    assert "turns the ratings into probabilities" in found.verdict
    assert "Reliability diagram, after calibration" in found._repr_html_()
    alone = report(model.predict_proba(MARKS[1000:]), RIGHT[1000:]).to_dict()
    assert alone["automation"] == content["automation"]
    assert alone["metrics"]["nll"]["value"] == pytest.approx(content["metrics"]["nll"]["value"])


def test_features_raise_the_share_that_can_be_automated():
    weak, signal = expit(np.random.default_rng(2).normal(2, 0.3, 3000)), logit(TRUTH)
    aware = cb.FeatureAware(scores="confidence")
    aware.fit(weak[:1000], RIGHT[:1000], features={"signal": signal[:1000]})
    found = cb.evaluate(weak[1000:], RIGHT[1000:], model=aware, features={"signal": signal[1000:]})
    content = found.to_dict()
    assert shares(content["before"], "guaranteed")[2] == 0 < 0.3 < shares(content, "guaranteed")[2]
    assert "With the raw confidence, the guaranteed share is 0%" in found.verdict
    assert "Before calibration, the AUC is" in found.verdict


@pytest.mark.parametrize("values", [TRUTH, MARKS])
@pytest.mark.parametrize(("rows", "label"), [(1, None), (3, None), (40, None), (200, 1), (200, 0)])
def test_few_or_uniform_answers_get_a_report(values, rows, label):
    found = report(values[:rows], RIGHT[:rows] if label is None else [label] * rows)
    assert "Errors against the share answered" in found._repr_html_()
    assert label is None or "Check that the file has both" in found.verdict


def test_gates_on_the_shares_and_on_ratings(bold, marks):
    def failure(condition, found):
        return parse_gate(condition).failure(found._effect)

    assert failure("guaranteed_at_1<1%", bold) == "guaranteed_at_1 is 0, which is < 0.01"
    assert failure("observed_at_10 < 0.3", marks) is failure("auc<0.7", marks) is None
    assert failure("accuracy<90%", marks)
    for condition in ("miscalibrated", "ece>0.03", "slope<1"):
        with pytest.raises(InputError, match="ratings are not probabilities"):
            failure(condition, marks)
    with pytest.raises(InputError, match="needs answers with a confidence"):
        failure("observed_at_5<1", cb.evaluate(TRUTH, RIGHT))


def test_compare_ranks_raw_confidences_but_not_raw_ratings():
    options = {"scores": "confidence", "methods": ["platt", "isotonic"]}
    test = 100 * BOLD[1500:], RIGHT[1500:]
    found = cb.compare(100 * BOLD[:1500], RIGHT[:1500], test=test, **options).to_dict()
    raw = found["methods"][-1]
    assert raw["method"] == "uncalibrated"
    assert raw["auc"]["value"] == pytest.approx(roc_auc_score(test[1], test[0]))
    rated = cb.compare(MARKS, RIGHT, **options)
    assert {each["method"] for each in rated.to_dict()["methods"]} == {"platt", "isotonic"}
    assert "have no NLL to rank" in rated.verdict
    assert "Errors against the share answered" in rated._repr_html_()
    assert len(rated._result.effect.automation[-1].curve) <= 10


def test_a_fit_on_ratings_is_compared_with_one_probability_for_all_answers():
    trial = try_on_held_out("platt", {}, Rows.checked(MARKS, RIGHT, kind="confidence"), 0)
    assert trial.before == pytest.approx(log_loss(RIGHT, np.full(3000, RIGHT.mean())))
    assert describe_trial(trial)[1] == "The probabilities tell right answers from wrong ones."


def test_the_curves_of_ratings_are_on_their_own_scale():
    curve = metrics.threshold_curve(MARKS, RIGHT, [8], scores="confidence")
    expected = np.mean(MARKS >= 8), RIGHT[MARKS >= 8].mean()
    assert (*curve.coverage, *curve.accuracy) == pytest.approx(expected)
    axis = plots.error_curve(MARKS, RIGHT, ax=Figure().add_subplot(), label="judge")
    assert axis.lines[0].get_xydata()[2] == pytest.approx([expected[0], 1 - expected[1]])
