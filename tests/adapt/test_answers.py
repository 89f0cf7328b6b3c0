"""`ShiftAware` and `adapt_priors` on answers, each with a confidence and a grade."""

import numpy as np
import pytest
from scipy.special import expit, logit

import calibayes as cb
from calibayes.adapt.answers import AnswerResponse, CleanAnswers, ShiftedAnswers
from graded_answers import SCALES, answers


def pair(*arguments, **options):
    rows = answers(*arguments, **options)
    return rows.confidence.to_numpy(), rows.correct.to_numpy()


def boastful(scale):
    shifted = [pair(seed, scale, inflation=x) for seed, x in enumerate([0.7, 1.2, 2], start=1)]
    return cb.ShiftAware(scores="confidence").fit(*pair(0, scale, 3000), shifted)


@pytest.mark.parametrize("scale", SCALES)
def test_a_boast_is_discounted_and_the_share_of_right_answers_is_estimated(scale, tmp_path):
    boastful(scale).save(tmp_path / "model")
    aware, batch = cb.load(tmp_path / "model"), pair(9, scale, inflation=1.5)
    adapted = aware.adapt(batch[0])
    value, low, high = adapted.adaptation_.accuracy
    assert adapted.score(*batch) > aware.calibrator_.score(*batch) + 0.05
    assert value == pytest.approx(batch[1].mean(), abs=0.03)
    assert value - 0.15 < low < batch[1].mean() < high < value + 0.15
    before, after = (each.predict_proba(batch[0])[:, 1] for each in (aware, adapted))
    assert ((before > 0.6) & (after < 0.4)).any()


@pytest.mark.parametrize("scale", ["percentage", "rating"])
def test_clean_batches_are_unchanged_and_their_accuracy_is_covered(scale):
    aware = boastful(scale)
    for seed in range(10, 40):
        confidence, correct = pair(seed, scale, 500)
        found = aware.adapt(confidence).adaptation_
        assert (found.applied, found.is_familiar) == (False, True)
        assert found.accuracy.high - 0.3 < found.accuracy.low < correct.mean() < found.accuracy.high


def test_a_batch_of_only_the_surest_answers_is_not_taken_for_a_boast():
    aware, (confidence, _) = boastful("percentage"), pair(9, "percentage")
    found = aware.adapt(confidence[confidence >= 80]).adaptation_
    assert (found.applied, found.is_familiar, found.accuracy[1:]) == (False, False, (0, 1))
    assert not aware.adapt(confidence[:20]).adaptation_.applied


def test_the_slope_is_that_of_least_squares_if_the_sets_agree_and_otherwise_near_zero():
    clean, rises = CleanAnswers(np.zeros(3), 1000, False), np.linspace(-1, 1, 20)
    noise = np.random.default_rng(0).normal(0, 0.2, 20)
    agreeing, unrelated = (
        AnswerResponse.of(clean, list(map(ShiftedAnswers, rises, x * rises + noise, [1e-4] * 20)))
        for x in (1.5, 0)
    )
    assert agreeing.slope == pytest.approx(1.5 + rises @ noise / (rises @ rises), abs=0.02)
    assert agreeing.spread == pytest.approx(0.2, abs=0.03)
    assert abs(unrelated.slope) < 0.05


def test_the_monitor_uses_the_estimate_of_the_accuracy():
    state = cb.shift.start(boastful("rating"), *pair(0, "rating", 3000))
    confidence, correct = pair(9, "rating", inflation=1.5)
    evidence = cb.shift.step(state, confidence)[1].evidence
    assert evidence["estimated_accuracy"] == pytest.approx(correct.mean(), abs=0.04)


def test_a_stated_share_of_right_answers_moves_every_answer_and_an_estimate_is_refused():
    fitted = cb.AnchoredBNN(scores="confidence").fit(*(rows := pair(0, "rating")))
    before = fitted.predict_proba(rows[0])[:, 1]
    after = fitted.adapt_priors(priors=[1, 4]).predict_proba(rows[0])[:, 1]
    np.testing.assert_allclose(after, expit(logit(before) + np.log(4) - logit(before.mean())), 1e-3)
    with pytest.warns(UserWarning, match="left unchanged"):
        assert not fitted.adapt_priors(pair(1, "rating", inflation=2)[0]).adaptation_.applied
