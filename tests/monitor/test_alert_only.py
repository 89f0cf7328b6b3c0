"""A monitor that only reports, a full disk, and the labels that may judge a retrained model."""

import errno
from pathlib import Path

import pandas as pd
import pytest

from calibayes.errors import InputError
from calibayes.monitor.records import Request
from calibayes.monitor.session import open_monitor
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.project.monitor.training_rows import fair_batches, write_labelled
from monitors import batch, drop, fit_a_model, watch

CHAMPION = Path("m/champion.safetensors")


@pytest.mark.parametrize("decisions", ["", "--max-error 0.3"])
def test_alert_only_reports_harm_and_changes_nothing(decisions, cli):
    fit_a_model(cli, flags=decisions)
    cli("watch m --model model.safetensors --reference reference.csv --method vector --alert-only")
    before = CHAMPION.read_bytes(), CHAMPION.stat().st_mtime_ns
    checks = [watch(cli, batch(number, scale=9)) for number in (1, 2, 3, 4)]
    assert checks[-1].status == "harmful"
    assert {(each.action, each.challenger, each.alert_only) for each in checks} == {
        ("nothing", None, True)
    }
    assert (CHAMPION.read_bytes(), CHAMPION.stat().st_mtime_ns) == before
    assert "Alert only the monitor reports" in cli("status m").text
    assert watch(cli, batch(5, scale=9), "--no-alert-only").action != "nothing"
    assert "Alert only" not in cli("status m").text


def test_alert_only_promotes_no_challenger_that_was_on_trial(started):
    assert watch(started, batch(1, scale=9)).action == "refit"
    before = CHAMPION.read_bytes()
    for number in (2, 3, 4):
        watch(started, batch(number, scale=9), "--alert-only")
    assert CHAMPION.read_bytes() == before


def test_a_full_disk_is_a_transient_error(started, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    drop("batch.csv", batch(1))
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail)
        assert "No space left on device. Free some space" in started("watch m", 75).err
    assert watch(started).evidence["new_rows"] == 400


def test_a_retraining_gets_only_unbiased_samples_of_labels(started):
    for number, rows in enumerate(map(batch, (1, 2, 3, 4)), start=1):
        is_labelled = [True, rows.index % 2 == 0, rows.label == "cat", rows.label == "cat"]
        kept = pd.Series(is_labelled[number - 1], rows.index)
        watch(started, rows.assign(label=rows.label.where(kept)))
    paths = MonitorPaths(Path("m"), Monitoring())
    with open_monitor(Monitoring(), paths) as monitor:

        def write(since):
            request = Request(since=since, until=5)
            fair = fair_batches(monitor, monitor.state(), request)
            write_labelled(monitor, request, fair, Path("rows.csv"))
            return pd.read_csv("rows.csv")

        rows = write(since=2)
        assert (len(rows), set(rows.id // 1000)) == (600, {1, 2})
        assert rows.label.isna().equals(rows.split == "test")
        with pytest.raises(InputError, match=r"unbiased sample .* has only 0"):
            write(since=4)
