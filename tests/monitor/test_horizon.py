"""The false-alarm budget covers 52 weeks, however the checks are scheduled."""

from datetime import timedelta
from pathlib import Path

import pytest

from calibayes.cli import watching
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.step.state import load_state
from monitors import watch

LEDGER = Path("m/state/ledger.db")


def horizon():
    [state] = Path("m/state/states").iterdir()
    return load_state(state).settings.horizon


@pytest.fixture
def scheduled(started, monkeypatch):
    """Run `watch --interval` for one check."""

    def run(flags):
        waits = iter([lambda: None, lambda: (_ for _ in ()).throw(KeyboardInterrupt)])
        monkeypatch.setattr(watching, "_sleep_until", lambda *_: next(waits)())
        started(f"watch m {flags}", 130)
        return horizon()

    return run


def test_the_horizon_follows_the_interval_for_every_command(started, scheduled):
    assert horizon() == 52
    assert scheduled("--interval 6h") == 52 * 7 * 4
    watch(started)
    started("rollback 1 --folder m")
    assert horizon() == 52 * 7 * 4
    assert scheduled("--interval 1d") == 52 * 7


@pytest.mark.parametrize("chosen", [52, 100])
def test_a_horizon_that_the_user_chose_stays(chosen, started, scheduled):
    watch(started, flags=f"--horizon {chosen}")
    assert scheduled("--interval 6h") == chosen
    assert scheduled("--interval 1d --horizon auto") == 52 * 7


@pytest.mark.parametrize(("seconds", "expected"), [(3600, 52 * 7 * 24), (5, 52)])
def test_the_interval_of_an_external_schedule_is_measured_but_not_that_of_a_replay(
    seconds, expected, started
):
    for _ in range(3):
        watch(started)
    with open_ledger(LEDGER) as ledger:
        for age, entry in enumerate(reversed(ledger.latest(10)), start=1):
            entry.time -= timedelta(seconds=age * seconds)
            values = entry.model_dump_json(), entry.number
            ledger.execute("UPDATE entries SET json = ? WHERE number = ?", values)
    watch(started)
    assert horizon() == expected
