"""Metrics of the positive class, checked against scikit-learn and in simulations."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

import calibayes as cb
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.metrics import discrimination
from calibayes.metrics.events import Events
from calibayes.metrics.risk import Risk, RiskCurve
from synthetic import overconfident


def simulated(rows, seed, centre=-3.0, slope=1.0, shift=0.0):
    random = np.random.default_rng(seed)
    log_odds = random.normal(centre, 1.5, rows).round(1)  # Rounding creates ties.
    happened = random.random(rows) < expit(slope * log_odds + shift)
    return Events(log_odds, 1.0 * happened, Sampling.independent(rows))


def test_the_metrics_match_scikit_learn():
    events = simulated(3000, 0, slope=0.7)
    risk, (x, y) = Risk.of(events, "churn"), (events.log_odds, events.happened)
    assert risk.auc.value == pytest.approx(roc_auc_score(y, x))
    assert discrimination.skill_of_event(events).value == pytest.approx(risk.auc.value)
    assert risk.average_precision.value == pytest.approx(average_precision_score(y, x))
    fitted = LogisticRegression(C=1e12, tol=1e-10).fit(x[:, None], y)
    assert risk.slope.value == pytest.approx(fitted.coef_.item(), abs=1e-4)
    assert risk.ratio.value == pytest.approx(y.sum() / expit(x).sum())
    assert risk.rate[1:] == pytest.approx(stats.binomtest(int(y.sum()), 3000).proportion_ci())


def test_the_skill_of_many_classes_is_their_weighted_auc():
    logits, labels = overconfident(500, classes=4)
    data, probs = Rows.checked(logits, labels, kind="logits"), softmax(logits, axis=1)
    expected = roc_auc_score(labels, probs, multi_class="ovr", average="weighted")
    assert discrimination.skill_of_classes(data).value == pytest.approx(expected)


def test_a_probability_that_was_rounded_to_just_above_one_is_certain():
    risk = cb.evaluate([1 + 5e-7, 0.6, 0.2, 0.1], [1, 0, 1, 0]).to_dict()["risk"]
    assert (risk["expected"], risk["auc"]["value"]) == pytest.approx((1.9, 0.75))


def test_the_intervals_have_their_nominal_coverage():
    truth = Risk.of(simulated(500_000, 0, slope=0.8, shift=-0.3), 1)
    found = [Risk.of(simulated(1000, seed, slope=0.8, shift=-0.3), 1) for seed in range(1, 301)]
    for name in ("ratio", "slope", "auc", "average_precision"):
        value, intervals = getattr(truth, name).value, [getattr(each, name) for each in found]
        assert 0.92 <= np.mean([low <= value <= high for _, low, high in intervals]) < 0.995, name


@pytest.mark.parametrize(("rows", "chance"), [(10, 0.001), (500, 0.002), (40, 0.5), (300, 0.99)])
def test_the_count_test_is_at_least_as_conservative_as_the_binomial_test(rows, chance):
    counts = np.arange(rows + 1)
    plain = Sampling.independent(rows)
    samples = (Events(np.full(rows, logit(chance)), 1.0 * (counts[1:] <= k), plain) for k in counts)
    p_values = np.array([each.counts(np.array([])).p_values().item() for each in samples])
    for level in (0.01, 1e-4):
        assert stats.binom.pmf(counts, rows, chance)[p_values < level].sum() <= level


def test_the_curve_follows_the_truth_and_its_band_covers():
    inside = []
    for seed in range(30):
        curve = RiskCurve.of(simulated(8000, seed, centre=-5, shift=0.7))
        truth = expit(logit(curve.predicted) + 0.7)
        inside.append(np.mean((curve.low <= truth) & (truth <= curve.high)))
        assert (np.diff(curve.predicted) >= 0).all()
    assert np.mean(inside) > 0.9
    assert np.median(np.divide(curve.high, curve.predicted)) < 4


def test_rare_events_are_plotted_on_log_odds_axes():
    rare, common = Figure().subplots(2)
    for axis, events in (
        (rare, simulated(8000, 0, centre=-5.5)),
        (common, simulated(500, 0, centre=0)),
    ):
        cb.plots.risk_curve(events.probs, events.happened, ax=axis)
    place = rare.transLimits.transform(rare.transScale.transform([[0.01, 0.01]]))
    assert 0.25 < place.min() <= place.max() < 0.75
    assert (common.get_xscale(), common.get_xlim()) == ("linear", (0, 1))
