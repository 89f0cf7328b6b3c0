"""The search of features for miscalibrated segments, and how a report shows its results."""

import base64
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit, softmax
from sklearn.metrics import precision_score, recall_score

import calibayes as cb
from calibayes.data.dependence import with_sampling
from calibayes.data.features import checked_features
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.metrics.diagnosis import SEGMENTS_ERROR_RATE, Diagnosis
from calibayes.metrics.events import Events
from calibayes.metrics.few_units import design_effects, deviance, with_correlation
from calibayes.metrics.search.candidates import Condition, Grid, SearchColumn, rows_of
from calibayes.metrics.search.selection import Search
from synthetic import draw_labels, series, visits

ROWS = 8000
RANDOM = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "region": RANDOM.choice(["north", "south", "east", "west"], ROWS),
        "sex": RANDOM.choice(["f", "m"], ROWS),
        "age": RANDOM.integers(18, 98, ROWS),
        "income": np.where(RANDOM.random(ROWS) < 0.1, np.nan, RANDOM.lognormal(10, 1, ROWS)),
    }
)
LOG_ODDS = RANDOM.normal(-1, 1.2, ROWS) + (PEOPLE.age.to_numpy() - 58) / 30
RISKS, LUCK = expit(LOG_ODDS), RANDOM.logistic(size=ROWS)
NORTH, WOMEN = (1.0 * x.to_numpy() for x in (PEOPLE.region == "north", PEOPLE.sex == "f"))
OLD, NO_INCOME = (1.0 * x.to_numpy() for x in (PEOPLE.age >= 77, PEOPLE.income.isna()))


def labels_with(shift):
    return 1 * (LOG_ODDS + shift > LUCK)


def names(report):
    return sorted(each["name"] for each in report.to_dict()["segments"])


def search(probs, labels, features, **sampling):
    rows = Rows.checked(probs, labels, kind="probabilities")
    rows = replace(rows, features=checked_features(features, len(rows)))
    rows = with_sampling(rows, **sampling)
    return Search(rows).worst_segments([rows])


@pytest.mark.parametrize(
    ("shift", "expected"),
    [
        (0, []),
        (0.7 - 0.4 * LOG_ODDS, []),
        (NORTH, ["region = north"]),
        (0.7 + NORTH, ["region = north"]),
        (-0.6 * LOG_ODDS * NORTH - 0.4 * NORTH, ["region = north"]),
        (-1.5 * OLD, ["age >= 77"]),
        (1.2 * NO_INCOME, ["income is missing"]),
        (WOMEN - 0.5, ["sex = f", "sex = m"]),
        (1.5 * NORTH * WOMEN, ["region = north and sex = f"]),
        (NORTH + WOMEN, ["region = north", "sex = f"]),
    ],
    ids=["none", "shared", "one", "both", "spread", "range", "missing", "halves", "pair", "sum"],
)
def test_exactly_the_planted_segments_are_reported(shift, expected):
    assert names(cb.evaluate(RISKS, labels_with(shift), features=PEOPLE)) == expected


def test_a_smooth_trend_gives_one_range_at_each_end():
    found = cb.evaluate(RISKS, labels_with((PEOPLE.age.to_numpy() - 58) / 25), features=PEOPLE)
    assert [re.sub(r" \d+", "", each) for each in names(found)] == ["age <", "age >="]


