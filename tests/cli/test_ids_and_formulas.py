"""Ids keep their digits and join across files, and no cell that we write is a formula."""

import csv
import io
import resource
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

import calibayes as cb
from calibayes.data.rows import Reference
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.rows import RowStore
from calibayes.storage.spreadsheets import frame_as_csv
from synthetic import overconfident

LOGITS, LABELS = overconfident(60)
SCORES = pd.DataFrame(LOGITS).add_prefix("logit_")
MODEL = Reference("the model", np.arange(3), "logits")
LONG = [2**60 + row for row in range(60)]
SPELLINGS = {
    "integers": list(range(60)),
    "floats": list(map(float, range(60))),
    "text": list(map(str, range(60))),
    "points": [f"{row}.00" for row in range(60)],
    "padded": [f"{row:03}" for row in range(60)],
}


@pytest.fixture
def apply(cli):
    cb.TemperatureScaling().fit(LOGITS, LABELS).save("model")
    return lambda path, out: cli(f"apply model {path} -o {out}")


@pytest.mark.parametrize("source", ["parquet", "csv", "jsonl", "xlsx"])
@pytest.mark.parametrize("suffix", ["npz", "csv", "parquet"])
def test_long_ids_with_a_gap_keep_their_digits(source, suffix, apply):
    frame = SCORES.assign(id=pd.array([*LONG[:-1], None], "Int64"))
    if source == "xlsx":
        sheet = (book := Workbook()).active
        sheet.append(list(frame))
        for row, name in zip(LOGITS.tolist(), [*map(str, LONG[:-1]), None], strict=True):
            sheet.append([*row, name])
        book.save("in.xlsx")
    elif source == "jsonl":
        frame.astype({"id": object}).to_json("in.jsonl", orient="records", lines=True)
    else:
        getattr(frame, f"to_{source}")(f"in.{source}", index=False)
    apply(f"in.{source}", f"out.{suffix}")
    read = {
        "npz": np.load,
        "csv": lambda path: pd.read_csv(path, dtype=str),
        "parquet": lambda path: pd.read_parquet(path, dtype_backend="pyarrow"),
    }
    assert list(map(int, read[suffix](f"out.{suffix}")["id"][:-1])) == LONG[:-1]


