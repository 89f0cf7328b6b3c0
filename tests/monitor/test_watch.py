"""`calibayes watch`: starting, continuing, and surviving a kill."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import calibayes as cb
from calibayes.cli import watching
from calibayes.monitor.ledger import open_ledger
from monitors import START, batch, drop, fit_a_model, watch, without_skill


def entries():
    with open_ledger(Path("m/state/ledger.db")) as ledger:
        return ledger.latest(1000)


@pytest.mark.slow
def test_a_checks_summary_is_printed_first_and_no_heavy_tool_is_imported(cli):
    fit_a_model(cli)
    drop("1.csv", batch(1))
    script = (
        "import atexit, sys; from calibayes.cli import main; "
        "atexit.register(lambda: print({'dvc', 'mlflow', 'prefect', 'torch'} & set(sys.modules))); "
        "main()"
    )
    ran = subprocess.run(
        [sys.executable, "-c", script, *START.split()], capture_output=True, text=True
    )
    first, second, *_, imported = ran.stdout.splitlines()
    assert (ran.returncode, first, imported) == (0, entries()[-1].check.summary, "set()")
    assert second.endswith("UTC  Check 1: stable. Action: nothing.")
    assert ran.stdout.count(first[:30]) == 1
    assert f"<h2>{first[:20]}" in Path("m/timeline.html").read_text()


def test_watch_serves_the_same_calibrator_as_the_python_api(started):
    def arrays(frame):
        return frame.filter(like="logit").to_numpy(), frame.label.to_numpy()

    state = cb.shift.start(cb.load("model.safetensors"), *arrays(batch(0, 1000)), method="vector")
    state, _ = cb.shift.step(state)
    served, probe = set(), arrays(batch(9))[0]
    for number, scale in enumerate([1, 1.5, 1.5, 9, 9, 9, 9, 1], start=1):
        logits, labels = arrays(rows := batch(number, scale=scale))
        state, check = cb.shift.step(state, logits, cb.shift.Labelled(logits, labels))
        found = watch(started, rows)
        assert (found.status, found.action) == (check.status, check.action)
        champion = cb.load("m/champion.safetensors").predict_proba(probe)
        np.testing.assert_allclose(champion, state.champion.predict_proba(probe), atol=1e-6)
        served.add(found.champion["number"])
    assert len(served) > 3


def test_flags_are_remembered_until_they_are_given_again(cli):
    fit_a_model(cli, batch(0, 1000).drop(columns="id"))
    cli(f"{START} --id-column ticket --tolerance 0.01 --inbox m/inbox/only")
    drop("only/1.csv", batch(1).rename(columns={"id": "ticket"}))
    drop("2.csv", batch(2).rename(columns={"id": "ticket"}))
    tight = watch(cli).evidence
    assert tight["new_rows"] == 400
    loose = watch(cli, flags="--tolerance 0.2 --inbox m/inbox").evidence
    assert loose["loss_limit"] == pytest.approx(tight["loss_limit"] + 0.19)


def test_another_model_is_refused_until_it_is_adopted(started):
    started(START)
    fit_a_model(started, batch(8, 1000, scale=9))
    for flags in ("--model model.safetensors", "--reference reference.csv", START[8:]):
        assert "--adopt" in started(f"watch m {flags}", 2).err
    assert len(entries()) == 3
    for number in (1, 2):  # The second call has nothing new to adopt.
        assert watch(started, batch(number, scale=9), f"{START[8:]} --adopt").status == "stable"
    assert [each.kind for each in entries()].count("adoption") == 2


def test_tables_next_to_the_inbox_are_reported_and_not_read(cli, monkeypatch):
    fit_a_model(cli)
    batch(1).to_csv("monday.csv")
    text = cli(START.replace(" m ", " . ")).text
    assert "Not read: ['monday.csv']" in text or "Not read: 'monday.csv'" in text
    assert "reference.csv" not in cli("watch .").text
    assert all(Path(each).exists() for each in ("monday.csv", "reference.csv", "model.safetensors"))
    assert json.loads(cli("status --json").out)["status"] == "too little data"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("watch m", "To start one, give --model"),
        ("watch m --model model.safetensors", "--reference"),
        ("watch m --model gone --reference reference.csv", "gone"),
        ("watch m --model model.safetensors --reference gone.csv", "no such file"),
        (START.replace(" m ", " s3://bucket/m "), "is a file or a URL"),
        (START.replace(" m ", " reference.csv "), "is a file"),
        (f"{START} --inbox https://example.org/in", "--inbox: must be a local path"),
        (f"{START} --inbox file:///data/in", "--inbox: must be a local path"),
        (f"{START} --inbox .", "--inbox: files are moved out"),
        (f"{START} --false-alarms 2", "--false-alarms: must be"),
        (f"{START} --prometheus model.safetensors", "--prometheus: must end in .prom"),
        (f"{START} --interval soon", "--interval takes"),
        (f"{START} --fail-if harm", "Did you mean 'harmful'"),
        (f"{START} --notify nowhere://s3cr3t", "cannot use URL 1 (nowhere://...)"),
        (f"{START} --label-column truth", "--label-column: there is no column"),
        ("status --folder m", "`calibayes watch` starts one"),
        ("prune m", "`calibayes watch` starts one"),
        ("rollback", "--folder"),
    ],
)
def test_an_invalid_flag_is_named_and_no_file_is_written(line, cause, cli):
    fit_a_model(cli)
    error = cli(line, 2).err
    assert cause in error
    assert "s3cr3t" not in error
    assert sorted(map(str, Path().iterdir())) == ["model.safetensors", "reference.csv"]


def test_watch_refuses_to_move_or_replace_the_users_files(started):
    assert "Name the folder above" in started(START.replace(" m ", " m/inbox "), 2).err
    shutil.copy("reference.csv", "m/inbox")
    assert "lies in the inbox" in started("watch m --reference m/inbox/reference.csv", 2).err
    shutil.copy("model.safetensors", "champion.safetensors")
    assert "needs the name" in started(START.replace(" m ", " . "), 2).err


def test_a_model_that_cannot_be_repaired_asks_for_retraining_and_triggers_fail_if(started):
    notes = [watch(started, without_skill(number)).notes for number in range(1, 8)]
    assert "--adopt" in notes[-1]
    assert "dvc" not in " ".join(notes)
    assert "harmful" in watch(started, flags="--fail-if harmful", status=1).err
    started("status m --fail-if stable --fail-if harmful", 1)
    started("status --folder m --fail-if shifted-harm-unknown")


def test_an_interval_keeps_its_phase_across_a_restart(started, monkeypatch):
    checked = entries()[-1].time.timestamp()
    now, next_hour = [checked], 3600 * (checked // 3600 + 1)

    def sleep(seconds):
        now[0] += seconds

    def check(*_, **__):
        raise KeyboardInterrupt

    clock = type("Clock", (), {"time": staticmethod(lambda: now[0]), "sleep": staticmethod(sleep)})
    monkeypatch.setattr(watching, "time", clock)
    monkeypatch.setattr(watching, "_check", check)
    late = next_hour + 9000  # By this time, a check has been missed.
    for start, due in ((checked, next_hour), ((checked + next_hour) / 2, next_hour), (late, late)):
        now[0] = start
        started("watch m --interval 1h", 130)
        assert now[0] == pytest.approx(due, abs=1e-3)


@pytest.mark.slow
def test_an_interval_prints_a_line_of_json_for_each_check(started):
    drop("1.csv", batch(1))
    lines = started("watch m --interval 1 --json --fail-if too-little-data", 1).out.splitlines()
    assert [json.loads(each)["status"] for each in lines] == ["stable", "too little data"]


# Forks a `watch` that kills itself at its n-th step that changes a file or the ledger.
KILLED = """
import os, sys
import calibayes.cli.watching, calibayes.monitor.driver
from calibayes.cli import main

