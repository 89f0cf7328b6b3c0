"""The monitor's test of named segments: its power, its false alarms and its privacy."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom

import calibayes as cb
from calibayes.data.rows import Rows
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.step.labelled import LabelledRows
from calibayes.monitor.step.segment_counts import Counts
from calibayes.monitor.step.segments import MAX_VALUES, Segments
from calibayes.monitor.step.settings import StepSettings
from monitors import START, drop, fit_a_model, watch, webhook
from synthetic import overconfident, several_labels

SETTINGS = StepSettings()
SITES = np.array([f"site {each}" for each in "ABCDEFGHI"] + ["<b>Acme & Co</b>"])
ACME = f"site = {SITES[9]}"


def sample(random, rows=2000, factor=1.0, everywhere=1.0, people=None):
    """Return log-odds, labels and sites, where the last site's odds are multiplied by `factor`."""
    units = np.arange(rows) if people is None else np.arange(rows) % people
    log_odds, sites = random.normal(-1, 1, rows), random.integers(10, size=rows)[units]
    truth = log_odds + np.log(everywhere * np.where(sites == 9, factor, 1))
    return log_odds, 1 * (truth > random.logistic(size=rows)[units]), sites


def as_probs(log_odds):
    return expit(np.column_stack([-log_odds, log_odds]))


def alarms(seed, factors, usual=1.0, everywhere=1.0, weights=None, people=None):
    """Return for each window of a stream whether any segment has an alarm."""
    random = np.random.default_rng(seed)
    log_odds, labels, sites = sample(random, 4000, usual)
    reference = Rows.checked(probs := as_probs(log_odds), labels, kind="probabilities")
    test, found = Segments.of(replace(reference, segments={"site": sites}), probs), []
    for factor in factors:
        log_odds, labels, sites = sample(random, 2000, factor, everywhere, people)
        probs = as_probs(log_odds)
        rows = LabelledRows(probs, labels, 0 * labels, probs, probs, segments=sites[:, None])
        if weights:
            rows = replace(rows, weights=weights(random, sites))
        if people:
            rows = replace(rows, groups=1 + np.arange(2000) % people)
        test = test.updated(SETTINGS, rows.take(slice(0)), rows)
        found.append(test.levels(SETTINGS).max() >= 1)
    return found


def test_the_likelihood_of_equal_probabilities_is_binomial():
    counts = Counts(*(np.array([[each]]) for each in (30.0, 20.0, 16.0, 1.0)))
    offsets = np.array([-1, 0.3, 2])
    exact = binom.logpmf(30, 100, expit(np.log(0.25) + offsets)) - binom.logpmf(30, 100, 0.2)
    np.testing.assert_allclose(counts.log_likelihoods(offsets)[0, 0], exact)


def test_doubled_odds_are_found_within_ten_windows():
    assert np.mean([any(alarms(seed, [2] * 10)) for seed in range(15)]) >= 0.9


@pytest.mark.parametrize(
    ("factor", "stream"),
    [
        (1, {}),
        (2.5, {"usual": 2.5}),
        (1, {"usual": 2.5}),
        (1, {"everywhere": 2}),
        (1, {"weights": lambda random, x: np.where(x == 9, 30, 1) * random.lognormal(size=len(x))}),
        (1, {"people": 100}),
    ],
    ids=["calibrated", "as in the reference", "improved", "all alike", "weights", "groups"],
)
def test_a_stream_in_which_no_segment_worsens_raises_no_alarm(factor, stream):
    assert sum(any(alarms(seed, [factor] * 15, **stream)) for seed in range(10)) <= 1


def test_an_alarm_lasts_as_long_as_the_drift():
    found = alarms(0, [1] * 3 + [2.5] * 40 + [1] * 10)
    assert not any(found[:3] + found[47:])
    assert all(found[7:43])


