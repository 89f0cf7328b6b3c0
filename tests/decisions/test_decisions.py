import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binom
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import calibayes as cb
from calibayes.calibrators.methods import identity_model
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.tasks import MULTI_LABEL
from calibayes.decisions import acceptance, sets
from calibayes.decisions.checking import check_decisions
from calibayes.decisions.tally import Predictions, Tally
from calibayes.metrics.decisions import NetBenefit
from calibayes.metrics.events import Events
from calibayes.model.policies import Costs
from editing import edited
from synthetic import draw_labels, overconfident

LOGITS, LABELS = overconfident(3000, 4)
NAMES = ["cat", "dog", "bird", "fish"]
ESTIMATORS = [cb.PredictionSets(0.9), cb.PredictionSets(0.9, per_class=True), cb.AutoAccept(0.2)]


def skewed(rows, seed):
    """Scores that no temperature calibrates, with a rare class, and their true probabilities."""
    rng = np.random.default_rng(seed)
    honest = rng.normal([1, 0, 0, -2], 2.5, (rows, 4))
    truth = softmax(honest, axis=1)
    return honest * [1, 3, 2, 1], draw_labels(truth, rng), truth


def fits(estimator, rows, draws):
    for seed in range(draws):
        quick = {"calibrator": cb.TemperatureScaling(), "random_state": seed}
        yield clone(estimator).set_params(**quick).fit(*skewed(rows, seed + 1)[:2])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rows", [30, 300])
def test_sets_cover_as_promised_and_no_more(rows):
    scores, _, truth = skewed(30_000, 0)
    found = [
        np.vecdot(x.predict(scores), truth).mean() for x in fits(cb.PredictionSets(0.9), rows, 200)
    ]
    error = 3 * np.std(found) / np.sqrt(len(found))
    assert 0.9 - error < np.mean(found) < 0.9 + 1.5 / rows + error


@pytest.mark.filterwarnings("ignore:The prediction sets")
def test_only_per_class_sets_cover_the_rare_class():
    scores, _, truth = skewed(4000, 0)

    def coverage(per_class):
        each = fits(cb.PredictionSets(0.9, per_class=per_class), 600, 150)
        return np.mean([(x.predict(scores) * truth).sum(0) / truth.sum(0) for x in each], axis=0)

    assert coverage(per_class=False).min() < 0.85
    assert 0.89 < coverage(per_class=True).min() < 0.92


@pytest.mark.filterwarnings("ignore:No row is accepted")
def test_the_error_target_is_rarely_broken_and_rows_are_accepted():
    scores, _, truth = skewed(20_000, 0)
    wrong = 1 - truth[np.arange(len(truth)), scores.argmax(axis=1)]
    accepted = [each.predict(scores) for each in fits(cb.AutoAccept(0.15, 0.8), 1500, 200)]
    broken = sum(wrong[each].mean() > 0.15 for each in accepted if each.any())
    assert 5 < broken <= binom.ppf(0.99, 200, 0.2)
    assert np.mean(accepted) > 0.2


