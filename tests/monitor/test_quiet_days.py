"""An export without rows is no fault, unless the check got nothing else."""

import pytest

from monitors import batch, drop, watch

EMPTY = {
    "labels.csv": "id,label\n",
    "scores.csv": batch(1)[:0],
    "scores.parquet": batch(1)[:0],
}


@pytest.mark.parametrize("name", EMPTY)
def test_a_table_without_rows_beside_a_batch_raises_no_alarm(started, name):
    drop(name, EMPTY[name])
    assert watch(started, batch(1)).status == "stable"
    drop(name, EMPTY[name])
    assert "no new row" in watch(started).summary


@pytest.mark.parametrize("text", ["", "id,lab", "abc,cat\n"])
def test_a_cut_header_or_a_lone_row_is_still_rejected(started, text):
    drop("labels.csv", text)
    assert "Rejected labels.csv" in watch(started, batch(1)).notes
