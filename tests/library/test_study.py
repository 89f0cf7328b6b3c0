import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibayes import metrics
from calibayes.metrics.assessment import Effect
from calibayes.metrics.bootstrap import Interval
from calibayes.predictions import Predictions
from calibayes.project.notes import notes
from calibayes.study.fitting import fit_candidates
from calibayes.study.grid import expand
from calibayes.study.procedures import Splits, possible
from calibayes.study.records import Record, Results
from calibayes.study.scoring import (
    Evaluation,
    Selection,
    behind_the_best,
    evaluate_record,
    validate_record,
)
from synthetic import overconfident


def predictions(rows, seed=0):
    return Predictions.checked(*overconfident(rows, seed=seed), kind="logits")


def grid(**block):
    return expand("decoupled", block, "fit.decoupled")


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [(32, [[32]]), ([], [[]]), ([32, 32], [[32, 32]]), ([[], [8, 4]], [[], [8, 4]])],
)
def test_only_a_list_of_lists_makes_a_grid_of_topologies(hidden, expected):
    assert [each.settings["hidden"] for each in grid(hidden=hidden)] == expected


def test_names_hold_what_varies_and_a_repeated_value_counts_once():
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
    kept = possible(grid(fit_on=["train", "validation"]), has_train=False)
    assert [each.fit_on for each in kept] == ["validation"]
    with pytest.raises(ValueError, match=r"fit\.decoupled\.fit_on.*no train split"):
        possible(grid(fit_on="train"), has_train=False)


def test_both_procedures_use_the_rows_that_the_thesis_says():
    splits, test = Splits(predictions(150), predictions(100, 1), seed=0), predictions(80, 2)
    expected = {"train": (150, splits.validation), "validation": (80, splits.holdout)}
    fits = list(fit_candidates(grid(epochs=20, hidden=[], fit_on=list(expected)), splits))
    for (record, calibrator), (fit_rows, choosing) in zip(fits, expected.values(), strict=True):
        validate_record(record, calibrator, splits, Selection())
        evaluate_record(record, calibrator, test, Evaluation(large_k=20_000))
        assert record.fit_rows == fit_rows
        on_choosing = metrics.ece(calibrator.predict_proba(choosing.scores), choosing.labels)
        assert on_choosing == pytest.approx(min(record.selection["ece"]), abs=1e-5)
        for k, measures in ((record.k, record.test), (20_000, record.test_large_k)):
            probs = calibrator.set_params(samples=k).predict_proba(test.scores)
            assert measures["nll"] == pytest.approx(metrics.nll(probs, test.labels), rel=1e-4)


def test_samples_in_params_fix_k():
    splits = Splits(None, predictions(50), seed=0)
    [(record, calibrator)] = fit_candidates(grid(epochs=1, samples=7), splits)
    validate_record(record, calibrator, splits, Selection())
    assert (record.k, record.selection) == (7, {})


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


def test_samples_of_an_anchored_network_are_no_k_to_choose():
    [candidate] = expand("anchored", {}, "fit.anchored")
    assert (candidate.selects_k, candidate.settings["samples"]) == (False, 16)


def ranked(losses, accuracy):
    """The notes on the uncalibrated model and two calibrators with these holdout losses."""
    test = {"ece": 0.02, "ece_floor": 0.01}
    records = [
        Record(candidate=each, holdout={"nll": loss.mean(), "accuracy": accuracy}, test=test)
        for each, loss in zip([None, *grid(beta=[1, 2])], losses, strict=True)
    ]
    for record, behind in zip(records, behind_the_best(losses, seed=0), strict=True):
        record.behind = behind
    change = {"nll": Interval(-0.2, -0.3, -0.1), "ece": Interval(-0.01, -0.03, 0.01)}
    effect = Effect.model_construct(change=change)
    results = Results(records=records, holdout_rows=len(losses[0]), effect=effect)
    return [each.name for each in results.within_noise], " ".join(notes(results))


def test_the_notes_tell_a_lead_from_noise():
    best, noise = np.random.default_rng(0).exponential(size=(2, 400))
    level, worse = best + noise - noise.mean() + 0.01, best + 0.01 * noise  # only pairing tells

    close, text = ranked([worse, best, level], accuracy=0.8)
    assert close == ["decoupled beta=2"]
    assert "lead over 1 other row(s) is within noise (~), compared row by row." in text
    assert "(95% interval -0.3000 to -0.1000)" in text
    assert "(95% interval -3.00% to +1.00%: within noise)" in text
    assert "the uncalibrated model among them" in ranked([level, best, worse], 0.8)[1]
    assert "every other row is beyond noise" in ranked([worse, best, worse], 0.8)[1]

    close, text = ranked([worse, best, worse], accuracy=0.99)
    assert len(close) == 2
    assert "4 error(s) there, too few to rank" in text
