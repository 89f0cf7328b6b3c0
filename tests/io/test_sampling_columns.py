"""Weights, groups and times in score files: the columns that are used, and how they are parsed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from calibayes.data.rows import Reference
from calibayes.io.ambiguity import check_apart
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.io.requests import Reading
from calibayes.io.shared_groups import GroupedRows, separate_groups

N = 400
WEIGHTS = np.random.default_rng(1).uniform(1, 5, N).round(2)
PATIENTS = np.random.default_rng(2).permutation(N) // 5
TIMES = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(N) * 125, "min")


def scored(groups=None, seed=0, **columns):
    """Return calibrated rows, of which those in one group share their outcome's random number."""
    random, groups = np.random.default_rng(seed), np.arange(N) if groups is None else groups
    probs = expit(random.normal(size=groups.max() + 1)[groups] + random.normal(0, 0.1, len(groups)))
    labels = random.random(groups.max() + 1)[groups] < probs
    return pd.DataFrame({"prob": probs, "label": labels.astype(int), **columns})


@pytest.fixture
def opened(tmp_path):
    def save(frame, name, **style):
        path = tmp_path / name
        if path.suffix == ".npz":
            np.savez(path, **{key: np.asarray(values) for key, values in frame.items()})
        elif path.suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
        else:
            write = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
            write[path.suffix](path, index=False, **style)
        return path

    def open_file(frame, name="s.csv", labels=None, like=None, by=(), style=None, **options):
        labels = None if labels is None else save(labels, "labels.csv")
        path = save(frame, name, **style or {})
        return ScoreFile(path, ReadOptions(**options), labels=labels, like=like, by=by)

    return open_file


def same_groups(sampling, groups):
    return pd.factorize(sampling.units)[0].tolist() == pd.factorize(groups)[0].tolist()


def reference(file):
    rows = file.read()
    return Reference("the model", rows.classes, rows.kind, plan=file.plan.as_json())


@pytest.mark.parametrize("name", ["s.csv", "s.parquet", "s.jsonl", "s.xlsx", "s.npz"])
def test_the_three_columns_are_inferred_in_every_format(opened, name):
    file = opened(scored(PATIENTS, sample_weight=WEIGHTS, PatientID=PATIENTS, date=TIMES), name)
    sampling = file.read().sampling
    np.testing.assert_allclose(sampling.weights, WEIGHTS)
    np.testing.assert_array_equal(sampling.times, TIMES)
    assert same_groups(sampling, PATIENTS)
    assert "Read 'PatientID' as the groups" in file.notes()
    plan = file.plan
    assert (plan.weight_column, plan.group_column) == ("sample_weight", "PatientID")


@pytest.mark.parametrize("task", ["classes", "confidence", "multi-label"])
def test_named_columns_are_no_scores_in_any_task(opened, task):
    random = np.random.default_rng(0)
    probs, labels = softmax(random.normal(size=(N, 3)), axis=1), random.integers(3, size=N)
    frame = {
        "classes": pd.DataFrame(probs, columns=list("abc")).assign(
            label=np.r_[list("abc")][labels]
        ),
        "confidence": pd.DataFrame(
            {"predicted": probs.argmax(axis=1), "confidence": probs.max(axis=1), "label": labels}
        ),
        "multi-label": pd.DataFrame(
            {"prob_a": probs[:, 0], "prob_b": probs[:, 1], "a": labels % 2, "b": labels > 0}
        ),
    }[task].assign(w=WEIGHTS, g=PATIENTS, t=np.arange(N) / 2)
    rows = opened(frame, weight_column="w", group_column="g", time_column="t").read_any()
    assert rows.task.name == task
    np.testing.assert_allclose(rows.weights, WEIGHTS)
    np.testing.assert_allclose(rows.sampling.times, frame["t"])
    assert same_groups(rows.sampling, PATIENTS)


def test_none_switches_each_column_off_and_a_wrong_name_is_refused(opened):
    frame = scored(sample_weight=WEIGHTS, patient_id=PATIENTS, date=TIMES)
    file = opened(frame, weight_column="none", group_column="None", time_column="none")
    assert file.read().sampling.is_plain
    assert file.read().sampling.times is None
    with pytest.raises(ValueError, match=r"read.group_column.*no column 'patientid'.*patient_id"):
        opened(frame, group_column="patientid").read()


@pytest.mark.parametrize(
    "name", ["sample_weights", "Sample Weight", "surveyWeight", "sampling_weight"]
)
def test_evident_weights_are_used_even_with_decimal_commas(opened, name):
    file = opened(
        scored(**{name: WEIGHTS}, weight=WEIGHTS + 70), style={"sep": ";", "decimal": ","}
    )
    np.testing.assert_allclose(file.read().weights, WEIGHTS)


def test_a_column_called_weight_is_ambiguous_until_the_user_or_the_fit_has_said(opened):
    frame = scored(weight=WEIGHTS)
    with pytest.raises(
        ValueError, match=r"weight_column: weight.*body weight.*weight_column: none"
    ):
        opened(frame).read()
    for answer, expected in (("weight", WEIGHTS), ("none", 1)):
        like = reference(opened(frame, weight_column=answer))
        np.testing.assert_allclose(opened(frame, like=like).read().weights, expected)


