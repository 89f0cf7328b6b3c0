"""Inferring how rows were sampled, the variances that follow, and splitting such rows."""

from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibayes as cb
from calibayes.data.dependence import as_independent, with_sampling
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.splitting import folds_of, hold_out
from calibayes.data.tasks import MULTI_LABEL
from synthetic import overconfident, series, several_labels, visits

COUNTS = [0.3, 0.3, 0.7, 0.7], [0, 1, 0, 1], [600, 400, 200, 800]


def sampled(risks, labels, *sampling, **named):
    return with_sampling(Rows.checked(risks, labels, kind="probabilities"), *sampling, **named)


def of_each_task():
    logits, labels = overconfident(500, classes=5)
    yield Rows.checked(logits, labels, kind="logits")
    yield Rows.checked(*visits(500, 1, 0)[:2], kind="probabilities")
    yield Rows.checked(*several_labels(500, 4, level=-1)[:2], kind="logits", task=MULTI_LABEL)


@pytest.mark.parametrize("rows", list(of_each_task()))
def test_independent_rows_stay_plain_and_copies_count_once(rows):
    assert with_sampling(rows).sampling.is_plain
    tenfold = with_sampling(rows.take(np.arange(500).repeat(10)))
    assert tenfold.sampling.name == "500 distinct rows"
    once = as_independent(tenfold)
    assert np.array_equal(once.scores, rows.scores)
    assert (once.weights == 1).all()

    random = np.random.default_rng(0)
    uneven = random.permutation(np.arange(500).repeat(random.integers(1, 6, 500)))
    assert with_sampling(rows.take(uneven)).sampling.name == "500 distinct rows"


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_coarse_scores_are_not_copies_and_their_survey_weights_are_not_counts(decimals):
    for seed in range(20):
        risks, labels, _ = visits(2000, 1, seed)
        assert sampled(risks.round(decimals), labels).sampling.is_plain
        weights = np.random.default_rng(seed).integers(500, 1501, 2000)
        found = sampled(risks.round(decimals), labels, weights)
        assert as_independent(found).weights.sum() == pytest.approx(1850, rel=0.1)


def test_copies_of_rounded_scores_count_once():
    risks, labels, _ = visits(500, 1, 0)
    found = sampled(np.tile(risks.round(2), 10), np.tile(labels, 10))
    assert found.sampling.name == "500 distinct rows"


def test_a_saturated_score_is_shared_by_many_rows_but_a_moderate_one_is_a_copy():
    risks, labels, _ = visits(500, 1, 0)
    order = np.random.default_rng(0).permutation(1500)

    def with_a_thousand(score):
        return sampled(
            np.append(risks, [score] * 1000)[order], np.append(labels, [1] * 1000)[order]
        )

    assert with_a_thousand(1.0).sampling.is_plain
    assert with_a_thousand(0.5).sampling.name == "501 distinct rows"


@pytest.mark.parametrize("keys", [["risk", "label"], ["site", "risk", "label"]])
@pytest.mark.parametrize("decimals", [1, 2])
def test_an_aggregated_table_has_counts(keys, decimals):
    risks, labels, ids = visits(20_000, 1, 0)
    frame = pd.DataFrame({"site": ids % 4, "risk": risks.round(decimals), "label": labels})
    table = frame.value_counts(keys).reset_index()
    found = sampled(table["risk"], table["label"], table["count"])
    assert found.sampling.is_independent
    assert found.sampling.total == 20_000


def test_the_order_of_a_series_is_time_order_and_a_sorted_file_has_none():
    assert all(sampled(*series(2000, seed)).sampling.unit == "blocks" for seed in range(20))
    risks, labels, ids = visits(3000, 1, 0)
    labels = labels * (ids % 3 > 0)  # A miscalibration makes sorted residuals resemble each other.
    losses = np.abs(labels - risks)
    for keys in (
        [labels],
        [risks],
        [-abs(risks - 0.5)],
        [losses],
        [labels, ids % 8],
        [risks, ids % 8],
    ):
        order = np.lexsort(keys)
        assert sampled(risks[order], labels[order]).sampling.is_plain


