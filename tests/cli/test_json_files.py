"""JSON predictions, under the names and in the layouts that services give them."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import calibayes as cb
from calibayes.io.tables import Limit
from calibayes.io.tables.odd_lines import open_without_odd_lines

CLASSES = np.array(["dog", "cat", "bird"])
RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(3, size=60)
PROBS = softmax(RANDOM.normal(size=(60, 3)) + 3 * np.eye(3)[LABELS], axis=1)
ROWS = [{"probs": dict(zip(CLASSES[::-1], row[::-1], strict=True))} for row in PROBS]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def ranked(key, names):
    orders = np.argsort(-PROBS, axis=1)
    pairs = zip(PROBS, orders, strict=True)
    return lines(
        {key: names[order].tolist(), "scores": row[order].tolist()} for row, order in pairs
    )


FILES = {
    "array.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "lines.json": lines(ROWS),
    "answer.json": json.dumps({"predictions": PROBS.tolist(), "deployedModelId": "7"}),
    "array.json.gz": json.dumps(ROWS),
    "batch.jsonl.out": lines(ROWS),
    "batch.json.out": lines(PROBS.tolist()),
    "batch.csv.out": pd.DataFrame(PROBS).to_csv(index=False, header=False),
    "topk.jsonl": ranked("indices", np.arange(3)),
    "intents.jsonl": ranked("intents", CLASSES),
}


@pytest.fixture
def model(cli):
    fitted = cb.TemperatureScaling(scores="probabilities", classes=CLASSES).fit(PROBS, LABELS)
    fitted.save("model")
    return fitted


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_probabilities(cli, tmp_path, model, name):
    content = FILES[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    cli(f"apply model {name} -o out.npz")
    np.testing.assert_allclose(np.load("out.npz")["probs"], model.predict_proba(PROBS), atol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pd.DataFrame(PROBS).to_json(), "orient='records'"),
        (json.dumps({"model": "a", "labels": [0, 1], "scores": [0.2, 0.7]}), "a single object"),
        (json.dumps(ROWS)[:-30], "must be a JSON array of rows"),
        (lines(ROWS)[:-30], "Line 60 must be one whole JSON object"),
    ],
    ids=["pandas", "columns", "cut array", "cut lines"],
)
def test_other_json_is_refused_with_its_cause(cli, tmp_path, model, content, message):
    (tmp_path / "a.json").write_text(content)
    assert message in cli("apply model a.json -o out.npz", status=2).err


def test_labels_that_are_not_the_columns_names_are_not_asked_to_be_numbers(cli, model):
    frame = pd.DataFrame(PROBS, columns=["dogs", "cats", "birds"]).assign(label=CLASSES[LABELS])
    frame.to_csv("a.csv", index=False)
    assert "Name each column of scores after its label" in cli("evaluate a.csv", status=2).err


@pytest.mark.parametrize("name", ["batch.json", "batch.jsonl.out"])
def test_a_monitor_skips_only_the_cut_line(tmp_path, name):
    (tmp_path / name).write_text(lines(ROWS)[:-30])
    table, odd = open_without_odd_lines(tmp_path / name, Limit(), None)
    assert (len(table.head), len(odd)) == (59, 1)
