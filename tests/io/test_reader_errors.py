"""An ambiguous or invalid score file gets an error that names the cause and the remedy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from calibayes.io.reader import ScoreFile
from score_files import (
    BINARY,
    LABELS,
    LOGITS,
    MODEL,
    NAMES,
    PROBS,
    assert_is_the_data,
    csv,
    frame,
    read,
)


@pytest.mark.parametrize(
    ("content", "note"),
    [(csv(frame(label=LABELS[::-1])), "do not predict the labels"), (csv() + ",,,\n", "Skipped 1")],
    ids=range(2),
)
def test_a_possible_mistake_is_reported_in_a_note(content, note, write):
    for text, is_said in ((content, True), (csv(), False)):
        (file := ScoreFile(write(text))).read()
        assert (note in file.notes()) == is_said


def test_an_event_probability_called_confidence_is_refused(write):
    table = BINARY.assign(pred=1 * (BINARY.score > 0.5)).rename(columns={"score": "confidence"})
    with pytest.raises(ValueError, match="columns: confidence"):
        ScoreFile(write(table)).read_any()
    np.testing.assert_allclose(read(write(table), columns="confidence").scores[:, 1], BINARY.score)


@pytest.mark.parametrize(
    ("table", "message", "options"),
    [
        (frame(label=LABELS + 1), "start at 1.*read.first_label: 1", {"first_label": 1}),
        (
            frame(label=LABELS, height=np.arange(200) / 2),
            "'height'.*read.id_columns",
            {"id_columns": ["height"]},
        ),
        (frame(label=LABELS, target=0), "read.label_column", {"label_column": "LABEL"}),
        (frame(answer=LABELS), "no labels.*read.label_column", {"label_column": "answer"}),
        (frame(range(3)), "read.classes", {"classes": list(NAMES)}),
        (
            frame([f"logit_{n}" for n in NAMES], label=LABELS, prob_a=0.5, prob_b=0.5),
            "Both.*read.columns",
            {"columns": ["logit_*"]},
        ),
    ],
)
def test_the_error_for_an_ambiguous_file_names_the_option_that_resolves_it(
    table, message, options, write
):
    with pytest.raises(ValueError, match=message):
        read(write(table))
    assert_is_the_data(read(write(table), **options))


def test_labels_that_start_at_1_are_detected_even_if_the_last_class_is_absent(write):
    kept = LABELS < 2
    with pytest.raises(ValueError, match="seem to start at 1"):
        read(write(frame(["z0", "z1", "z2"], LOGITS[kept], label=LABELS[kept] + 1)))


@pytest.mark.parametrize("scores", [PROBS * 0.7, PROBS * 100])
def test_scores_that_do_not_sum_to_1_need_the_scores_option(scores, write):
    path = write(frame(scores=scores))
    with pytest.raises(ValueError, match=r"sums? to 1.*read.scores: probabilities"):
        read(path)
    assert_is_the_data(read(path, scores="probabilities"), scores=PROBS, kind="probabilities")
    assert_is_the_data(read(path, scores="logits"), scores=scores)


def test_a_different_kind_of_scores_than_the_model_has_needs_the_scores_option(write):
    path = write(frame(scores=PROBS))
    with pytest.raises(ValueError, match=r"holds probabilities.*read.scores: probabilities"):
        read(path, MODEL)
    assert read(path, MODEL, scores="probabilities").kind == "probabilities"


@pytest.mark.parametrize("row", [0, 150])
@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("café", "oops", "must be a number.*has 'oops'"),
        ("café", "", "is empty"),
        ("bird", "nan", "NaN"),
        ("dog", "inf", r"\+inf"),
        ("label", "", "label cannot be missing"),
        ("label", "horse", "among the classes.*'horse'"),
    ],
)
def test_the_error_for_a_bad_cell_gives_its_line_and_column(row, column, cell, message, write):
    table = frame().astype(str)
    table.loc[row, column] = cell
    with pytest.raises(ValueError, match=message) as error:
        read(write("A title\n\n" + csv(table)))
    assert f"line {row + 4}, column {column!r}" in str(error.value)


def test_a_bad_cell_is_found_beyond_the_first_batch(write):
    body = csv(header=False)
    path = write(csv() + body * 900 + "1,x,3,dog\n")
    with pytest.raises(ValueError, match=f"line {200 * 901 + 2}, column 'café'"):
        list(ScoreFile(path).stream()[1])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "dog,cat,label\n", "no rows"),
        ("a.csv", csv() + "1,2\n", "Line 202 has 2 cell"),
        ("a.csv", csv() + "1,2,3,dog,5\n", "Line 202 has 5 cell"),
        ("a.csv", csv() + csv(), "line 202"),
        (
            "a.csv",
            csv(frame(label=LABELS, text="~")).replace("~", '"so', 1),
            "Line 2 opens a quote",
        ),
        (
            "a.csv",
            csv(frame(label=LABELS, text="~")).replace("~", '"so', 2),
            "Line 2 opens a quote",
        ),
        ("a.csv", csv(frame(label=LOGITS.argmax(axis=1), true=LABELS)), "read.label_column"),
        ("a.csv", csv(frame(["x1", "x2", "prob_1"], label=LABELS % 2)), "Both"),
        ("a.csv", csv(frame(label=LABELS, x1=0.5, x2=1.5)), "Both"),
        ("a.csv", csv(BINARY.assign(score=100 * BINARY.score)), "like percentages"),
        ("a.csv", csv(BINARY.assign(score=1 - BINARY.score)), "go against the labels"),
        ("a.parquet", pd.DataFrame({"scores": [[{"score": 0.9}]], "label": 0}).to_parquet, "plain"),
        ("a.csv", csv(frame(["a", "a", "b"])), "Two columns are called 'a'"),
        ("a.csv", frame().to_parquet(), "not text"),
        ("a.ods", b"PK..", "must end in"),
        ("a.parquet", frame().to_parquet()[:-20], "not a whole Parquet"),
        ("a.parquet", pd.DataFrame({"z": [[1.0, 2], [1.0]], "label": 0}).to_parquet, "2 values"),
        ("a.pt", lambda p: torch.save({"logits": frame()}, p), "never loaded"),
        ("a.npy", pickle.dumps(LOGITS), "never loaded"),
        ("a.npy", lambda p: np.save(p, LOGITS), "`labels`"),
        ("a.npy", lambda p: np.save(p, np.ones((4, 0, 2))), "shape"),
        ("a.npz", "a,b\n1,2\n", "not an .npz"),
        ("a.npz", lambda p: None, "no such file"),
        ("a.npz", lambda p: np.savez(p, LOGITS, LABELS), "It has: arr_0, arr_1"),
        ("a.npz", lambda p: np.savez(p, logits=LOGITS, probs=PROBS, labels=LABELS), "Both 'log"),
        ("a.npz", lambda p: np.savez(p, probs=LOGITS, labels=LABELS), "Are these logits"),
        ("a.npz", lambda p: np.savez(p, logits=PROBS, labels=LABELS), "look like probabilities"),
        ("a.npz", lambda p: np.savez(p, logits=LOGITS, labels=LABELS[1:]), "200 rows.*199"),
        ("a.npz", lambda p: np.savez(p, logits=LOGITS, labels=LABELS.astype(object)), "Pickled"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_the_error_for_an_unusable_file_gives_its_name_and_the_cause(name, content, message, write):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(write(content, name))
