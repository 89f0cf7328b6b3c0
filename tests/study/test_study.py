import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibayes import DecoupledBNN, fit_many, load, metrics
from calibayes.data.rows import Rows
from calibayes.execution.runner import Runner
from calibayes.metrics.bootstrap import Interval, mean_intervals
from calibayes.metrics.effect import Effect
from calibayes.report.results_text import explain_results
from calibayes.storage.cache import Cache
from calibayes.study.fitting import fit_candidates
from calibayes.study.grid import candidates_for, expand
from calibayes.study.procedures import Splits
from calibayes.study.records import Record, Results
from calibayes.study.scoring import Evaluation, Selection, evaluate_records
from calibayes.study.validation import validate_records
from synthetic import overconfident


def predictions(rows, seed=0):
    return Rows.checked(*overconfident(rows, seed=seed), kind="logits")


def grid(**block):
    return expand("decoupled", block, "fit.decoupled")


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [(32, [[32]]), ([], [[]]), ([32, 32], [[32, 32]]), ([[], [8, 4]], [[], [8, 4]])],
)
def test_only_a_list_of_lists_makes_a_grid_of_topologies(hidden, expected):
    assert [each.settings["hidden"] for each in grid(hidden=hidden)] == expected


def test_names_show_the_varied_settings_and_a_repeated_value_counts_once():
    candidates = grid(hidden=[[], [8, 4]], alpha=[0.5], beta=[1, 1.0, "1e-3"])
    assert [each.name for each in candidates] == [
        "decoupled hidden=none beta=1",
        "decoupled hidden=none beta=0.001",
        "decoupled hidden=8x4 beta=1",
        "decoupled hidden=8x4 beta=0.001",
    ]


@given(st.integers(5, 200), st.integers(0, 100))
def test_the_holdout_is_a_stratified_fifth_that_nothing_is_fitted_on(rows, seed):
    splits = Splits(None, predictions(rows), seed)
    fitted_on, holdout = splits.for_fitting("validation"), splits.holdout
    assert len(holdout) == rows // 5
    together = sorted([*fitted_on.scores[:, 0], *holdout.scores[:, 0]])
    assert together == sorted(splits.validation.scores[:, 0])
    counts = [np.bincount(data.labels, minlength=3) for data in (holdout, splits.validation)]
    assert np.abs(counts[0] - counts[1] / 5).max() < 1


def test_without_a_train_split_a_grid_may_shrink_but_not_vanish():
    kept = candidates_for(grid(fit_on=["train", "validation"]), "set", has_train=False)
    assert [each.fit_on for each in kept] == ["validation"]
    with pytest.raises(ValueError, match=r"fit\.decoupled\.fit_on.*no train split"):
        candidates_for(grid(fit_on="train"), "set", has_train=False)


def studied(candidates, splits, test, folder):
    """Fit, validate and test the candidates, and return each record with its calibrator."""
    where = Runner(), Cache(folder, None)
    fits = fit_candidates(candidates, splits, *where)
    for record, file in fits:
        shutil.copy(file, folder / record.file_name)
    records = [record for record, _ in fits]
    validate_records(records, folder, splits, Selection(), *where)
    calibrators = [load(file).set_params(samples=record.k) for record, file in fits]
    for record, calibrator in zip(records, calibrators, strict=True):
        calibrator.save(folder / record.file_name)
    evaluate_records(records, folder, test, Evaluation(large_k=20_000), *where)
    return zip(records, calibrators, strict=True)


def test_both_procedures_use_the_rows_that_the_thesis_says(tmp_path):
    splits, test = Splits(predictions(150), predictions(100, 1), seed=0), predictions(80, 2)
    expected = {"train": (150, splits.validation), "validation": (80, splits.holdout)}
    fits = studied(grid(epochs=20, hidden=[], fit_on=list(expected)), splits, test, tmp_path)
    for (record, calibrator), (fit_rows, choosing) in zip(fits, expected.values(), strict=True):
        assert record.fit_rows == fit_rows
        on_choosing = metrics.ece(calibrator.predict_proba(choosing.scores), choosing.labels)
        assert on_choosing == pytest.approx(min(record.selection["ece"]), abs=1e-5)
        for k, measures in ((record.k, record.test), (20_000, record.test_large_k)):
            probs = calibrator.set_params(samples=k).predict_proba(test.scores)
            assert measures["nll"] == pytest.approx(metrics.nll(probs, test.labels), rel=1e-4)


