"""Tests of which calibrator a study selects and saves."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import calibayes as cb
from calibayes.calibrators.methods import fit_model, identity_model
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.tasks import MULTI_LABEL
from calibayes.errors import DivergedError
from calibayes.execution.runner import Compute, Runner
from calibayes.project.steps.fit import fit
from calibayes.project.steps.select_k import select_k
from calibayes.report.results_text import explain_selection
from calibayes.storage.splits import write_splits
from calibayes.study import validation
from calibayes.study.feature_models import method_name
from calibayes.study.grid import expand
from calibayes.study.procedures import read_splits
from calibayes.study.records import Choice, Record, Results
from calibayes.study.scoring import Selection, selected_calibrator
from calibayes.study.selection import choose, favourite_of, finalists_of, is_significant
from synthetic import overconfident, several_labels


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


def constant(rows=200, **losses):
    return {name: np.full(rows, each) for name, each in losses.items()}


@pytest.mark.parametrize(("accuracy", "winner"), [(0.8, "vector"), (0.99, "anchored")])
def test_the_favourite_wins_if_there_are_too_few_errors_to_rank(accuracy, winner):
    losses = constant(uncalibrated=0.5, anchored=0.3, vector=0.1)
    rows = records(accuracy, anchored={}, vector={})
    assert choose(rows, losses, "recommended", Sampling.independent(200)).winner == winner
    assert choose(rows, losses, "lowest", Sampling.independent(200)).winner == "vector"


@pytest.mark.parametrize("weight", [1, 1e-3, 1e3])
@pytest.mark.parametrize(
    ("anchored", "vector", "winner"),
    [
        (0.494, 0.5, "anchored"),
        (0.496, 0.49, "uncalibrated"),
        (0.6, 0.5, "uncalibrated"),  # Vector scaling beats only the default calibrator.
        (0.6, 0.4, "vector"),
    ],
)
def test_the_favourite_must_gain_one_nat_over_the_raw_scores(anchored, vector, winner, weight):
    losses = constant(uncalibrated=0.5, anchored=anchored, vector=vector)
    sampling = Sampling(np.full(200, 1.0 * weight), are_counts=weight == 1)
    assert choose(records(anchored={}, vector={}), losses, "recommended", sampling).winner == winner


@pytest.mark.parametrize(
    ("accuracy", "fit_on", "lead", "betas"),
    [
        (0.8, "validation", 0.2, [1]),
        (0.8, "validation", 0.02, []),
        (0.8, "train", 0.02, [1, 2, 3]),
        (0, "validation", 0.2, None),
    ],
)
def test_only_a_small_holdouts_promising_candidates_are_cross_validated(
    accuracy, fit_on, lead, betas
):
    grid = {"beta": [4, 1, 2, 3], "fit_on": fit_on}
    every, noise = records(accuracy, temperature={}, vector={}, decoupled=grid), [-1, 1] * 100
    losses = constant(uncalibrated=9, temperature=2, vector=3)
    losses |= {f"decoupled beta={x}": np.add(2 - lead + x / 1000, noise) for x in grid["beta"]}
    found = [each.name for each in finalists_of(every, losses, Sampling.independent(200))]
    quick = ["uncalibrated", "temperature", "vector"]
    assert found == ([] if betas is None else [*quick, *(f"decoupled beta={x}" for x in betas)])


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


def study(logits, labels, rule="recommended", sampling=None, **grids):
    rows = Rows.checked(logits, labels, kind="logits")
    splits = {"train": rows, "validation": replace(rows, sampling=sampling or rows.sampling)}
    write_splits(Path("logits"), splits)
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
    assert "vector. In cross-validation on 1,000 validation rows it is significantly better" in why
    whole = cb.VectorScaling().fit(logits, labels).predict_proba(logits)
    np.testing.assert_allclose(winner.predict(logits), whole, atol=1e-6)

    why, winner = study(logits, labels, "lowest", temperature={}, vector={})
    assert "with the lowest NLL on the 200 held-out" in why
    assert {each.cv_loss for each in Results.load(Path("calibrators")).records} == {None}
    assert np.abs(winner.predict(logits) - whole).max() > 1e-3


@pytest.mark.parametrize(
    ("method", "finding"),
    [("vector", "rows no calibrator is"), ("anchored", "anchored does not clearly lower")],
)
def test_scores_that_nothing_beats_stay_unchanged(method, finding, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logits, labels = overconfident(1000, temperature=1)
    why, winner = study(logits, labels, isotonic={}, **{method: {}})
    assert "The scores stay unchanged" in why
    assert finding in why
    np.testing.assert_allclose(winner.predict(logits), softmax(logits, axis=1), atol=1e-6)


@pytest.mark.parametrize("kind", ["rows", "groups", "times"])
def test_a_small_holdout_is_replaced_by_a_cross_validation(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (logits, labels), random = overconfident(200), np.random.default_rng(0)
    sampling = Sampling.independent(200)
    if kind != "rows":
        sampling = Sampling(random.uniform(1, 3, 200), False).grouped(np.arange(200) // 2)
        sampling = replace(sampling, times=np.arange(200.0) if kind == "times" else None)
    trained = {"fit_on": "train"}
    why, _ = study(logits, labels, sampling=sampling, temperature={}, vector=trained)
    assert f"cross-validation on {160 if kind == 'times' else 200} validation rows it lowers" in why

    rows, folds = read_splits(Path("logits"), 0).folds
    probs = np.zeros_like(logits)
    for fitted, held in folds:
        given = logits[fitted], labels[fitted], rows.weights[fitted]
        probs[held] = cb.TemperatureScaling().fit(*given).predict_proba(logits[held])
    held, once = probs.any(axis=1), cb.VectorScaling().fit(logits, labels).predict_proba(logits)
    results = Results.load(Path("calibrators"))
    for record, each in zip(results.records, (softmax(logits, axis=1), probs, once), strict=True):
        nll = cb.metrics.nll(each[held], labels[held], sample_weight=rows.weights[held])
        assert record.cv_loss == pytest.approx(nll, rel=1e-5 if kind == "rows" else 5e-3)
        assert record.behind.value == pytest.approx(record.cv_loss - results.selected.cv_loss)
    is_wrong = held & (logits.argmax(axis=1) != labels)
    assert results.selected.errors == len(set(sampling.units[is_wrong]))


def test_a_decoupled_network_is_cross_validated_with_its_own_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (logits, labels), settings = overconfident(100), {"hidden": [], "epochs": 20}
    study(logits, labels, decoupled=settings)
    record, probs = Results.load(Path("calibrators")).records[1], np.zeros_like(logits)
    for fitted, held in read_splits(Path("logits"), 0).folds[1]:
        network = cb.DecoupledBNN(**settings, samples=record.k).fit(logits[fitted], labels[fitted])
        probs[held] = network.predict_proba(logits[held])
    assert record.cv_loss == pytest.approx(cb.metrics.nll(probs, labels), rel=1e-4)


@pytest.mark.parametrize(
    ("failing", "expected"),
    [("vector", "temperature. It is the default"), ("temperature", "vector. On the 200 held-out")],
)
def test_a_fold_that_cannot_be_fitted_stops_nothing(failing, expected, tmp_path, monkeypatch):
    def out_of_fold(method, *given, real=validation.out_of_fold, **options):
        if method == failing:
            raise DivergedError("It diverged.")
        return real(method, *given, **options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(validation, "out_of_fold", out_of_fold)
    logits, labels = overconfident(1000)
    why, _ = study(logits + np.array([6, 0, -6]), labels, temperature={}, vector={})
    assert expected in why


@pytest.mark.parametrize(("device", "expected"), [("auto", "cpu"), ("cuda", "cuda")])
def test_fits_use_a_gpu_only_if_it_is_named(device, expected, tmp_path, monkeypatch):
    def run(self, what, function, shared, tasks):
        [network] = tasks[0].argument()[1]
        raise SystemExit(f"{self.device} {network.device}")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Runner, "run", run)
    write_splits(Path("logits"), {"validation": Rows.checked(*overconfident(50), kind="logits")})
    with pytest.raises(SystemExit, match=f"^{expected} {expected}$"):
        fit(candidates(decoupled={}), seed=0, logits=Path("logits"), into=Path("f"), device=device)


def test_the_mark_of_a_tie_is_explained_only_below_a_table_that_has_one():
    records = [Record(candidate=each) for each in [None, *candidates(temperature={})]]
    choice = Choice(winner="uncalibrated", favourite="temperature", baseline="uncalibrated")
    results = Results(records=records, choice=choice)
    assert "marked ~" in explain_selection(results)[-1]
    assert "marked ~" not in explain_selection(results, shown=records[:1])[-1]


def test_a_model_that_keeps_the_raw_scores_is_not_named_after_a_method():
    several = Rows.checked(*several_labels(200, 3, level=-1)[:2], kind="logits", task=MULTI_LABEL)
    for rows in (Rows.checked(*overconfident(200), kind="logits"), several):
        assert method_name(identity_model(rows)) == "uncalibrated"
        assert method_name(fit_model("temperature", rows)) == "temperature"