@given(st.integers(0, 1000), st.integers(1, 60), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_a_threshold_is_the_highest_that_covers_enough_rows(seed, rows, coverage):
    scores = np.random.default_rng(seed).random(rows).round(1)
    enough = [x for x in [0, *scores] if np.sum(scores >= x) >= round(coverage * (rows + 1), 9)]
    found, _ = sets.threshold(scores, Sampling.independent(rows), coverage)
    assert found == pytest.approx(max(enough, default=0), rel=1e-4)
    assert (rows >= sets.min_rows(coverage)) == bool(enough)


def test_a_failed_test_loses_its_level_and_a_passed_one_hands_it_on():
    thresholds, shares = np.array([0.9, 0.8, 0.7, 0.6]), np.array([0.2, 0.4, 0.6, 1])
    grid = acceptance.ThresholdGrid(thresholds, shares, np.array([0, 0, 0, 0.1]))
    confidences = np.repeat(thresholds + 0.05, [400, 400, 400, 800])

    def proven(*errors):
        wrong = np.concatenate([np.arange(400) < each for each in (*errors, 0, 0)])
        rows = Predictions(confidences, wrong, Sampling.independent(2000))
        return grid.lowest_proven(Tally.of(thresholds, rows, np.ones(2000, bool)), 0.02, 0.95)

    assert 0.025 < binom.cdf(15, 1200, 0.02) < 0.05 < binom.cdf(16, 1200, 0.02)
    assert proven(0, 0, 15) == proven(14, 0, 0) == 0.6
    assert proven(0, 0, 16) == 0.8
    assert proven(15, 0, 0) > 1
    assert 0.98 ** acceptance.min_rows(0.02, 0.95) <= 0.05 < 0.98**148


def test_too_few_rows_accept_none_and_say_how_many_would_do():
    def fit(rows):
        logits, labels = overconfident(rows, 3, temperature=1)
        return cb.AutoAccept(0.05).fit(logits, labels)

    with pytest.warns(UserWarning, match=r"would need about [\d,]+ labelled rows"):
        gate = fit(400)
    assert (gate.threshold_, gate.predict(1e3 * np.eye(3)).any()) == (np.inf, False)
    assert fit(2 * gate.rows_needed_).rows_needed_ == 0
    with pytest.warns(UserWarning, match="more rows are unlikely"):
        cb.AutoAccept().fit(LOGITS, np.where(np.arange(3000) % 2, LABELS, LABELS[::-1]))


def test_the_calibrator_never_sees_the_thresholds_rows():
    fitted = cb.PredictionSets(calibrator=cb.TemperatureScaling()).fit(LOGITS, LABELS)
    held = np.random.RandomState(0).permutation(3000)[:2000]
    labels = LABELS.copy()
    labels[held] = labels[held[::-1]]
    other = clone(fitted).fit(LOGITS, labels)
    assert other.calibrator_.temperature_ == fitted.calibrator_.temperature_
    assert other.threshold_ < fitted.threshold_ / 2


def test_a_fitted_calibrator_is_kept_unless_it_saw_the_rows():
    given = cb.VectorScaling().fit(LOGITS[:1000], LABELS[:1000])
    fitted = cb.PredictionSets(0.9, calibrator=given).fit(LOGITS[1000:2000], LABELS[1000:2000])
    np.testing.assert_array_equal(fitted.predict_proba(LOGITS), given.predict_proba(LOGITS))
    assert fitted.predict(LOGITS)[np.arange(3000), LABELS][2000:].mean() == pytest.approx(
        0.9, abs=0.04
    )
    with pytest.raises(ValueError, match="void the guarantee"):
        cb.AutoAccept(calibrator=given).fit(LOGITS, LABELS)
    with pytest.warns(UserWarning, match="too coarse to tell"):
        cb.PredictionSets(calibrator=given.fit(np.sign(LOGITS), LABELS)).fit(
            np.sign(LOGITS[9:]), LABELS[9:]
        )


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_they_keep_the_calibrators_contract(estimator, tmp_path):
    with pytest.raises(NotFittedError):
        estimator.predict(LOGITS)
    probs, labels = softmax(LOGITS, axis=1), np.array(NAMES)[LABELS]
    fitted = (
        clone(estimator).set_params(scores="probabilities", classes=NAMES).fit(X=probs, y=labels)
    )
    expected = fitted.predict(probs)
    assert expected.dtype == bool
    assert 0 < expected.mean() < 1
    assert expected.ndim == 1 or expected.any(axis=1).all()
    fitted.save(tmp_path / "model")
    loaded = cb.load(tmp_path / "model")
    assert (type(loaded), loaded.classes_.tolist()) == (type(estimator), NAMES)
    for each in (loaded, pickle.loads(pickle.dumps(fitted)), clone(loaded).fit(probs, labels)):
        np.testing.assert_array_equal(each.predict(probs), expected)
    np.testing.assert_array_equal([fitted.predict([row])[0] for row in probs[:50]], expected[:50])
    frame = pd.DataFrame(probs, columns=NAMES)[NAMES[::-1]]
    np.testing.assert_array_equal(fitted.predict(frame), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda each: each.adapt_priors(priors=[4, 3, 2, 1]),
        lambda each: each.set_params(preserve_predictions=True),
    ],
)
def test_a_changed_calibrator_withdraws_its_thresholds(change):
    for estimator, expected in ((cb.PredictionSets(), True), (cb.AutoAccept(0.2), False)):
        fitted = estimator.fit(LOGITS[:1000], LABELS[:1000])
        assert (fitted.predict(LOGITS) != expected).any()
        fitted.calibrator_ = change(fitted.calibrator_)
        with pytest.warns(UserWarning, match="withdrawn"):
            assert (fitted.predict(LOGITS) == expected).all()
        assert "withdrawn" in cb.evaluate(LOGITS[2000:], LABELS[2000:], model=fitted).verdict