def test_small_integers_with_a_gap_stay_numbers_and_whole_floats_keep_their_digits(apply):
    ids = np.arange(60) + 12_300_000_000.0
    SCORES.assign(age=pd.array([None, *range(59)], "Int64"), id=ids).to_parquet("in.parquet")
    apply("in.parquet", "out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["age"], [np.nan, *range(59)])
    apply("in.parquet", "out.csv")
    assert pd.read_csv("out.csv", dtype=str).id[0] == "12300000000"


@pytest.mark.parametrize("of_labels", SPELLINGS)
@pytest.mark.parametrize("of_scores", SPELLINGS)
def test_ids_are_joined_however_they_are_spelled(of_scores, of_labels, cli):
    scores, labels = Path("scores.parquet"), Path("labels.parquet")
    SCORES.assign(id=SPELLINGS[of_scores]).to_parquet(scores)
    pd.DataFrame({"id": SPELLINGS[of_labels], "label": LABELS})[::-1].to_parquet(
        labels, index=False
    )
    np.testing.assert_array_equal(ScoreFile(scores, labels=labels).read().labels, LABELS)
    for number, files in enumerate([(scores, labels), (labels, scores)]):
        with open_ledger(Path(f"{number}.db")) as ledger:
            store = RowStore(ledger, 1, "network")
            for path in files:
                store.add_batch(read_batch(path, ReadOptions(), MODEL))
            assert [label for *_, label in sorted(store.all_labels())] == LABELS.tolist()


def test_ids_that_differ_only_in_zeros_stay_apart_in_one_file(cli):
    ids = ["7", "007", *map(str, range(100, 158))]
    SCORES.assign(id=ids).to_csv("scores.csv", index=False)
    labels = pd.DataFrame({"id": ids, "label": [0, 1, *LABELS[2:]]})
    labels[::-1].to_csv("labels.csv", index=False)
    assert ScoreFile(Path("scores.csv"), labels=Path("labels.csv")).read().labels[:2].tolist() == [
        0,
        1,
    ]
    labels[1:].to_csv("labels.csv", index=False)
    assert "no label for the id '7'" in cli("evaluate scores.csv --labels labels.csv", 2).err


def test_ids_that_lost_their_digits_are_refused(cli):
    SCORES.assign(id=LONG).to_parquet("scores.parquet")
    pd.DataFrame({"id": np.array(LONG, float), "label": LABELS}).to_parquet("labels.parquet")
    assert "drops the last digits" in cli("evaluate scores.parquet --labels labels.parquet", 2).err
    with pytest.raises(ValueError, match="drops the last digits"):
        read_batch(Path("labels.parquet"), ReadOptions(), MODEL)


def test_several_labels_are_joined_by_id(cli):
    flags, ids = np.random.default_rng(0).random((60, 3)) < 1 / (1 + np.exp(-LOGITS)), LONG
    SCORES.assign(id=ids).to_csv("scores.csv", index=False)
    labels = pd.DataFrame(1 * flags).add_prefix("label_").assign(id=ids)
    labels.to_csv("same.csv", index=False)
    labels[::-1].to_csv("turned.csv", index=False)
    same, turned = (
        cli(f"evaluate scores.csv --multi-label --json --labels {name}.csv").out
        for name in ("same", "turned")
    )
    assert same == turned


@pytest.mark.parametrize("source", ["parquet", "csv"])
def test_formulas_stay_text_and_are_read_back(source, apply):
    ids = ["=1+2", "+A1", "-Xy3", "@SUM(1)", "\t=1", "-3", "+44", "-1e5", "o'-x"]
    ids += ["'=1" if source == "parquet" else "x", *map(str, range(100, 150))]
    frame = SCORES.assign(id=ids, label=LABELS, **{"=site": "=north"})
    getattr(frame, f"to_{source}")(f"in.{source}", index=False)
    apply(f"in.{source}", "out.csv")
    with Path("out.csv").open() as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=1+2", "'+A1", "'-Xy3", "'@SUM(1)", "'\t=1", "'=site", "'=north"} <= cells
    assert {"-3", "+44", "-1e5", "o'-x"} <= cells

    like = MODEL._replace(kind="probabilities")
    pd.DataFrame({"id": ids, "label": LABELS})[::-1].to_parquet("labels.parquet", index=False)
    file = ScoreFile(Path("out.csv"), like=like, labels=Path("labels.parquet"), by=["=site"])
    np.testing.assert_array_equal(file.read().labels, LABELS)
    assert set(file.segments["=site"]) == {"=north"}
    assert read_batch(Path("out.csv"), ReadOptions(columns="prob_*"), like).ids == [
        x.strip() for x in ids
    ]


def test_a_reports_table_has_no_formula():
    frame = pd.DataFrame({"=name": ["=1+2", "-3", None], "value": [-0.1, 1 / 3, np.nan]})
    rows = list(csv.reader(io.StringIO(frame_as_csv(frame))))
    assert rows == [["'=name", "value"], ["'=1+2", "-0.1"], ["-3", repr(1 / 3)], ["", ""]]


@pytest.mark.parametrize(
    "line",
    [
        "fit in.csv --method temperature -o out.model",
        "apply model in.csv -o out.csv",
        "apply model in.csv -o out.parquet",
        "apply model in.csv -o out.npz",
        "evaluate in.csv --html out.html",
    ],
)
def test_a_write_that_runs_out_of_space_names_the_file(line, apply, cli):
    SCORES.assign(label=LABELS).to_csv("in.csv", index=False)
    cli(line)  # so that every import has written its caches
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        message = cli(line, 2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"Error: {line.split()[-1]}: File too large." in message