def test_classes_may_be_called_weight_time_and_group(opened):
    classes = np.array(["weight", "time", "group"])
    probs = softmax(np.random.default_rng(0).normal(size=(N, 3)), axis=1)
    frame, labels = pd.DataFrame(probs, columns=classes), classes[probs.argmax(axis=1)]
    np.testing.assert_allclose(opened(frame.assign(label=labels)).read().scores, probs)
    apart = opened(frame, labels=pd.DataFrame({"label": labels}))
    np.testing.assert_allclose(apart.read().scores, probs)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("w", "-1", "not negative, but line 9, column 'w'"),
        ("w", "heavy", "A weight must be a number, but line 9"),
        ("w", "", "A weight .* line 9, column 'w', is empty"),
        ("g", "", "A group cannot be missing, but line 9"),
        ("t", "soon", "line 9, column 't', has 'soon'"),
    ],
)
def test_a_bad_cell_is_reported_with_its_line(opened, column, cell, message):
    frame = scored(w=WEIGHTS, g=PATIENTS, t=TIMES).astype(str)
    frame.loc[7, column] = cell
    with pytest.raises(ValueError, match=message):
        opened(frame, weight_column="w", group_column="g", time_column="t").read()


def test_rows_of_weight_0_leave_with_their_segments(opened):
    weights = WEIGHTS * (np.arange(N) % 4 > 0)
    rows = opened(scored(sample_weight=weights, site=np.arange(N) % 4), by=["site"]).read()
    assert len(rows) == 300
    assert set(rows.segments["site"]) == {"1", "2", "3"}


@pytest.mark.parametrize("column", ["patient_id", "PatientID"])
def test_a_label_file_may_hold_one_outcome_and_one_weight_for_each_patient(opened, column):
    people = scored()[:80].assign(**{column: np.arange(80)}, sample_weight=WEIGHTS[:80])
    visits = pd.DataFrame({column: PATIENTS, "prob": people["prob"].to_numpy()[PATIENTS]})
    labels = people.drop(columns="prob").rename(columns={"label": "relapse"})[::-1]
    rows = opened(visits, labels=labels).read()
    np.testing.assert_array_equal(rows.labels, people["label"][PATIENTS])
    np.testing.assert_allclose(rows.weights, WEIGHTS[PATIENTS])
    assert same_groups(rows.sampling, PATIENTS)


def table_of_counts(seed=0, name="count"):
    probs = np.arange(1, 20) / 20
    events = np.random.default_rng(seed).binomial(500, probs)
    labels, counts = np.repeat(["stay", "churn"], 19), np.r_[500 - events, events]
    return pd.DataFrame({"prob": np.tile(probs, 2), "label": labels, name: counts})


@pytest.mark.parametrize("name", ["count", "n", "Freq"])
def test_the_counts_of_a_table_are_used_by_the_reader_s_own_checks_too(opened, name):
    file = opened(table_of_counts(name=name))
    rows = file.read()
    assert (rows.sampling.is_independent, rows.sampling.total) == (True, 9500)
    assert rows.classes.tolist() == ["stay", "churn"]
    assert "Warning" not in file.notes()


def test_a_count_is_a_feature_of_single_rows_and_is_ambiguous_in_an_incomplete_table(opened):
    file = opened(scored(count=PATIENTS))
    assert file.read().sampling.is_plain
    assert "If 'count' counts rows instead" in file.notes()
    stacked = pd.concat([table_of_counts(seed).assign(region=f"r{seed}") for seed in range(3)])
    assert opened(stacked).read().sampling.total == 3 * 9500
    with pytest.raises(ValueError, match="'count' is ambiguous"):
        opened(stacked[1:], classes=["stay", "churn"]).read()


def test_the_id_under_which_rows_are_most_dependent_is_the_group(opened):
    others = {"id": np.arange(N), "user_id": np.arange(N) % 50, "fold_id": PATIENTS % 5}
    file = opened(scored(PATIENTS, **others, model_id=7, question_id=PATIENTS))
    assert same_groups(file.read().sampling, PATIENTS)
    assert file.plan.group_column == "question_id"


def test_ids_that_say_nothing_about_dependence_are_not_groups(opened):
    used = 0
    for seed in range(20):
        frame = scored(seed=seed, index=np.arange(N) % 200, fold_id=np.arange(N) % 5, model_id=1)
        frame = frame.assign(species_id=frame["label"] + 7, group=frame["prob"] > frame["label"])
        used += opened(frame).read().sampling.unit == "groups"
    assert used <= 1


def test_few_groups_are_used_if_they_differ_unless_they_are_judged_apart(opened):
    frame = scored(sites := PATIENTS % 12, site_id=sites)
    assert same_groups(opened(frame).read().sampling, sites)
    assert opened(frame, by=["site_id"]).read().sampling.unit != "groups"