def test_damaged_decisions_are_refused(tmp_path):
    calibrator = cb.PredictionSets().fit(LOGITS[:300], LABELS[:300]).calibrator_
    [fitted] = calibrator.model_.policies
    for damaged in (replace(fitted, thresholds=np.ones(2)), Costs(["a"], np.ones((2, 4)))):
        edited(calibrator, policies=[damaged]).save(tmp_path / "model")
        with pytest.raises(ValueError, match="damaged: the model's decisions"):
            cb.load(tmp_path / "model")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_promise_is_called_broken_under_shift_and_rarely_without(estimator):
    def status(fitted, scores, labels):
        [found] = cb.evaluate(scores, labels, model=fitted).to_dict()["decisions"].values()
        return found["status"]

    scores, labels, _ = skewed(1000, 0)
    fitted = list(fits(estimator, 2000, 3))
    assert all(status(each, scores, labels) != "broken" for each in fitted)
    assert (
        status(fitted[0], scores, np.where(np.arange(1000) % 3, labels, labels[::-1])) == "broken"
    )


@pytest.mark.parametrize(
    ("estimator", "rows", "message"),
    [
        (
            cb.PredictionSets(95),
            300,
            "coverage: must be a share between 0 and 1, such as 0.95, not 95",
        ),
        (cb.PredictionSets(None), 300, "must be a number, not None"),
        (cb.AutoAccept(2), 300, "max_error: must be a share between 0 and 1, such as 0.02"),
        (cb.AutoAccept(confidence=0.05), 300, "confidence: must be a share between 0.5 and 1"),
        (cb.PredictionSets(0.99), 60, "takes 99 rows besides those that fit .* there are 60"),
        (cb.PredictionSets(per_class=True), 70, r"19 rows of each class.*too few: \d has 1\d\."),
        (cb.PredictionSets(calibrator="platt"), 300, "must be a fitted calibrator"),
    ],
)
def test_bad_settings_name_their_cause(estimator, rows, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(LOGITS[:rows], LABELS[:rows])


def test_a_class_with_just_enough_rows_keeps_them_for_its_threshold():
    rows = np.append(np.flatnonzero(LABELS > 0)[:300], np.flatnonzero(LABELS == 0)[:20])
    assert cb.PredictionSets(per_class=True).fit(LOGITS[rows], LABELS[rows]).threshold_.min() > 0


@given(st.integers(0, 1000), st.integers(2, 5), st.integers(2, 5))
def test_decide_takes_the_lowest_expected_cost(seed, actions, classes):
    rng = np.random.default_rng(seed)
    probs, costs = rng.dirichlet(np.ones(classes), 9), rng.normal(size=(actions, classes))
    expected = [min(range(actions), key=lambda a: sum(row * costs[a])) for row in probs]
    assert cb.decide(probs, costs).tolist() == expected


def test_costs_may_be_named_in_any_order():
    probs = pd.DataFrame({"good": [0.99, 0.7, 0.1], "bad": [0.01, 0.3, 0.9]})
    costs = {"pay": {"bad": 100, "good": 0}, "refuse": {"good": 20, "bad": 0}}
    frame = pd.DataFrame(costs).T
    frame.loc["ask"] = 5
    for found in (
        cb.decide(probs, costs | {"ask": 5}),
        cb.decide(probs, frame),
        cb.decide(probs, frame.reset_index(names="action")),
        cb.decide(probs["bad"], {"pay": {True: 100, False: 0}, "refuse": [20, 0], "ask": 5}),
        cb.decide(probs["bad"], frame, classes=["good", "bad"]),
        cb.decide(probs[list(frame)].to_numpy(), frame, classes=list(frame)),
        cb.decide(probs, dict(frame.iterrows())),
        cb.decide(probs["bad"], frame),
        cb.decide(probs["good"], costs | {"ask": 5}),
        cb.decide(probs[["bad"]].add_prefix("prob_"), frame),
        cb.decide(probs["bad"].tolist(), frame.rename(columns={"bad": "Yes", "good": "No"})),
    ):
        assert found.tolist() == ["pay", "ask", "refuse"]
    assert cb.decide([0.5], [[0, 1], [1, 0]]).tolist() == [0]
    assert cb.decide([0, 0.5], {0: [0, 9], "ask": 1}).tolist() == [0, "ask"]
    with pytest.raises(ValueError, match="with classes="):
        cb.decide(probs["bad"].rename("not bad"), costs)


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ([[0, 1, 2], [1, 0, 2]], "has 3 cost.s., and there are 2 classes"),
        ([0, 1], r"shape \(actions, classes\), not \(2,\)"),
        ({"a": {"cat": 0, "dgo": 1}, "b": 1}, "no class 'dgo'. Did you mean 'dog'"),
        ({"a": {"cat": 0}, "b": 1}, "no cost for 'dog'"),
        ({"a": [0, np.nan], "b": 1}, "missing or infinite"),
        ({"a": ["x", 1], "b": 1}, "must have numbers"),
        ({"a": [0, 1]}, "takes at least two actions"),
        (pd.DataFrame([[0, 1], [1, 0]], index=["a", "a"]), "'a' appears twice"),
    ],
)
def test_bad_costs_name_their_cause(costs, message):
    with pytest.raises(ValueError, match=f"costs: .*{message}"):
        cb.decide([0.3], costs, classes=["cat", "dog"])