def test_independent_rows_are_rarely_taken_for_a_series():
    assert sum(not sampled(*visits(1000, 1, x)[:2]).sampling.is_plain for x in range(300)) <= 3


def test_times_order_the_rows_in_any_form():
    risks, labels = series(1000, 0)
    order = np.random.default_rng(0).permutation(1000)
    days = [date(2020, 1, 1) + timedelta(int(each)) for each in order]
    zoned = [datetime(x.year, x.month, x.day, tzinfo=timezone(timedelta(hours=2))) for x in days]
    expected = sampled(risks, labels).sampling.units[order]
    for times in (order, days, list(map(str, days)), pd.to_datetime(days), pd.Series(zoned)):
        found = sampled(risks[order], labels[order], times=times).sampling
        assert np.array_equal(found.units, expected)


def test_groups_that_last_long_also_share_the_changes_of_a_day():
    random = np.random.default_rng(0)
    days, people = np.arange(60).repeat(100), np.tile(np.arange(100), 60)
    labels = random.random(6000) < expit(1.5 * random.normal(size=60)[days])
    assert sampled(np.full(6000, 0.5), labels, None, people, days).sampling.unit == "blocks"
    risks, labels, ids = visits(300, 4, 0)
    assert sampled(risks, labels, None, ids, np.arange(1200)).sampling.name == "300 groups"


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"groups": [1, 2]}, "3 rows of scores but 2 groups"),
        ({"groups": [1, np.nan, 2]}, "groups cannot be missing"),
        ({"groups": ["a", None, "b"]}, "groups cannot be missing"),
        ({"times": ["2024-01-01", "soon", "2024-01-02"]}, "ISO 8601"),
        ({"times": pd.to_datetime(["2024-01-01", None, "2024-01-02"])}, "times cannot be missing"),
        ({"sample_weight": ["a", "b", "c"]}, "weights must be numbers"),
        ({"sample_weight": [1, -1, 1]}, "not negative"),
    ],
)
def test_bad_columns_are_refused(named, message):
    with pytest.raises(ValueError, match=message):
        cb.evaluate([0.1, 0.5, 0.9], [0, 1, 1], **named)


def test_design_effects_match_a_loop_over_the_groups():
    random = np.random.default_rng(0)
    groups, weights = random.integers(30, size=400), random.uniform(1, 3, 400)
    terms = random.normal(size=(400, 3)) + random.normal(size=(30, 3))[groups]
    sampling, cells = Sampling(weights, False, groups), random.integers(4, size=400)

    def by_loop(values):
        totals = [weights[groups == each] @ values[groups == each] for each in range(30)]
        return np.square(totals).sum() / (weights @ values**2)

    assert sampling.design_effect(terms[:, 0]) == pytest.approx(by_loop(terms[:, 0]))
    expected = list(map(by_loop, terms.T))
    assert sampling.effects_in_columns(terms.__getitem__, at_once=7) == pytest.approx(expected)
    mixes = np.vstack([np.eye(4), [1, 1, 0, 0.5]])
    expected = [by_loop(terms[:, 0] * each[cells]) for each in mixes]
    assert sampling.effects_in_cells(terms[:, 0], cells, mixes) == pytest.approx(expected)
    assert sampling.effects_in_cells(terms[:, 0], cells) == pytest.approx(expected[:4])


def test_splits_keep_groups_whole():
    risks, labels, ids = visits(50, 7, 0)
    rows = sampled(risks, labels, groups=ids)
    shuffled, is_held = hold_out(rows, 210, seed=0)
    assert is_held.sum() == 210
    for own, mask in [(shuffled, is_held), *((rows, x.held) for x in folds_of(rows, 5, 0)[1])]:
        assert not set(own.sampling.groups[mask]) & set(own.sampling.groups[~mask])


def test_later_rows_are_held_out():
    rows = sampled(*series(1000, 0))
    ordered, is_held = hold_out(rows, 600, seed=0)
    assert ordered.sampling.times[is_held].min() > ordered.sampling.times[~is_held].max()
    folds = folds_of(rows, 5, seed=0)[1]
    assert len(folds) == 4
    assert folds[-1].held[-1]
    assert all(np.flatnonzero(x.fitted).max() < np.flatnonzero(x.held).min() for x in folds)