calibayes.monitor.driver.write_timeline = lambda *_: None
steps = {"replacing", "add", "add_batch", "move", "set_fact", "atomically", "write_metrics"}

def count(frame, event, argument):
    global left
    is_ours = frame.f_globals.get("__name__", "").startswith(("calibayes", "shutil"))
    if event == "return" and frame.f_code.co_name in steps and is_ours:
        left -= 1
        if left == 0:
            os.kill(os.getpid(), 9)

for left in range(1, 1000):
    if not os.fork():
        sys.setprofile(count)
        main()
        os._exit(0)
    if os.wait()[1] != 9:
        sys.exit(left)
"""


@pytest.mark.slow
def test_kill_9_at_any_step_loses_no_row_and_counts_none_twice(cli):
    fit_a_model(cli)
    for number in (1, 2):
        drop(f"{number}.csv", batch(number, scale=9))
    line = [sys.executable, "-c", KILLED, *START.split(), "--method", "vector"]
    assert subprocess.run(line, capture_output=True).returncode > 20  # This counts the kills.
    checks = [each.check.evidence for each in entries() if each.check]
    assert [sum(x[key] for x in checks) for key in ("new_rows", "labelled_rows")] == [800, 800]
    assert [each.kind for each in entries()].count("adoption") == 1
    assert len(list(Path("m/done").glob("*/*.csv"))) == 2
