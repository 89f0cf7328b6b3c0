"""The monitor on answers, each with a confidence and a grade."""

import numpy as np
import pytest
from scipy.special import expit, logit

import calibayes as cb
from calibayes.adapt.repairs import BIASES, no_repairs, repaired
from calibayes.data.confidence import Confidence
from calibayes.data.copies import find_copies, tie_rate
from calibayes.data.repeats import row_keys
from calibayes.monitor.rounding import are_copies, are_different_rows
from graded_answers import SCALES, answers

pytestmark = pytest.mark.filterwarnings("ignore:No row is accepted")


def started(scale, handicap=0, **settings):
    rows = answers(0, scale, 3000, handicap=handicap)
    given = {"features": rows[["subject"]]} if handicap else {}
    gate = cb.AutoAccept(0.1, scores="confidence").fit(rows.confidence, rows.correct, **given)
    return cb.shift.start(gate, rows.confidence, rows.correct, **given, **settings)


def step(state, rows):
    labelled = cb.shift.Labelled(rows.confidence, rows.correct)
    return cb.shift.step(state, rows.confidence, labelled, features=rows[["subject"]])


def served(model, rows):
    """Return the probabilities of being right, their loss, and which answers are accepted."""
    given = {"features": rows} if model.model_.feature_columns else {}
    probs = model.predict_proba(rows.confidence, **given)
    accepted = model.columns(rows.confidence, **given)["accepted"]
    return probs[:, 1], cb.metrics.nll(probs, rows.correct), accepted


@pytest.mark.parametrize("scale", SCALES)
def test_a_check_counts_right_and_wrong_answers(scale):
    state, rows = started(scale), answers(1, scale)
    probs, loss, accepted = served(state.champion, rows)
    _, check = step(state, rows)
    expected = {
        "accuracy": rows.correct.mean(),
        "estimated_accuracy": probs.mean(),
        "observed_events": rows.correct.sum(),
        "loss": loss,
        "accepted_error": 1 - rows.correct[accepted].mean(),
    }
    assert {name: check.evidence[name] for name in expected} == pytest.approx(expected)
    assert check.status == "stable"
    assert not {"effective_rows", "estimated_precision"} & check.evidence.keys()
    assert "rows had a right answer" in (text := " ".join(check.reasons))
    assert "class" not in text


@pytest.mark.parametrize(
    ("scale", "handicap"), [*((each, 0) for each in SCALES), ("rating", 2), ("percentage", 2)]
)
def test_a_boastful_model_is_repaired_and_only_likely_answers_are_accepted(
    scale, handicap, tmp_path
):
    state = first = started(scale, handicap)
    drift, texts = {"inflation": 2, "handicap": handicap}, []
    later = answers(99, scale, 5000, **drift)
    _, old_loss, old_accepted = served(first.champion, later)
    challengers = []
    for seed in range(1, 7):
        state, check = step(state, answers(seed, scale, 600, **drift))
        texts += check.reasons
        challengers += filter(None, [state.challenger])
    state.save(tmp_path / "state")
    champion = cb.shift.State.load(tmp_path / "state").champion
    probs, loss, accepted = served(champion, later)
    assert {x.model_.task for x in (champion, *challengers)} == {Confidence(scale)}
    assert loss < old_loss - 0.1
    assert 1 - later.correct[old_accepted].mean() > 0.1
    assert np.sum(later.correct[accepted] == 0) <= 0.1 * accepted.sum()
    assert accepted.mean() > 0.1 or scale == "percentage"  # Too many answers now state 100.
    assert (probs[accepted] > 0.5).all()
    assert any("a wrong answer" in each or "a right answer" in each for each in texts)
    assert not [each for each in texts if "class" in each]


def test_a_refit_of_ratings_keeps_their_scale_and_is_promoted():
    state, later = started("rating"), answers(99, "rating", 5000)

    def folded(rows):
        """Move the low ratings close together, which no straight line can repair."""
        low = 1500 + (rows.confidence - 1500) / 20
        return rows.assign(confidence=np.maximum(rows.confidence, low))

    checks = []
    for seed in range(1, 13):
        state, check = step(state, folded(answers(seed, "rating", 1000)))
        checks.append(check)
    assert "promoted" in {check.challenger for check in checks}
    probs, loss, accepted = served(state.champion, folded(later))
    assert loss < served(started("rating").champion, later)[1] + 0.04
    assert accepted.mean() > 0.2
    assert 1 - later.correct[accepted].mean() < 0.1
    assert probs[accepted].min() > 0.5


def test_a_repair_may_make_a_likely_wrong_answer_likely_right():
    model, table = started("probability").champion.model_, no_repairs(2)
    table[0, BIASES] = [0, 2]
    logits = model.input.logits(answers(1).confidence)
    before, after = model.predict(logits), (changed := repaired(model, table)).predict(logits)
    np.testing.assert_allclose(after[:, 1], expit(logit(before[:, 1]) + 2))
    np.testing.assert_equal(changed.decide(after, logits), model.decide(before, logits))


def test_a_confidence_without_skill_is_named_and_nothing_is_accepted():
    state = started("percentage")
    for seed in (1, 2, 3):
        rows = answers(seed, "percentage", 600)
        state, check = step(state, rows.assign(correct=np.roll(rows.correct, 1)))
    assert "the AUC has fallen" in " ".join(check.reasons)
    assert not served(state.champion, answers(9, "percentage"))[2].any()


def test_the_popular_values_of_stated_confidences_are_not_copies():
    random, shares = np.random.default_rng(0), 1 / np.arange(1, 101) ** 1.7
    reference, *batches = (
        row_keys(random.choice(100, rows, p=shares / shares.sum()) / 100)
        for rows in (2000, *[30] * 20)
    )
    chance = tie_rate(reference, np.arange(2000))
    assert all(find_copies(each, np.zeros(30, int), chance) is None for each in batches)


def test_ratings_are_told_apart_although_their_logits_are_close():
    task = Confidence("rating")
    known, given = map(task.converted, ([1500, 1500, 7.123], [1510, 1500, 7.12]))
    assert are_different_rows(task, known, given).tolist() == [True, False, False]
    assert are_copies(task, known, given).tolist() == [False, True, True]
