"""`calibayes watch` for a multi-label model, with labels that are late, partial or corrected."""

from pathlib import Path

import numpy as np
import pytest

import calibayes as cb
from calibayes.monitor.labels import decode_labels
from calibayes.monitor.ledger import open_ledger
from monitors import FLAGS, START, drop, fit_a_model, multi_label_batch, watch


@pytest.fixture
def started(cli):
    fit_a_model(cli, multi_label_batch(0, 2000))
    cli(START)
    return cli


def stored_flags():
    with open_ledger(Path("m/state/ledger.db")) as ledger:
        rows = ledger.execute("SELECT label FROM rows WHERE label NOTNULL ORDER BY id")
        return decode_labels([label for (label,) in rows])


def served_loss(rows, path="m/champion.safetensors"):
    probs = cb.load(path).predict_proba(rows.filter(like="logit_"))
    return -np.log(np.where(rows[FLAGS], probs, 1 - probs)).mean()


def test_drift_with_late_labels_is_found_and_repaired_and_can_be_rolled_back(started):
    assert watch(started, multi_label_batch(1)).status == "stable"
    statuses = []
    for number in range(2, 8):
        if number > 2:
            drop("labels.csv", multi_label_batch(number - 1)[["id", *FLAGS]])
        found = watch(started, multi_label_batch(number, scale=4).drop(columns=FLAGS))
        assert found.evidence["labelled_rows"] == (500 if number > 2 else 0)
        statuses.append(found.status)
    assert (statuses[0], "harmful" in statuses) == ("shifted, harm unknown", True)
    later = multi_label_batch(9, 3000, scale=4)
    assert served_loss(later) < 0.8 * served_loss(later, "model.safetensors")
    started("rollback 1 --folder m")
    assert served_loss(later) == served_loss(later, "model.safetensors")


def test_labels_that_arrive_one_at_a_time_are_merged_by_row(started):
    rows = multi_label_batch(1)
    watch(started, rows[["id", FLAGS[0]]])  # This label arrives before the scores.
    assert watch(started, rows.drop(columns=FLAGS)).evidence["labelled_rows"] == 500
    assert np.isnan(stored_flags()).all(axis=0).tolist() == [False, True, True]
    watch(started, rows[["id", *FLAGS[:0:-1]]][::-1])
    np.testing.assert_array_equal(stored_flags(), rows[FLAGS])


def test_an_old_file_does_not_undo_the_correction_of_one_label(started):
    watch(started, rows := multi_label_batch(1))
    fixed = rows[["id", FLAGS[1]]][:1].replace({FLAGS[1]: {0: 1, 1: 0}})
    assert "1 label(s) were corrected" in watch(started, fixed).notes
    assert "would undo a later correction" in watch(started, rows).notes
    assert np.argwhere(stored_flags() != rows[FLAGS].to_numpy()).tolist() == [[0, 1]]


def test_a_bad_flag_rejects_its_row_and_a_missing_score_column_its_file(started):
    rows = multi_label_batch(1).astype({FLAGS[2]: object})
    rows.loc[7, FLAGS[2]] = "maybe"
    drop("lost.csv", multi_label_batch(2).drop(columns="logit_fog"))
    found = watch(started, rows)
    assert (found.status, found.evidence["new_rows"]) == ("unusable input", 499)
    assert "1 file(s) and 1 row(s)" in found.summary


def test_labels_that_all_start_as_absent_are_treated_as_provisional(started):
    found = watch(started, multi_label_batch(1).assign(**dict.fromkeys(FLAGS, 0)))
    assert (found.status, found.evidence["labelled_rows"]) == ("unusable input", 0)
    assert watch(started, multi_label_batch(1)[["id", *FLAGS]]).champion["number"] == 1


def test_a_lost_ledger_is_recovered_with_its_flags(started):
    watch(started, rows := multi_label_batch(1))
    Path("m/state/ledger.db").unlink()
    started("recover m")
    np.testing.assert_array_equal(stored_flags(), rows[FLAGS])
    assert watch(started, multi_label_batch(2)).status == "stable"


def test_a_model_of_another_task_is_not_adopted(started):
    rows = multi_label_batch(1).filter(like="logit_")
    fit_a_model(started, rows.assign(label=rows.idxmax(axis=1).str.removeprefix("logit_")))
    assert "its task" in started(f"{START} --adopt", 2).err
