"""A file that exceeds a limit is refused before it is loaded, and realistic sizes are accepted."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calibayes.io.reader import ScoreFile


def wide(path, classes=50_000):
    logits = np.eye(4, classes) * 9 + np.random.default_rng(0).normal(size=(4, classes)).round(2)
    header = ",".join(["label", *(f"logit_{i}" for i in range(classes))])
    np.savetxt(path, np.c_[range(4), logits], "%g", ",", header=header, comments="")
    return logits


def many_labels(**others):
    return pd.DataFrame({"label": np.arange(100_001).astype(str), **others}).to_parquet


def declared_array(name, descr, shape):
    """Return a writer of an .npz file with a huge array's header, but none of its values."""

    def write(path):
        np.savez(path, probs=np.full((1000, 2), 0.5), labels=np.zeros(1000))
        with zipfile.ZipFile(path, "a") as archive, archive.open(f"{name}.npy", "w") as member:
            header = {"descr": descr, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)

    return write


def endless_text(path):
    path.write_bytes(gzip.compress(b"p,label\n") + gzip.compress(b"0.5,1\n" * 10**6) * 1000)


def swollen_workbook(path):
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(65_000_000))


def far_cells(path):
    book = openpyxl.Workbook()
    for row in range(1, 1300):
        book.active.cell(row, 16_384, 0.5)
    book.save(path)


def huge_vector(path):
    vector = {"type": 0, "size": 2**31 - 1, "indices": [0], "values": [1.0]}
    pq.write_table(pa.table({"probability": [vector], "label": [0]}), path)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.csv", wide, "50,001 columns, and the limit is 48,000"),
        ("a.parquet", many_labels(score=0.5), "100,001 different labels.*'label'"),
        ("a.parquet", many_labels(predicted="a", confidence=0.5), "100,001 different labels"),
        ("a.csv", lambda p: p.write_text(f"{'a' * 1001},b,y\n2.5,1.5,b"), "name of a class"),
        ("a.npz", declared_array("id", "<U750000", (1000,)), "3,000,000,000 bytes in arrays"),
        ("a.npz", declared_array("classes", "<i8", (10**8,)), "100,000,000 classes"),
        ("a.csv.gz", endless_text, "100 times its packed size"),
        ("a.xlsx", swollen_workbook, "100 times its packed size"),
        ("a.xlsx", far_cells, "cells in a sheet"),
        ("a.parquet", huge_vector, "2,147,483,647 classes"),
    ],
)
def test_a_file_past_a_limit_is_refused(name, write, message, tmp_path):
    write(path := tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        ScoreFile(path).read_any()


@pytest.mark.slow
def test_all_of_imagenet_21ks_classes_are_read(tmp_path):
    logits = wide(path := tmp_path / "a.csv", 21_843)
    np.testing.assert_allclose(ScoreFile(path).read().scores, logits)
