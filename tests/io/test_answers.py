"""Files that hold a confidence for each answer, and whether the answer was right."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax

from calibayes.data.confidence import Confidence
from calibayes.data.tasks import CLASSES
from calibayes.io.batches import NO_LABEL, read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.io.requests import Reading
from calibayes.io.usable_rows import UsableRows

RANDOM = np.random.default_rng(0)
SURE = expit(RANDOM.normal(0.5, 1.5, 400)).round(4)
RIGHT = 1 * (RANDOM.random(400) < SURE)
NOISE, STARS = RANDOM.random(400), np.ceil(10 * SURE).astype(int)
TRUTH = RANDOM.integers(4, size=400)
GIVEN = np.where(RIGHT, TRUTH, (TRUTH + RANDOM.integers(1, 4, 400)) % 4)
LETTERS, CITIES = np.array(list("ABCD")), np.array(["Paris", "New York", "Rome", "Oslo"])


@pytest.fixture
def save(tmp_path):
    def save(columns, name="a.csv"):
        path, table = tmp_path / name, pd.DataFrame(columns)
        if path.suffix == ".npz":
            np.savez(path, **{x: np.array(table[x].tolist()) for x in table})
        elif path.suffix == ".jsonl":
            table.to_json(path, orient="records", lines=True)
        else:
            getattr(table, f"to_{path.suffix[1:]}")(path, index=False)
        return path

    return save


@pytest.fixture
def scores(save):
    def scores(table, like=None, features=(), **options):
        return ScoreFile(save(table), ReadOptions(**options), like=like, features=features)

    return scores


@pytest.fixture
def fitted(scores):
    """Return the reference that a model would give after a fit on the columns."""

    def fitted(table, **options):
        rows = (file := scores(table, **options)).read()
        return rows.reference("the model")._replace(plan=file.plan.as_json())

    return fitted


def assert_answers(rows, scale="probability", values=SURE):
    assert rows.task == Confidence(scale)
    np.testing.assert_allclose(rows.task.narrowed(rows.scores)[:, 0], values, atol=1e-9)
    np.testing.assert_array_equal(rows.labels, RIGHT)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.npz"])
@pytest.mark.parametrize(
    ("column", "values", "scale"),
    [
        ("confidence", SURE, "probability"),
        ("Verbalized Confidence", 100 * SURE, "percentage"),
        ("avg_logprob", np.log(SURE), "log-probability"),
        ("judge_score", STARS, "rating"),
        ("rating", STARS, "rating"),
        ("score", SURE, "probability"),
        ("probability_correct", SURE, "probability"),
        ("self_check", SURE, "probability"),
        ("logit", logit(SURE), "logit"),
        ("perplexity", 1 / SURE, "reversed rating"),
        ("uncertainty", 1 - SURE, "reversed rating"),
        ("neg_entropy", SURE - 1.5, "log-probability"),
    ],
)
def test_a_confidence_is_recognised_in_every_format(column, values, scale, name, save):
    path = save({"id": range(400), column: values, "correct": RIGHT}, name)
    assert_answers(ScoreFile(path).read(), scale, values)


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("is_correct", [False, True]),
        ("exact_match", [0.0, 1.0]),
        ("acc", [0, 1]),
        ("Right", ["no", "Yes"]),
        ("responseCorrect", ["FALSE", "TRUE"]),
        ("label", ["incorrect", "correct"]),
        ("grade", ["WRONG", "RIGHT"]),
        ("passed", [0, 1]),
        ("wrong", [1, 0]),
        ("is_error", [True, False]),
        ("hallucinated", ["yes", "no"]),
    ],
)
def test_verdicts_are_read_in_their_own_sense(column, words, scores):
    file = scores({"confidence": SURE, column: np.array(words)[RIGHT]})
    assert_answers(file.read())
    assert ("was wrong" in file.notes()) == (column in ("wrong", "is_error", "hallucinated"))


@pytest.mark.parametrize(
    "others",
    [
        {"category": LETTERS[TRUTH], "latency": NOISE},
        {"target": CITIES[TRUTH], "prediction": "I am not sure", "f1": RIGHT * NOISE},
        {"label": LETTERS[TRUTH], "logprob": np.log(NOISE), "exact_match": 0},
        {"target": np.array(["no", "yes"])[TRUTH % 2], "latency": NOISE},
        {"score_judge": NOISE, "score_self": NOISE[::-1], "is_error": 0},
    ],
)
def test_other_columns_do_not_disturb_a_confidence_and_its_verdict(others, scores):
    assert_answers(scores({**others, "confidence": SURE, "correct": RIGHT}).read())


def test_flags_choose_the_columns_and_keep_the_task(scores):
    columns = {"x": SURE, "z": NOISE, "correct": RIGHT}
    assert_answers(scores(columns, columns="x", label_column="correct").read())
    columns = {"x": SURE, "z": NOISE, "ok": RIGHT}
    assert_answers(scores(columns, columns="x", label_column="ok", scores="confidence").read())
    for name, label in ("score", "label"), ("confidence", "label"), ("confidence", "target"):
        assert_answers(scores({name: SURE, label: RIGHT}, scores="confidence").read())
    columns = {"confidence": SURE, "score": RIGHT}
    assert_answers(scores(columns, label_column="score", scores="confidence").read())
    with pytest.raises(ValueError, match=r"must name one column.*`features`"):
        scores({"score_a": SURE, "score_b": NOISE, "correct": RIGHT}, columns="score_*")
    low = scores({"score": 40 * SURE, "correct": RIGHT}, scores="percentages")
    assert_answers(low.read(), "percentage", 40 * SURE)


def test_class_scores_keep_their_meaning(scores, save):
    probs, guess = softmax(RANDOM.normal(size=(400, 4)) + 2 * np.eye(4)[TRUTH], 1), 1 * (SURE > 0.5)
    summary = {"confidence": probs.max(axis=1), "correct": probs.argmax(axis=1) == TRUTH}
    full = {f"prob_{x}": probs[:, x] for x in range(4)} | {"label": TRUTH} | summary
    pair = {"label": RIGHT, "predicted": guess, "confidence": np.maximum(SURE, 1 - SURE)}
    for columns, options in [
        ({"score": SURE, "label": RIGHT}, {}),
        ({"score": SURE, "label": RIGHT, "correct": guess == RIGHT}, {}),
        ({"confidence": SURE, "label": RIGHT}, {"columns": "confidence"}),
        ({"error_prob": SURE, "is_error": RIGHT}, {"label_column": "is_error"}),
        ({"prob_0": 1 - SURE, "prob_1": SURE, "correct": RIGHT}, {"label_column": "correct"}),
        (pair | {"correct": guess == RIGHT}, {}),
        (full, {}),
        (dict(zip("abcd", probs.T, strict=True)) | {"y": TRUTH, "pred": GIVEN} | summary, {}),
    ]:
        assert scores(columns, **options).read().task == CLASSES
    np.savez(path := save({}, "a.npz"), probs=probs, labels=TRUTH, **summary)
    assert ScoreFile(path).read().task == CLASSES
    for file in (
        scores(full, scores="confidence"),
        ScoreFile(path, ReadOptions(scores="confidence")),
    ):
        np.testing.assert_array_equal(file.read().labels, summary["correct"])


@pytest.mark.parametrize("verdicts", [{}, {"correct": RIGHT}])
def test_a_score_beside_answers_of_yes_or_no_is_read_by_what_it_predicts(verdicts, scores):
    words, truth = np.array(["no", "yes"]), TRUTH % 2
    columns = {"gold": words[truth], "answer": words[np.where(RIGHT, truth, 1 - truth)], **verdicts}
    assert_answers(scores(columns | {"score": SURE}).read())
    assert scores(columns | {"score": (truth + 2 * NOISE) / 3}).read().task == CLASSES


def test_a_two_class_model_still_reads_a_column_called_correct(scores, fitted):
    model = fitted({"confidence": SURE, "label": RIGHT}, columns="confidence")._replace(plan=None)
    columns, names = {"confidence": SURE, "correct": RIGHT}, {"label_column": "correct"}
    assert scores(columns, model, columns="confidence", **names).read().task == CLASSES
    with pytest.raises(ValueError, match="the model has class scores"):
        scores(columns, model, scores="confidence")


@pytest.mark.parametrize(
    "answers",
    [
        {"true_label": TRUTH, "pred_label": GIVEN},
        {"gold": LETTERS[TRUTH], "answer": [f"({x.lower()})" for x in LETTERS[GIVEN]]},
        {"gold": CITIES[TRUTH], "answer": [f"{x}." for x in CITIES[GIVEN]]},
        {"category": CITIES[GIVEN[::-1]], "answer": LETTERS[TRUTH], "pred": LETTERS[GIVEN]},
        {"correct": LETTERS[TRUTH], "answer": LETTERS[GIVEN]},
        {"reference": [f"{x + 1},000" for x in TRUTH], "response": 1000 * (GIVEN + 1)},
        {"target": LETTERS[TRUTH], "prediction": np.where(RIGHT, LETTERS[GIVEN], None)},
        {"species": CITIES[TRUTH], "predicted_species": CITIES[GIVEN]},
    ],
)
def test_an_answer_is_right_if_it_equals_the_true_one(answers, scores):
    assert_answers(scores({**answers, "confidence": SURE}).read())
    assert_answers(
        scores({**answers, "logprob": np.log(SURE)}).read(), "log-probability", np.log(SURE)
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"confidence": SURE, "label": RIGHT}, "scores: confidence.*columns: confidence"),
        ({"confidence": SURE, "label": RIGHT, "tokens": STARS}, "'label' is ambiguous"),
        ({"confidence": SURE, "ok": RIGHT}, "label_column` and set `read.scores: confidence"),
        ({"confidence": SURE, "label": TRUTH}, "do not say whether each prediction was right"),
        ({"logprob": -NOISE, "rating": STARS, "correct": RIGHT}, "could each hold.*`features`"),
        ({"confidence": SURE, "acc": RIGHT, "em": RIGHT}, "could each say.*label_column"),
        ({"score": 1 - SURE, "correct": RIGHT}, "surer answers are wrong.*to uncertainty"),
        ({"confidence": SURE, "hallucinated": RIGHT}, "surer answers are wrong.*read.classes"),
        ({"confidence": SURE, "correct": [0.5, *RIGHT[1:]]}, "line 2, column 'correct', has"),
        ({"confidence": [-1, *SURE[1:]], "correct": RIGHT}, "line 2, column 'confidence', has -1"),
        ({"confidence": [85, *SURE[1:]], "correct": RIGHT}, "line 2, column 'confidence', has 85"),
        ({"confidence": [None, *SURE[1:]], "correct": RIGHT}, "line 2, column 'confidence', is"),
        ({"rating": "8/10", "seconds": NOISE, "correct": RIGHT}, "must be a number.*8 for 8/10"),
        ({"entropy": [-1, *(1 - SURE[1:])], "correct": RIGHT}, "marker.*line 2, column 'entropy'"),
        ({"rating": [999, *STARS[1:]], "correct": RIGHT}, "marker.*line 2, column 'rating'"),
        ({"rating": [99, *STARS[1:]], "correct": RIGHT}, "mix ratings.*line 2, column 'rating'"),
        ({"confidence": "high", "correct": RIGHT}, "must be a number.*'high'"),
        (
            {"confidence": SURE, "gold": CITIES[TRUTH], "answer": "It is " + CITIES[GIVEN]},
            "name the classes differently|add a column called correct",
        ),
        ({"confidence": SURE, "gold": TRUTH, "answer": LETTERS[GIVEN]}, "differently|not written"),
    ],
)
def test_an_unclear_file_is_refused_with_the_remedy(columns, message, scores):
    with pytest.raises(ValueError, match=message):
        scores(columns).read()


def test_a_confidence_that_is_plainly_named_may_be_bad(scores):
    (file := scores({"confidence": 1 - SURE, "correct": RIGHT})).read()
    assert "Warning: as 'confidence' is read, the surer answers are wrong" in file.notes()


def test_a_two_class_file_with_a_confidence_gets_advice(scores):
    assert (file := scores({"avg_logprob": np.log(SURE), "label": RIGHT})).read().task == CLASSES
    assert "says whether each answer was right, set `read.scores: confidence`" in file.notes()


def test_top_classes_of_training_rows_are_refused(scores):
    labels = np.arange(2000) % 5
    with pytest.raises(ValueError, match="own training rows"):
        scores(
            {
                "label": labels,
                "predicted": labels,
                "confidence": 0.65 + labels % 5 / 100 + np.arange(2000) % 6 / 20,
            }
        ).read()


def test_further_signals_become_features(scores):
    columns = {"logprob": -NOISE, "rating": STARS, "correct": RIGHT, "f1": RIGHT * NOISE}
    assert_answers(scores(columns, features=["logprob"]).read(), "rating", STARS)
    (file := scores(columns | {"confidence": SURE})).read()
    assert "To use 'logprob', 'rating' as well, name them in `features`" in file.notes()
    columns |= {"confidence": SURE, "gold": LETTERS[TRUTH], "exact_match": RIGHT}
    assert list(scores(columns, features=["*"]).read().features) == ["logprob", "rating"]
    with pytest.raises(ValueError, match="'correct' holds the labels"):
        scores({"confidence": SURE, "correct": RIGHT}, features=["correct"])


def test_a_verdict_beside_class_scores_is_no_feature(scores):
    logits = {f"logit_{x}": 2 * (x == GIVEN) + NOISE * x / 4 for x in range(4)}
    columns = logits | {"label": TRUTH, "correct": RIGHT, "accuracy": 50 * NOISE}
    assert list(scores(columns, features=["*"]).read().features) == ["accuracy"]


def test_arrays_give_segments_signals_and_groups(save):
    columns = {"confidence": SURE, "correct": RIGHT.astype(np.int8), "signal_token": NOISE}
    columns |= {"by_subject": CITIES[TRUTH], "question": [f"q/{x // 4}" for x in range(400)]}
    file = ScoreFile(save(columns, "a.npz"), by=["subject"], features=["subject", "signal_*"])
    assert_answers(rows := file.read())
    assert (list(rows.segments), list(rows.features)) == (["subject"], ["subject", "signal_token"])
    assert file.plan.group_column == "question"


@pytest.mark.parametrize("labels", [{"correct": RIGHT, "note": NOISE}, {"gold": LETTERS[TRUTH]}])
def test_verdicts_and_true_answers_may_be_in_a_label_file(labels, save):
    path = save({"id": range(400), "answer": LETTERS[GIVEN], "confidence": SURE})
    labels = save(pd.DataFrame({"id": range(400), **labels})[::-1], "labels.csv")
    assert_answers(ScoreFile(path, labels=labels).read())


def test_a_percent_sign_means_the_same_on_either_fitted_scale(scores, fitted):
    signed = {"confidence": [f"{100 * x:.2f}%" for x in SURE], "correct": RIGHT}
    assert_answers(scores(signed).read())
    model = fitted({"confidence": 100 * SURE, "correct": RIGHT})
    assert_answers(scores(signed, model).read(), "percentage", 100 * SURE)
    stated = scores({"confidence": SURE, "correct": RIGHT}, model, scores="probabilities")
    assert_answers(stated.read(), "percentage", 100 * SURE)


@pytest.mark.parametrize(
    ("fit", "new", "message"),
    [
        (SURE, 100 * SURE, r"must lie in \[0, 1\], but line 2"),
        (100 * SURE, SURE, "fitted on confidences from"),
        (np.log(SURE), SURE, "taken as a log-probability"),
        (STARS, SURE, "fitted on confidences from 1 to 10"),
        (STARS, 100 * SURE, "fitted on confidences from 1 to 10"),
    ],
)
def test_a_batch_on_another_scale_is_refused(fit, new, message, scores, fitted):
    model = fitted({"confidence": fit, "correct": RIGHT})
    with pytest.raises(ValueError, match=message):
        list(scores({"confidence": new}, model).stream()[1])


@pytest.mark.parametrize(
    ("name", "values", "stray", "usual"),
    [("perplexity", 1 / SURE, -1, 1), ("entropy", 5 - 5 * SURE, -1, 0), ("rating", STARS, 85, 11)],
)
def test_a_stray_rating_is_never_taken_for_the_surest(name, values, stray, usual, save, fitted):
    model = fitted({name: values, "correct": RIGHT})
    path = save({"id": range(400), name: [usual, stray, *values[2:]]})
    with pytest.raises(ValueError, match=f"fitted on confidences from.*line 3.*has {stray}"):
        list(ScoreFile(path, like=model).stream()[1])
    rejected = UsableRows(path, ReadOptions(), model, None).rejected
    assert [each.cells["id"] for each in rejected] == ["1"]


def test_a_small_batch_keeps_the_fitted_scale_and_column(scores, fitted):
    model = fitted({"x": 100 * SURE, "rating": STARS, "correct": RIGHT}, columns="x")
    [batch] = scores({"confidence": [0.5, 0.5], "x": [1, 20]}, model).stream()[1]
    np.testing.assert_allclose(batch.scores[:, 1], [0.01, 0.2])
    with pytest.raises(ValueError, match=r"column 'x', which is not among.*read\.columns"):
        scores({"rating": [3, 4]}, model)
    with pytest.raises(ValueError, match="higher means less sure, but the opposite"):
        scores({"entropy": [3, 4]}, model._replace(plan=None))


def test_batches_have_confidences_or_late_verdicts_or_both(save, fitted):
    model = fitted(
        {"id": range(400), "gold": LETTERS[TRUTH], "score": SURE, "wrong": 1 - RIGHT},
        scores="confidence",
    )

    def read(**columns):
        return read_batch(save({"id": [1, 2], **columns}), ReadOptions(), model)

    batch = read(score=[0.2, 0.9], wrong=[1, None])
    np.testing.assert_allclose(softmax(batch.logits, axis=1)[:, 1], [0.2, 0.9])
    assert batch.labels.tolist() == [0, NO_LABEL]
    assert read(score=[0.2, 0.9], gold=["A", "B"]).labels.tolist() == [NO_LABEL] * 2
    for late in (read(wrong=["no", "yes"]), read(correct=[True, False], seconds=[3, 4])):
        assert (late.logits, late.labels.tolist()) == (None, [1, 0])
    with pytest.raises(ValueError, match="No column says whether each answer was right"):
        read(label=[0, 1])


def test_batches_of_top_classes_are_graded_by_comparison(save, fitted):
    model = fitted({"true_label": TRUTH, "pred_label": GIVEN, "confidence": SURE})

    def read(**columns):
        return read_batch(save({"id": [1, 2, 3], **columns}), ReadOptions(), model)

    answers = {"pred_label": [0, 1, 3], "true_label": [0, 0, None]}
    assert read(**answers, confidence=[0.3, 0.9, 0.5]).labels.tolist() == [1, 0, NO_LABEL]
    assert (read(**answers).logits, read(**answers).labels.tolist()) == (None, [1, 0, NO_LABEL])
    assert read(correct=[0, 1, 1]).labels.tolist() == [0, 1, 1]
    late = read(true_label=[0, 1, 1])  # These are classes, which only the ledger can grade.
    assert (late.labels.tolist(), late.truths) == ([NO_LABEL] * 3, ["0", "1", "1"])


def test_invalid_rows_of_a_batch_are_rejected_one_by_one(save, fitted):
    model = fitted({"confidence": SURE, "correct": RIGHT})
    columns = {"id": range(400), "confidence": [7, *SURE[1:]], "correct": [*RIGHT[:-1], "maybe"]}
    rows = UsableRows(save(columns), ReadOptions(), model, None)
    assert [each.cells["id"] for each in rows.rejected] == ["0", "399"]
    np.testing.assert_array_equal(rows.batch.labels, RIGHT[1:-1])


@pytest.mark.parametrize("values", [SURE, 100 * SURE, np.log(SURE), STARS])
def test_a_request_names_the_fitted_column(values, fitted):
    model = fitted({"gold": TRUTH, "answer": GIVEN, "certainty": values})
    logits, _ = Reading().rows({"certainty": values[:2], "answer": ["A", "B"]}, model)
    expected = model.task.logits(model.task.converted(values[:2]), model.kind)
    np.testing.assert_allclose(logits, expected)
    assert Reading().rows(Reading().example(model), model)[0].shape == (1, 2)
