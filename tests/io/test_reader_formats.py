"""Compressed text, JSON Lines, workbooks and Parquet folders give the same rows as a plain CSV."""

import json
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax

from calibayes.data.rows import Reference
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.reader import ScoreFile
from calibayes.io.source import ScoreSource
from calibayes.monitor import inbox
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.records import Entry
from calibayes.monitor.rows import RowStore
from synthetic import overconfident

LOGITS, LABELS = overconfident(120)
PROBS = softmax(LOGITS, axis=1).round(4)
NAMES = np.array(["dog", "café", "bird"])
MODEL = Reference("the model", NAMES, "probabilities")
TABLE = pd.DataFrame(PROBS, columns=NAMES).assign(label=NAMES[LABELS], id=range(120))
CSV = TABLE.to_csv(index=False)
HEADER, *LINES = CSV.splitlines()
REST = {"id": range(120), "label": LABELS}
HUGE = {"type": 0, "size": 2**30, "indices": [5], "values": [1.0]}


def text(content):
    return lambda path: path.write_text(content, encoding="utf-8")


def json_lines(scores):
    rows = ({"id": i, "label": int(LABELS[i]), "probs": scores(row)} for i, row in enumerate(PROBS))
    return text("\n".join(map(json.dumps, rows)))


def spark(row, is_sparse=None):
    if row.min() > 0 if is_sparse is None else not is_sparse:
        return {"type": 1, "size": None, "indices": None, "values": row.tolist()}
    at = np.flatnonzero(row)[::-1]
    return {"type": 0, "size": len(row), "indices": at.tolist(), "values": row[at].tolist()}


def spark_table(path):
    vectors = [spark(row, i % 2) for i, row in enumerate(PROBS)]
    others = {"features": [HUGE] * 120, "rawPrediction": list(map(spark, LOGITS + 99))}
    columns = {**REST, **others, "probability": vectors, "prediction": PROBS.argmax(1) * 1.0}
    pq.write_table(pa.table(columns), path)


def cells_of(spell):
    return pd.DataFrame({**REST, "probability": list(map(spell, PROBS))}).to_csv


def parts(folder):
    (folder / "_temporary").mkdir(parents=True)
    for number in range(12):
        TABLE[10 * number : 10 * number + 10].to_parquet(folder / f"part.{number}.parquet")
    TABLE[:0].to_parquet(folder / "part.12.parquet")
    for name in ("_SUCCESS", ".part.0.parquet.crc", "_temporary/part.0.parquet"):
        (folder / name).touch()


def workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    sheet = book.create_sheet("Scores")
    for row in ([None, "Run 7"], [], [None, *TABLE], *([None, *row] for row in TABLE.values)):
        sheet.append(row)
    sheet["K200"].number_format = "0%"
    book.save(path)