def test_sums_and_design_effects_of_candidates_equal_those_of_their_rows():
    sampling = Sampling(1 + RISKS, False, np.arange(ROWS) // 8, "groups")
    features, halves = checked_features(PEOPLE, ROWS), WOMEN.astype(int)
    region, income = (SearchColumn.of(x, features[x], sampling) for x in ("region", "income"))
    residuals = LUCK[sampling.groups]
    for parts in ((region.fine,), (income.fine,), (region.coarse, income.coarse)):
        sums = (grid := Grid(parts)).sums(RISKS[None], halves)[0]
        chosen = np.arange(0, sums.shape[1], 3)
        for at, effect in zip(
            chosen, grid.effects(sampling, residuals, RISKS, chosen), strict=True
        ):
            flags = rows_of(grid.spans(at))
            assert sums[:, at] == pytest.approx(np.bincount(halves, flags * RISKS))
            assert effect == pytest.approx(sampling.effects_in_cells(residuals, 1 * flags)[1])


def test_conditions_select_the_rows_that_a_segment_was_measured_on():
    income = PEOPLE.income.to_numpy()
    labels = labels_with(2 * NORTH * (income > 22_000))
    [found] = cb.evaluate(RISKS, labels, features=PEOPLE).to_dict()["segments"]
    region, limit = found["conditions"]
    assert region == {"column": "region", "value": "north"}
    assert limit == {"column": "income", "low": 22_000}
    own = (NORTH > 0) & (income >= 22_000)
    assert found["risk"] == cb.evaluate(RISKS[own], labels[own]).to_dict()["risk"]


@pytest.mark.parametrize("design", ["columns", "categories", "groups", "series", "weights"])
def test_calibrated_scores_rarely_give_a_segment(design):
    reports = 0
    for seed in range(20):
        random, sampling = np.random.default_rng(seed + 100), {}
        risks, labels, _ = visits(3000, 1, seed)
        features = dict(enumerate(random.normal(size=(8 if design == "columns" else 2, 3000))))
        if design == "categories":
            features["shop"] = random.permutation(3000).astype(str).astype("U2")
        elif design == "groups":
            risks, labels, sampling["groups"] = visits(150, 20, seed)
            features = {name: x[sampling["groups"]] for name, x in features.items()}
            features["site"] = (sampling["groups"] % 40).astype(str)
        elif design == "series":
            (risks, labels), features["month"] = series(3000, seed), np.arange(3000) // 250
        elif design == "weights":
            keep = (labels == 1) | (random.random(3000) < 0.1)
            risks, labels = risks[keep], labels[keep]
            features = {name: x[keep] for name, x in features.items()}
            sampling["weights"] = 10 - 9 * labels
        reports += bool(search(risks, labels, features, **sampling))
    assert reports <= 1


def test_the_design_effect_of_few_units_reproduces_students_test():
    units, probs = np.arange(ROWS) % 8, np.full(ROWS, 0.3)
    residuals = (logit(0.3) + 0.4 + units / 8 > LUCK) - probs
    sampling = Sampling(np.ones(ROWS), groups=units, correlation=0)
    [effect] = design_effects(sampling, residuals, probs, 0 * units, None)
    chi_square = deviance(0.21 * ROWS, residuals.sum()) / effect
    oracle = stats.ttest_1samp(np.bincount(units, residuals), 0).pvalue
    assert stats.chi2.sf(chi_square, 1) == pytest.approx(oracle)


@pytest.mark.parametrize("argument", ["features", "by"])
@pytest.mark.parametrize(("shift", "drift"), [(3, 0.7), (1.1, 0.4), (-30, 0.4)])
@pytest.mark.parametrize("units", ["groups", "blocks"])
def test_a_segment_that_occurs_in_each_of_a_few_units_is_found(units, shift, drift, argument):
    groups = np.arange(ROWS) // 1000 if units == "groups" else None
    labels = labels_with(shift * NORTH + drift * np.cos(np.arange(ROWS) / ROWS * 6))
    found = cb.evaluate(RISKS, labels, groups=groups, **{argument: PEOPLE[["region"]]})
    assert re.search(r"evidence from (8 groups|1\d blocks)", found.verdict)
    wrong = [x["name"] for x in found.to_dict()["segments"] if x["status"] == "miscalibrated"]
    assert wrong == ["region = north"]


def test_a_biased_class_is_found_in_a_segment_of_a_few_groups():
    random, groups = np.random.default_rng(3), np.arange(ROWS) // 1000
    logits = random.normal(0, 1.5, (ROWS, 4))
    true = logits + NORTH[:, None] * [0, 0, 1.5, 0] + random.normal(0, 0.2, (8, 4))[groups]
    labels = draw_labels(softmax(true, 1), random)
    found = cb.evaluate(logits, labels, scores="logits", groups=groups, features=PEOPLE)
    assert names(found) == ["region = north"]
    assert "too low for the class" in found.to_dict()["segments"][0]["verdict"]


@pytest.mark.parametrize("correlation", [0.3, 1])
def test_a_few_groups_that_agree_by_chance_rarely_give_a_segment(correlation):
    groups, risks = np.arange(1200) // 100, expit(LOG_ODDS[:1200] / 10 - 1.5)
    features, found, named = {"site": (groups % 3).astype(str), "sex": PEOPLE.sex[:1200]}, 0, 0
    for random in map(np.random.default_rng, range(40)):
        luck = correlation**0.5 * random.normal(size=12)[groups]
        luck += (1 - correlation) ** 0.5 * random.normal(size=1200)
        labels = 1 * (stats.norm.cdf(luck) < risks)
        found += bool(search(risks, labels, features, groups=groups))
        rows = with_sampling(Rows.checked(risks, labels, kind="probabilities"), groups=groups)
        sampling = with_correlation(rows.sampling, risks[None], labels[None])
        parts = [x == value for x in map(np.asarray, features.values()) for value in set(x)]
        events = (Events(logit(risks[x]), 1.0 * labels[x], sampling.take(x)) for x in parts)
        named += any(Diagnosis.of_event(x, SEGMENTS_ERROR_RATE / 5).faults for x in events)
    assert max(found, named) <= 2


def test_the_verdict_says_when_a_segment_spans_too_few_units():
    groups = np.arange(ROWS) // 1000
    features = {"site": (groups // 2).astype(str), "sex": PEOPLE.sex}
    found = cb.evaluate(RISKS, labels_with(2 * (groups < 2)), groups=groups, features=features)
    assert found.to_dict()["search"]["undecided"] == ["site"]
    assert "A search of 2 feature columns is inconclusive. Some segments of 'site'" in found.verdict
    assert "too few independent units to tell (8 groups in total)" in found.verdict
    found = cb.evaluate(RISKS, labels_with(0), groups=groups, features=features)
    assert "found no segment" in found.verdict


def test_near_copies_of_the_label_are_skipped_as_the_fit_refuses_them():
    labels = labels_with(0)
    for copy in (np.where(np.arange(ROWS) % 100, labels, np.nan), labels + LUCK[::-1] / 100):
        found = cb.evaluate(RISKS, labels, features={"f": copy})
        assert found.to_dict()["search"]["skipped"] == {"f": "gives away the label"}
        with pytest.raises(ValueError, match="gives away the label"):
            cb.FeatureAware(cb.PlattScaling()).fit(LOG_ODDS, labels, features={"f": copy})


def test_flags_and_missing_values_are_named_plainly_and_all_segments_are_counted():
    features = {"north": NORTH, "woman": WOMEN, "old": OLD, "income": PEOPLE.income}
    labels = labels_with(1 - NORTH + WOMEN + OLD + 1.5 * NO_INCOME)
    found = cb.evaluate(RISKS, labels, features=features)
    assert names(found) == ["income is missing", "north = 0", "old = 1", "woman = 1"]
    assert str(Condition(column="income")) == "income is not missing"
    assert "The model is also miscalibrated for 1 more segment: " in found.verdict


def test_a_pair_is_found_among_more_columns_than_are_paired():
    noise = dict(enumerate(np.random.default_rng(1).normal(size=(30, ROWS))))
    [found] = search(RISKS, labels_with(1.5 * NORTH * WOMEN), noise | dict(PEOPLE))
    assert list(map(str, found.conditions)) == ["region = north", "sex = f"]


def test_a_file_that_is_sorted_by_a_feature_is_not_taken_for_a_series():
    order = np.argsort(PEOPLE.region.to_numpy(), kind="stable")
    found = cb.evaluate(RISKS[order], labels_with(NORTH)[order], features=PEOPLE.iloc[order])
    assert "Neighbouring rows resemble" in found.verdict
    assert names(found) == ["region = north"]


def test_a_table_of_counts_is_searched_like_its_rows():
    table = [0.3] * 6, [0, 1] * 3
    features, counts = {"site": list("aabbcc")}, [700, 300, 1400, 600, 500, 500]
    assert names(cb.evaluate(*table, features=features, sample_weight=counts)) == ["site = c"]


def test_a_class_or_label_that_is_biased_within_a_segment_is_named():
    random, classes = np.random.default_rng(2), ["cat", "dog", "eel", "fox"]
    logits = random.normal(0, 1.5, (ROWS, 4))
    true = logits + NORTH[:, None] * [0, 0, 1, 0]
    labels = draw_labels(softmax(true, 1), random)
    found = cb.evaluate(logits, labels, scores="logits", classes=classes, features=PEOPLE)
    assert names(found) == ["region = north"]
    assert "too low for the class 'eel'" in found.to_dict()["segments"][0]["verdict"]

    labels = np.where(
        random.random((ROWS, 4)) < 0.2, np.nan, true > random.logistic(size=(ROWS, 4))
    )
    found = cb.evaluate(logits, labels, scores="logits", classes=classes, features=PEOPLE)
    [segment] = found.to_dict()["segments"]
    assert (segment["name"], segment["miscalibrated_labels"]) == ("region = north", ["eel"])
    assert "Observed over expected in each segment" in found._repr_html_()


def test_answers_with_a_confidence_are_searched():
    labels = labels_with(-NORTH)
    found = cb.evaluate(RISKS, labels, scores="confidence", features=PEOPLE.assign(copy=labels))
    assert found.to_dict()["search"]["skipped"] == {"copy": "gives away the label"}
    assert [each["name"] for each in found.to_dict()["segments"]] == ["region = north"]


def test_ids_constants_and_copies_of_the_label_are_skipped_by_name():
    labels, numbers = labels_with(0), np.random.default_rng(0).permutation(ROWS)
    features = {"row": numbers, "key": numbers.astype(str), "copy": labels, "year": [2020] * ROWS}
    found = cb.evaluate(RISKS, labels, features=features | {"sex": PEOPLE.sex})
    searched = found.to_dict()["search"]
    assert (searched["columns"], list(searched["skipped"])) == (["sex"], list(features))
    assert "The column 'row' was not searched, because it looks like an id." in found.verdict
    assert "'copy' was not searched, because it gives away the label." in found.verdict
    assert names(cb.evaluate(RISKS, labels, features={"row": numbers})) == []


def test_a_named_segment_is_not_listed_twice():
    found = cb.evaluate(RISKS, labels_with(NORTH), by=PEOPLE.region, features=PEOPLE)
    assert len(names(found)) == 4


def test_a_named_segment_that_differs_from_a_shared_fault_gets_the_advice_to_use_its_column():
    for shift, is_advised in ((0.5, False), (0.5 + NORTH, True)):
        found = cb.evaluate(RISKS, labels_with(shift), by={"my region": PEOPLE.region})
        assert ("fit --features 'my region'" in found.verdict) == is_advised


def test_the_advice_names_the_columns_and_following_it_repairs_the_segment():
    labels, first, rest = labels_with(1.5 * NORTH), slice(4000), slice(4000, None)
    plain = cb.PlattScaling(scores="probabilities").fit(RISKS[first], labels[first])
    found = cb.evaluate(RISKS[rest], labels[rest], features=PEOPLE[rest], model=plain)
    assert found.verdict.startswith("After calibration, the model is miscalibrated in 1 segment.")
    assert "calibayes fit --features region," in found.verdict

    aware = cb.FeatureAware(cb.PlattScaling(scores="probabilities"))
    aware.fit(RISKS[first], labels[first], features=PEOPLE[["region"]][first])
    found = cb.evaluate(RISKS[rest], labels[rest], features=PEOPLE[rest], model=aware)
    assert found.verdict.startswith("The calibrator helps.")
    assert "and shows no fault after it: 'region = north'." in found.verdict
    [segment] = found.to_dict()["segments"]
    assert (segment["before"]["status"], segment["status"]) == ("miscalibrated", "calibrated")
    assert found.to_dict()["learned"][0]["segment"] == "region = north"
    assert "What the calibrator learned" in found._repr_html_()


def test_names_stay_text_in_the_page_and_its_figure(recwarn):
    features = {"<b>": np.where(NORTH, r"$\frac{ & $5 猫", "other")}
    page = cb.evaluate(RISKS, labels_with(NORTH), features=features)._repr_html_()
    assert "<b>" not in page
    [image] = re.findall('base64,([^"]*)" alt="Observed over expected', page)
    texts = ElementTree.fromstring(base64.b64decode(image)).itertext()
    assert r"<b> = $\frac{ & $5 猫" in map(str.strip, texts)
    assert not recwarn.list


@pytest.mark.parametrize("level", [0, -4])
def test_precision_and_recall_are_those_of_scikit_learn(level):
    risks, weights = expit(logit(RISKS) + level).round(3), 1 + RISKS
    labels = labels_with(level)
    table = cb.evaluate(risks, labels, sample_weight=weights).to_dict()["thresholds"]
    assert len(table) >= 6
    assert table[0]["recall"]["value"] > 0.9
    for each in table:
        flags = risks >= each["threshold"]
        assert each["rows"] == pytest.approx(weights @ flags)
        for name, score in (("precision", precision_score), ("recall", recall_score)):
            assert each[name]["value"] == pytest.approx(score(labels, flags, sample_weight=weights))


def test_extreme_scores_and_odd_columns_are_searched_without_warnings(recwarn):
    odd = {
        "empty": np.full(ROWS, np.nan),
        "infinite": np.where(OLD, np.inf, LOG_ODDS),
        "blank": [None] * ROWS,
        "region": PEOPLE.region,
    }
    for risks in (RISKS.round(), np.full(ROWS, 0.3), np.zeros(ROWS)):
        found = cb.evaluate(risks, labels_with(2 * NORTH), features=odd)
        assert "region = north" in " ".join(names(found))
    assert names(cb.evaluate(RISKS[:9], labels_with(0)[:9], features=PEOPLE[:9])) == []
    assert not recwarn.list


def test_a_named_segment_keeps_its_spelling():
    found = cb.evaluate(RISKS, labels_with(0), by={"market": np.where(NORTH, "NA", "EU")})
    assert names(found) == ["market = EU", "market = NA"]
