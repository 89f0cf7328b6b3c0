"""Score files as people save them: each gives the same rows, or an error that names the cause."""

import pickle

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
import torch
from scipy.special import expit, softmax

from calibayes.data.rows import Reference
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.io.tables import Limit
from synthetic import overconfident

LOGITS, LABELS = overconfident(200)
LOGITS = LOGITS.round(4)
PROBS = softmax(LOGITS, axis=1)
NAMES = np.array(["dog", "café", "bird"])
BINARY = pd.DataFrame({"score": PROBS[:, 1], "label": 1 * (LABELS == 1)})
MODEL = Reference("the model", NAMES, "logits")


def frame(columns=NAMES, scores=LOGITS, **others):
    return pd.DataFrame(scores, columns=list(columns)).assign(**others or {"label": NAMES[LABELS]})


def csv(table=None, **options):
    return (frame() if table is None else table).to_csv(**{"index": False} | options)


@pytest.fixture
def write(tmp_path):
    def write(content, name="scores.csv"):
        path = tmp_path / name
        if isinstance(content, pd.DataFrame):
            content = csv(content)
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def read(path, like=None, labels=None, **options):
    return ScoreFile(path, ReadOptions(**options), like=like, labels=labels).read()


def assert_is_the_data(data, classes=NAMES, scores=LOGITS, kind="logits"):
    assert (data.kind, data.classes.tolist()) == (kind, list(classes))
    np.testing.assert_allclose(data.scores, scores, rtol=1e-6)
    np.testing.assert_array_equal(data.labels, LABELS)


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
def test_a_file_as_people_save_it_reads_as_the_clean_one(name, like, write):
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
def test_labels_may_have_a_file_of_their_own(name, content, write):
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


def test_rounded_probabilities_are_probabilities(write):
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
    assert file.features == features


@pytest.mark.parametrize("form", ["LABEL_{}", "grade {}", "{} risk", "class_{}"])
def test_a_prefix_is_not_taken_from_the_names_of_the_classes(form, write):
    names = np.array([form.format(each) for each in ("210" if form[0] != "{" else NAMES)])
    data = read(write(frame([f"logit_{name}" for name in names], label=names[LABELS])))
    assert_is_the_data(data, names)


@pytest.mark.parametrize("name", ["plain.npz", "last.csv"])
def test_classes_that_are_numbers_name_unnamed_columns_in_order(name, write):
    names = np.array([2, 0, 1])
    write(csv(frame(label=names[LABELS]), header=False), "last.csv")
    folder = write(lambda p: np.savez(p, logits=LOGITS, labels=names[LABELS]), "plain.npz").parent
    assert_is_the_data(read(folder / name, classes=names.tolist()), names)
    assert_is_the_data(read(folder / name, Reference("it", names, "logits")), names)


def test_labels_from_1_keep_their_numbers(write):
    data = read(write(frame(["z0", "z1", "z2"], label=LABELS + 1)), first_label=1)
    assert_is_the_data(data, [1, 2, 3])


def test_labels_of_another_file_are_matched_by_id(write):
    scores, labels = write(frame(id=range(200))), pd.DataFrame({"ID": range(200), "kind": LABELS})
    assert_is_the_data(read(scores, labels=write(labels[::-1], "labels.csv")))
    with pytest.raises(ValueError, match="no label for the id '0'"):
        read(scores, labels=write(labels[1:], "labels.csv"))


@pytest.mark.parametrize(
    ("content", "note"),
    [(csv(frame(label=LABELS[::-1])), "do not predict the labels"), (csv() + ",,,\n", "Skipped 1")],
    ids=range(2),
)
def test_what_may_be_a_mistake_is_said_aloud(content, note, write):
    for text, is_said in ((content, True), (csv(), False)):
        (file := ScoreFile(write(text))).read()
        assert (note in file.notes()) == is_said


@pytest.mark.parametrize("text", ["2.0,0.1,-1.3", "a.png,2,0.1,-1.3", "1,2,3\n2,0.1,-1.3"])
def test_a_single_row_can_be_calibrated(text, write):
    [batch] = ScoreFile(write(text), like=MODEL).stream()[1]
    assert batch.scores.tolist() == [[2, 0.1, -1.3]]


def test_a_second_classes_probability_is_not_taken_for_a_confidence(write):
    table = BINARY.assign(pred=1 * (BINARY.score > 0.5)).rename(columns={"score": "confidence"})
    with pytest.raises(ValueError, match="columns: confidence"):
        ScoreFile(write(table)).read_any()
    np.testing.assert_allclose(read(write(table), columns="confidence").scores[:, 1], BINARY.score)


