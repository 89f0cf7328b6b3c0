"""Prediction sets and auto-accept whose guarantees hold within segments."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone

import calibayes as cb
from calibayes.adapt import repairs
from calibayes.calibrators.methods import identity_model
from calibayes.data.dependence import with_sampling
from calibayes.data.features import checked_features
from calibayes.data.rows import Rows
from calibayes.decisions.checking import check_decisions
from calibayes.decisions.estimators import as_estimator
from calibayes.decisions.fitting import initial_policies, set_thresholds
from calibayes.decisions.segments import shared_confidence
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError

SLOPES = {"east": 1.0, "north": 1.0, "south": 0.4, "west": 1.0}
QUICK = {"calibrator": cb.TemperatureScaling(), "within": "region"}


def regional(count, seed, slopes=SLOPES):
    """Return log-odds, labels, regions and true risks. The scores say little in the south."""
    random = np.random.default_rng(seed)
    scores, cells = random.normal(0, 4, count), random.integers(len(slopes), size=count)
    risks = expit(scores * np.array(list(slopes.values()))[cells])
    regions = np.array(list(slopes))[cells]
    return scores, (random.random(count) < risks).astype(int), {"region": regions}, risks


def as_rows(scores, labels, features, *_):
    rows = Rows.checked(scores, labels, kind="logits")
    return replace(rows, features=checked_features(features, len(rows)))


def with_thresholds(rows, **asked):
    """Return a model that leaves the scores unchanged, with thresholds that the rows set."""
    policies = initial_policies(DecisionSettings(**asked), rows, 0)
    return set_thresholds(IDENTITY.with_policies(policies), rows, 0)


SCORES, LABELS, FEATURES, _ = regional(6000, 0)
NEW, NEW_LABELS, NEW_FEATURES, RISKS = regional(20_000, 1)
NEW_ROWS = as_rows(NEW, NEW_LABELS, NEW_FEATURES)
IDENTITY = identity_model(NEW_ROWS)
PROBS, TRUTH = NEW_ROWS.probabilities, np.column_stack([1 - RISKS, RISKS])
CELLS = np.unique(NEW_FEATURES["region"], return_inverse=True)[1]


def true_errors(model):
    """Return the true error rate of the accepted rows in each region."""
    accepted = model.decide(PROBS, NEW_ROWS.logits, CELLS)["accepted"]
    wrong = np.where(NEW > 0, 1 - RISKS, RISKS)
    return np.bincount(CELLS, accepted * wrong) / np.maximum(np.bincount(CELLS, accepted), 1)


@pytest.mark.parametrize("per_class", [False, True])
def test_sets_cover_each_segment_and_one_threshold_does_not(per_class):
    def coverage(seed, within):
        rows = as_rows(*regional(800, seed + 2))
        model = with_thresholds(rows, coverage=0.95, per_class=per_class, within=within)
        covered = model.decide(PROBS, NEW_ROWS.logits, CELLS)["in_set"] * TRUTH
        hits, totals = (np.eye(4)[CELLS].T @ each for each in (covered, TRUTH))
        return hits / totals if per_class else hits.sum(axis=1) / totals.sum(axis=1)

    found = np.array([coverage(seed, "region") for seed in range(100)])
    error = 3 * found.std(axis=0) / 10
    assert (np.abs(found.mean(axis=0) - 0.955) < 0.005 + error).all()
    assert np.mean([coverage(seed, None) for seed in range(10)], axis=0)[2].max() < 0.91


@pytest.mark.parametrize("copies", [1, 4])
def test_the_confidence_of_auto_accept_holds_for_all_segments_together(copies):
    def errors(seed, within):
        rows = as_rows(*regional(2400, seed + 2))
        if copies > 1:
            groups = np.repeat(np.arange(len(rows)), copies)
            rows = with_sampling(rows.take(groups), None, groups, None)
        return true_errors(with_thresholds(rows, max_error=0.08, confidence=0.8, within=within))

    found = np.array([errors(seed, "region") for seed in range(120 // copies)])
    assert np.mean((found > 0.08).any(axis=1)) <= 0.2
    assert np.mean(found[:, 0] > 0.04) > 0.5  # The thresholds are not merely too strict.
    assert errors(0, None)[2] > 0.12


def test_each_segment_gets_the_set_threshold_of_its_own_rows():
    random = np.random.default_rng(0)
    rows = as_rows(SCORES, LABELS, FEATURES)
    rows = with_sampling(rows, random.uniform(1, 3, 6000), np.arange(6000) // 2, np.arange(6000.0))
    [sets] = with_thresholds(rows, coverage=0.95, per_class=True, within="region").policies
    for name, part in zip(SLOPES, sets.parts, strict=True):
        own = rows.take(rows.features["region"] == name)
        [alone] = with_thresholds(own, coverage=0.95, per_class=True).policies
        np.testing.assert_array_equal(part.thresholds, alone.thresholds)


def test_only_segments_that_could_pass_share_the_significance_level():
    # At 5% errors, 59 rows prove one segment, 72 each prove two, and 80 each prove three.
    confidence, is_tested = shared_confidence(np.array([79, 3, 500, 79]), 0.05, 0.95)
    assert (confidence, is_tested.tolist()) == (0.975, [True, False, True, False])
    assert not shared_confidence(np.array([58, 0]), 0.05, 0.95)[1].any()


@pytest.mark.parametrize("kind", [cb.PredictionSets, cb.AutoAccept])
def test_a_small_or_unseen_segment_accepts_nothing_and_gets_every_class(kind):
    regions = np.where(np.arange(6000) % 600 == 0, "isle", FEATURES["region"])
    with pytest.warns(UserWarning, match="too few rows.*region = isle"):
        model = kind(**QUICK).fit(SCORES, LABELS, features={"region": regions})
    features = {"region": ["isle", "moon", None, "north"]}
    found = model.predict([30.0] * 4, features=features)
    assert (found if kind is cb.AutoAccept else ~found[:, 0]).tolist() == [0, 0, 0, 1]
    assert list(model.threshold_) == ["east", "isle", "north", "south", "west"]
    assert model.threshold_["isle"] == (np.inf if kind is cb.AutoAccept else 0)

    report = cb.evaluate([30.0, -2, 1, 3], [1, 0, 0, 1], model=model, features=features)
    [figures] = filter(None, report.to_dict()["decisions"].values())
    assert (
        figures["segments"]["isle"]["status"] == figures["segments"]["(unseen)"]["status"] == "kept"
    )
    assert "in none of the fitted segments" in " ".join(str(report).split())


def test_a_class_that_is_rare_in_a_segment_is_in_all_its_sets():
    labels = np.where(FEATURES["region"] == "west", 0, LABELS)
    with pytest.warns(UserWarning, match="classes have too few.*: 1 where region = west"):
        sets = cb.PredictionSets(per_class=True, **QUICK).fit(SCORES, labels, features=FEATURES)
    assert sets.predict([-30.0] * 2, features={"region": ["west", "east"]})[:, 1].tolist() == [1, 0]


def test_numeric_codes_are_segments_in_any_spelling():
    codes = np.where(np.arange(6000) % 50, 1.0 + (FEATURES["region"] == "south"), np.nan)
    with pytest.warns(UserWarning, match=r"region = \(missing\) get every class"):
        sets = cb.PredictionSets(**QUICK).fit(SCORES, LABELS, features={"region": codes})
    assert sets.threshold_["2"] < sets.threshold_["1"]
    for given in ([1, 2, None], ["1", "2.0", ""]):
        assert sets.columns([1.8] * 3, features={"region": given})["set_size"].tolist() == [1, 2, 2]


def test_forgetting_the_segments_is_an_error():
    model = with_thresholds(NEW_ROWS, coverage=0.9, max_error=0.1, within="region")
    assert (model.feature_columns, model.input.feature_columns) == (["region"], [])
    for each in model.policies:
        with pytest.raises(InputError, match="depend on the column 'region'"):
            model.with_policies([each]).decide(PROBS, NEW_ROWS.logits)
    with pytest.raises(InputError, match="needs the feature 'region'"):
        as_estimator(model).columns(NEW)
    with pytest.raises(InputError, match="needs the feature 'region'"):
        cb.evaluate(NEW, NEW_LABELS, model=as_estimator(model))
    np.testing.assert_allclose(as_estimator(model).predict_proba(NEW), PROBS)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (None, "no feature 'region'. Pass it with features="),
        ({"regoin": FEATURES["region"]}, "no feature 'region'.*regoin"),
        ({"region": SCORES}, "6,000 values in 6,000 rows"),
        ({"region": SCORES * np.nan}, "only missing values"),
    ],
)
def test_a_column_that_cannot_define_segments_is_refused(features, message):
    with pytest.raises(InputError, match=message):
        cb.AutoAccept(**QUICK).fit(SCORES, LABELS, features=features)


def test_within_needs_a_guarantee():
    with pytest.raises(InputError, match="within: this setting needs"):
        DecisionSettings(within="region").checked()


@pytest.mark.parametrize("calibrator", [cb.PlattScaling(), cb.FeatureAware(cb.PlattScaling())])
@pytest.mark.parametrize("estimator", [cb.PredictionSets(per_class=True), cb.AutoAccept(0.15)])
def test_copies_make_the_same_decisions(estimator, calibrator, tmp_path):
    model = clone(estimator).set_params(within="region", calibrator=calibrator)
    model.fit(SCORES, LABELS, features=pd.DataFrame(FEATURES)).save(tmp_path / "model")
    expected, loaded = model.predict(NEW, features=NEW_FEATURES), cb.load(tmp_path / "model")
    refitted = clone(loaded).fit(SCORES, LABELS, features=FEATURES)
    for each in (loaded, refitted, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.predict(NEW, features=NEW_FEATURES), expected)
    assert not check_decisions(model.model_, NEW_ROWS).is_broken


def test_a_file_with_a_missing_segment_is_refused(tmp_path):
    model = with_thresholds(NEW_ROWS, max_error=0.1, within="region")
    [gate] = model.policies
    model.with_policies([replace(gate, parts=gate.parts[1:])]).save(tmp_path / "model")
    with pytest.raises(InputError, match="decisions are not valid"):
        cb.load(tmp_path / "model")


def test_withdrawn_thresholds_are_renewed_within_the_same_segments():
    model = with_thresholds(NEW_ROWS, coverage=0.9, max_error=0.1, within="region")
    changed = as_estimator(model).calibrator_.adapt_priors(priors=[1, 2]).model_.check()
    found = changed.decide(PROBS, NEW_ROWS.logits, CELLS)
    assert (found["in_set"].all(), found["accepted"].any()) == (True, False)
    assert check_decisions(changed, NEW_ROWS).is_withdrawn
    renewed = set_thresholds(changed, NEW_ROWS.take(CELLS > 0), 0).check()
    accepted = renewed.decide(PROBS, NEW_ROWS.logits, CELLS)["accepted"]
    assert (np.bincount(CELLS, accepted) > 0).tolist() == [False, True, True, True]


def test_a_repair_contradicts_the_decisions_of_no_segment():
    model = with_thresholds(NEW_ROWS, coverage=0.95, max_error=0.05, within="region")
    repaired = repairs.repaired(model, np.array([[1, 1, 0.5, 3.0, 0]]))
    probs = repaired.predict(NEW_ROWS.logits)
    found, is_changed = repaired.decide(probs, NEW_ROWS.logits, CELLS), probs.argmax(1) != (NEW > 0)
    np.testing.assert_equal(found, model.decide(PROBS, NEW_ROWS.logits, CELLS))
    assert found["in_set"][np.arange(len(NEW)), probs.argmax(axis=1)].all()
    assert not (is_changed & found["accepted"]).any()


def test_evaluate_names_the_segment_that_breaks_a_promise(tmp_path):
    model = as_estimator(with_thresholds(NEW_ROWS, coverage=0.95, max_error=0.05, within="region"))
    scores, labels, features, _ = regional(6000, 5, SLOPES | {"west": 0.55})
    report = cb.evaluate(scores, labels, model=model, features=features)
    for figures in filter(None, report.to_dict()["decisions"].values()):
        assert (figures["status"], figures["within"]) == ("broken", "region")
        assert [x for x, each in figures["segments"].items() if each["status"] == "broken"] == [
            "west"
        ]
    assert "not met where region = west." in " ".join(str(report).split())


def test_the_segments_share_one_rate_of_false_alarms():
    slopes, asked = dict.fromkeys("abcdefghij", 0.6), {"coverage": 0.9, "within": "region"}
    alarms = [
        check_decisions(
            with_thresholds(as_rows(*regional(1000, seed, slopes)), **asked),
            as_rows(*regional(2000, 1000 + seed, slopes)),
        ).is_broken
        for seed in range(100)
    ]
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize(
    "names", ["sample_weight", "groups", "times", "sample_weight groups times"]
)
@pytest.mark.parametrize("estimator", [cb.PredictionSets(per_class=True), cb.AutoAccept(0.1)])
def test_weights_groups_and_times_work_with_segments_of_any_size(estimator, names):
    order = np.arange(6000)
    columns = {"sample_weight": 0.5 + order % 7, "groups": order // 3, "times": 1.0 * order}
    given = {name: columns[name] for name in names.split()}
    features = {"region": np.where(order == 7, "isle", FEATURES["region"])}
    with pytest.warns(UserWarning, match="region = isle"):
        model = clone(estimator).set_params(**QUICK).fit(SCORES, LABELS, features=features, **given)
    regions = np.where(order == 7, "isle", NEW_FEATURES["region"][:6000])
    rows = with_sampling(
        as_rows(NEW[:6000], NEW_LABELS[:6000], {"region": regions}), *map(given.get, columns)
    )
    found = check_decisions(model.model_, rows)
    assert not found.is_broken
    assert (found.sets or found.auto_accept).segments["isle"].status == "kept"
    assert found.sets.size.value < 1.5 if found.sets else found.auto_accept.accepted.value > 0.5