def zipped_on_a_mac(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/._a.csv", "fork")
        archive.writestr("a.csv", CSV)


def percentages(form):
    return text(TABLE.assign(**{n: TABLE[n].map(form) for n in NAMES}).to_csv(sep=";"))


FILES = {
    **{f"a.csv.{end}": TABLE.to_csv for end in ("gz", "bz2", "xz", "zip")},
    "a.CSV.ZST": lambda path: path.write_bytes(pa.compress(CSV.encode("utf-16"), "zstd")),
    "mac.csv.zip": zipped_on_a_mac,
    "flat.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "flat.jsonl.gz": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "lists.jsonl": json_lines(np.ndarray.tolist),
    "objects.jsonl": json_lines(lambda row: dict(zip(NAMES, row, strict=True))),
    "spark.jsonl": json_lines(lambda row: spark(row, row[0] > 0.5)),
    "plain.xlsx": TABLE.to_excel,
    "titled.xlsx": workbook,
    "parts": parts,
    "spark.parquet": spark_table,
    "lists.csv": cells_of(lambda row: str(row.tolist())),
    "numpy.csv": cells_of(str),
    "sparse.csv": cells_of(lambda row: f"(3,[0,1,2],{row.tolist()})"),
    "percent.csv": percentages("{:.2%}".format),
    "french.csv": percentages(lambda x: f"{100 * x:.2f}\u00a0%".replace(".", ",")),
    "rows end in a comma.csv": text(HEADER + "\n" + ",\n".join(LINES) + ",\n"),
    "rows end in three.csv": text(HEADER + "\n" + ",,,\r\n".join(LINES) + ",,,"),
    "some rows do.csv": text(CSV.replace("5\n", "5,\n")),
    "the header does.csv": text(CSV.replace("\n", ",\n", 1)),
}


@pytest.mark.parametrize("name", FILES)
def test_every_reader_gives_the_clean_files_rows(name, tmp_path):
    FILES[name](path := tmp_path / name)
    for like in (None, MODEL):
        data = ScoreFile(path, like=like).read()
        np.testing.assert_allclose(data.scores, PROBS)
        np.testing.assert_array_equal(data.labels, LABELS)
    [streamed] = ScoreFile(path, like=MODEL).stream()[1]
    np.testing.assert_allclose(streamed.scores, PROBS)
    batch = read_batch(path, ReadOptions(), MODEL)
    assert (batch.ids, batch.labels.tolist()) == (list(map(str, range(120))), LABELS.tolist())
    np.testing.assert_allclose(softmax(batch.logits, axis=1), PROBS, atol=2e-4)

    np.save(scores := tmp_path / "scores.npy", PROBS)
    np.testing.assert_array_equal(ScoreFile(scores, like=MODEL, labels=path).read().labels, LABELS)


def test_the_name_of_a_partition_folder_becomes_a_column(tmp_path):
    TABLE.to_parquet(tmp_path, partition_cols=["label"], index=False)
    data, by_folder = ScoreFile(tmp_path).read(), np.argsort(NAMES[LABELS], kind="stable")
    np.testing.assert_allclose(data.scores, PROBS[by_folder])
    np.testing.assert_array_equal(data.labels, LABELS[by_folder])


def test_the_pipeline_watches_each_part(tmp_path):
    parts(tmp_path / "a")
    files = ScoreSource(scores={"validation": "a", "test": "b.csv"}).files(tmp_path)
    assert [path.name for path in files] == [*(f"part.{i}.parquet" for i in range(13)), "b.csv"]


def test_the_monitor_reads_each_part_and_ignores_bookkeeping_files(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "SECONDS_TO_SETTLE", 0)
    parts(tmp_path / "day")
    (tmp_path / "day/part.12.parquet").unlink()  # The monitor would reject this empty part.
    reader = inbox.BatchReader(ReadOptions(), MODEL, Plan())
    paths, entry = (
        SimpleNamespace(root=tmp_path, inbox=tmp_path / "day"),
        Entry(monitor="m", kind="check"),
    )
    with open_ledger(tmp_path / "state/ledger.db") as ledger:
        inbox.Inbox(paths, ledger).read(RowStore(ledger, 1, "network"), reader, entry)
        ids = ledger.database.execute("SELECT id FROM rows").fetchall()
    assert (entry.notes, sorted(int(each) for (each,) in ids)) == ([], list(range(120)))


def test_a_json_line_may_lack_a_key_or_change_its_type(tmp_path):
    lines = '{"id": 1, "p": 1}\n\n{"id": "b", "p": 0.25, "label": true}\n{"p": "0.5", "id": 3.0}'
    (path := tmp_path / "a.jsonl").write_text(lines)
    batch = read_batch(path, ReadOptions(), Reference("it", np.arange(2), "probabilities"))
    assert (batch.ids, batch.labels.tolist()) == (["1", "b", "3"], [-1, 1, -1])
    np.testing.assert_allclose(softmax(batch.logits, axis=1)[:, 1], [1, 0.25, 0.5])


def test_percentages_and_vectors_beside_the_scores_are_not_scores(tmp_path):
    TABLE.assign(discount="10%", box="[1, 2, 3]").to_csv(path := tmp_path / "a.csv")
    np.testing.assert_allclose(ScoreFile(path).read().scores, PROBS)


def test_bytes_are_decoded_strictly(tmp_path):
    names = np.char.encode(["кот", "пёс", "чиж"], "cp1251")
    np.savez(path := tmp_path / "a.npz", probs=PROBS, labels=names[LABELS], classes=names)
    with pytest.raises(ValueError, match=r"cannot be decoded as utf-8.*read\.encoding"):
        ScoreFile(path).read()
    assert ScoreFile(path, ReadOptions(encoding="cp1251")).read().classes[0] == "кот"

    TABLE[:2].assign(id=[b"a\xfe", b"a\xff"]).to_parquet(path := tmp_path / "ids.parquet")
    with pytest.raises(ValueError, match=r"UTF-8, but row 0 .* column 'id'"):
        read_batch(path, ReadOptions(), MODEL)
    TABLE.assign(label=list(names[LABELS])).to_parquet(path)
    with pytest.raises(ValueError, match=r"UTF-8, but row 0 .* column 'label'"):
        ScoreFile(path).read()
    pq.write_table(pa.table({"p": [0.5], "label": pa.array([b"\xff"]).view(pa.string())}), path)
    with pytest.raises(ValueError, match="not UTF-8"):
        ScoreFile(path).read()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_encoding_is_detected_from_a_last_block_without_any_ascii(encoding, tmp_path):
    start = "p,label,note\n" + "0.25,0,one\n" * 5950 + "0.75,1,"
    (path := tmp_path / "a.csv").write_bytes((start.ljust(2**16, "x") + "éé").encode(encoding))
    *_, last = ScoreFile(path).stream()[1]
    assert last.others["note"][-1].as_py().endswith("xéé")


def truncated(write):
    return lambda path: (write(path), path.write_bytes(path.read_bytes()[:-99]))


def two_tables(folder):
    parts(folder)
    TABLE.drop(columns="id").to_parquet(folder / "z.parquet")


def two_members(path):
    zipped_on_a_mac(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CSV)


def vectors(*rows):
    return lambda path: pq.write_table(pa.table({"probs": rows, "label": [0] * len(rows)}), path)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.csv.gz", truncated(TABLE.to_csv), "cannot be decompressed"),
        ("a.csv.xz", text(CSV), "cannot be decompressed"),
        ("a.csv.zip", two_members, "must hold one file"),
        ("a.xlsx", truncated(TABLE.to_excel), "workbook is damaged"),
        ("a.jsonl", truncated(FILES["lists.jsonl"]), "Line 119 must be one whole JSON object"),
        ("a.jsonl", text("[" * 100_000), "Line 1 must be"),
        ("a.jsonl", text('{"p": 0.5, "y": 0}\n\n{"y": 1}'), "missing, but line 3, column 'p'"),
        ("a", lambda path: path.mkdir(), "no file whose name ends in .parquet"),
        (
            "a",
            two_tables,
            "z.parquet and the folder's first Parquet file differ in the column 'id'",
        ),
        ("a.parquet", vectors(HUGE | {"size": 3}), "indices must lie from 0 to 2, but row 0"),
        ("a.parquet", vectors(HUGE | {"size": 6}, HUGE), "must have 6 values, but row 1"),
        ("a.csv", text('p,y\n"[0.5,0.5]",0\n"[0.5,0.5",1\n"[1,0]",0'), "numbers, but line 3"),
        ("a.csv", text(HEADER + "\n" + ",\n".join(LINES) + ",7\n"), "Line 121 has 6 cell"),
    ],
)
def test_the_error_for_a_damaged_file_gives_its_name_and_the_cause(name, write, message, tmp_path):
    write(path := tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        ScoreFile(path).read()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("form", [np.float32, np.asfortranarray, lambda z: z.astype(">f8")])
def test_a_large_npz_is_read_in_batches(save, form, tmp_path):
    logits, labels = overconfident(14_000, 40)
    save(path := tmp_path / "rows.npz", logits=form(logits), labels=labels)
    data = ScoreFile(path).read()
    np.testing.assert_array_equal(data.scores, form(logits))
    np.testing.assert_array_equal(data.labels, labels)

    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        ScoreFile(path).read()
