"""Files whose rows list their classes best first, as classifiers and cloud services write them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import calibayes as cb
from calibayes.data.rows import Reference
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.io.requests import Reading
from synthetic import overconfident

LOGITS, LABELS = overconfident(300)
PROBS, NAMES = softmax(LOGITS / 3, axis=1), np.array(["dog", "cat", "bird"])
MODEL = Reference("the model", NAMES, "probabilities")


def records(name, score, names, scores, **more):
    return [{name: n, score: s, **more} for n, s in zip(names, scores, strict=True)]


SHAPES = {
    "zero-shot": lambda n, s: {"sequence": "a text", "labels": n, "scores": s},
    "transformers": lambda n, s: {"output": records("label", "score", n, s)},
    "nested list": lambda n, s: {"result": [records("label", "score", n, s)]},
    "vertex": lambda n, s: {
        "instance": {"content": "a.jpg"},
        "prediction": {
            "ids": [str(len(x) * ord(x[0])) for x in n],
            "displayNames": n,
            "confidences": s,
        },
    },
    "vertex tables": lambda n, s: {
        "credit_score": 700.5,
        "prediction": {"classes": n, "scores": s},
    },
    "bigquery": lambda n, s: {
        "predicted_pet": n[0],
        "predicted_pet_probs": records("label", "prob", n, s),
    },
    "autopilot": lambda n, s: {
        "predictions": [
            {
                "predicted_label": n[0],
                "probability": s[0],
                "labels": str(n),
                "probabilities": str(s),
            }
        ]
    },
    "blazingtext": lambda n, s: {"label": [f"__label__{x}" for x in n], "prob": s},
    "comprehend": lambda n, s: {"File": "a.txt", "Classes": records("Name", "Score", n, s)},
    "custom vision": lambda n, s: {
        "predictions": records("tagName", "probability", n, s, tagId="t")
    },
    "azure automl": lambda n, s: {"filename": "a.jpg", "probs": s, "labels": n},
    "azure language": lambda n, s: {"class": records("category", "confidenceScore", n, s)},
    "numbered columns": lambda n, s: (
        {f"label_{i}": x for i, x in enumerate(n, 1)}
        | {f"score_{i}": x for i, x in enumerate(s, 1)}
    ),
}


def rows_of(shape="zero-shot", probs=PROBS, names=NAMES, top=None, truth=NAMES[LABELS]):
    rows = []
    for number, row in enumerate(probs):
        order = np.argsort(-row)[:top]
        own = SHAPES[shape](np.asarray(names)[order].tolist(), row[order].tolist())
        rows.append(
            {"id": number, **own} | ({} if truth is None else {"truth": truth[number].item()})
        )
    return rows


def save(rows, name="rows.jsonl"):
    if name.endswith("jsonl"):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif name.endswith("parquet"):
        pd.DataFrame(rows).to_parquet(name)
    else:
        spell = json.dumps if "json" in name else str
        cells = pd.DataFrame(rows).map(lambda x: spell(x) if isinstance(x, list | dict) else x)
        cells.to_csv(name, index=False)
    return Path(name)


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet", "json.csv", "python.csv"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_row_is_matched_by_name(shape, name, cli):
    data = ScoreFile(path := save(rows_of(shape), name)).read()
    assert data.classes.tolist() == ["bird", "cat", "dog"]
    np.testing.assert_allclose(data.scores[:, ::-1], PROBS)
    np.testing.assert_array_equal(data.label_names, NAMES[LABELS])
    batch = read_batch(path, ReadOptions(), MODEL)
    np.testing.assert_allclose(softmax(batch.logits, axis=1), PROBS)
    np.testing.assert_array_equal(batch.labels, LABELS)


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_request_is_matched_by_name(shape, count):
    frame = pd.DataFrame(rows_of(shape, PROBS[:count], truth=None))
    logits = Reading().logits(dict(frame.items()), MODEL)
    np.testing.assert_allclose(softmax(logits, axis=1), PROBS[:count])


def test_a_request_may_be_one_response():
    like = Reference("the model", np.array(["stay", "churn"]), "probabilities")
    logits = Reading().logits({"labels": ["churn", "stay"], "scores": [0.9, 0.1]}, like)
    np.testing.assert_allclose(softmax(logits, axis=1), [[0.1, 0.9]])
    logits = Reading().logits({"label": ["stay"], "score": [0.9]}, like)
    np.testing.assert_allclose(softmax(logits, axis=1), [[0.9, 0.1]])


@pytest.mark.parametrize("are_bare_lists", [False, True])
def test_apply_gives_each_row_its_own_class(are_bare_lists, cli):
    model = cb.TemperatureScaling(scores="probabilities", classes=NAMES).fit(PROBS, NAMES[LABELS])
    model.save("model")
    rows = rows_of("transformers" if are_bare_lists else "zero-shot", truth=None)
    save([row["output"] for row in rows] if are_bare_lists else rows)
    cli("apply model rows.jsonl -o out.csv")
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out[[f"prob_{x}" for x in NAMES]], model.predict_proba(PROBS))
    np.testing.assert_allclose(out.score_cat, PROBS[:, 1])
    cli("apply model rows.jsonl -o again.csv --columns scores")
    assert Path("again.csv").read_text() == Path("out.csv").read_text()


def test_class_names_may_be_numbers(cli):
    probs, truth = np.c_[1 - PROBS[:, 1], PROBS[:, 1]], 1 * (LABELS == 1)
    for shape, names in (
        ("bigquery", [0, 1]),
        ("zero-shot", [0, 1]),
        ("transformers", ["LABEL_0", "LABEL_1"]),
    ):
        data = ScoreFile(save(rows_of(shape, probs, names, truth=truth))).read()
        np.testing.assert_allclose(data.scores, probs)
        np.testing.assert_array_equal(data.labels, truth)
    with pytest.raises(ValueError, match="may hold each row's classes, best first"):
        ScoreFile(save(rows_of("zero-shot", probs, [0, 1], truth=None)))


def test_one_hot_lists_and_extra_lists_are_not_read_as_class_names(cli):
    extra = rows_of("transformers", top=2)
    rows = [
        {"labels": np.eye(3, dtype=int)[label].tolist(), "logits": row.tolist(), "top": x["output"]}
        for label, row, x in zip(LABELS, LOGITS, extra, strict=True)
    ]
    data = ScoreFile(save(rows)).read()
    np.testing.assert_allclose(data.scores, LOGITS)
    np.testing.assert_array_equal(data.labels, LABELS)


def test_bigquerys_label_column_is_found(cli):
    rows = [{"pet": row.pop("truth"), **row} for row in rows_of("bigquery")]
    np.testing.assert_array_equal(ScoreFile(save(rows)).read().label_names, NAMES[LABELS])


@pytest.mark.parametrize("names", [["NEGATIVE", "POSITIVE"], ["LABEL_0", "LABEL_1"]])
@pytest.mark.parametrize("form", ["list", "label", "result_label"])
def test_the_top_class_of_two_gives_both_probabilities(form, names, cli):
    probs, truth = np.c_[1 - PROBS[:, 1], PROBS[:, 1]], 1 * (LABELS == 1)
    rows = rows_of("transformers", probs, names, top=1, truth=truth)
    if form != "list":
        tops = [row.pop("output")[0] for row in rows]
        rows = [
            row | (x if form == "label" else {"result": x})
            for row, x in zip(rows, tops, strict=True)
        ]
    data = ScoreFile(save(rows)).read()
    np.testing.assert_allclose(data.scores, probs)
    np.testing.assert_array_equal(data.labels, truth)


def test_one_record_with_a_numbered_class_gives_both_probabilities(cli):
    probs, truth = np.c_[1 - PROBS[:, 1], PROBS[:, 1]], 1 * (LABELS == 1)
    rows = rows_of("custom vision", probs, [0, 1], top=1, truth=truth)
    np.testing.assert_allclose(ScoreFile(save(rows)).read().scores, probs)


def test_a_label_beside_its_confidence_is_not_taken_for_the_truth(cli):
    rows = [{"label": "POSITIVE", "score": 0.9}, {"label": "NEGATIVE", "score": 0.99}]
    with pytest.raises(ValueError, match="'label' may hold the predicted class"):
        ScoreFile(save(rows))
    like = Reference("the model", np.array(["stay", "churn"]), "probabilities")
    with pytest.raises(ValueError, match="'label' may hold the predicted class"):
        ScoreFile(save([{"label": "stay", "score": 0.9}]), like=like)


def test_top_classes_can_be_evaluated_and_fitted(cli):
    probs = np.c_[PROBS * 0.9, np.full(len(PROBS), 0.06), np.full(len(PROBS), 0.04)]
    save(rows_of("comprehend", probs, [*NAMES, "fox", "owl"], top=2))
    found = json.loads(cli("evaluate rows.jsonl --json").out)["metrics"]["accuracy"]["value"]
    assert found == pytest.approx(np.mean(PROBS.argmax(axis=1) == LABELS))
    assert "answers" in cli("fit rows.jsonl -o model --method platt").out


def test_the_error_for_a_bad_row_gives_its_line(cli):
    rows = rows_of()
    rows[99]["scores"].pop()
    save(rows)
    assert "line 100, column 'scores'" in cli("evaluate rows.jsonl", 2).err
    rows = rows_of()
    rows[99]["labels"][0] = "DGO"
    save(rows)
    assert "line 100, column 'scores', has 'DGO'" in cli("evaluate rows.jsonl", 2).err


def test_numeric_labels_need_the_classes_option_if_each_row_has_its_own_order(cli):
    save(rows_of(truth=LABELS))
    assert "--classes" in cli("evaluate rows.jsonl", 2).err
    data = ScoreFile(Path("rows.jsonl"), ReadOptions(classes=list(NAMES))).read()
    np.testing.assert_allclose(data.scores, PROBS)
    np.testing.assert_array_equal(data.labels, LABELS)

    cb.TemperatureScaling(scores="probabilities").fit(PROBS, LABELS).save("model")
    assert "only numbered" in cli("apply model rows.jsonl -o out.csv", 2).err
    save(
        [{"probs": dict(zip(x["labels"], x["scores"], strict=True))} for x in rows_of()],
        "by_key.jsonl",
    )
    assert "only numbered" in cli("apply model by_key.jsonl -o out.csv", 2).err
    cli("apply model rows.jsonl -o out.csv --classes dog,cat,bird")
    np.testing.assert_array_equal(pd.read_csv("out.csv").predicted, PROBS.argmax(axis=1))
