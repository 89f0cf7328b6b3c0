"""`calibayes watch` for a model of forecasts, with outcomes that are late or corrected."""

import re
from pathlib import Path

import numpy as np
import pytest

from calibayes.monitor.ledger import open_ledger
from monitors import START, drop, forecast_batch, watch


def start(cli, flags=""):
    forecast_batch(0, 1500).to_csv("reference.csv", index=False)
    cli(f"fit reference.csv -o model.safetensors {flags}")
    cli(START)


def stored_outcomes():
    with open_ledger(Path("m/state/ledger.db")) as ledger:
        return [label for (label,) in ledger.execute("SELECT label FROM rows ORDER BY id")]


@pytest.mark.slow
def test_a_fall_of_the_coverage_is_shown_everywhere_and_ends_with_a_new_model(cli):
    start(cli, "--coverage 0.9")
    assert watch(cli, forecast_batch(1)).status == "stable"
    rows = forecast_batch(2, 1000, errors=2)
    assert watch(cli, rows.drop(columns="y")).evidence["labelled_rows"] == 0
    found = watch(cli, rows[["id", "y"]][::-1], "--fail-if harmful", status=1)
    assert "cover less than the promised 90%" in found.summary
    assert found.evidence["coverage"] < found.evidence["coverage_95"] < 0.75
    assert Path("m/champion.safetensors").read_bytes() == Path("model.safetensors").read_bytes()
    assert 'name="crps"' in Path("m/metrics.prom").read_text()
    page = Path("m/timeline.html").read_text()
    assert "Share of outcomes within their intervals" in page
    assert not re.search("probabilit|class |loss", cli("status m").out)

    rows.to_csv("reference.csv", index=False)
    cli("fit reference.csv -o model.safetensors --coverage 0.9")
    cli(f"{START} --adopt")
    assert watch(cli, forecast_batch(3, errors=2)).status == "stable"
    cli("rollback --folder m")
    cli("prune --folder m --keep-days 0")
    assert watch(cli, forecast_batch(4, errors=2)).status == "harmful"


def test_outcomes_keep_their_values_when_early_corrected_or_recovered(cli):
    start(cli)
    rows = forecast_batch(1)
    rows.loc[:3, "y"] = [-1, -100, 0, 2.5]
    watch(cli, rows[["id", "y"]][:200])
    drop("outcomes.csv", rows[["id", "y"]][200:])
    found = watch(cli, rows.assign(y=np.nan), "--alert-only")
    assert found.evidence["labelled_rows"] == 400
    assert 0.9 < found.evidence["coverage"] < 0.99
    assert "1 label(s) were corrected" in watch(cli, rows[["id", "y"]][3:4].assign(y=2.75)).notes
    assert "would undo a later correction" in watch(cli, rows).notes
    rows.loc[3, "y"] = 2.75
    assert stored_outcomes() == rows.y.tolist()
    Path("m/state/ledger.db").unlink()
    cli("recover m")
    assert stored_outcomes() == rows.y.tolist()
    assert {type(each) for each in stored_outcomes()} == {float}
    assert watch(cli, forecast_batch(2)).status == "stable"


def test_bad_rows_and_a_reused_id_are_rejected(cli):
    start(cli)
    watch(cli, forecast_batch(1))
    rows = forecast_batch(2).astype({"y": object})
    rows.loc[5, "std"], rows.loc[6, "y"], rows.loc[7, "id"] = -1, "lots", 10_000
    found = watch(cli, rows)
    assert (found.status, found.evidence["labelled_rows"]) == ("unusable input", 397)


@pytest.mark.parametrize("is_upward", [True, False])
def test_outcomes_wait_only_if_they_are_usually_revised_in_one_direction(cli, is_upward):
    start(cli)
    watch(cli, rows := forecast_batch(1))
    steps = 0.25 if is_upward else np.resize([0.25, -0.25], len(rows))
    drop("revised.csv", rows[["id"]].assign(y=rows.y + steps))
    assert ("are maturing" in watch(cli, forecast_batch(2)).notes) == is_upward


def test_unbounded_intervals_and_unknown_outcome_columns_are_named(cli):
    forecast_batch(0, 1500).assign(store="a").to_csv("reference.csv", index=False)
    cli("fit reference.csv -o model.safetensors --coverage 0.9 --within store")
    assert "cover only" not in cli(START).err
    found = watch(cli, forecast_batch(1).assign(store="new"))
    assert found.evidence["unbounded_rows"] == 400
    assert not found.evidence.keys() & {"coverage", "width"}
    found = watch(cli, forecast_batch(2).assign(store=["a", "new"] * 200))
    assert "200 of 400 guaranteed intervals are unbounded" in " ".join(found.reasons)
    assert found.evidence["coverage"] == pytest.approx(0.9, abs=0.045)
    assert found.evidence["width"] == pytest.approx(2 * 1.645 * 2, rel=0.1)
    assert found.evidence["promised_coverage"] == 0.9
    found = watch(cli, forecast_batch(2)[["id"]].assign(sales=1.5))
    assert "neither forecasts nor outcomes" in found.notes + found.err

    forecast_batch(3, 1000, errors=1.6).assign(store="a").to_csv("reference.csv", index=False)
    assert "of the reference data, so their alarm" in " ".join(cli(f"{START} --adopt").err.split())
    forecast_batch(0).drop(columns="std").to_csv("reference.csv", index=False)
    cli("fit reference.csv -o model.safetensors")
    error = " ".join(cli(f"{START} --adopt", 2).err.split())
    assert re.search("takes a point.*old one takes a mean", error)
