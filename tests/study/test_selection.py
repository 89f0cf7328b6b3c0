"""Tests of which calibrator a study selects and saves."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import calibayes as cb
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.execution.runner import Compute
from calibayes.project.steps.fit import fit
from calibayes.project.steps.select_k import select_k
from calibayes.report.results_text import explain_selection
from calibayes.storage.splits import write_splits
from calibayes.study.grid import expand
from calibayes.study.records import Record, Results
from calibayes.study.scoring import Selection, selected_calibrator
from calibayes.study.selection import choose, favourite_of, is_significant
from synthetic import overconfident


def candidates(**grids):
    return [each for name, block in grids.items() for each in expand(name, block, name)]


def records(accuracy=0.8, **grids):
    every = [None, *candidates(**grids)]
    return [Record(candidate=each, errors=round(200 * (1 - accuracy))) for each in every]


@pytest.mark.parametrize(
    ("grids", "expected"),
    [
        ({"temperature": {}, "anchored": {"robustness": [0.5, 0]}}, "anchored robustness=0"),
        ({"vector": {}, "temperature": {}}, "temperature"),
        ({"vector": {}, "anchored": {"fit_on": "train"}}, "uncalibrated"),
    ],
)
def test_the_favourite_is_a_trusted_method_with_the_fewest_changed_settings(grids, expected):
    assert favourite_of(records(**grids)).name == expected


@pytest.mark.parametrize(("accuracy", "winner"), [(0.8, "vector"), (0.99, "anchored")])
def test_the_favourite_wins_if_there_are_too_few_errors_to_rank(accuracy, winner):
    losses, rows = (
        [np.full(200, each) for each in (0.5, 0.3, 0.1)],
        records(accuracy, anchored={}, vector={}),
    )
    assert choose(rows, losses, "recommended", Sampling.independent(200)).winner == winner
    assert choose(rows, losses, "lowest", Sampling.independent(200)).winner == "vector"


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("rows", [20, 200])
def test_rivals_beat_a_calibrated_favourite_in_at_most_one_study_of_twenty(rows, copies):
    random, fooled, lowest = np.random.default_rng(0), 0, 0
    groups, sampling = np.arange(rows).repeat(copies), Sampling.independent(rows)
    if copies > 1:
        sampling = Sampling(random.uniform(500, 1500, len(groups)), False).grouped(groups)
    for _ in range(400):
        logits = random.normal(scale=4, size=(rows, 3))
        labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
        rivals = logits * random.uniform(0.7, 3, (15, 1, 1)) + random.normal(0, 0.2, (15, 1, 3))
        gains = (log_softmax(rivals, axis=2) - log_softmax(logits, axis=1))[:, range(rows), labels]
        fooled += any(is_significant(each[groups], len(gains), sampling) for each in gains)
        lowest += gains.sum(axis=1).max() > 0
    assert fooled <= 20 < 100 < lowest


def test_copies_and_counts_are_as_significant_as_the_rows_that_they_stand_for():
    random, outcomes = np.random.default_rng(0), set()
    for gain in np.linspace(0, 0.5, 30):
        gains, counts = random.normal(gain, size=100), random.integers(1, 5, 100)
        outcomes.add(expected := is_significant(gains, 3, Sampling.independent(100)))
        copies = Sampling.independent(1000).grouped(np.arange(100).repeat(10))
        assert is_significant(gains.repeat(10), 3, copies) == expected
        single = is_significant(gains.repeat(counts), 3, Sampling.independent(counts.sum()))
        assert is_significant(gains, 3, Sampling(1.0 * counts)) == single
    assert outcomes == {True, False}


def study(logits, labels, rule="recommended", **grids):
    rows = Rows.checked(logits, labels, kind="logits")
    write_splits(Path("logits"), {"validation": rows})
    shared = {"seed": 0, "logits": Path("logits"), "compute": Compute(workers=1)}
    fit(candidates(**grids), into=Path("fitted"), **shared)
    select_k(Selection(winner=rule), fitted=Path("fitted"), into=Path("calibrators"), **shared)
    return " ".join(explain_selection(Results.load(Path("calibrators")))), selected_calibrator(
        Path()
    )


def test_a_significantly_better_calibrator_wins_and_is_refitted_on_all_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logits, labels = overconfident(1000)
    logits = logits + np.array([6, 0, -6])
    why, winner = study(logits, labels, temperature={}, vector={})
    assert "vector. On the 200 held-out validation rows it is significantly better" in why
    whole = cb.VectorScaling().fit(logits, labels).predict_proba(logits)
    np.testing.assert_allclose(winner.predict(logits), whole, atol=1e-6)

    why, winner = study(logits, labels, "lowest", temperature={}, vector={})
    assert "with the lowest NLL" in why
    assert np.abs(winner.predict(logits) - whole).max() > 1e-3


def test_scores_that_nothing_beats_stay_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logits, labels = overconfident(1000, temperature=1)
    why, winner = study(logits, labels, vector={}, isotonic={})
    assert "The scores stay unchanged" in why
    np.testing.assert_allclose(winner.predict(logits), softmax(logits, axis=1), atol=1e-6)
