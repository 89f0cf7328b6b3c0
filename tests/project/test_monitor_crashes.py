"""A project's monitor loses nothing to a kill, an outage, an overlapping check or damage."""

import sys

import numpy as np
import pytest
from filelock import FileLock

from calibayes.errors import InputError
from calibayes.monitor.ledger import open_ledger
from monitors import batch, drop
from project_monitors import ROOT, aliases, check, counts, monitor_runs
from projects import refusing_port, run, tracking

pytestmark = pytest.mark.slow


def test_overlapping_checks_do_not_both_act(monitored):
    path = drop("1.csv", batch(1))
    with FileLock(ROOT / "state/lock"):
        assert check() is None
    assert path.exists()


def test_mlflow_catches_up_after_an_outage(monitored):
    drop("1.csv", batch(1, scale=9))
    with refusing_port() as port:
        env = {
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        }
        assert "Action: refit" in run(monitored, sys.executable, "-c", KILLED, "0", env=env)
    assert aliases() == {"champion": 1}
    check()
    assert (aliases(), len(monitor_runs())) == ({"champion": 1, "challenger": 2}, 4)


# A check that kills itself at the n-th of its steps that change a file, the ledger or MLflow.
KILLED = """
import os, sys
from calibayes.project.monitor import checking
from calibayes.project.params import load_params

left = int(sys.argv[1])
steps = {"replacing", "add", "add_batch", "move", "write_timeline", "create_run", "log_batch",
         "create_model_version", "set_registered_model_alias", "set_terminated"}

def watch(frame, event, argument):
    global left
    module = frame.f_globals.get("__name__", "")
    is_ours = module.startswith(("calibayes", "shutil", "mlflow.tracking.client"))
    if event == "return" and frame.f_code.co_name in steps and is_ours:
        left -= 1
        if left == 0:
            os.kill(os.getpid(), 9)

params = load_params()
import calibayes.project.tracking.monitor, calibayes.monitor.timeline
sys.setprofile(watch if left else None)
checking.check(params)
"""


@pytest.mark.parametrize("kills", [(1, 3, 4, 6, 7), (8,), (11, 5, 6, 6, 6)])
def test_kill_9_loses_no_row_and_promotes_once(kills, monitored):
    for number in (1, 3):
        drop("1.csv", batch(number, scale=9))
        check()
    for name, rows in (("a.csv", slice(150)), ("b.csv", slice(150, None))):
        drop(name, batch(2, scale=9)[rows])
    for steps in kills:
        run(monitored, sys.executable, "-c", KILLED, str(steps), status=-9)
    check()
    with open_ledger(ROOT / "state/ledger.db") as ledger:
        entries = ledger.latest(100)
    assert np.sum([counts(each) for each in entries[1:]], axis=0).tolist() == [1200, 1200]
    assert [each.check.challenger for each in entries[1:]].count("promoted") == 1
    assert aliases() == {"champion": 2}
    assert len(tracking(monitored).search_model_versions()) == 3  # One version is a repair.
    assert [each.info.status for each in monitor_runs()] == ["FINISHED"] * len(entries)
    assert len(list(ROOT.glob("done/*/*.csv"))) == 4


def test_a_lost_ledger_is_recovered_with_its_champion_and_its_rows(monitored, run_cli):
    drop("1.csv", batch(1, scale=3))
    check()
    served = (ROOT / "champion.safetensors").read_bytes()
    (ROOT / "state/ledger.db").write_bytes(b"")
    with pytest.raises(InputError, match=r"is damaged.*`calibayes recover`"):
        check()
    assert "has 400 rows" in run_cli("recover").out
    assert (ROOT / "champion.safetensors").read_bytes() == served
    drop("1.csv", batch(1, scale=3))
    drop("2.csv", batch(2, scale=3))
    assert counts(check()) == (400, 400)