def test_the_monitor_names_the_segment_and_changes_nothing_for_it(tmp_path):
    random = np.random.default_rng(0)
    log_odds, labels, sites = sample(random, 4000)
    model = cb.TemperatureScaling().fit(log_odds, labels)
    state, checks = cb.shift.start(model, log_odds, labels, by={"site": SITES[sites]}), []
    for _ in range(10):
        log_odds, labels, sites = sample(random, factor=2.5)
        labelled = cb.shift.Labelled(log_odds, labels)
        state, check = cb.shift.step(state, log_odds, labelled, by={"site": SITES[sites]})
        state.save(tmp_path / "state")
        state, checks = cb.shift.State.load(tmp_path / "state"), [*checks, check]
    assert (check.status, check.segments) == ("harmful", [ACME])
    assert "fit --features site" in " ".join(check.reasons)
    assert {each.action for each in checks} <= {"nothing", "repair"}
    with pytest.raises(ValueError, match="watches 'site'"):
        cb.shift.step(state, log_odds, labelled)


@pytest.mark.parametrize("task", ["classes", "multi-label"])
def test_a_segment_of_a_wider_model_is_found_among_ever_new_values(task):
    random = np.random.default_rng(0)
    logits, labels = overconfident(9000, 4) if task == "classes" else several_labels(9000, 3)[:2]
    sites = np.where(random.random(9000) < 0.2, "big", np.arange(9000).astype(str))
    model = cb.VectorScaling() if task == "classes" else cb.MultiLabel()
    first, *batches = np.split(np.arange(9000), [3000, 5000, 7000])
    model.fit(logits[first], labels[first])
    state = cb.shift.start(model, logits[first], labels[first], by={"site": sites[first]})
    for rows in batches:
        scores = logits[rows].copy()
        scores[sites[rows] == "big", 0] += 4
        given = cb.shift.Labelled(scores, labels[rows], by={"site": sites[rows]})
        state, check = cb.shift.step(state, scores, given)
    assert "site = big" in check.segments
    assert len(state._memory.segments.posterior) == MAX_VALUES + 1


def frame(number, rows=1500, factor=1.0):
    log_odds, labels, sites = sample(np.random.default_rng(number), rows, factor)
    columns = {"id": 10_000 * number + np.arange(rows), "prob": expit(log_odds), "label": labels}
    return pd.DataFrame(columns | {"site": SITES[sites]})


def test_watch_joins_late_labels_to_segments_and_keeps_their_values_at_home(cli):
    fit_a_model(cli, frame(0, 3000))
    cli(f"{START} --by site")
    with webhook() as hook:
        for number in (1, 2, 3):
            rows = frame(number, factor=6)
            watch(cli, rows.drop(columns="label"))
            found = watch(cli, rows[["id", "label"]], f"--notify {hook.url}")
    assert (found.status, found.segments) == ("harmful", [ACME])
    assert ACME in " ".join(cli("status m").out.split())
    with open_ledger(Path("m/state/ledger.db")) as ledger:
        sent = ledger.latest(1)[0].for_other_services().model_dump_json()
    for text in (sent, json.dumps(hook.messages), Path("m/metrics.prom").read_text()):
        assert "segment" in text
        assert "Acme" not in text


def test_watch_reports_rows_without_the_column_and_changes_segments_only_on_adoption(cli):
    fit_a_model(cli, frame(0))
    cli(f"{START} --by site")
    found = watch(cli, frame(1, 300).drop(columns="site"))
    assert (found.status, found.evidence["labelled_rows"]) == ("unusable input", 300)
    assert "lack the column 'site'" in found.summary
    assert "--adopt" in cli("watch m --by none", 2).err
    drop("next.csv", frame(2, 300).drop(columns="site"))
    cli(f"{START} --by none --adopt --fail-if unusable-input")


@pytest.mark.parametrize("is_alone", [False, True])
def test_small_batches_tell_a_change_in_all_segments_from_one_in_their_only_segment(is_alone):
    random = np.random.default_rng(0)
    log_odds, labels, sites = sample(random, 4000)
    reference = Rows.checked(probs := as_probs(log_odds), labels, kind="probabilities")
    test = Segments.of(replace(reference, segments={"site": sites // 5}), probs)
    earlier = LabelledRows(probs, labels, 0 * labels, probs, probs, segments=sites[:, None] // 5)
    levels = []
    for _ in range(2):
        log_odds, labels, sites = sample(random, 200, everywhere=8)
        probs, cells = as_probs(log_odds), sites[:, None] // 5 | is_alone
        new = LabelledRows(probs, labels, 0 * labels, probs, probs, segments=cells)
        test, earlier = test.updated(SETTINGS, earlier, new), earlier.followed_by(new)
        levels.append(test.levels(SETTINGS).max())
    assert (max(levels) >= 1) == is_alone
