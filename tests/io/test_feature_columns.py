"""Features in score files: which columns they come from, and that the format does not matter."""

import numpy as np
import pandas as pd
import pytest

from calibayes.data.features import MISSING, Categories, Ranges, checked_features, numeric_columns
from calibayes.data.rows import Reference
from calibayes.errors import InputError
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile

N = 120
FORMATS = ["s.csv", "s.xlsx", "s.jsonl", "s.parquet"]


def repeated(*values):
    return list(values) * (N // len(values))


def scored(**columns):
    random = np.random.default_rng(0)
    probs = random.uniform(0.1, 0.9, N)
    return pd.DataFrame({"prob": probs, "label": (random.random(N) < probs).astype(int), **columns})


def mixed():
    return scored(
        code=repeated("007", "010", None, "12"),
        smoker=repeated(True, False, False, True),
        joined=pd.to_datetime(repeated("2024-03-01 00:00", "2024-03-02 14:30", None)),
        income=repeated(1.5, np.nan, 20.25, 3.0),
        region=pd.Categorical(repeated("north", "NA", "süd", "null", "", " east ")),
    )


EXPECTED = {
    "code": repeated("007", "010", MISSING, "12"),
    "smoker": repeated("true", "false", "false", "true"),
    "joined": repeated("2024-03-01", "2024-03-02 14:30:00", MISSING),
    "income": repeated(1.5, np.nan, 20.25, 3.0),
    "region": repeated("north", MISSING, "süd", MISSING, MISSING, "east"),
}


@pytest.fixture
def opened(tmp_path):
    def save(frame, name, **style):
        path = tmp_path / name
        if path.suffix == ".npz":
            np.savez(path, **{key: np.array(values.tolist()) for key, values in frame.items()})
        elif path.suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
        else:
            write = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
            write[path.suffix](path, index=False, **style)
        return path

    def open_file(frame, *features, name="s.csv", labels=None, needed=None, style=None, **options):
        labels = None if labels is None else save(labels, "labels.csv")
        like = needed and Reference("the model", np.arange(2), "probabilities", features=needed)
        path = save(frame, name, **style or {})
        return ScoreFile(path, ReadOptions(**options), labels=labels, like=like, features=features)

    return open_file


def as_lists(features):
    return {name: column.tolist() for name, column in features.items()}


@pytest.mark.parametrize("name", FORMATS)
def test_values_are_the_same_in_every_format(opened, name):
    features = opened(mixed(), *EXPECTED, name=name).read().features
    np.testing.assert_equal(as_lists(features), EXPECTED)
    _, [batch] = opened(mixed(), name=name, needed=numeric_columns(features)).stream()
    np.testing.assert_equal(as_lists(batch.features), EXPECTED)


def test_a_frame_and_decimal_commas_give_the_same_values(opened):
    np.testing.assert_equal(as_lists(checked_features(mixed()[list(EXPECTED)], N)), EXPECTED)
    rows = opened(mixed(), *EXPECTED, style={"sep": ";", "decimal": ","}).read()
    np.testing.assert_equal(as_lists(rows.features), EXPECTED)


@pytest.mark.parametrize(
    "written",
    [
        ("34,578.5", "2,000", "7.25"),
        ("34.578,5", "2.000", "7,25"),
        ("34\xa0578,5", "2 000", "7,25"),
        ("34'578.5", "2'000", "7.25"),
    ],
)
def test_numbers_may_have_thousands_separators(opened, written):
    features = opened(scored(pay=repeated(*written)), "pay", style={"sep": ";"}).read().features
    assert features["pay"].tolist() == repeated(34578.5, 2000, 7.25)


def test_a_model_decides_the_type_and_finds_codes_that_became_numbers(opened):
    frame = scored(code=repeated(7, 10, 11), smoker=repeated(1, 0), age=repeated("007", "45"))
    features = opened(frame, needed={"code": False, "smoker": False, "age": True}).read().features
    assert Categories("code", np.array(["007", "010"])).cells(features)[:3].tolist() == [0, 1, 2]
    assert Categories("code", np.array(["007", "07"])).cells(features)[0] == 2
    assert Categories("smoker", np.array(["false", "true"])).cells(features)[:2].tolist() == [1, 0]
    assert Ranges("age", np.array([10.0])).cells(features)[:2].tolist() == [0, 1]


def test_a_dictionary_column_of_numbers_holds_categories(opened):
    frame = scored(ward=pd.Categorical(repeated("1", "2")))
    assert opened(frame, "ward", name="s.parquet").read().features["ward"][:2].tolist() == [
        "1",
        "2",
    ]


def test_features_are_not_taken_for_scores_labels_weights_or_groups(opened):
    random = np.random.default_rng(1)
    columns = {"weight": random.uniform(50, 90, N), "score": random.random(N)}
    columns |= {"category": repeated(0, 1), "store_id": np.arange(N) // 3}
    frame = scored(**columns).rename(columns={"prob": "risk", "label": "outcome"})
    rows = (file := opened(frame, *columns, columns="risk")).read()
    assert (file.plan.scores, file.plan.labels) == (["risk"], ["outcome"])
    assert rows.sampling.is_plain
    assert list(rows.features) == list(columns)


def test_a_feature_may_also_be_the_named_group_or_the_time(opened):
    frame = scored(ward=np.arange(N) // 3, date=repeated("2024-03-01", "2024-03-02"))
    rows = (file := opened(frame, "ward", "date", group_column="ward")).read()
    assert (file.plan.group_column, file.plan.time_column) == ("ward", "date")
    assert list(rows.features) == ["ward", "date"]


def test_the_star_selects_the_columns_without_another_role(opened):
    frame = scored(id=range(N), patient_id=np.arange(N) // 3, sample_weight=repeated(0, 1.5, 2))
    frame = frame.assign(note=[f"n{x}" for x in range(N)], age=np.arange(N), plan_id=repeated(1, 2))
    frame = frame.assign(date=pd.date_range("2024-01-01", periods=N), predicted=frame.prob > 0.5)
    rows = opened(frame, "*", columns="prob").read()
    assert list(rows.features) == ["age", "plan_id"]
    assert rows.features["age"][:3].tolist() == [1, 2, 4]  # Rows with the weight 0 are dropped.


def test_patterns_label_files_and_arrays(opened):
    frame = scored(id=range(N), x_1=np.arange(N), x_2=repeated("a", "b", "c"))
    rows = opened(frame[["id", "prob", "x_1"]], "x_*", labels=frame[::-1][["id", "label", "x_2"]])
    assert as_lists(rows.read().features) == {"x_1": list(range(N)), "x_2": repeated(*"abc")}
    arrays = scored(by_subject=repeated("law", "art")).rename(columns={"label": "labels"})
    for asked in ("subject", "by_subject", "*"):
        features = opened(arrays, asked, name="s.npz").read().features
        assert as_lists(features) == {"subject": repeated("law", "art")}


def test_multi_label_rows_have_features(opened):
    one, other = scored(), scored()[::-1].reset_index()
    frame = pd.DataFrame({"prob_a": one.prob, "prob_b": other.prob, "label_a": one.label})
    rows = opened(frame.assign(label_b=other.label, age=range(N)), "*").read()
    assert (rows.labels.shape, list(rows.features)) == ((N, 2), ["age"])


def test_a_stray_word_among_numbers_gets_a_note(opened):
    file = opened(scored(age=[*range(20, 20 + N - 1), "?"]), "age")
    assert file.read().features["age"].dtype == object
    assert f"read as categories, because line {N + 1} holds '?'" in file.notes()


@pytest.mark.parametrize(
    ("features", "settings", "message"),
    [
        (["regoin"], {}, "no column 'regoin'. Did you mean 'region'"),
        (["label"], {}, "'label' holds the labels"),
        (["prob"], {}, "'prob' seems to hold the scores"),
        (["prob"], {"columns": "prob"}, "'prob' holds scores"),
        (["pay"], {}, "could mean thousands or decimals, but line 2, column 'pay'"),
        ([], {"needed": {"sex": False}}, "'sex' are missing, and the model needs them"),
        ([], {"needed": {"region": True}}, "must be a number, but line 3, column 'region', has"),
    ],
)
def test_unusable_features_are_refused(opened, features, settings, message):
    frame = scored(region=repeated("", "north"), bmi=np.linspace(0, 1, N), pay=repeated("52,000"))
    with pytest.raises(InputError, match=message):
        opened(frame, *features, **settings).read()