def test_a_row_without_an_inferred_id_is_its_own_group(opened):
    ids = np.where(PATIENTS < 10, np.nan, PATIENTS)
    for name in ("s.csv", "s.parquet"):
        assert opened(scored(PATIENTS, user_id=ids), name).read().sampling.units.max() + 1 == 120


@pytest.mark.parametrize(
    "written",
    [
        *map(TIMES.strftime, ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%d.%m.%Y, %H:%M"]),
        *map(TIMES.strftime, ["%Y/%m/%d %H:%M", "%b %d, %Y %H:%M", "%Y-%m-%d %H:%M:%S UTC"]),
        TIMES.tz_localize("UTC").tz_convert("Europe/Paris").astype(str),
        [f"{x.month}/{x.day}/{x.year} {x.hour}:{x.minute:02}" for x in TIMES],
        TIMES.as_unit("s").astype(int),
        TIMES.as_unit("ms").astype(int),
        (TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1),
    ],
)
def test_dates_are_the_same_however_they_are_written(opened, written):
    np.testing.assert_array_equal(opened(scored(created_at=written)).read().sampling.times, TIMES)


def test_an_ambiguous_date_is_refused_if_it_was_named_and_otherwise_ignored(opened):
    frame = scored(date=[f"{1 + row % 12:02}/02/2024" for row in range(N)])
    with pytest.raises(ValueError, match=r"day or the month is first, but line 2.*01/02/2024"):
        opened(frame, time_column="date").read()
    file = opened(frame)
    assert file.read().sampling.times is None
    assert "'date' is not used as the time" in file.notes()


def test_birth_dates_durations_and_constant_dates_are_not_times(opened):
    frame = scored(birth_date=TIMES, time=WEIGHTS, response_time=PATIENTS, date="2024-03-31")
    assert opened(frame).read().sampling.times is None


@pytest.mark.parametrize("has_plan", [True, False])
def test_these_columns_are_never_scores_of_new_rows(opened, has_plan):
    logits = np.random.default_rng(0).normal(size=(N, 2))
    frame = pd.DataFrame(logits, columns=["u", "v"]).assign(label=logits.argmax(axis=1))
    like = reference(opened(frame))
    like = like if has_plan else like._replace(plan=None)
    extra = {"sample_weight": WEIGHTS, "weight": WEIGHTS, "timestamp": WEIGHTS, "patient": PATIENTS}
    new = frame.drop(columns="label").assign(**extra)
    [batch] = opened(new, like=like).stream()[1]
    np.testing.assert_allclose(batch.scores, logits)
    assert batch.others.schema.names == list(extra)
    np.testing.assert_allclose(Reading().logits(new.to_dict("list"), like), logits)


def test_duplicated_rows_of_a_useless_model_do_not_go_against_the_labels(opened):
    for seed in range(20):
        frame = scored(seed=seed)[:60].assign(label=scored(seed=seed + 50)["label"])
        assert opened(pd.concat([frame] * 30)).read().sampling.size == 60


def test_an_overlap_is_found_among_duplicated_rows_but_not_among_tables_of_counts(opened):
    rows = opened(pd.concat([scored()] * 10)).read()
    with pytest.raises(ValueError, match="hold the same scores"):
        check_apart({"fit": rows, "test": opened(scored()[:100]).read()})
    first, second = (opened(table_of_counts(seed)).read() for seed in range(2))
    check_apart({"fit": first, "test": second})
    with pytest.raises(ValueError, match="hold the same scores"):
        check_apart({"fit": first, "test": replace(first)})


def separated(opened, *frames):
    files = [opened(each, f"{place}.csv") for place, each in enumerate(frames)]
    parts = [GroupedRows("some", file.read(), file.subjects) for file in files]
    kept, notes = separate_groups(*parts)
    return [set(x.subjects.ids[mask]) for x, mask in zip(files, kept, strict=True)], notes


@pytest.mark.parametrize("visits", [2, 5])
def test_a_group_that_two_files_share_stays_in_one(opened, visits):
    frame = scored(patients := np.arange(N) // visits, patient_id=patients)
    (fitted, tested), [note] = separated(opened, frame[::2], frame[1::2])
    assert not fitted & tested
    assert len(fitted) == len(tested) == N / visits / 2
    assert "groups of 'patient_id'" in note


@pytest.mark.parametrize("sort_by", ["patient_id", "label", "prob"])
def test_ids_that_count_from_0_in_each_file_are_not_shared(opened, sort_by):
    for seed in range(5):
        frames = [scored(PATIENTS, 2 * seed + x, patient_id=PATIENTS) for x in range(2)]
        frames = [each.sort_values(sort_by).assign(patient_id=np.arange(N) // 5) for each in frames]
        assert separated(opened, *frames)[1] == []


def test_later_visits_of_the_same_patients_are_a_fair_test(opened):
    frame = scored(PATIENTS, patient_id=PATIENTS, date=TIMES)
    assert separated(opened, frame[:200], frame[200:])[1] == []