@pytest.mark.parametrize(
    ("table", "message", "options"),
    [
        (frame(label=LABELS + 1), "start at 1.*read.first_label: 1", {"first_label": 1}),
        (
            frame(label=LABELS, weight=np.arange(200) / 2),
            "'weight'.*read.id_columns",
            {"id_columns": ["weight"]},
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
def test_an_ambiguous_file_names_the_setting_that_settles_it(table, message, options, write):
    with pytest.raises(ValueError, match=message):
        read(write(table))
    assert_is_the_data(read(write(table), **options))


def test_labels_from_1_are_noticed_though_the_last_class_has_none(write):
    kept = LABELS < 2
    with pytest.raises(ValueError, match="seem to start at 1"):
        read(write(frame(["z0", "z1", "z2"], LOGITS[kept], label=LABELS[kept] + 1)))


@pytest.mark.parametrize("scores", [PROBS * 0.7, PROBS * 100])
def test_scores_that_do_not_sum_to_1_need_a_word(scores, write):
    path = write(frame(scores=scores))
    with pytest.raises(ValueError, match=r"sums? to 1.*read.scores: probabilities"):
        read(path)
    assert_is_the_data(read(path, scores="probabilities"), scores=PROBS, kind="probabilities")
    assert_is_the_data(read(path, scores="logits"), scores=scores)


def test_the_other_kind_than_the_models_needs_a_word(write):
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
def test_a_bad_cell_is_named_by_line_and_column(row, column, cell, message, write):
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
        ("a.npy", lambda p: np.save(p, np.ones((4, 3, 2))), "shape"),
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
def test_an_unusable_file_is_named_with_the_cause(name, content, message, write):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(write(content, name))


@pytest.mark.parametrize("name", ["last.csv", "plain.npz", "dict.pt", "list.parquet"])
def test_a_file_past_the_limit_is_refused(name, write):
    with pytest.raises(ValueError, match=r"limit.*is 500. Take less"):
        ScoreFile(write(UNNAMED[name], name), limit=Limit(500, "Take less.")).read()


def test_a_file_of_top_classes_can_be_measured_but_not_fitted(write):
    top = {"true_label": NAMES[LABELS], "pred_label": NAMES[PROBS.argmax(1)]}
    file = ScoreFile(write(pd.DataFrame(top).assign(confidence=PROBS.max(axis=1), ms=0.5, kb=1.5)))
    data = file.read_any()
    np.testing.assert_array_equal(data.classes[data.predicted], top["pred_label"])
    np.testing.assert_array_equal(data.classes[data.labels], top["true_label"])
    np.testing.assert_allclose(data.confidence, PROBS.max(axis=1))
    with pytest.raises(ValueError, match="needs the scores of all classes"):
        file.read()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["µm", "°C", "½", "§§", "É", "“€”"])
@pytest.mark.parametrize("plain_rows", [0, 5957, 20_000])  # the second ends near a block's end
def test_a_name_outside_ascii_is_read_wherever_it_first_comes(encoding, name, plain_rows, write):
    text = "p,label,note\n" + "0.25,0,one\n" * plain_rows + f"0.75,1,{name * 9}\n"
    *_, last = ScoreFile(write(text.encode(encoding))).stream()[1]
    assert last.others["note"][-1].as_py() == name * 9


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "utf-16-be"])
def test_any_other_encoding_can_be_named(encoding, write):
    names = np.array(["кот", "пёс", "чиж"])
    scores = write(csv(frame(names, id=range(200))).encode(encoding))
    labels = write("\n".join(names[LABELS]).encode(encoding), "labels.txt")
    assert_is_the_data(read(scores, labels=labels, encoding=encoding), names)


def test_text_that_is_not_in_its_encoding_is_refused(write):
    mixed = (csv() + csv(header=False) * 20).encode() + csv(header=False).encode("cp1252")
    for options in ({}, {"encoding": "utf-8"}):
        with pytest.raises(
            ValueError, match=r"scores.csv: .* cannot be decoded as utf.8.*read\.encoding"
        ):
            read(write(mixed), **options)


def test_a_file_is_parsed_once(write, monkeypatch):
    parsed, parse = [], pyarrow.csv.read_csv
    monkeypatch.setattr(pyarrow.csv, "read_csv", lambda *given: parsed.append(1) or parse(*given))
    path = write(frame(label=LABELS, id=range(200)))
    read(path)
    read_batch(path, ReadOptions(), MODEL)
    read(path, labels=write(pd.DataFrame({"id": range(200), "label": LABELS})[::-1], "labels.csv"))
    assert len(parsed) == 4


def test_a_guess_of_windows_1252_is_said_of_a_labels_file_too(write):
    labels = write("\n".join(NAMES[LABELS]).encode("cp1252"), "labels.txt")
    (file := ScoreFile(write(frame(id=range(200))), labels=labels)).read()
    assert "labels.txt: It is not UTF-8, and was read as Windows-1252: see `read." in file.notes()