@pytest.mark.parametrize("offset", [0, -5])
def test_net_benefit_matches_its_definition(offset):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(offset, 2, 500)
    events = Events(log_odds, 1.0 * (log_odds > rng.logistic(size=500)), Sampling.independent(500))
    found = NetBenefit.of(events)
    for threshold, benefit in zip(found.threshold, found.benefit, strict=True):
        acted = events.happened[events.probs >= threshold]
        harm = threshold / (1 - threshold)
        assert benefit == pytest.approx((acted.sum() - (1 - acted).sum() * harm) / 500)


@pytest.mark.parametrize("kind", [cb.PredictionSets, cb.AutoAccept])
def test_a_clone_of_a_loaded_estimator_fits_the_same_threshold(kind, tmp_path):
    share = 0.95 if kind is cb.PredictionSets else 0.2
    fitted = kind(share, calibrator=cb.TemperatureScaling(), random_state=5).fit(LOGITS, LABELS)
    fitted.save(tmp_path / "model")
    assert clone(cb.load(tmp_path / "model")).fit(LOGITS, LABELS).threshold_ == fitted.threshold_


def test_likely_mix_ups_are_named():
    fitted = cb.TemperatureScaling().fit(LOGITS[:500], LABELS[:500])
    rows = LOGITS[500:], LABELS[500:]
    with pytest.raises(ValueError, match=r"1 minus alpha.*ask for 0\.95"):
        cb.PredictionSets(0.05, calibrator=fitted).fit(*rows)
    with pytest.raises(ValueError, match=r"most accepted rows be wrong.*error of 0\.05"):
        cb.AutoAccept(0.95, calibrator=fitted).fit(*rows)
    with pytest.raises(ValueError, match="a fitted calibrator has its own"):
        cb.PredictionSets(calibrator=fitted, classes=NAMES).fit(*rows)


def test_unknown_labels_count_neither_in_the_costs_nor_in_the_actions():
    logits, labels = np.tile([3.0, -3.0], (40, 1)), np.tile([1.0, 0.0], (40, 1))
    labels[10:, 1] = np.nan
    rows = Rows.checked(logits, labels, kind="logits", task=MULTI_LABEL)
    policy = Costs(["skip", "tag"], np.array([[1.0, 9.0], [9.0, 2.0]]))
    costs = check_decisions(identity_model(rows).with_policies([policy]), rows).costs
    assert costs.actions == pytest.approx({"skip": 10 / 50, "tag": 40 / 50})
    assert costs.after.value == pytest.approx((10 * 1 + 40 * 2) / 40)
