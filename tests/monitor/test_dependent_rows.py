"""Tests of the monitor's step on weighted, grouped, duplicated and serially dependent rows."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit

import calibayes as cb
from calibayes.data.copies import find_copies, rows_per_copy, tie_rate
from calibayes.data.repeats import row_keys
from calibayes.monitor.step.budget import RepairBudget
from calibayes.monitor.step.evidence import log_wealth
from calibayes.shift import Labelled, State, start, step
from dependent_streams import down_sampled, has_alarm, monitored, people, series, survey
from synthetic import of_classes

KINDS = {
    "5 rows a person": partial(people, each=5),
    "20 rows a person": partial(people, each=20),
    "20 named rows that return": partial(people, each=20, named=True, spread=3000),
    "tenfold duplicates": partial(people, each=10, same_scores=True, spread=400),
    "correlated labels": partial(series, of_labels=0.9),
    "correlated labels and scores": partial(series, of_labels=0.99, of_scores=0.99),
    "down-sampled": down_sampled,
    "survey weights": survey,
}


def played(stream, reference=2000, window=500, **settings):
    states, checks = zip(*monitored(stream, reference, window, **settings), strict=True)
    return states[-1], checks


@pytest.mark.parametrize("kind", KINDS)
def test_calibrated_scores_raise_no_alarm(kind):
    assert not any(map(has_alarm, played(KINDS[kind](5000, np.random.default_rng(0)))[1]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tenfold duplicates", "down-sampled", "survey weights"])
def test_a_real_fault_is_found_and_repaired(kind):
    stream = KINDS[kind](9000, np.random.default_rng(1))
    stream.log_odds[4000:] += 2.5
    state, checks = played(stream, 4000)
    assert "harmful" in {each.status for each in checks}
    probs = state.champion.predict_proba(stream.log_odds[4000:])[:, 1]
    weights = stream.take(slice(4000, None)).weights
    assert np.average(probs, weights=weights) == pytest.approx(0.2, abs=0.12)


def test_independent_rows_count_fully_even_while_they_drift():
    stream = people(5000, np.random.default_rng(0))
    stream.log_odds[2000:] += np.repeat([0, 2, -2, 1, 3, 0], 500)
    memory = played(stream, alert_only=True)[0]._memory
    assert (memory.labelled.loss_counts == 1).all()
    assert (memory.outputs.effect, memory.baseline.effect) == (1, 1)


@pytest.mark.parametrize("named", [False, True])
def test_ten_equal_rows_count_as_one_although_the_reference_has_none(named):
    random = np.random.default_rng(0)
    reference = people(1000, random)[:2]
    state = start(cb.VectorScaling().fit(*reference), *reference)
    rows = people(1000, random, 10, same_scores=True, named=named, spread=1000)
    _, check = step(state, rows.log_odds, Labelled(*rows[:2], **rows.arguments), **rows.arguments)
    assert check.evidence["effective_rows"] == pytest.approx(100)


def test_dependence_that_spans_short_windows_is_found_without_the_reference():
    random = np.random.default_rng(0)
    stream = series(2500, random, of_labels=0.99)
    stream.log_odds[:1000], stream.labels[:1000] = series(1000, random)[:2]
    _, checks = played(stream, 1000, 50, alert_only=True)
    assert checks[-1].evidence["effective_rows"] < 5
    assert not any(map(has_alarm, checks))


def test_a_returning_group_is_recognised_and_its_name_is_not_stored(tmp_path):
    reference = people(1000, random := np.random.default_rng(0))[:2]
    state = start(cb.VectorScaling().fit(*reference), *reference)
    rows, names = people(200, random)[:2], [f"patient-{each}" for each in range(200)]
    for visit in range(1, 4):
        state, check = step(state, rows[0], Labelled(*rows, groups=names), groups=names)
        assert check.evidence.get("effective_rows", 200) == pytest.approx(200 / visit)
        state.save(tmp_path / "state")
        state = State.load(tmp_path / "state")
    assert b"patient" not in (tmp_path / "state").read_bytes()


def test_the_figures_are_weighted_and_the_scale_of_the_weights_changes_nothing():
    stream = down_sampled(3000, np.random.default_rng(0))
    small, large = (played(stream._replace(weights=stream.weights * x))[1][1] for x in (1e-3, 50))
    rows = stream.take(slice(2000, 2500))
    assert small.evidence["event_rate"] == pytest.approx(np.average(rows.labels, 0, rows.weights))
    for name in ("loss", "loss_limit", "effective_rows", "outputs_p_value", "estimated_auc"):
        assert small.evidence[name] == pytest.approx(large.evidence[name], rel=0.01)


def test_labels_that_bring_their_own_weights_are_used():
    reference = people(3000, random := np.random.default_rng(0))[:2]
    state = start(cb.VectorScaling().fit(*reference), *reference)
    for _ in range(4):
        rows = people(2000, random)
        known = rows.take((rows.labels == 1) | (random.random(2000) < 0.1))
        labelled = Labelled(*known[:2], sample_weight=np.where(known.labels, 1, 10))
        state, check = step(state, rows.log_odds, labelled)
        assert (check.status, "waiting_labels" in check.evidence) == ("stable", False)
        assert check.evidence["observed_over_expected"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("kind", ["20 rows a person", "down-sampled"])
def test_promises_are_kept_without_an_alarm_and_renewed_after_a_fault(kind):
    stream = KINDS[kind](11_000, np.random.default_rng(0))
    stream.log_odds[8000:] *= -1
    sets = cb.PredictionSets(0.9, calibrator=cb.VectorScaling())
    _, checks = played(stream, 5000, 1000, estimator=sets, method="vector")
    assert not any(map(has_alarm, checks[:3]))
    assert any("threshold_rows" in each.evidence for each in checks[3:])


def test_forgotten_weights_and_groups_and_too_few_groups_are_refused():
    rows = people(200, np.random.default_rng(0))[:2]
    state = start(fitted := cb.VectorScaling().fit(*rows), *rows)
    for name in ("sample_weight", "groups"):
        given = {name: 1 + np.arange(200) % 50}
        with pytest.raises(ValueError, match=f"pass {name} to Labelled"):
            step(state, rows[0], Labelled(*rows), **given)
        with pytest.raises(ValueError, match=f"pass {name} to Labelled"):
            step(step(state, rows[0], **given)[0], labelled=Labelled(*rows, 1))
    with pytest.raises(ValueError, match="has 3 groups"):
        start(fitted, *rows, groups=np.arange(200) % 3)


def test_a_bet_on_copies_equals_the_bet_on_the_originals():
    excess = np.random.default_rng(0).uniform(-1, 1, 30)
    np.testing.assert_allclose(log_wealth(excess.repeat(8), 1, 1 / 8), log_wealth(excess, 1))


def test_a_repair_may_risk_only_what_repairs_have_gained():
    default, repaired = np.array([[0.5, 0.5]]), np.array([[0.2, 0.8]])
    lost, even, gained = (RepairBudget(1000, 690, gain, 1, 10) for gain in (-10, 0, 200))
    shares = [each.affordable_share(11, default, repaired) for each in (lost, even, gained)]
    assert 0 == shares[0] < shares[1] < 0.1 < shares[2] == 1
    assert gained.affordable_share(30, default, repaired) < 0.5  # Late labels put more at risk.


def test_a_miscalibration_that_reverses_costs_almost_nothing():
    stream = series(6000, np.random.default_rng(0), of_labels=0.9)
    stream.log_odds[2000:] += np.repeat([1.5, -1.5], [2800, 1200])
    rows, late = stream.take(slice(2000)), []
    state = start(first := cb.VectorScaling().fit(*rows[:2]), *rows[:2])
    ratios = []
    for at in range(2000, 6000, 400):
        rows = stream.take(slice(at, at + 400))[:2]
        ratios.append([each.score(*rows) for each in (state.champion, first)])
        state, check = step(state, rows[0], late.pop(0) if len(late) == 2 else None)
        late.append(Labelled(*rows, check.number))
    served, unrepaired = np.sum(ratios, axis=0)
    assert served / unrepaired < 1.005


def test_coarse_and_constant_scores_are_not_mistaken_for_copies():
    random = np.random.default_rng(0)
    for digits in (1, 2, 3):
        reference, new = (row_keys(expit(random.normal(size=n)).round(digits)) for n in (500, 3000))
        assert find_copies(new, np.arange(3000) // 500, tie_rate(reference, np.arange(500))) is None
    assert rows_per_copy(np.ones((500, 2))) == 1


def test_copies_of_an_unchanged_batch_do_not_pass_for_new_class_frequencies():
    fitted = cb.TemperatureScaling().fit(*of_classes(3000, np.random.default_rng(0)))
    for seed in range(1, 6):
        logits = of_classes(60, np.random.default_rng(seed))[0].repeat(50, axis=0)
        assert rows_per_copy(logits) == 50
        assert "not changed significantly" in fitted.adapt_priors(logits).adaptation_.reason
