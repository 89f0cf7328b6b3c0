"""`evaluate` and `compare` on files of answers with a confidence."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibayes as cb

RNG = np.random.default_rng(0)
LOG_ODDS = RNG.normal(1, 2, 2000)
ANSWERS = pd.DataFrame(
    {
        "confidence": expit(LOG_ODDS + 1).round(2),
        "correct": RNG.random(2000) < expit(LOG_ODDS),
        "subject": RNG.choice(["law", "maths"], 2000),
    }
)


def test_the_terminal_leads_with_automation_and_the_gate_uses_it(cli):
    ANSWERS.to_csv("answers.csv", index=False)
    line = "evaluate answers.csv --by subject --html page.html"
    text = cli(line).text
    order = "can be automated", "Guaranteed %", "Answered %", "overconfident", "subject = law"
    places = list(map(text.index, order))
    assert places == sorted(places)
    assert "Errors against the share answered" in Path("page.html").read_text("utf-8")
    failed = cli("evaluate answers.csv --fail-if guaranteed_at_10<90%", status=1).text
    assert failed.startswith("Failed: guaranteed_at_10 is 0.")


def test_fit_accepts_the_share_that_evaluate_calls_guaranteed(cli):
    ANSWERS.to_csv("answers.csv", index=False)
    level = json.loads(cli("evaluate answers.csv --json").out)["automation"][2]
    cli("fit answers.csv --max-error 0.1 -o model")
    accepted = cb.load("model").predict(ANSWERS.confidence).mean()
    assert 0 < level["guaranteed"] == pytest.approx(accepted)


def test_answers_that_are_sorted_by_subject_are_no_time_series(cli):
    subjects = np.arange(2000) // 250
    correct = np.random.default_rng(1).random(2000) < expit(LOG_ODDS + 2 - subjects / 2)
    answers = ANSWERS.assign(correct=correct, subject=subjects)
    answers.to_csv("answers.csv", index=False)
    found = cli("evaluate answers.csv --json")
    assert "sorted by 'subject'" in found.err
    assert json.loads(found.out)["automation"][2]["guaranteed"] > 0.3
    by = {"by": answers[["subject"]], "scores": "confidence"}
    assert "time order" not in cb.evaluate(answers.confidence, correct, **by).verdict

    answers.rename(columns={"subject": "release"}).to_csv("answers.csv", index=False)
    assert "is taken as time order" in cli("evaluate answers.csv").text


def test_the_headline_is_about_the_threshold_that_a_model_has(cli):
    ANSWERS.to_csv("fit.csv", index=False)
    new = ANSWERS[:60].assign(confidence=ANSWERS.confidence[:60] * 0.999)
    new.to_csv("new.csv", index=False)
    cli("fit fit.csv --max-error 0.1 -o model")
    share = cb.load("model").predict(new.confidence).mean()
    text = cli("evaluate new.csv --model model").text
    assert text.startswith(f"The calibrator's threshold for 10% errors accepts {share:.0%} of")
    assert "For a new threshold from these rows alone, no answers" in text


def test_ratings_are_compared_and_evaluated_with_a_model(cli):
    rated = ANSWERS.assign(confidence=np.ceil(10 * ANSWERS.confidence))
    rated[:1000].to_csv("fit.csv", index=False)
    rated[1000:].to_csv("test.csv", index=False)
    assert "uncalibrated" not in cli("compare fit.csv test.csv --method platt").text
    assert "not probabilities" in cli("evaluate test.csv --fail-if ece>0.1", status=2).err
    assert "turns the ratings into probabilities" in cli("fit fit.csv -o model").text
    found = json.loads(cli("evaluate test.csv --model model --json --fail-if ece>0.1").out)
    assert (found["before"]["status"], found["change"]) == ("ranking only", {})


def test_a_number_that_grows_with_doubt_has_upper_thresholds(cli):
    entropy = np.exp(-LOG_ODDS).round(3)
    pd.DataFrame({"entropy": entropy, "correct": ANSWERS.correct}).to_csv("a.csv", index=False)
    level = json.loads(cli("evaluate a.csv --json").out)["automation"][2]
    assert 0 < level["observed"] == pytest.approx(np.mean(entropy <= level["threshold"]))
    assert f"<= {level['threshold']}" in cli("evaluate a.csv").text
