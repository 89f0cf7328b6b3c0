"""Two-class files: which class is the event, and what a single score column means."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from calibayes.data.rows import Reference
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile

RANDOM = np.random.default_rng(0)
RISK = expit(RANDOM.normal(-1, 1.5, 400)).round(4)
EVENT = 1 * (RANDOM.random(400) < RISK)
GUESS, CREDIT = 1 * (RISK > 0.5), RANDOM.integers(600, 700, 400)
FEATURES = dict(zip(("x1", "x2", "age", "credit_score"), RANDOM.random((4, 400)), strict=True))


@pytest.fixture
def scores(tmp_path):
    def scores(table, like=None, **options):
        pd.DataFrame(table).rename_axis("id").to_csv(path := tmp_path / "a.csv")
        return ScoreFile(path, ReadOptions(**options), like=like)

    return scores


def assert_every_reader_gives(classes, columns, scores, risk=RISK, event=EVENT):
    """Check the rows as `fit`, `evaluate --model`, `apply` and the monitor read them."""
    data = (file := scores(columns)).read()
    assert (data.classes.tolist(), file.width) == (classes, 1)
    model = Reference("the model", data.classes, data.kind)
    for each in (data, scores(columns, model).read()):
        np.testing.assert_allclose(each.scores[:, 1], risk, atol=1e-12)
        np.testing.assert_array_equal(each.labels, event)
    [streamed] = scores(columns, model).stream()[1]
    np.testing.assert_allclose(streamed.scores[:, 1], risk, atol=1e-12)
    batch = read_batch(file.path, ReadOptions(), model)
    np.testing.assert_array_equal(batch.labels, event)
    np.testing.assert_allclose(expit(batch.logits[:, 1] - batch.logits[:, 0]), risk, atol=1e-12)
    return file.notes()


@pytest.mark.parametrize("column", ["score", "risk_score", "p", "prob_positive"])
@pytest.mark.parametrize(
    ("written", "classes"),
    [
        *((pair.split(), pair.split()) for pair in ("no yes", "N Y", "neg pos", "not_spam spam")),
        (["-1", "+1"], [-1, 1]),
        ([-1.0, 1.0], [-1, 1]),
        ([False, True], [0, 1]),
        ([1, 2], [1, 2]),
        ([2, 1], [2, 1]),
        (["stay", "churn"], ["stay", "churn"]),
    ],
)
def test_the_event_is_the_second_class(column, written, classes, scores):
    columns = {"label": np.array(written)[EVENT], column: RISK}
    notes = assert_every_reader_gives(classes, columns, scores)
    assert f"of the class {classes[1]!r}" in notes


@pytest.mark.parametrize("column", [".pred_no", "pred_no", "prob_no", "Pr(No)"])
def test_the_event_is_the_class_that_the_column_names(column, scores):
    columns = {"truth": np.array(["yes", "no"])[EVENT], column: RISK}
    assert_every_reader_gives(["yes", "no"], columns, scores)
    columns[".pred_class"] = np.array(["yes", "no"])[GUESS]
    assert_every_reader_gives(["yes", "no"], columns, scores)


def test_different_spellings_of_yes_and_no_match_each_other_and_the_model(scores):
    labels = np.array(["no", "yes", "No", "YES"])[EVENT + 2 * (np.arange(400) % 4 == 3)]
    (file := scores({"y": labels, "p": RISK})).read()
    assert "The event is 'yes', and not 'no'" in file.notes()
    for classes in (None, [0, 1], ["N", "Y"], [-1, 1]):
        model = classes and Reference("the model", np.array(classes), "probabilities")
        for columns in ({"p": RISK}, {"p_0": 1 - RISK, "p_1": RISK}):
            data = scores({"y": labels, **columns}, model).read()
            np.testing.assert_array_equal(data.labels, EVENT)


def test_an_event_that_cannot_be_inferred_must_be_named(scores):
    columns = {"label": np.array(["cat", "dog"])[EVENT[::-1]], "prob_x": RISK}
    for name in ("prob_x", "score"):
        with pytest.raises(ValueError, match=r"read\.classes"):
            scores({"label": columns["label"], name: RISK}).read()
    assert scores(columns, classes=["dog", "cat"]).read().classes[1] == "cat"
    with pytest.raises(ValueError, match="go against the labels"):
        scores({"label": np.array(["yes", "no"])[EVENT], "score": RISK}).read()


@pytest.mark.parametrize("classes", [[0, 1], ["no", "yes"], ["stay", "churn"], [1, 2]])
@pytest.mark.parametrize(
    ("predicted", "column", "others", "threshold"),
    [
        ("prediction_label", "prediction_score", FEATURES, 0.5),
        ("prediction_label", "prediction_score", {}, 0.2),
        ("predicted", "confidence", FEATURES, 0.5),
        ("prediction", "probability", {}, 0.5),
        ("predicted_outcome", "score", {}, 0.5),
    ],
)
def test_a_prediction_and_its_confidence_give_both_probabilities(
    classes, predicted, column, others, threshold, scores
):
    names, guess = np.array(classes), 1 * (threshold < RISK)
    columns = {"target": names[EVENT], predicted: names[guess], **others}
    columns[column] = np.where(guess, RISK, 1 - RISK)
    assert "as the confidence in" in assert_every_reader_gives(classes, columns, scores)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("column", ["score", "prediction_score"])
def test_an_event_score_beside_a_prediction_is_not_read_as_a_confidence(threshold, column, scores):
    risk = 0.15 + 0.85 * RISK
    columns = {"label": EVENT, "prediction": 1 * (risk > threshold), column: risk}
    assert_every_reader_gives([0, 1], columns, scores, risk)


def test_a_confidence_is_recognised_from_few_distinct_rows(scores):
    rows = [(1, 1, 0.9), (0, 0, 0.9), (0, 0, 0.8), (1, 0, 0.6)] * 25
    table = pd.DataFrame(rows, columns=["target", "prediction_label", "prediction_score"])
    data = scores(table).read()
    assert np.mean(data.scores.argmax(axis=1) == data.labels) == 0.75
    [batch] = scores(table[1:2], Reference("it", data.classes, data.kind)).stream()[1]
    np.testing.assert_allclose(batch.scores, [[0.9, 0.1]])


@pytest.mark.parametrize("is_confidence", [False, True])
def test_a_file_sorted_by_prediction_is_inspected_beyond_the_first_batch(is_confidence, tmp_path):
    risk = np.linspace(0.99, 0.4, 300_000)
    written = np.maximum(risk, 1 - risk) if is_confidence else risk
    table = pd.DataFrame({"pred": 1 * (risk > 0.5), "score": written, "y": 1 * (risk > 0.6)})
    table.to_parquet(path := tmp_path / "a.parquet")
    np.testing.assert_allclose(ScoreFile(path).read().scores[:, 1], risk)


@pytest.mark.parametrize("respelled", [["label"], ["predicted"], ["label", "predicted"]])
def test_letter_case_is_ignored_unless_the_predictions_distinguish_it(respelled, scores):
    random = np.random.default_rng(1)
    truth = random.integers(3, size=400)
    guess = np.where(random.random(400) < 0.8, truth, (truth + 1) % 3)
    for names, changed in ((["cat", "dog", "owl"], respelled), (["a", "A", "b"], [])):
        table = pd.DataFrame(np.array(names)[np.c_[truth, guess]], columns=["label", "predicted"])
        for name in changed:
            table[name] = table[name].where(random.random(400) < 0.75, table[name].str.title())
        data = scores(table.assign(confidence=0.8)).read_any()
        np.testing.assert_array_equal(data.labels, truth == guess)


@pytest.mark.parametrize("labels", [EVENT, np.array(["no", "yes"])[EVENT]])
@pytest.mark.parametrize(
    "columns",
    [
        {"risk_score": RISK, "credit_score": CREDIT},
        {"risk_score": RISK, "credit_score": 699 - 99 * RISK},
        {"svm_score": logit(RISK), "credit_score": CREDIT},
        {"risk": RISK, "credit_score": CREDIT},
        {"score_1": RISK, "score_2": CREDIT / 10},
        {"risk": RISK, "ratio": 3 * FEATURES["x1"]},
    ],
)
def test_a_numeric_feature_is_not_read_as_a_second_logit(labels, columns, scores):
    first, second = columns
    for step in (ScoreFile.read, ScoreFile.stream):
        with pytest.raises(ValueError, match=f"(?=.*'{first}')(?=.*'{second}').*read.columns"):
            step(scores({"label": labels, **columns}))
    data = scores({"label": labels, **columns}, columns=first).read()
    np.testing.assert_allclose(data.probabilities[:, 1], RISK)


@pytest.mark.parametrize("marker", [-1, -999, 9, 9999])
@pytest.mark.parametrize("every", [2, 10, 400])
@pytest.mark.parametrize("column", ["score", "prob"])
def test_a_marker_for_a_missing_score_is_reported_with_its_line(marker, every, column, scores):
    marked = np.where(np.arange(400) % every == 1, marker, RISK)
    for step in (ScoreFile.read, ScoreFile.stream):
        with pytest.raises(ValueError, match=rf"line 3, column '{column}', has {marker}\b"):
            step(scores({"label": EVENT, column: marked}))


@pytest.mark.parametrize(("values", "marker"), [(logit(RISK), -999), (100 * RISK, -1)])
def test_a_missing_score_marker_is_detected_among_logits_and_percentages(values, marker, scores):
    columns = {"label": EVENT, "score": np.where(np.arange(400) % 10 == 1, marker, values)}
    with pytest.raises(ValueError, match=f"line 3, column 'score', has {marker}.*scores: logits"):
        scores(columns).read()
    assert scores(columns, scores="logits").read().kind == "logits"


@pytest.mark.parametrize("values", [logit(RISK).round(), logit(RISK).round(1), 97 + 4 * GUESS])
def test_rounded_logits_are_not_mistaken_for_missing_score_markers(values, scores):
    assert scores({"label": EVENT, "score": values}).read().kind == "logits"


@pytest.mark.parametrize("column", ["probability", "score"])
@pytest.mark.parametrize("risk", [RISK, RISK / 70])
def test_percentages_without_a_percent_sign_need_the_scores_option(column, risk, scores):
    columns = {"label": EVENT, column: 100 * risk}
    with pytest.raises(ValueError, match=r"read\.scores: percentages"):
        scores(columns).read()
    np.testing.assert_allclose(scores(columns, scores="percentages").read().scores[:, 1], risk)


def test_logits_that_were_declared_and_fitted_stay_logits(scores):
    rows = {"logit_0": [0.25, 0.5, 0.4], "logit_1": [0.75, 0.5, 0.6]}
    file = scores(rows, Reference("the model", np.arange(2), "logits"))
    assert file.stream()[0] == "logits"


def test_a_risk_band_is_not_read_as_a_predicted_class(scores):
    bands = np.array(["low", "medium", "high"])[np.digitize(RISK, [0.2, 0.6])]
    assert_every_reader_gives([0, 1], {"label": EVENT, "prediction": bands, "score": RISK}, scores)


def test_two_columns_keep_their_order_and_an_unusual_event_is_reported(scores):
    table = {"truth": np.array(["no", "yes"])[EVENT], ".pred_yes": RISK, ".pred_no": 1 - RISK}
    assert (file := scores(table)).read().classes.tolist() == ["yes", "no"]
    assert "The event is 'no'" in file.notes()
    np.testing.assert_allclose(scores(table, classes=["no", "yes"]).read().scores[:, 1], RISK)