def test_samples_in_params_fix_k(tmp_path):
    splits, test = Splits(None, predictions(50), seed=0), predictions(20, 1)
    for record, calibrator in studied(grid(epochs=1, samples=[7, 1500]), splits, test, tmp_path):
        assert (record.k, record.selection) == (record.candidate.settings["samples"], {})
        nll = metrics.nll(calibrator.predict_proba(test.scores), test.labels)
        assert record.test["nll"] == pytest.approx(nll, rel=1e-12 if record.k == 7 else 1e-5)


def test_a_grid_may_be_meant_for_some_data_sets():
    candidates = [*grid(datasets="a", beta=[1, 2]), *grid(datasets=["a", "b"])]
    assert [len(candidates_for(candidates, name, has_train=True)) for name in "ab"] == [3, 1]
    with pytest.raises(ValueError, match="No entry of `fit`"):
        candidates_for(candidates, "c", has_train=True)


@pytest.mark.parametrize(("memory_mb", "sizes"), [(1000, [7]), (10, [3, 2, 2]), (0.1, [1] * 7)])
def test_groups_fit_the_memory_budget_and_change_no_result(memory_mb, sizes, monkeypatch):
    def fitted(**budget):
        networks = [DecoupledBNN((200, 200), beta=beta, epochs=2) for beta in range(7)]
        return [
            each.model_.steps[-1].mean for each in fit_many(networks, *overconfident(20), **budget)
        ]

    expected, seen, real = fitted(), [], DecoupledBNN._fit_together
    spy = staticmethod(lambda group, data: seen.append(len(group)) or real(group, data))
    monkeypatch.setattr(DecoupledBNN, "_fit_together", spy)
    np.testing.assert_allclose(fitted(memory_mb=memory_mb), expected, atol=1e-4)
    assert seen == sizes


def test_the_winner_has_the_lowest_holdout_nll_whatever_ece_and_the_test_rows_say():
    collapsed, good, failed = grid(beta=[1e5, 1, 1e38])
    records = [
        Record(holdout={"nll": 0.5, "ece": 0.1}, test={"nll": 0.1}),
        Record(candidate=collapsed, holdout={"nll": 2.3, "ece": 0.0}, test={"nll": 0.2}),
        Record(candidate=good, holdout={"nll": 0.4, "ece": 0.2}, test={"nll": 0.9}),
        Record(candidate=failed, failure="diverged"),
    ]
    assert Results(records=records).selected.candidate == good
    assert Results(records=records[:2]).selected.name == "uncalibrated"


def test_the_samples_of_an_anchored_network_are_not_chosen_by_the_study():
    [candidate] = expand("anchored", {}, "fit.anchored")
    assert (candidate.selects_k, candidate.settings["samples"]) == (False, 16)


def ranked(losses, accuracy):
    """Return the tied records and the notes, for three models with these holdout losses."""
    records = [
        Record(candidate=each, holdout={"nll": loss.mean()}, errors=round(400 * (1 - accuracy)))
        for each, loss in zip([None, *grid(beta=[1, 2])], losses, strict=True)
    ]
    for record, behind in zip(
        records,
        mean_intervals(np.transpose(losses) - min(losses, key=np.mean)[:, None], 0),
        strict=True,
    ):
        record.behind = behind
    change = {"nll": Interval(-0.2, -0.3, -0.1), "ece": Interval(-0.01, -0.03, 0.01)}
    rows = Rows.checked([0.2, 0.7], [0, 1], kind="probabilities")
    effect = Effect.of(rows, rows).model_copy(update={"change": change})
    results = Results(records=records, holdout_rows=len(losses[0]), effect=effect)
    return [each.name for each in results.within_noise], " ".join(explain_results(results))


def test_the_notes_say_whether_a_lead_is_significant():
    best, noise = np.random.default_rng(0).exponential(size=(2, 400))
    level, worse = best + noise - noise.mean() + 0.01, best + 0.01 * noise  # Pairing matters.

    close, text = ranked([worse, best, level], accuracy=0.8)
    assert close == ["decoupled beta=2"]
    assert "not significantly better than the 1 marked with ~." in text
    assert "(95% interval -0.3000 to -0.1000)" in text
    assert "(95% interval -3.00% to +1.00%, not significant)" in text
    assert "including the uncalibrated model" in ranked([level, best, worse], 0.8)[1]
    assert "significantly better than every other one" in ranked([worse, best, worse], 0.8)[1]

    close, text = ranked([worse, best, worse], accuracy=0.99)
    assert len(close) == 2
    assert "4 error(s) on those rows, too few to rank" in text