def test_a_table_of_counts_is_divided_between_the_folds():
    rows, folds = folds_of(sampled(*COUNTS), 5, seed=0)
    held = [np.bincount(rows.labels[x.held], rows.weights[x.held]) for x in folds]
    assert np.sum(held, axis=0).tolist() == [800, 1200]
    assert np.abs(np.subtract(held, [160, 240])).max() < 50


def test_a_model_without_errors_has_copies_only_if_its_scores_are_continuous():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=3000)
    risks = np.abs(labels - random.beta(1, 6, 3000).clip(max=0.45))
    assert sampled((300 * risks).round() / 300, labels).sampling.is_plain
    rows = random.permutation(np.arange(3000).repeat(random.integers(1, 5, 3000)))
    assert sampled(risks[rows], labels[rows]).sampling.units.max() == pytest.approx(3000, rel=0.03)


def test_adjacent_rows_that_share_only_their_label_are_not_a_sorted_file():
    random = np.random.default_rng(0)
    labels = (random.random(100) < 0.2).repeat(20)
    risks = expit(random.normal(labels - 0.5) + np.log(0.25))
    assert sampled(risks, labels).sampling.unit == "blocks"


@pytest.mark.parametrize("products", [50, 2500])
def test_copies_stay_together_although_a_join_gives_them_different_ids(products):
    risks, labels, rows = (each.repeat(10) for each in visits(500, 1, 0))
    ids = np.random.default_rng(0).integers(products, size=5000)
    units = sampled(risks, labels, groups=ids).sampling.units
    assert np.mean([len(set(units[rows == each])) for each in range(500)]) == 1
    assert units.max() > 400


@pytest.mark.parametrize("seed", range(10))
def test_weights_on_a_few_scores_are_not_counts_although_the_labels_are_balanced(seed):
    random = np.random.default_rng(seed)
    risks = random.choice([0.06, 0.08, 0.1, 0.12], 10_000)
    labels = random.random(10_000) < risks
    kept = labels | (random.random(10_000) < 0.1)
    weights = np.where(labels[kept], 100, 1000)
    assert not sampled(risks[kept], labels[kept], weights).sampling.are_counts
    risks = random.choice([0.45, 0.55], 100)
    weights = random.lognormal(6, 1, 100).round()
    assert not sampled(risks, random.random(100) < risks, weights).sampling.are_counts


def test_a_column_called_count_holds_counts_even_if_rare_events_leave_lines_out():
    random = np.random.default_rng(0)
    risks = random.choice([0.01, 0.02, 0.03, 0.05, 0.1], 3000, p=[0.4, 0.3, 0.15, 0.1, 0.05])
    frame = pd.DataFrame({"region": random.integers(10, size=3000), "risk": risks})
    table = frame.assign(label=random.random(3000) < risks).value_counts().reset_index()
    assert sampled(table["risk"], table["label"], table["count"]).sampling.rows == 3000


@pytest.mark.parametrize("score", [0.05, 0.5, 0.9])
def test_one_row_that_is_repeated_very_often_counts_once(score):
    risks, labels, _ = visits(500, 1, 0)
    order = np.random.default_rng(0).permutation(700)
    risks, labels = np.append(risks, [score] * 200), np.append(labels, [score > 0.5] * 200)
    assert sampled(risks[order], labels[order]).sampling.name == "501 distinct rows"


def test_rows_of_one_date_keep_their_order_unless_it_follows_their_labels():
    risks, labels = series(3000, 0)
    months, expected = np.arange(3000) // 1200, sampled(risks, labels).sampling.units
    assert np.array_equal(sampled(risks, labels, times=months).sampling.units, expected)
    newest_first = sampled(risks[::-1], labels[::-1], times=months[::-1])
    assert np.array_equal(newest_first.sampling.units[::-1], expected)
    risks, labels, _ = visits(3000, 1, 0)
    for order in np.lexsort([labels, months]), np.lexsort([risks, months]):
        rows, is_held = hold_out(sampled(risks[order], labels[order], times=months), 300, 0)
        assert rows.labels[is_held].mean() == pytest.approx(labels.mean(), abs=0.1)
