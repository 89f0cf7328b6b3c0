"""Files of forecasts: their forms, their outcomes, and the class files that resemble them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from calibayes.data.forecasts import NORMAL, POINT, Forecasting
from calibayes.errors import InputError
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.io.requests import Reading
from calibayes.io.source import ScoreSource
from calibayes.io.usable_rows import UsableRows

RANDOM, ROWS = np.random.default_rng(0), 120
MEAN, STD = RANDOM.normal(0, 30, ROWS).round(4), RANDOM.uniform(1, 3, ROWS).round(4)
Y = (MEAN + STD * RANDOM.normal(size=ROWS)).round(4)
LOW, HIGH = (MEAN - 2 * STD).round(4), (MEAN + 2 * STD).round(4)
MEMBERS = (MEAN[:, None] + RANDOM.normal(size=(ROWS, 5))).round(4)
LOGITS = RANDOM.normal(0, 2, (ROWS, 3))
CLASS = (LOGITS + RANDOM.gumbel(size=LOGITS.shape)).argmax(axis=1)
RISK = expit(LOGITS[:, 0])
EVENT = 1 * (RANDOM.random(ROWS) < RISK)
GAUSSIAN, QUANTILES = {"mean": MEAN, "std": STD}, {"q05": LOW, "q50": MEAN, "q95": HIGH}


def named(names, values):
    return dict(zip(names.split(), values, strict=True))


@pytest.fixture
def save(tmp_path):
    def save(columns, name="a.csv"):
        path = tmp_path / name
        if path.suffix == ".npz":
            np.savez(path, **columns)
        elif path.suffix == ".jsonl":
            pd.DataFrame(columns).to_json(path, orient="records", lines=True)
        else:
            method = {".xlsx": "excel"}.get(path.suffix, path.suffix[1:])
            getattr(pd.DataFrame(columns), f"to_{method}")(path, index=False)
        return path

    return save


@pytest.fixture
def opened(save):
    def opened(table, like=None, name="a.csv", **options):
        return ScoreFile(save(table, name), ReadOptions(**options), like=like)

    return opened


@pytest.fixture
def fitted(opened):
    """Return the reference that a model would give after a fit on the columns."""

    def fitted(table, **options):
        rows = (file := opened(table | {"y": Y}, **options)).read()
        return rows.reference("the model")._replace(plan=file.plan.as_json())

    return fitted


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "xlsx", "npz"])
@pytest.mark.parametrize(
    ("columns", "task", "expected"),
    [
        (GAUSSIAN, NORMAL, [MEAN, STD]),
        ({"y_pred": MEAN}, POINT, [MEAN]),
        (
            {"0.025": LOW, "0.5": MEAN, "0.975": HIGH},
            Forecasting.of_levels([0.025, 0.5, 0.975]),
            [LOW, MEAN, HIGH],
        ),
        ({"members": MEMBERS.tolist()}, Forecasting.of_members(5), np.sort(MEMBERS).T),
    ],
)
def test_every_form_is_read_in_every_format(opened, suffix, columns, task, expected):
    rows = opened(columns | {"y": Y}, name=f"a.{suffix}").read()
    assert (rows.task, rows.classes.tolist()) == (task, list(task.columns))
    np.testing.assert_allclose(rows.scores.T, expected)
    np.testing.assert_allclose(rows.labels, Y)


@pytest.mark.parametrize("outcomes", [Y, Y.round()])
@pytest.mark.parametrize(
    ("names", "spread"),
    [
        ("mu sigma actual", STD),
        ("prediction uncertainty target", STD),
        ("y_pred y_std y_true", STD),
        ("yhat variance observed", STD**2),
        ("pred_mean pred_var label", STD**2),
        ("mean log_var outcome", np.log(STD**2)),
        ("mean ln_var outcome", np.log(STD**2)),
        ("Mean LogStd Truth", np.log(STD)),
    ],
)
def test_a_spread_becomes_a_standard_deviation(opened, names, spread, outcomes):
    rows = (file := opened(named(names, [MEAN, spread, outcomes]))).read()
    np.testing.assert_allclose(rows.scores.T, [MEAN, STD])
    assert rows.labels.tolist() == outcomes.tolist()
    assert ("square root" in file.notes()) == ("var" in names)


@pytest.mark.parametrize("outcomes", [Y, Y.round()])
@pytest.mark.parametrize(
    ("names", "lowest"),
    [
        ("q05 q50 q95", 0.05),
        ("q0.05 q0.5 q0.95", 0.05),
        ("q_5 q_50 q_95", 0.05),
        ("p10 p50 p90", 0.1),
        ("quantile_0.025 quantile_0.5 quantile_0.975", 0.025),
        ("q025 q50 q975", 0.025),
        ("q2.5 median q97.5", 0.025),
        ("5 50 95", 0.05),
        ("5% 50% 95%", 0.05),
        ("ETS-lo-80 ETS-median ETS-hi-80", 0.1),
        ("lower_90 median upper_90", 0.05),
        ("lower_5 median upper_95", 0.05),
        ("ci95_lower median ci95_upper", 0.025),
        ("lower_95_ci median upper_95_ci", 0.025),
        ("q025 q500 q975", 0.025),
        ("pred_10 pred_50 pred_90", 0.1),
    ],
)
def test_the_names_of_quantiles_give_their_levels(opened, names, lowest, outcomes):
    table = named(names, [LOW, MEAN, HIGH])
    rows = opened(dict(reversed(table.items())) | {"y": outcomes}).read()
    assert rows.task == Forecasting.of_levels([lowest, 0.5, 1 - lowest])
    np.testing.assert_allclose(rows.scores.T, [LOW, MEAN, HIGH])


def rising(names):
    return {name: MEAN + step * STD for step, name in enumerate(names.split())} | {"y": Y}


def test_round_percentages_need_no_symmetry(opened):
    rows = opened(rising("p50 p90 p99 p999")).read()
    assert rows.task == Forecasting.of_levels([0.5, 0.9, 0.99, 0.999])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("q25 q50 q75 q975", "do not clearly state levels"),
        ("q1 median q3", "do not clearly state levels"),
        ("q1 q5 q9", "do not clearly state levels"),
        ("q01 q05 q09 mean", "do not clearly state levels"),
        ("q025 q5 q975", "do not clearly state levels"),
        ("q25 q50 q75 q100", "do not clearly state levels"),
        ("pred_1 pred_7 pred_14 pred_28 pred_56", "No columns hold forecasts"),
        ("forecast_30 forecast_60 forecast_90", "No columns hold forecasts"),
        ("pred_7 pred_42 pred_99", "No columns hold forecasts"),
        ("pred_0 pred_1 pred_2", "No columns hold forecasts.*member_1"),
        ("loc scale", "No columns hold forecasts.*mean and std"),
        ("q05 q5O q95", "'q5O' is among the quantiles"),
        ("q05 q50 q9S", "'q9S' is among the quantiles"),
        ("q05 qq50 q95", "'qq50' is among the quantiles"),
        ("pred se", "spread may be in 'se'.*standard error of the mean"),
        ("mu scale", "spread may be in 'scale'"),
        ("mean aleatoric_std epistemic_std", "spread may be in 'aleatoric_std'"),
        ("y_pred deviation", "spread may be in 'deviation'"),
        ("mean pred_0 pred_1", "spread may be in 'pred_0'"),
        ("mean mean_se obs_ci_lower obs_ci_upper", "do not state the interval's coverage"),
        ("fit lwr upr", "do not state the interval's coverage"),
        ("lower_5 pred upper_5", "do not state the interval's coverage"),
    ],
)
def test_unclear_names_are_refused_with_a_remedy_that_works(opened, names, message):
    with pytest.raises(InputError, match=f"{message}.*read.columns"):
        opened(rising(names))
    assert opened(rising(names), columns=names.split()[:1]).read().task == POINT


def test_numbered_columns_that_are_no_quantiles(opened):
    items = named("q3 q12 q57", np.random.default_rng(1).integers(1, 6, (3, ROWS)))
    assert opened(items | {"prediction": MEAN, "y": Y}).plan.scores == ["prediction"]
    seeds = named("pred_7 pred_42 pred_99", MEMBERS.T[:3]) | {"y": Y}
    assert opened(seeds, columns=["pred_*"]).read().task == Forecasting.of_members(3)
    with pytest.raises(InputError, match="do not clearly state levels"):
        opened(rising("q1 q5 q9"), columns=["q*"])


def test_a_model_of_point_predictions_ignores_a_standard_error(opened, fitted):
    like = fitted({"pred": MEAN, "se": STD}, columns=["pred"])
    assert opened({"pred": MEAN, "se": STD, "y": Y}, like).read().task == POINT


@pytest.mark.parametrize("counter", [2 * np.arange(ROWS), np.argsort(Y)])
def test_a_row_counter_is_no_outcome(opened, counter):
    with pytest.raises(InputError, match="label_column"):
        opened({"obs": counter} | GAUSSIAN | {"price": Y}).read()
    assert opened({"obs": counter} | GAUSSIAN | {"y": Y}).plan.labels == ["y"]
    assert opened({"obs": Y.round()} | GAUSSIAN).plan.labels == ["obs"]


def test_arrays_of_quantiles_follow_their_levels(save):
    arrays = {"quantiles": np.c_[HIGH, LOW], "levels": [0.9, 0.1], "y": Y, "by_site": CLASS}
    days = (np.datetime64("2024-01-01") + np.arange(ROWS)).astype(str)
    rows = (file := ScoreFile(save(arrays | {"date": days}, "a.npz"), by=["site"])).read()
    assert (rows.task, file.plan.time_column) == (Forecasting.of_levels([0.1, 0.9]), "date")
    np.testing.assert_allclose(rows.scores.T, [LOW, HIGH])
    assert list(rows.segments) == ["site"]
    with pytest.raises(InputError, match="must hold numbers in the shapes"):
        ScoreFile(save(arrays | {"levels": [0.1, 0.5, 0.9]}, "a.npz"))
    with pytest.raises(InputError, match="'mean' has 120 rows, but 'std' has 119"):
        ScoreFile(save({"mean": MEAN, "std": STD[1:], "y": Y}, "a.npz"))


def test_small_counts_and_markers_are_outcomes(opened):
    counts = RANDOM.poisson(2, ROWS)
    draws = {f"sample_{x}": RANDOM.poisson(2, ROWS) for x in range(30)}
    assert opened(draws | {"y": counts}).read().task == Forecasting.of_members(30)
    assert opened({"prediction": STD, "y": counts}).read().task == POINT
    outcomes = np.r_[-100, -1, Y[2:].round()]
    assert opened(GAUSSIAN | {"label": outcomes}).read().labels.tolist() == outcomes.tolist()


def test_outcomes_may_be_in_another_file_or_have_another_name(save, opened):
    ids = np.arange(ROWS)
    labels = save({"id": ids[::-1], "sales": Y[::-1]}, "labels.csv")
    rows = ScoreFile(save({"id": ids} | GAUSSIAN), labels=labels).read()
    assert rows.labels.tolist() == Y.tolist()
    file = opened(
        {"loc": MEAN, "scale": STD, "weight": Y}, columns=["loc", "scale"], label_column="weight"
    )
    like = file.read().reference("the model")._replace(plan=file.plan.as_json())
    rows = opened({"weight": Y, "scale": STD, "loc": MEAN}, like).read()
    assert (rows.scores.T.tolist(), rows.labels.tolist()) == ([[*MEAN], [*STD]], Y.tolist())


def test_other_columns_do_not_hide_forecasts(opened):
    others = {"category": np.array(list("abcde"))[np.arange(ROWS) % 5], "score": RISK, "x1": LOW}
    assert opened(GAUSSIAN | others | {"y": Y}).read().task == NORMAL
    assert opened(QUANTILES | {"mean": MEAN, "y": Y}).read().task.form == "quantiles"


@pytest.mark.parametrize(
    ("table", "task"),
    [
        (named("p0 p1 p2", softmax(LOGITS, axis=1).T) | {"y": CLASS}, "classes"),
        (named("p10 p50 p90", softmax(LOGITS, axis=1).T) | {"y": 10 + 40 * CLASS}, "classes"),
        (named("5 50 95", LOGITS.T) | {"label": 5 + 45 * CLASS}, "classes"),
        (named("ens_0 ens_1 ens_2", LOGITS.T) | {"label": CLASS}, "classes"),
        (named("logit_0 logit_1 logit_2", LOGITS.T) | GAUSSIAN | {"label": CLASS}, "classes"),
        ({"score": RISK, "label": EVENT, "y": Y} | GAUSSIAN, "classes"),
        ({"prediction": LOGITS[:, 0], "y": EVENT}, "classes"),
        ({"pred": LOGITS[:, 0], "label": np.where(STD < 1.6, -100, EVENT)}, "classes"),
        (
            named("ens_0 ens_1 ens_2", LOGITS.T) | {"label": np.where(STD < 1.6, -100, CLASS)},
            "classes",
        ),
        (
            {"y": CLASS, "prediction": LOGITS.argmax(1), "uncertainty": -LOGITS.max(1) + 9},
            "confidence",
        ),
    ],
)
def test_class_files_keep_their_meaning(opened, table, task):
    assert opened(table).read().task.name.startswith(task)


def test_a_wrong_label_does_not_turn_classes_into_forecasts(opened):
    for wrong in (7, 0.5):
        table = named("logit_0 logit_1 logit_2", LOGITS.T) | {"label": np.r_[wrong, CLASS[1:]]}
        with pytest.raises(InputError, match="line 2, column 'label'"):
            opened(table | GAUSSIAN).read()


@pytest.mark.parametrize("labels", [EVENT, EVENT + 1, np.where(STD < 1.6, 255, EVENT)])
@pytest.mark.parametrize("scores", [RISK, LOGITS[:, 0]])
def test_class_scores_of_members_are_no_forecasts(opened, scores, labels):
    members = {f"member_{x}": scores * (1 - x / 100) for x in range(5)}
    assert not opened(members | {"label": labels}).task.is_forecast


@pytest.mark.parametrize(
    "table",
    [
        {"prediction": MEAN.round(), "actual": Y.round()},
        {"forecast": RISK, "actual": np.random.default_rng(1).poisson(RISK)},
    ],
)
def test_an_error_about_classes_mentions_forecasts(opened, table):
    with pytest.raises(InputError, match=r"If 'actual' holds .* set `read.scores: forecast`"):
        opened(table).read()
    assert opened(table, scores="forecast").read().task == POINT


def test_the_user_settles_what_is_ambiguous(opened):
    assert opened({"prediction": RISK, "y": EVENT}, scores="forecast").read().task == POINT
    table = GAUSSIAN | QUANTILES | {"y": Y}
    with pytest.raises(InputError, match=r"could be in 'q05'.*or in 'mean', 'std'.*read.columns"):
        opened(table)
    assert opened(table, columns=["q*"]).read().task.form == "quantiles"
    assert opened(table, columns=["std", "mean"]).read().scores[:, 1].tolist() == STD.tolist()


def with_cell(values, cell):
    return [*values[:3], cell, *values[4:]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (GAUSSIAN | {"std": with_cell(STD, -1)}, "negative, but line 5, column 'std', has -1"),
        ({"mean": MEAN, "var": with_cell(STD, -4)}, "negative, but line 5, column 'var', has -4"),
        (
            GAUSSIAN | {"mean": with_cell(MEAN, None)},
            "A forecast .* line 5, column 'mean', is empty",
        ),
        (QUANTILES | {"q50": with_cell(MEAN, "high")}, "line 5, column 'q50', has 'high'"),
        (QUANTILES | {"q95": with_cell(HIGH, np.inf)}, "finite number, but line 5, column 'q95'"),
        (GAUSSIAN | {"y": with_cell(Y, None)}, "An outcome .* line 5, column 'y', is empty"),
        (GAUSSIAN | {"y": with_cell(Y, "1,250")}, "thousands or decimals, but line 5"),
        (GAUSSIAN | {"std": [f"${x}" for x in STD]}, "a number, but line 2, column 'std'"),
        (
            named("mean y", [np.r_[x[1:], x[1:].sum()] for x in (MEAN, Y)]),
            "line 121, holds the totals",
        ),
        ({"q05": HIGH, "q95": LOW}, "at 0.05 exceeds the one at 0.95"),
        ({"q05": MEAN, "q50": LOW, "q95": HIGH}, "at 0.05 exceeds the one at 0.5"),
        ({"mean": MEAN, "SD": [0, 1] * 60}, "holds only 0 and 1"),
        ({"yhat": MEAN, "yhat_lower": LOW, "yhat_upper": HIGH}, "rename them to lower_90"),
        ({"quantile_level": [0.1, 0.9] * 60, "predicted": MEAN}, "Pivot the table"),
        ({"output_type_id": [0.1, 0.9] * 60, "value": MEAN}, "Pivot the table"),
        ({"sample_id": [1, 2] * 60, "predicted": MEAN, "y": Y[::2].repeat(2)}, "Pivot the table"),
        ({"quantiles": np.sort(MEMBERS).tolist()}, "needs an array of their levels"),
        (GAUSSIAN | {"actual": Y}, "could each hold the outcomes"),
    ],
)
def test_bad_forecasts_are_refused_with_the_cause(opened, table, message):
    with pytest.raises(InputError, match=message):
        opened({"y": Y} | table).read()


def test_clear_thousands_separators_are_read(opened):
    table = {
        "q05": LOW,
        "q95": [f"{x + 2000:,.4f}" for x in HIGH],
        "y": [f"{x + 2000:,.4f}" for x in Y],
    }
    rows = opened(table).read()
    np.testing.assert_allclose(np.c_[rows.scores[:, 1], rows.labels], np.c_[HIGH, Y] + 2000)


def test_bare_arrays_are_point_predictions_on_request(tmp_path):
    np.save(scores := tmp_path / "a.npy", MEAN), np.save(labels := tmp_path / "y.npy", Y)
    rows = (file := ScoreFile(scores, ReadOptions(scores="forecast"), labels=labels)).read()
    assert (rows.task, rows.labels.tolist()) == (POINT, Y.tolist())
    like = rows.reference("the model")._replace(plan=file.plan.as_json())
    assert next(ScoreFile(scores, like=like).stream()[1]).scores[:, 0].tolist() == MEAN.tolist()


def test_a_first_row_of_scores_is_no_header_of_levels(write):
    file = ScoreFile(write("0.1,0.5,0.9,cat\n2.1,0.4,0.3,dog\n0.2,0.1,1.5,cat\n"))
    assert not file.table.named


@pytest.mark.parametrize("separator", [".", " "])
def test_thousands_beside_decimal_commas_do_not_hide_the_semicolons(separator, tmp_path):
    lines = [f"1_47{x},8;1_53{x},7;1_59{x},6;1_56{x},2".replace("_", separator) for x in range(9)]
    (path := tmp_path / "sales.csv").write_text("\n".join(["q05;q50;q95;actual", *lines, ""]))
    rows = ScoreFile(path).read()
    assert (rows.scores[1].tolist(), rows.labels[1]) == ([1471.8, 1531.7, 1591.6], 1561.2)


def test_a_marker_or_a_constant_goal_is_not_an_outcome(opened):
    with pytest.raises(InputError, match=r"line 5.*marker|marker.*line 5"):
        opened(QUANTILES | {"y": with_cell(Y, -9999)}).read()
    with pytest.raises(InputError, match="'target' is constant"):
        opened(QUANTILES | {"target": [60.5] * 120, "sales": Y}).read()


def test_crossing_quantiles_are_sorted_and_counted(opened):
    rows = (file := opened(QUANTILES | {"q50": with_cell(MEAN, 999), "y": Y})).read()
    assert rows.scores[3].tolist() == [LOW[3], HIGH[3], 999]
    assert "Sorted the quantiles that cross, in 1 row(s)." in file.notes()


def test_a_later_file_must_have_the_fitted_form(opened, fitted):
    rows = opened({"var": STD**2, "mu": MEAN, "y": Y}, fitted(GAUSSIAN)).read()
    np.testing.assert_allclose(rows.scores.T, [MEAN, STD])
    rows = opened(GAUSSIAN | {"y": Y}, fitted({"mean": MEAN, "var": STD**2})).read()
    np.testing.assert_allclose(rows.scores.T, [MEAN, STD])
    members = named("m_ens1 m_ens2 m_ens3 m_ens4 m_ens5", MEMBERS.T)
    for first, second in [
        (QUANTILES, GAUSSIAN),
        (QUANTILES, {"q10": LOW, "q50": MEAN, "q90": HIGH}),
        (GAUSSIAN, {"mean": MEAN}),
        (dict(list(members.items())[:4]), members),
        ({"members": MEMBERS.tolist()}, {"members": MEMBERS[:, 1:].tolist()}),
    ]:
        with pytest.raises(InputError, match=r"hold .*, but the model has"):
            opened(second, fitted(first))


def test_a_header_of_levels_is_no_row(opened, fitted):
    batches = opened(named("0.05 0.5 0.95", QUANTILES.values()), fitted(QUANTILES)).stream()[1]
    assert next(batches).scores[:, 0].tolist() == LOW.tolist()
    batches = opened({"q05": [1, 10], "q50": [2, 50], "q95": [3, 90]}, fitted(QUANTILES)).stream()[
        1
    ]
    assert next(batches).scores.tolist() == [[1, 2, 3], [10, 50, 90]]


@pytest.mark.parametrize(
    "table", [GAUSSIAN, QUANTILES, {"yhat": MEAN}, {"members": MEMBERS.tolist()}]
)
def test_a_request_is_read_like_the_fit(fitted, opened, table):
    like, expected = fitted(table), opened(table | {"y": Y}).read().scores
    for each in (like, like._replace(plan=None)):
        assert Reading().logits(dict(reversed(table.items())), each).tolist() == expected.tolist()
        assert Reading().logits(Reading().example(each), each).shape == (1, len(like.classes))


def test_a_batch_keeps_its_valid_rows_and_waits_for_outcomes(save, fitted):
    like, ids = fitted(GAUSSIAN), list("abcdefg")

    def read(**table):
        return UsableRows(save({"id": ids} | table), ReadOptions(), like, None)

    outcomes = [-100, -1, None, 2.5, "soon", 1, 2]
    found = read(mean=[1, 2, 3, 4, 5, 6, "x"], std=[1, 1, 1, 1, 1, -1, 1], y=outcomes)
    np.testing.assert_array_equal(found.batch.labels, [-100, -1, np.nan, 2.5])
    assert found.batch.logits.tolist() == [[1, 1], [2, 1], [3, 1], [4, 1]]
    assert sorted(each.cells["id"] for each in found.rejected) == list("efg")
    assert np.isnan(read(mean=MEAN[:7], var=STD[:7]).batch.labels).all()
    assert np.isnan(read(mean=MEAN[:7], std=STD[:7], y=[None] * 7).batch.labels).all()
    late = read(actual=Y[:7]).batch
    assert (late.logits, late.labels.tolist()) == (None, Y[:7].tolist())
    with pytest.raises(InputError, match="hold a point prediction, but the model has a mean"):
        read(mean=MEAN[:7], y=Y[:7])


def test_a_data_set_has_one_file_of_forecasts_for_each_split(save, tmp_path):
    table = pd.DataFrame(QUANTILES | {"y": Y})
    save(table[:60], "a.csv"), save(table[60:], "b.csv")
    splits = ScoreSource(scores={"validation": "a.csv", "test": "b.csv"}).load(tmp_path).splits
    assert splits["test"].labels.tolist() == Y[60:].tolist()
    with pytest.raises(InputError, match="one file for each split"):
        ScoreSource(scores={"validation": ["a.csv"] * 2, "test": ["b.csv"] * 2}).load(tmp_path)
