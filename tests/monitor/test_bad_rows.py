"""Bad rows are rejected singly, truncated files lose no row, and the status reports both."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from calibayes.data.rows import Reference
from calibayes.errors import InputError
from calibayes.io.batches import ProductionBatch
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.usable_rows import UsableRows
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.records import Entry
from calibayes.monitor.rows import RowStore
from monitors import START, batch, drop, fit_a_model, watch, without_skill

RISKS = Reference("the champion", np.arange(2), "probabilities")


def risks(number=0, rows=300, mean=-1):
    random = np.random.default_rng(number)
    risk = (1 / (1 + np.exp(-random.normal(mean, 1, rows)))).round(6)
    ids = 100_000 + 1000 * number + np.arange(rows)
    return pd.DataFrame({"id": ids, "label": 1 * (random.random(rows) < risk), "prob_1": risk})


def spoil(frame, column, rows, values):
    frame = frame.astype({column: object})
    frame.loc[rows, column] = values
    return frame


def read(path, like=RISKS):
    return UsableRows(Path(path), ReadOptions(), like, None)


def stored():
    """Return the label and the log-odds of each row in the ledger, by id."""
    with open_ledger(Path("m/state/ledger.db")) as ledger:
        rows = ledger.execute("SELECT id, label, content FROM rows").fetchall()
    return {int(id_): (label, np.diff(np.frombuffer(scores))[0]) for id_, label, scores in rows}


def assert_stored(frame):
    found = stored()
    assert sorted(found) == sorted(frame.id)
    assert [found[each][0] for each in frame.id] == frame.label.tolist()
    np.testing.assert_allclose([found[each][1] for each in frame.id], logit(frame.prob_1))


@pytest.fixture
def binary(cli):
    fit_a_model(cli, risks(rows=900))
    cli(START)
    return cli


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz", ".jsonl"])
@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("prob_1", [None, "error", "NaN"]),
        ("prob_1", [1.7, -0.2, "inf"]),
        ("prob_1", [-1, -1, -1]),
        ("label", ["maybe", 7, "?"]),
        ("id", [None, "", "1.2E+17"]),
    ],
)
def test_rejecting_bad_rows_does_not_change_the_scores_and_labels_of_other_rows(
    column, values, suffix, tmp_path
):
    good, bad, path = risks(), [0, 150, 299], tmp_path / f"batch{suffix}"
    frame = spoil(good, column, bad, values)
    if suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False, sep="\t" if suffix == ".tsv" else ",")
    found, rest = read(path), good.drop(bad)
    assert found.batch.ids == rest.id.astype(str).tolist()
    assert found.batch.labels.tolist() == rest.label.tolist()
    np.testing.assert_allclose(np.diff(found.batch.logits)[:, 0], logit(rest.prob_1))
    lines = sorted(int(x.reason.split("line ")[1].split(",")[0]) for x in found.rejected)
    assert lines == [row + (1 if suffix == ".jsonl" else 2) for row in bad]


def test_parquet_rows_with_missing_or_placeholder_logits_are_rejected(tmp_path):
    frame = batch(1)
    frame.loc[:99, "logit_cat"] = np.nan
    frame.iloc[200:203, :4] = -999
    frame.to_parquet(path := tmp_path / "batch.parquet")
    like = Reference("the champion", np.array(["dog", "cat", "bird", "fish"]), "logits")
    assert read(path, like).batch.ids == [str(x) for x in [*range(1100, 1200), *range(1203, 1400)]]


@pytest.mark.parametrize("odd", ["5,0", "5,0,0.3,9", '5,"0,0.3', "Connection reset"])
def test_a_line_with_the_wrong_number_of_cells_is_reported_verbatim(odd, tmp_path):
    lines = spoil(risks(), "prob_1", [200], ["x"]).to_csv(index=False).splitlines()
    (path := tmp_path / "batch.csv").write_text("\n".join([*lines[:9], odd, *lines[9:], ""]))
    found = read(path)
    assert found.batch.ids == risks().id.drop(200).astype(str).tolist()
    assert found.rejected[0].cells == {"unparsed_line": odd}
    assert [
        "Line 10 " in found.rejected[0].reason,
        "line 203" in found.rejected[1].reason,
    ] == [True] * 2


def test_a_broken_json_line_and_a_bad_list_of_classes_are_rejected_as_rows(tmp_path):
    def line(number, other="dog"):
        scores = [{"label": "cat", "score": 0.25}, {"label": other, "score": 0.75}]
        return json.dumps({"id": number, "scores": scores if number != 30 else None})

    lines = [*map(line, range(50)), line(50)[:-9], line(51), ""]
    (path := tmp_path / "batch.jsonl").write_text("\n".join(lines))
    found = read(path, Reference("the champion", np.array(["cat", "dog"]), "probabilities"))
    assert found.batch.ids == [str(x) for x in range(52) if x not in (30, 50)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: spoil(x, "prob_1", slice(0, 200), "error"), "score"),
        (lambda x: spoil(x, "id", slice(100, None), None), "200 of its 300 rows"),
        (lambda x: x.assign(prob_1=100 * risks(mean=-5.5).prob_1), "percentages"),
        (lambda x: x.assign(label=x.label + 1), "start at 1"),
        (lambda x: x.assign(label=x.label.replace(1, "chargeback")), "Labels must"),
    ],
)
def test_an_error_in_the_whole_file_rejects_the_file_and_not_single_rows(change, cause, tmp_path):
    change(risks()).to_csv(path := tmp_path / "batch.csv", index=False)
    with pytest.raises(InputError, match=cause):
        UsableRows(path, ReadOptions(), RISKS, Plan(scores=["prob_1"]))


def test_rejected_rows_are_kept_and_can_be_dropped_again(binary):
    first, second = risks(1), risks(2)
    watch(binary, first.assign(label=None))
    rows = spoil(second, "label", [5], ["=cow"])
    rows.loc[7, ["id", "prob_1"]] = first.id[0], 0.999
    found = watch(binary, rows, "--fail-if unusable-input", status=1)
    assert (found.status, found.evidence["new_rows"]) == ("unusable input", 298)
    assert "2 row(s) could not be used" in found.summary
    assert stored()[first.id[0]][0] is None
    kept = pd.read_csv("m/rejected/4/batch.csv.rows.csv")
    assert kept.id.tolist() == [second.id[5], first.id[0]]
    assert kept.label[0] == "'=cow"
    assert ["line 7" in kept.rejection_reason[0], "came before" in kept.rejection_reason[1]] == [
        True
    ] * 2
    watch(binary, kept.assign(id=second.id[[5, 7]].values, label=0))
    assert len(stored()) == 600


def test_ids_that_start_again_reject_the_file_even_if_most_scores_are_alike(binary):
    first, second = (risks(number, mean=-6).assign(id=range(500, 800)) for number in (1, 2))
    assert np.mean(abs(first.prob_1 - second.prob_1) < 0.02) > 0.9
    watch(binary, first)
    assert watch(binary, first.round(2)).notes.startswith("300 row(s) had come before")
    assert "came before, with other scores" in watch(binary, second.assign(label=1)).notes
    assert "two different rows" in watch(binary, second[["id"]].assign(label=1)).notes
    assert len(list(Path("m/rejected").glob("*/batch.csv"))) == 2
    assert_stored(first)


def test_a_longer_file_whose_ids_start_again_is_rejected_whole(tmp_path):
    def rows(count):
        logits = np.random.default_rng(count).normal(size=(count, 3))
        return ProductionBatch(list(map(str, range(count))), logits, np.zeros(count, int))

    with open_ledger(tmp_path / "ledger.db") as ledger:
        (store := RowStore(ledger, 1, "network")).add_batch(rows(30))
        with pytest.raises(InputError, match="start again"):
            store.add_batch(rows(300))


def test_a_check_that_rejects_input_is_not_stable_and_still_reports_harm(started):
    drop("bad.csv", "nothing")
    assert watch(started, batch(1)).status == "unusable input"
    drop("_SUCCESS", "")
    assert watch(started).status == "too little data"
    found = watch(started, batch(1))
    assert (found.status, "no new row" in found.summary) == ("unusable input", True)
    for number in range(2, 5):
        drop("bad.csv", "nothing")
        found = watch(started, without_skill(number))
    assert (found.status, "1 file(s) could not be used" in found.summary) == ("harmful", True)


@pytest.mark.parametrize("checks_between", [0, 1, 3])
@pytest.mark.parametrize("length", [0, 1, 2, 3, 5])
def test_a_file_truncated_in_a_score_is_completed_by_its_full_copy(length, checks_between, binary):
    rows = risks(1, 120)
    text = rows.to_csv(index=False)
    drop("cut.csv", text[: text.rindex(",") + 1 + length])
    counts = [watch(binary).evidence["new_rows"] for _ in range(checks_between)]
    assert sum([*counts, watch(binary, text).evidence["new_rows"]]) == 120
    watch(binary)
    assert_stored(rows)


@pytest.mark.parametrize("columns", [["prob_1", "label", "id"], ["label", "id"]])
def test_a_truncated_id_neither_adds_a_row_nor_labels_another_row(columns, binary):
    other, rows = risks(2, 1).assign(id=1011, label=0), risks(1, 120)
    rows.loc[119, "label"] = 1
    watch(binary, other if "prob_1" in columns else pd.concat([other, rows.assign(label=None)]))
    watch(binary, rows[columns].to_csv(index=False)[:-3])
    watch(binary, rows[columns])
    watch(binary)
    assert_stored(pd.concat([other, rows]))


def test_a_truncated_label_that_spells_another_class_is_not_used(cli):
    def table(number):
        logits = np.random.default_rng(number).normal(scale=4, size=(400, 11))
        frame = pd.DataFrame(logits).add_prefix("logit_")
        return frame.assign(id=1000 * number + np.arange(400), label=logits.argmax(axis=1))

    fit_a_model(cli, table(0))
    cli(START)
    text = table(1).assign(label=[*table(1).label[:-1], 10]).to_csv(index=False)
    assert watch(cli, text[:-2]).evidence["labelled_rows"] == 399
    found = watch(cli, text)
    assert (found.evidence["labelled_rows"], stored()[1399][0]) == (1, 10)
    assert "corrected" not in found.notes


@pytest.mark.parametrize(("last", "at_once"), [(0.123456, 120), (0.5, 119)])
def test_a_file_without_a_final_newline_loses_no_row(last, at_once, binary):
    rows = risks(1, 120)
    rows.loc[119, "prob_1"] = last
    found = watch(binary, rows.to_csv(index=False).rstrip())
    assert (found.evidence["new_rows"], found.status) == (at_once, "stable")
    watch(binary)
    assert_stored(rows)


def test_notes_for_other_services_hold_no_id_cell_or_file_name(binary):
    rows = risks(1).assign(id=[f"user{row}@example.com" for row in range(300)])
    watch(binary, rows)
    drop("secret-a.csv", rows.assign(prob_1=1 - rows.prob_1))
    drop("secret-b.csv", spoil(risks(2), "label", [3], ["secret"]))
    Path("m/secret-c.csv").touch()
    assert watch(binary).notes.count("secret") == 4
    with open_ledger(Path("m/state/ledger.db")) as ledger:
        [entry] = ledger.latest(1)
    old = Entry.model_validate(entry.model_dump(exclude={"public_notes"}))
    for each in (entry, old):
        text = each.for_other_services().model_dump_json()
        assert ("secret" in text, "example.com" in text) == (False, False)
        assert "1 file(s) and 1 row(s)" in text


@pytest.mark.parametrize("own_rules", [None, "*.log"])
def test_git_ignores_the_folder(own_rules, started):
    Path("m/.gitignore").unlink()  # Folders of earlier releases have no such file.
    if own_rules:
        Path("m/.gitignore").write_text(own_rules)
    drop("bad.csv", "nothing")
    watch(started, batch(1))
    drop("next.csv", batch(2))
    subprocess.run(["git", "init", "-q"], check=True)
    listed = subprocess.check_output(
        ["git", "ls-files", "-o", "--exclude-standard", "m"], text=True
    )
    assert listed.split() == (["m/.gitignore"] if own_rules else [])
    assert Path("m/.gitignore").read_text().startswith(own_rules or "*\n")
