"""An exported table without rows is not an error, unless the check has no other input."""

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
def test_a_truncated_header_or_a_row_without_a_header_is_still_rejected(started, text):
    drop("labels.csv", text)
    assert "Rejected labels.csv" in watch(started, batch(1)).notes
