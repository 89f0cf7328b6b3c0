"""Score files in different layouts and formats give the same rows."""

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
import torch
from scipy.special import expit

from calibayes.data.rows import Reference
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.io.tables import Limit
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
from synthetic import overconfident

SAVED = {
    "clean": csv(),
    "pandas index": csv(index=True),
    "index saved twice": csv(frame().reset_index(names="Unnamed: 0"), index=True),
    "R's row names": csv(index=True, index_label=False),
    "byte-order mark": csv().encode("utf-8-sig"),
    "UTF-16": csv(sep="\t").encode("utf-16"),
    "UTF-16 without a mark": csv().encode("utf-16-be"),
    "Windows-1252": csv().encode("cp1252"),
    "UTF-16 without a mark, the other way": csv().encode("utf-16-le"),
    "UTF-32": csv().encode("utf-32"),
    "UTF-32 without a mark": csv().encode("utf-32-le"),
    "a zero byte in a note": csv(frame(label=LABELS, note=["a\0b", *"a" * 199])),
    "CRLF": csv(lineterminator="\r\n"),
    "CR": csv(lineterminator="\r"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "all quoted": csv(quoting=1),
    "title": "Scores of run 7, exported 2024-01-02\n\n" + csv(),
    "padded title": "Validation scores,,,\n,,,\n" + csv(),
    "Excel's sep line": "sep=;\n" + csv(sep=";"),
    "empty rows": "\n" + csv().replace("\n", "\n\n,,,\n \n", 5) + ",,,\n\n",
    "spaces": csv().replace(",", " , "),
    "trailing commas": csv().replace("\n", ",\n"),
    "no last newline": csv().rstrip(),
    "accents apart": csv(frame(label=np.char.replace(NAMES[LABELS], "é", "e\u0301"))),
    "upper case": csv(frame(LABEL=np.char.upper(NAMES[LABELS]), ID=range(200))),
    "y_true and y_pred": csv(frame(y_true=LABELS, y_pred=LOGITS.argmax(axis=1))),
    "labels as floats": csv(frame(Target=LABELS * 1.0)),
    "ids and notes": csv(frame(label=LABELS, image_id=range(200), note='a "b",\nc')),
    "prefix": csv(frame([f"logit_{name}" for name in NAMES])),
    "suffix": csv(frame([f"{name}_logit" for name in NAMES])),
    "prefix, and other numbers": csv(frame([f"logit {n}" for n in NAMES], label=LABELS, age=1.5)),
    "a summary": csv(frame([f"logit_{n}" for n in NAMES], label=LABELS, logit_max=LOGITS.max(1))),
    "one-hot": csv(frame(**{f"label_{n}": 1 * (i == LABELS) for i, n in enumerate(NAMES)})),
    "one-hot flags": csv(frame(**{f"y_{n}": i == LABELS for i, n in enumerate(NAMES)})),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("like", [None, MODEL])
def test_common_ways_to_save_a_csv_give_the_same_rows(name, like, write):
    assert_is_the_data(read(write(SAVED[name]), like))


UNNAMED = {
    "last.csv": csv(frame(label=LABELS), header=False),
    "first.csv": csv(frame(label=LABELS)[["label", *NAMES]], header=False),
    "index.csv": csv(frame(label=LABELS), header=False, index=True),
    "pandas.csv": csv(frame(range(3), label=LABELS), index=True),
    "numpy.txt": lambda p: np.savetxt(p, np.column_stack([LOGITS, LABELS])),
    "padded.txt": lambda p: np.savetxt(p, np.c_[LOGITS, LABELS], "%9.4f", header="z0 z1 z2 label"),
    "trainer.npz": lambda p: np.savez(p, predictions=LOGITS, label_ids=LABELS),
    "tabs.tsv": csv(frame(["z0", "z1", "z2"], label=LABELS), sep="\t"),
    "plain.npz": lambda p: np.savez_compressed(p, logits=LOGITS, labels=LABELS),
    "other.npz": lambda p: np.savez(p, scores=LOGITS.astype(">f8"), y_true=np.eye(3)[LABELS]),
    "dict.pt": lambda p: torch.save({"logits": torch.tensor(LOGITS), "labels": LABELS.tolist()}, p),
    "pair.pt": lambda p: torch.save((torch.tensor(LOGITS), torch.tensor(LABELS)), p),
    "wide.parquet": frame(["logit_0", "logit_1", "logit_2"], label=LABELS).to_parquet,
    "list.parquet": pd.DataFrame({"logits": list(LOGITS), "label": LABELS}).to_parquet,
    "hot.parquet": pd.DataFrame({"z": list(LOGITS), "label": list(np.eye(3)[LABELS])}).to_parquet,
}


@pytest.mark.parametrize("name", UNNAMED)
def test_every_format_gives_the_same_rows(name, write):
    path = write(UNNAMED[name], name)
    assert_is_the_data(read(path), range(3))
    assert_is_the_data(read(path, MODEL))
    assert_is_the_data(read(path, classes=list(NAMES)))
    kind, batches = ScoreFile(path, like=MODEL).stream()
    assert kind == "logits"
    np.testing.assert_allclose(np.vstack([batch.scores for batch in batches]), LOGITS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.npy", lambda p: np.save(p, LABELS)),
        ("labels.npy", lambda p: np.save(p, np.eye(3)[LABELS])),
        ("labels.txt", "\n".join(map(str, LABELS))),
        ("labels.txt", "\n".join(NAMES[LABELS])),
        ("labels.csv", pd.Series(LABELS, name="label").to_csv()),
    ],
)
def test_labels_may_be_in_a_separate_file(name, content, write):
    scores = write(lambda p: np.save(p, LOGITS), "scores.npy")
    assert_is_the_data(read(scores, MODEL, labels=write(content, name)))


def test_numbered_columns_come_in_the_order_of_their_numbers(write):
    logits, labels = overconfident(400, classes=12)
    table = frame([f"logit_{i}" for i in range(12)], logits, label=labels)
    data = read(write(table[sorted(table)]))
    np.testing.assert_allclose(data.scores, logits)
    np.testing.assert_array_equal(data.labels, labels)


@pytest.mark.parametrize("labels", [NAMES[LABELS], LABELS])
def test_columns_are_matched_to_the_model_by_name(labels, write):
    assert_is_the_data(read(write(frame(label=labels)[["bird", "label", "dog", "café"]]), MODEL))


def test_rounded_probabilities_are_read_as_probabilities(write):
    rounded = PROBS.round(3)
    assert_is_the_data(read(write(frame(scores=rounded))), scores=rounded, kind="probabilities")


@pytest.mark.parametrize(
    ("column", "kind"), [("score", "logits"), ("score", "probabilities"), ("p_1", "probabilities")]
)
@pytest.mark.parametrize("labels", [LABELS == 1, 1 * (LABELS == 1)])
def test_two_classes_may_have_one_column(column, kind, labels, write):
    odds = LOGITS[:, 1] - LOGITS[:, 0]
    table = pd.DataFrame({column: odds if kind == "logits" else expit(odds), "label": labels})
    data = read(write(table))
    np.testing.assert_allclose(data.probabilities[:, 1], expit(odds))
    np.testing.assert_array_equal(data.labels, labels)


@pytest.mark.parametrize("column", ["prob_cat", "cat_prob", "catProb", "P(cat)", "prob_is_cat"])
@pytest.mark.parametrize("like", [None, Reference("it", np.array(["cat", "dog"]), "probabilities")])
def test_one_column_may_name_its_class(column, like, write):
    labels = np.where(LABELS == 0, "cat", "dog")
    file = ScoreFile(write(pd.DataFrame({column: PROBS[:, 0], "label": labels})), like=like)
    data = file.read()
    np.testing.assert_allclose(data.scores[:, data.classes.tolist().index("cat")], PROBS[:, 0])
    np.testing.assert_array_equal(data.label_names, labels)
    assert "of the class 'cat'" in file.notes()
    with pytest.raises(ValueError, match="names neither"):
        read(write(pd.DataFrame({"prob_bird": PROBS[:, 0], "label": labels})), like)


@pytest.mark.parametrize(
    ("content", "features"),
    [
        ("Predictions\n" + csv(BINARY), 1),
        ("Validation scores\n" + csv(BINARY, header=False), 1),
        (csv(BINARY.rename(columns={"score": "prob_fraud"}).assign(amount=PROBS[:, 0] * 900)), 1),
        (csv(BINARY.rename(columns={"score": "y_pred_proba"}).assign(age=LABELS + 20)), 1),
        (csv(BINARY.assign(prob_class_0=1 - BINARY.score).drop(columns="score")), 2),
    ],
    ids=range(5),
)
def test_a_calibrator_takes_one_column_only_if_that_is_the_second_class(content, features, write):
    file = ScoreFile(write(content))
    np.testing.assert_allclose(file.read().scores[:, 1], BINARY.score, atol=1e-12)
    assert file.width == features


@pytest.mark.parametrize("form", ["LABEL_{}", "grade {}", "{} risk", "class_{}"])
def test_a_prefix_that_is_part_of_the_class_names_is_kept(form, write):
    names = np.array([form.format(each) for each in ("210" if form[0] != "{" else NAMES)])
    data = read(write(frame([f"logit_{name}" for name in names], label=names[LABELS])))
    assert_is_the_data(data, names)


@pytest.mark.parametrize("name", ["plain.npz", "last.csv"])
def test_numeric_class_names_are_assigned_to_unnamed_columns_in_order(name, write):
    names = np.array([2, 0, 1])
    write(csv(frame(label=names[LABELS]), header=False), "last.csv")
    folder = write(lambda p: np.savez(p, logits=LOGITS, labels=names[LABELS]), "plain.npz").parent
    assert_is_the_data(read(folder / name, classes=names.tolist()), names)
    assert_is_the_data(read(folder / name, Reference("it", names, "logits")), names)


def test_labels_that_start_at_1_become_the_class_names(write):
    data = read(write(frame(["z0", "z1", "z2"], label=LABELS + 1)), first_label=1)
    assert_is_the_data(data, [1, 2, 3])


def test_labels_of_another_file_are_matched_by_id(write):
    scores, labels = write(frame(id=range(200))), pd.DataFrame({"ID": range(200), "kind": LABELS})
    assert_is_the_data(read(scores, labels=write(labels[::-1], "labels.csv")))
    with pytest.raises(ValueError, match="no label for the id '0'"):
        read(scores, labels=write(labels[1:], "labels.csv"))


@pytest.mark.parametrize("text", ["2.0,0.1,-1.3", "a.png,2,0.1,-1.3", "1,2,3\n2,0.1,-1.3"])
def test_a_single_row_can_be_calibrated(text, write):
    [batch] = ScoreFile(write(text), like=MODEL).stream()[1]
    assert batch.scores.tolist() == [[2, 0.1, -1.3]]


@pytest.mark.parametrize("name", ["last.csv", "plain.npz", "dict.pt", "list.parquet"])
def test_a_file_past_the_limit_is_refused(name, write):
    with pytest.raises(ValueError, match=r"limit.*is 500. Take less"):
        ScoreFile(write(UNNAMED[name], name), limit=Limit(500, "Take less.")).read()


def test_a_file_of_top_classes_gives_confidences(write):
    top = {"true_label": NAMES[LABELS], "pred_label": NAMES[PROBS.argmax(1)]}
    path = write(pd.DataFrame(top).assign(confidence=PROBS.max(axis=1), ms=0.5, kb=1.5))
    data = ScoreFile(path).read()
    np.testing.assert_array_equal(data.labels, top["pred_label"] == top["true_label"])
    np.testing.assert_allclose(data.task.top_class(data.scores)[1], PROBS.max(axis=1))
    for step in (ScoreFile.read, ScoreFile.stream):
        with pytest.raises(ValueError, match="has the scores of all classes"):
            step(ScoreFile(path, like=MODEL))


def test_a_file_is_parsed_once(write, monkeypatch):
    parsed, parse = [], pyarrow.csv.read_csv
    monkeypatch.setattr(pyarrow.csv, "read_csv", lambda *given: parsed.append(1) or parse(*given))
    path = write(frame(label=LABELS, id=range(200)))
    read(path)
    read_batch(path, ReadOptions(), MODEL)
    read(path, labels=write(pd.DataFrame({"id": range(200), "label": LABELS})[::-1], "labels.csv"))
    assert len(parsed) == 4
