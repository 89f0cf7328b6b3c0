"""The fit of the feature tables: what it learns, what it ignores, and how it counts evidence."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit, log_softmax, softmax
from scipy.stats import multivariate_normal

import calibayes as cb
from calibayes.calibrators.features.columns import column_axes
from calibayes.calibrators.features.likelihood import Likelihood
from calibayes.calibrators.features.posterior import SCALES, log_evidence
from calibayes.calibrators.features.training import fit_tables
from calibayes.calibrators.methods import identity_model
from calibayes.data.dependence import with_sampling
from calibayes.data.features import checked_features
from calibayes.data.rows import Rows
from calibayes.model.feature_effects import ranked_effects


def draw(random, log_odds):
    return 1 * (random.random(np.shape(log_odds)) < expit(log_odds))


def fitted(scores, labels, features, **sampling):
    """Return the tables that correct the scores themselves."""
    rows = Rows.checked(scores, labels, kind="logits")
    rows = with_sampling(replace(rows, features=checked_features(features, len(rows))), **sampling)
    return fit_tables(identity_model(rows), rows)


def adjusted(tables, scores, features):
    """Return the log-odds of two classes, or the log-probabilities of more."""
    logits = scores if scores.ndim == 2 else np.column_stack([0 * scores, scores])
    features = checked_features(features, len(scores))
    new = tables(logits, [cut.cells(features) for cut in tables.cuts])
    return log_softmax(new, axis=1) if scores.ndim == 2 else new[:, 1] - new[:, 0]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_the_evidence_is_a_ratio_of_normal_densities():
    gradient, curvature = np.array([3.0, -7.0, 0.5]), np.array([4.0, 20.0, 1.0])
    densities = [
        multivariate_normal(cov=np.diag(1 / curvature + scale**2)).logpdf(gradient / curvature)
        for scale in SCALES
    ]
    found = log_evidence(gradient[None], curvature[None], is_slope=False)[:, 0]
    np.testing.assert_allclose(found, densities - densities[0], atol=1e-10)


def test_the_derivatives_are_those_of_a_regression_that_refits_the_bias_and_slope():
    random = np.random.default_rng(0)
    scores, cells = random.normal(size=50_000), random.integers(3, size=50_000)
    scores += cells
    rows = Rows.checked(scores, draw(random, scores + 0.2 * cells), kind="logits")
    found = Likelihood(rows, scores[:, None].copy(), rows.weights).derivatives(cells, 3, False)
    weights, overall = expit(scores) * expit(-scores), np.column_stack([scores * 0 + 1, scores])
    design = np.eye(3)[cells]
    design -= overall @ np.linalg.solve(overall.T * weights @ overall, overall.T * weights @ design)
    curvature, overlap = found.curvature[:, 0], found.overlap
    matrix = np.diag(curvature) - np.outer(curvature, curvature) / curvature.sum()
    np.testing.assert_allclose(matrix - overlap @ overlap.T, design.T * weights @ design, atol=2)
    np.testing.assert_allclose(found.gradient[:, 0], (rows.labels - expit(scores)) @ design, atol=1)


@pytest.mark.parametrize("count", [200, 3000])
def test_noise_gives_almost_no_correction(count):
    losses = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        scores = random.normal(size=count)
        features = {f"x{at}": random.normal(size=count) for at in range(6)}
        features |= {f"c{at}": random.integers(at, size=count).astype(str) for at in (2, 5, 60)}
        tables = fitted(scores, draw(random, scores), features)
        losses.append(0.1 * rms(adjusted(tables, scores, features) - scores) ** 2)
    assert max(losses) < 0.001


SHAPES = {
    "curve": lambda f, z: np.sin(2 * f["x"]),
    "step": lambda f, z: 1.5 * (f["x"] > 0.5),
    "missing": lambda f, z: 1.5 * np.isnan(f["holes"]),
    "slope": lambda f, z: 0.9 * z * (f["kind"] == "a"),
    "numeric pair": lambda f, z: np.tanh(f["x"]) * np.tanh(f["y"]) * 2,
    "mixed pair": lambda f, z: f["x"] * np.where(f["kind"] == "a", 0.8, -0.8),
    "triple": lambda f, z: 2.5 * ((f["kind"] == "a") & f["flag"] & (f["x"] > 0)) - 0.3,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_fit_recovers_an_effect(shape):
    random = np.random.default_rng(1)
    scores, x, y, holes = random.normal(size=(4, 6000))
    features = {"x": x, "y": y, "holes": np.where(holes > 0.5, np.nan, random.random(6000))}
    features |= {"kind": random.choice(["a", "b"], 6000), "flag": random.random(6000) < 0.5}
    effect = SHAPES[shape](features, scores)
    tables = fitted(scores, draw(random, scores + effect), features)
    assert rms(adjusted(tables, scores, features) - scores - effect) < 0.45 * effect.std()
    assert {at for term in tables.terms for at in term.cuts} == set(range(len(tables.cuts)))


@pytest.mark.parametrize("kind", [str, int])
def test_thousands_of_categories_are_learned_and_a_new_one_is_average(kind):
    random = np.random.default_rng(2)
    scores, codes = random.normal(size=40_000), random.integers(2000, size=40_000)
    effect, features = random.normal(size=2000)[codes], {"shop": codes.astype(kind)}
    tables = fitted(scores, draw(random, scores + effect), features)
    assert rms(adjusted(tables, scores, features) - scores - effect) < 0.55
    assert abs(adjusted(tables, np.zeros(1), {"shop": np.array([5000]).astype(kind)})) < 0.15


def test_a_rare_segment_with_a_huge_effect_converges():
    random = np.random.default_rng(3)
    scores, is_rare = random.normal(-5, 1, 20_000), random.random(20_000) < 0.01
    tables = fitted(scores, draw(random, scores + 5 * is_rare), {"rare": is_rare})
    change = adjusted(tables, scores, {"rare": is_rare}) - scores
    assert change[is_rare].mean() == pytest.approx(5, abs=0.4)
    assert change[~is_rare].mean() == pytest.approx(0, abs=0.25)


def test_frames_of_every_library_and_odd_columns_give_the_same_fit():
    random = np.random.default_rng(4)
    scores, days = random.normal(size=1500), random.integers(4, size=1500)
    flags, sizes = random.random(1500) < 0.5, random.lognormal(0, 50, 1500)
    labels = draw(random, scores + 1.5 * (days == 2) - 1.5 * flags)
    frame = pd.DataFrame({"flag": flags, "constant": 1.0, "empty": np.nan, "blank": None})
    frame["day"] = pd.Timestamp("2024-02-27") + pd.to_timedelta(days, "D")
    frame["size"] = np.where(days == 0, np.inf, sizes) * random.choice([-1, 1], 1500)
    frame["count"] = pd.array(random.choice([1, 2, None], 1500), "Int64")
    fits = [
        cb.FeatureAware(cb.PlattScaling()).fit(scores, labels, features=each)
        for each in (frame, pl.from_pandas(frame), pa.table(frame))
    ]
    assert {"day = 2024-02-29", "flag = true"} <= {each.segment for each in fits[0].effects_}
    assert not {"constant", "empty", "blank"} & set(fits[0].model_.input.feature_columns)
    first, *others = (each.predict_proba(scores, features=frame) for each in fits)
    np.testing.assert_allclose(others, [first, first])


def test_ranges_have_round_edges_and_a_common_value_leaves_room_for_the_others():
    random = np.random.default_rng(5)
    values = np.where(random.random(5000) < 0.9, 0, random.lognormal(7, 1, 5000))
    edges = column_axes("gain", values, 1000).smooth.cut.edges
    assert len(edges) >= 20
    assert all(float(f"{each:.4g}") == each for each in edges)


@pytest.mark.parametrize("change", ["bias", "slope"])
def test_a_segment_with_wrong_logits_of_many_classes_is_corrected(change):
    random = np.random.default_rng(6)
    true, features = random.normal(0, 1.5, (4000, 5)), {"site": random.choice(list("abcd"), 4000)}
    labels = (true + random.gumbel(size=true.shape)).argmax(axis=1)
    wrong = true + 1.5 * np.eye(5)[3] if change == "bias" else 2.5 * true
    scores = np.where(features["site"][:, None] == "b", wrong, true)
    tables = fitted(scores, labels, features)
    before, after = (
        np.vecdot(softmax(true, axis=1), log_softmax(true, axis=1) - each).mean()
        for each in (log_softmax(scores, axis=1), adjusted(tables, scores, features))
    )
    assert after < 0.2 * before
    first = ranked_effects(tables)[0]
    assert (first.segment, first.outcome) == ("site = b", "3" if change == "bias" else None)
    assert first.high < 1


def test_a_thousand_classes_need_only_a_few_copies_of_the_scores():
    random = np.random.default_rng(7)
    scores = random.normal(0, 3, (400, 1000))
    labels = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    features = {"x": random.random(400), "shop": random.integers(100, size=400).astype(str)}
    tracemalloc.start()
    tables = fitted(scores, labels, features)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25 * scores.nbytes
    assert rms(adjusted(tables, scores, features) - log_softmax(scores, axis=1)) < 0.1


def test_each_label_gets_its_own_correction():
    random = np.random.default_rng(8)
    scores, features = random.normal(size=(3000, 3)), {"ward": random.choice(["a", "b"], 3000)}
    labels = 1.0 * draw(random, scores + np.outer(features["ward"] == "a", [0, 1.5, 0]))
    labels[random.random(labels.shape) < 0.2] = np.nan
    aware = cb.FeatureAware(cb.MultiLabel()).fit(scores, labels, features=features)
    probs = aware.predict_proba(np.zeros((2, 3)), features={"ward": ["a", "b"]})
    np.testing.assert_allclose(probs, [[0.5, expit(1.5), 0.5], [0.5] * 3], atol=0.05)
    assert {each.outcome for each in aware.effects_} == {"1"}


def test_a_clearly_wrong_calibrator_is_corrected_overall():
    random = np.random.default_rng(9)
    scores, features = random.normal(size=3000), {"x": random.random(3000)}
    tables = fitted(scores, draw(random, scores - 1), features)
    assert rms(adjusted(tables, scores, features) - scores + 1) < 0.15


def test_counts_copies_and_the_scale_of_weights_do_not_add_evidence():
    random = np.random.default_rng(10)
    scores, features = random.normal(size=1500), {"kind": random.choice(["a", "b", "c"], 1500)}
    labels, weights = draw(random, scores + (features["kind"] == "a")), random.uniform(1, 3, 1500)
    plain = ranked_effects(fitted(scores, labels, features))[0]
    rows = np.repeat(np.arange(1500), 5)
    copied = ranked_effects(fitted(scores[rows], labels[rows], {"kind": features["kind"][rows]}))[0]
    assert copied.high / copied.low == pytest.approx(plain.high / plain.low, rel=0.04)
    light, heavy = (fitted(scores, labels, features, weights=x * weights) for x in (1, 1000))
    assert list(map(str, ranked_effects(light))) == list(map(str, ranked_effects(heavy)))


def test_weights_undo_a_sample_that_depends_on_the_label():
    random = np.random.default_rng(11)
    scores, kind = random.normal(-1, 1, 8000), random.choice(["a", "b"], 8000)
    labels = draw(random, scores)
    chances = np.where((labels == 0) & (kind == "a"), 0.22, 1)
    kept = random.random(8000) < chances
    given = scores[kept], labels[kept], {"kind": kind[kept]}
    assert max(each.factor for each in ranked_effects(fitted(*given))) > 1.8
    left = ranked_effects(fitted(*given, weights=1 / chances[kept]))
    assert all(0.87 < each.factor < 1.15 for each in left)


def test_features_of_a_patient_count_once_and_features_of_a_visit_count_each_time():
    random = np.random.default_rng(12)
    patients = np.repeat(np.arange(150), 20)
    features = {f"x{at}": random.normal(size=150)[patients] for at in range(4)}
    features |= {"town": random.integers(30, size=150)[patients].astype(str)}
    features |= {"night": random.random(3000) < 0.5}
    scores = random.normal(size=3000)
    labels = draw(random, scores + random.normal(0, 1.5, 150)[patients] + 0.7 * features["night"])
    effects = ranked_effects(tables := fitted(scores, labels, features, groups=patients))
    assert {each.segment for each in effects} == {"night = true", "night = false"}
    by_day = adjusted(tables, 0 * scores, features | {"night": np.zeros(3000, bool)})
    assert by_day.std() < 0.1


def test_a_file_that_is_sorted_by_a_feature_still_learns_it():
    random = np.random.default_rng(13)
    scores, subjects = random.normal(size=4000), np.repeat(np.arange(8), 500)
    effect, features = 0.5 * (-1.0) ** subjects, {"subject": subjects.astype(str)}
    labels = draw(random, scores + effect)
    assert with_sampling(Rows.checked(scores, labels, kind="logits")).sampling.unit == "blocks"
    assert rms(adjusted(fitted(scores, labels, features), scores, features) - scores - effect) < 0.2


def test_the_intervals_cover_the_true_effects():
    covered = []
    for seed in range(25):
        random = np.random.default_rng(seed)
        scores, regions = random.normal(size=3000), random.integers(8, size=3000)
        true = random.normal(0, 0.5, 8)
        tables = fitted(scores, draw(random, scores + true[regions]), {"r": regions.astype(str)})
        true -= np.average(true[regions], weights=expit(x := scores + true[regions]) * expit(-x))
        effects = [each for each in ranked_effects(tables) if not each.is_slope]
        covered += [x.low < np.exp(true[int(x.segment[-1])]) < x.high for x in effects]
    assert len(covered) > 80
    assert 0.89 < np.mean(covered) < 1


def test_effects_are_ranked_and_join_neighbouring_ranges():
    random = np.random.default_rng(14)
    scores, age = random.normal(-2, 1, 20_000), random.integers(20, 80, 20_000)
    region = random.choice(["north", "south", "east", "west"], 20_000)
    labels = draw(random, scores + 1.5 * (age >= 65) + 0.4 * (region == "north"))
    effects = ranked_effects(fitted(scores, labels, {"age": age, "region": region}))
    assert effects[0].segment.startswith("age >= 6")
    north = next(each for each in effects if each.segment == "region = north")
    assert north.low < np.exp(0.3) < north.high
    assert north.share == pytest.approx(0.25, abs=0.02)
    assert (
        str(replace(north, factor=1.3, low=1.1, high=1.5)) == "region = north: odds x1.3 [1.1, 1.5]"
    )


def test_a_strong_effect_of_one_feature_is_not_shared_with_its_pairs():
    for seed in range(5):
        random = np.random.default_rng(seed)
        scores, region = random.normal(size=1500), random.choice(list("abc"), 1500)
        features = {"region": region, "weight": random.normal(70, 10, 1500)}
        effects = ranked_effects(
            fitted(scores, draw(random, scores + 2 * (region == "a")), features)
        )
        assert {each.segment for each in effects} == {f"region = {each}" for each in "abc"}


@pytest.mark.parametrize("column", [[np.nan, 1], [np.inf, -np.inf, np.nan], [1e308, -1e308, 0]])
def test_a_column_of_extreme_numbers_gives_finite_tables(column):
    random = np.random.default_rng(15)
    scores, values = random.normal(size=1000), random.choice(column, 1000)
    tables = fitted(scores, draw(random, scores + 2 * np.isnan(values)), {"x": values})
    assert tables.is_valid(2)
    assert np.isnan(values).any() == any(
        x.segment == "x is missing" for x in ranked_effects(tables)
    )


def test_the_stated_odds_of_one_of_many_classes_are_those_that_the_model_applies():
    random = np.random.default_rng(1)
    logits, site = random.normal(0, 1.5, (6000, 3)), random.choice(["a", "b"], 6000)
    labels = (logits + np.outer(site == "a", [0, 2, 0]) + random.gumbel(size=(6000, 3))).argmax(1)
    aware = cb.FeatureAware(cb.VectorScaling()).fit(logits, labels, features={"site": site})
    stated = {x.segment: x.factor for x in aware.effects_ if x.outcome == "1" and not x.is_slope}
    assert stated["site = a"] / stated["site = b"] == pytest.approx(np.exp(2), rel=0.2)


def test_users_who_return_without_an_id_are_not_memorised():
    random = np.random.default_rng(0)
    log_odds, users = random.normal(-1, 1.3, 400), random.integers(400, size=2000)
    features = {"site": random.choice(list("abcdef"), 400), "age": random.integers(18, 90, 400)}
    scores, labels = log_odds[users] + random.normal(0, 0.05, 2000), draw(random, log_odds)[users]
    aware = cb.FeatureAware().fit(
        scores, labels, features={k: v[users] for k, v in features.items()}
    )
    new = random.normal(-1, 1.3, 400)
    change = aware.predict_proba(new, features=features) - aware.calibrator_.predict_proba(new)
    assert rms(change) < 0.04


def test_features_cannot_preserve_the_predictions():
    aware = cb.FeatureAware(cb.AnchoredBNN(preserve_predictions=True))
    with pytest.raises(ValueError, match="cannot be combined with preserve_predictions"):
        aware.fit([-1.0, 1.0, -2.0, 2.0], [0, 1, 0, 1], features={"site": list("aabb")})
