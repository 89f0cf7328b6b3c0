"""Weights, groups and times get from batch files to the tests, even if ids repeat."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from calibayes.monitor import check as checking
from calibayes.monitor.step.origins import NO_GROUP, group_keys
from monitors import START, drop, fit_a_model, watch


def visits(number, patients=60, each=5, first=None):
    """Return calibrated rows in which the rows of a patient share an outcome."""
    random = np.random.default_rng([3, number])
    log_odds, count = random.normal(-0.5, 1.5, patients), patients * each
    labels = 1 * (random.random(patients) < expit(log_odds))
    own = random.permutation(np.repeat(np.arange(patients), each))
    return pd.DataFrame({
        "id": 10_000 * number + random.permutation(count),
        "patient_id": own + (10_000 * number if first is None else first),
        "prob_1": expit(log_odds[own] + random.normal(0, 0.02, count)),
        "label": labels[own],
    })  # fmt: skip


def weighted(number, name="sample_weight"):
    rows = visits(number, 300, 1).drop(columns="patient_id")
    return rows.assign(**{name: np.random.default_rng(number).uniform(1, 3, 300).round(2)})


def keys(column):
    return group_keys(column.to_numpy()).tolist()


def start(cli, reference, flags=""):
    fit_a_model(cli, reference, flags)
    cli(f"{START} {flags}")


def reasons():
    return " ".join(x.read_text() for x in Path("m").glob("rejected/*/*.r*.*"))


def counts(found):
    return found.evidence["new_rows"], found.evidence["labelled_rows"]


@pytest.fixture
def passed(monkeypatch):
    """Record the origins of the new and the labelled rows that the last check passed on."""
    last, advance = {}, checking.advance

    def record(*arguments, **named):
        last.update(new=named["new_origins"], labelled=named["labelled_origins"])
        last.update(labels=arguments[3].tolist(), corrected=named["corrected"][1].tolist())
        return advance(*arguments, **named)

    monkeypatch.setattr(checking, "advance", record)
    return last


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("lost", [None, "ledger", "state"])
def test_late_labels_get_the_weight_group_and_order_of_their_rows(has_times, lost, cli, passed):
    def table(number):
        rows = visits(number).assign(w=np.linspace(1, 2, 300).round(3))
        times = pd.to_datetime("2024-03-01") + pd.to_timedelta(rows.id, "min")
        return rows.assign(timestamp=times) if has_times else rows

    fit_a_model(cli, table(0), "--weight-column w")
    cli(START)
    found = watch(cli, (rows := table(1)).drop(columns="label"))
    assert ["'w'" in found.notes, "'patient_id'" in found.notes] == [True, True]
    if lost:
        shutil.rmtree("m/state") if lost == "state" else Path("m/state/ledger.db").unlink()
        cli("recover m --reference reference.csv")
    found = watch(cli, rows[["id", "label"]].sort_values("label"))
    rows = rows.sort_values("timestamp") if has_times else rows
    assert passed["labels"] == rows.label.tolist()
    assert passed["labelled"].weights.tolist() == rows.w.tolist()
    assert passed["labelled"].groups.tolist() == keys(rows.patient_id)
    assert (np.diff(passed["labelled"].times) > 0).all() == has_times
    assert lost or found.notes == ""


@pytest.mark.parametrize("labels_come", ["early", "late", "with the scores"])
def test_a_weight_may_come_with_the_label(labels_come, cli, passed):
    start(cli, weighted(0))
    rows = weighted(1)
    labels, scores = rows[::3][["id", "label", "sample_weight"]], rows[["id", "prob_1"]]
    if labels_come == "early":
        watch(cli, labels)
    watch(cli, scores.merge(labels, how="left") if labels_come == "with the scores" else scores)
    assert passed["new"].weights.tolist() == [1] * 300
    if labels_come == "late":
        watch(cli, labels)
    assert passed["labelled"].weights.tolist() == labels.sample_weight.tolist()
    assert reasons() == ""


def test_labels_without_the_weights_that_the_reference_had_are_rejected(cli):
    start(cli, weighted(0))
    rows = weighted(1).drop(columns="sample_weight")
    assert "lacks the column 'sample_weight'" in watch(cli, rows).notes
    assert counts(watch(cli, rows.drop(columns="label"))) == (300, 0)
    assert "A label needs a weight" in watch(cli, rows[["id", "label"]]).notes
    assert counts(watch(cli, rows, "--weight-column none")) == (0, 300)


def test_a_new_column_called_weight_is_used_only_when_it_is_named(cli, passed):
    start(cli, weighted(0).drop(columns="sample_weight"))
    rows = weighted(1, "weight")
    assert "--weight-column weight" in watch(cli, rows).notes
    watch(cli, rows, "--weight-column weight")
    assert passed["labelled"].weights.tolist() == rows.weight.tolist()


def test_bad_weights_groups_and_times_reject_only_their_rows(cli):
    def table(number):
        return visits(number).assign(
            sample_weight=1 + np.arange(300) % 7 / 4, date=["2024-03-01", "2024-03-02"] * 150
        )

    start(cli, table(0), "--group-column patient_id")
    rows = table(1).astype(object)
    rows.loc[[3, 4, 5], "sample_weight"] = -1, "heavy", None
    rows.loc[6, "patient_id"], rows.loc[[7, 8], "date"] = None, ("soon", None)
    found = watch(cli, rows)
    assert (found.status, counts(found)) == ("unusable input", (294, 294))
    assert sorted(pd.read_csv("m/rejected/3/batch.csv.rows.csv").id) == sorted(rows.id[3:9])
    assert "lacks the column 'patient_id'" in watch(cli, table(2).drop(columns="patient_id")).notes
    assert counts(watch(cli, table(3).assign(date="03/04/2024"))) == (300, 300)


@pytest.mark.parametrize("decimals", [None, 1])
@pytest.mark.parametrize("each", [1, 5])
def test_rows_with_only_a_patients_id_all_count_and_count_once(each, decimals, cli, passed):
    def table(number):
        rows = visits(number, 300 // each, each if number else 5, first=0).drop(columns="id")
        return rows.assign(prob_1=rows.prob_1.clip(0.1, 0.9).round(1)) if decimals else rows

    start(cli, table(0))
    for number in (1, 2, 3):
        rows = table(number)
        assert counts(watch(cli, rows)) == (300, 300)
        assert passed["labelled"].groups.tolist() == keys(rows.patient_id)
        assert (passed["labels"], passed["corrected"]) == (rows.label.tolist(), [])
    assert counts(watch(cli, pd.concat([table(2), table(4)[:50]]))) == (50, 50)
    found = watch(cli, table(3).assign(label=[1 - rows.label[0], *rows.label[1:]]))
    assert (counts(found), passed["corrected"]) == ((0, 0), [])
    assert "may be a correction or a new row" in found.notes


@pytest.mark.parametrize("dropped", [[], ["id"]])
def test_a_group_that_first_repeats_in_a_later_batch_counts(dropped, cli, passed):
    start(cli, visits(0, 600, 1).drop(columns=dropped))
    assert "group" not in watch(cli, visits(1, 200, 1, first=0).drop(columns=dropped)).notes
    assert set(passed["new"].groups) == {NO_GROUP}
    found = watch(cli, rows := visits(2, 200, 1, first=0).drop(columns=dropped))
    assert (counts(found), "'patient_id' form a group" in found.notes) == ((200, 200), True)
    assert (passed["new"].groups.tolist(), passed["corrected"]) == (keys(rows.patient_id), [])


@pytest.mark.parametrize("copies_in_reference", [1, 10])
def test_rows_that_a_join_repeated_count_once_and_take_late_labels(copies_in_reference, cli):
    def table(number, copies):
        return pd.concat([visits(number, 200, 1).drop(columns="patient_id")] * copies)

    start(cli, table(0, copies_in_reference))
    assert counts(watch(cli, table(1, 10))) == (200, 200)
    assert counts(watch(cli, table(2, 10).drop(columns="label"))) == (200, 0)
    assert counts(watch(cli, table(2, 10)[["id", "label"]])) == (0, 200)
    assert "corrected" in watch(cli, table(2, 1)[["id"]][:20].assign(label=1)).notes


@pytest.mark.parametrize("is_early", [False, True])
def test_labels_of_patients_are_never_joined_to_the_ids_of_rows(is_early, cli):
    start(cli, visits(0))
    labels = (rows := visits(1)).groupby("patient_id").label.first().reset_index()
    files = [rows.drop(columns="label"), labels][:: -1 if is_early else 1]
    first, second = (watch(cli, each) for each in files)
    assert counts(first)[1] == counts(second)[1] == 0
    assert ("id of a group" if is_early else "keyed by 'patient_id'") in second.notes


def test_a_late_label_of_a_patient_must_identify_one_row(cli, passed):
    def table(number, each):
        rows = visits(number, 120, each).drop(columns="id")
        return rows.assign(
            timestamp=pd.date_range(f"202{number}-01-01", periods=len(rows), freq="h")
        )

    start(cli, table(0, 5))
    watch(cli, pd.concat([several := table(1, 2), single := table(2, 1)]).drop(columns="label"))
    found = watch(cli, several[["patient_id", "label"]])
    assert (counts(found), "has 2 rows" in found.notes) == ((0, 0), True)
    watch(cli, single[["patient_id", "label"]][::-1])
    assert passed["labels"] == single.label.tolist()
    watch(cli, several.drop(columns="prob_1")[::-1])
    assert passed["labels"] == several.label.tolist()


@pytest.mark.parametrize("last", ["prob_1", "sample_weight"])
@pytest.mark.parametrize("cut", [2, 6])
def test_a_truncated_row_of_a_patient_is_completed_by_its_full_copy(cut, last, cli):
    def table(number):
        rows = (
            visits(number)
            .drop(columns="id")
            .round(7)
            .assign(sample_weight=1.03125 + np.arange(300) % 2)
        )
        return rows[[*rows.columns.drop(last), last]]

    start(cli, table(0))
    drop("cut.csv", (text := table(1).to_csv(index=False))[:-cut])
    assert sum(counts(watch(cli, each))[0] for each in (None, text, None)) == 300


def test_adopting_the_same_files_with_other_columns_reads_the_reference_again(cli):
    start(cli, weighted(0, "w"))
    assert watch(cli, flags=f"{START[8:]} --adopt").champion["number"] == 1
    assert watch(cli, flags=f"{START[8:]} --adopt --weight-column w").champion["number"] > 1


def test_a_group_may_come_with_the_label(cli, passed):
    start(cli, visits(0).drop(columns="patient_id"))
    watch(cli, (rows := visits(1))[["id", "prob_1"]])
    watch(cli, rows.drop(columns="prob_1").assign(annotator_id=np.arange(300) % 40)[::-1])
    assert passed["labelled"].groups.tolist() == keys(rows.patient_id)


def test_the_id_with_more_values_identifies_the_rows(cli, passed):
    rows = [visits(number).rename(columns={"id": "visit_id"}) for number in (0, 1)]
    start(cli, rows[0])
    watch(cli, rows[1].drop(columns="label"))
    watch(cli, rows[1][["visit_id", "label"]])
    assert passed["labelled"].groups.tolist() == keys(rows[1].patient_id)


@pytest.mark.parametrize(("each", "dropped"), [(5, []), (20, ["id"])])
def test_several_rows_a_person_raise_no_alarm(each, dropped, cli):
    start(cli, visits(0, 200, each).drop(columns=dropped))
    found = [watch(cli, visits(x, 1000 // each, each).drop(columns=dropped)) for x in range(1, 9)]
    assert {x.status for x in found} <= {"stable", "too little data"}
    assert sum("form a group" in x.notes for x in found) == 1


@pytest.mark.parametrize(("bias", "is_harmful"), [(0, False), (1.5, True)])
def test_down_sampled_labels_with_weights_are_used_at_once(bias, is_harmful, cli):
    start(cli, visits(0, 3000, 1).drop(columns="patient_id"))
    for number in (1, 2, 3):
        rows = visits(number, 3000, 1)
        labels = rows[(rows.label == 1) | (rows.id % 5 == 0)][["id", "label"]]
        drop("labels.csv", labels.assign(sample_weight=5 - 4 * labels.label))
        found = watch(
            cli, rows[["id"]].assign(prob_1=expit(logit(rows.prob_1) + bias)), "--alert-only"
        )
        assert not found.evidence.get("waiting_labels")
    assert found.status == ("harmful" if is_harmful else "stable")
