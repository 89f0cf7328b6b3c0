"""Verdicts on sets that leave a class uncovered, and on error rates that cannot be proven."""

import json
import re

import numpy as np
import pytest
from scipy.special import expit

import calibayes as cb
from calibayes.data.sampling import Sampling
from calibayes.decisions.acceptance import ThresholdGrid
from calibayes.decisions.checking import undercovered_classes
from calibayes.decisions.tally import Predictions, Tally
from synthetic import overconfident

HEADLINE = "The prediction sets almost never cover the class '1'"


def rare_events(seed, rows=3000):
    """Return calibrated log-odds that almost never favour the event, which is in 3% of rows."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-4, 1, rows)
    return log_odds, (rng.random(rows) < expit(log_odds)).astype(int)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_an_uncovered_class_leads_the_verdict_and_the_page(is_fitted):
    calibrator = cb.TemperatureScaling()
    if is_fitted:
        calibrator.fit(*rare_events(2))
    with pytest.warns(UserWarning, match=f"^{HEADLINE}.*--per-class"):
        sets = cb.PredictionSets(calibrator=calibrator).fit(*rare_events(0))
    report = cb.evaluate(*rare_events(1), model=sets)
    found, page = report.to_dict()["decisions"]["sets"], report._repr_html_()
    assert (found["status"], found["undercovered"]) == ("kept", ["1"])
    assert report.verdict.startswith(HEADLINE)
    assert page.index("almost never cover") < page.index("--per-class") < page.index("calibrator")


@pytest.mark.filterwarnings("error")
def test_the_remedy_covers_the_class_and_ends_the_message():
    sets = cb.PredictionSets(per_class=True).fit(*rare_events(0))
    scores, labels = rare_events(1)
    assert sets.predict(scores)[labels == 1, 1].mean() > 0.85
    assert "--per-class" not in cb.evaluate(scores, labels, model=sets).verdict


def test_the_commands_name_an_uncovered_class_first(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("fit", "test")):
        logits, labels = rare_events(seed)
        np.savez(name, logits=logits, labels=labels)
    fitted = run_cli("fit fit.npz -o model --method temperature --coverage 0.95")
    assert f"saved it as model. {HEADLINE}" in fitted.text
    assert run_cli("evaluate test.npz --model model").text.startswith(HEADLINE)


@pytest.mark.parametrize("classes", [2, 20, 1000])
def test_false_alarms_stay_rare_with_any_number_of_classes(classes):
    """Half the classes lie exactly 20 points below the overall coverage, which is the limit."""
    rng = np.random.default_rng(0)
    counts, miss_rates = np.tile([40, 400], classes // 2), np.tile([0.27, 0.05], classes // 2)
    draws = rng.binomial(counts, miss_rates, (400, classes))
    assert np.mean([len(undercovered_classes(counts, x, 0.9)) > 0 for x in draws]) <= 0.025
    draws[0, 0] = 36
    assert undercovered_classes(counts, draws[0], 0.9).tolist() == [0]


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("rows", [200, 600, 3000])
def test_the_rate_that_auto_accept_names_does_accept_rows(rows, is_fitted):
    data, calibrator = overconfident(rows, 3), cb.TemperatureScaling()
    if is_fitted:
        calibrator.fit(*overconfident(500, 3, seed=7))
    with pytest.warns(UserWarning, match="can prove an error rate") as caught:
        refused = cb.AutoAccept(0.002, calibrator=calibrator).fit(*data)
    [rate] = map(float, re.findall(r"--max-error ([\d.]+)", str(caught[0].message)))
    assert rate == refused.provable_error_
    again = cb.AutoAccept(rate, calibrator=calibrator).fit(*data)
    assert 0 < again.predict(data[0]).mean() == pytest.approx(refused.provable_share_, abs=0.05)
    assert again.provable_error_ is None
    with pytest.warns(UserWarning, match="No row is accepted"):
        cb.AutoAccept(rate / 2, calibrator=calibrator).fit(*data)


def test_the_commands_name_a_provable_rate(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("fit", "test")):
        logits, labels = overconfident(900, seed=seed)
        np.savez(name, logits=logits, labels=labels)
    fit = "fit fit.npz -o model --method temperature --max-error"
    [rate] = re.findall(r"--max-error ([\d.]+)", run_cli(f"{fit} 0.005").err)
    report = json.loads(run_cli("evaluate test.npz --model model --json").out)
    assert f"--max-error {rate}" in report["verdict"]
    assert report["decisions"]["auto_accept"]["provable_error"] == float(rate)
    run_cli(f"{fit} {rate}")
    assert cb.load("model").threshold_ <= 1


def test_no_rate_is_named_where_most_predictions_are_wrong():
    logits, labels = overconfident(900, 10)
    with pytest.warns(UserWarning, match="no other rate up to 50%"):
        gate = cb.AutoAccept(calibrator=cb.TemperatureScaling()).fit(logits, labels[::-1])
    assert (gate.provable_error_, gate.provable_share_) == (None, 0)


def test_a_named_rate_is_rarely_broken_although_the_rows_chose_it():
    rng, broken = np.random.default_rng(0), []

    def draw(rows):
        """Return confidences, and errors whose rate rises evenly from 5% to 10% as they fall."""
        confidences = rng.random(rows)
        wrong = rng.random(rows) < 0.1 - 0.05 * confidences
        return Predictions(confidences, wrong, Sampling.independent(rows))

    for _ in range(200):
        grid = ThresholdGrid.of(draw(500))
        held = Tally.of(grid.thresholds, draw(1000), np.ones(1000, bool))
        rate, _ = grid.provable_error(held, 0.03, 0.95)
        broken.append(0.075 - 0.025 * grid.lowest_proven(held, rate, 0.95) > rate)
    assert np.mean(broken) <= 0.05
