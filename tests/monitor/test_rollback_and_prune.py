"""Going back to a version, holding it, and pruning what nothing needs."""

import json
from pathlib import Path

import numpy as np
import pytest

from calibayes.monitor.folder import read_watched
from calibayes.monitor.pruning import Keep, prune
from calibayes.monitor.records import Request
from calibayes.monitor.rows import RowStore
from calibayes.monitor.session import open_monitor
from calibayes.monitor.settings import MonitorPaths
from monitors import START, batch, drop, fit_a_model, watch, without_skill


def status(cli):
    return json.loads(cli("status m --json").out)


def served():
    return Path("m/champion.safetensors").read_bytes()


def files():
    return {each: each.read_bytes() for each in Path("m").rglob("*.*") if each.is_file()}


@pytest.fixture
def champions(started):
    """Return the served file by model number, through a repair, a refit and another repair."""
    found = {1: served()}
    for number, scale in enumerate([9, 9, 9, 9, 2, 2, 2, 1], start=1):
        model = watch(started, batch(number, scale=scale)).champion["number"]
        found[model] = served()
    return found


def test_a_rollback_restores_every_version_exactly_as_it_was_served(started, champions):
    versions = status(started)["versions"]
    assert champions.keys() <= {each["number"] for each in versions}
    assert {bool(each["base"]) for each in versions if each["number"] > 1} == {True, False}
    for number in [*champions, *reversed(champions)]:
        started(f"rollback {number} --folder m")
        assert (served(), status(started)["champion"]["number"]) == (champions[number], number)
    assert "These models can be served:\n" in started("rollback 99 --folder m", 2).err
    assert "Nothing was changed" in started("rollback --folder m", 2).err


def test_a_rollback_holds_until_it_is_released_and_does_not_clear_the_alarm(started):
    for number in (1, 2, 3):
        found = watch(started, without_skill(number))
    assert (found.status, found.held) == ("harmful", False)
    started("rollback 1 --folder m")
    first, found = served(), status(started)
    assert (found["status"], found["held"], found["challenger"]) == ("harmful", True, None)
    started("status m --fail-if harmful", 1)
    for rows in (None, without_skill(4), without_skill(5)):
        found = watch(started, rows)
        assert (found.status, found.action, served()) == ("harmful", "nothing", first)
        assert "calibayes release --folder m" in found.notes
    started("release m")
    assert (status(started)["held"], status(started)["status"]) == (False, "harmful")
    assert "not held" in started("release m").out
    for number in (6, 7, 8):
        watch(started, without_skill(number))
    assert served() != first


def test_pruning_keeps_recent_data_and_a_dry_run_changes_nothing(started, champions):
    before = files()
    assert "Nothing is older" in started("prune m").out
    planned = started("prune m --keep-days 0 --keep-models 0 --dry-run").out
    assert files() == before
    done = started("prune m --keep-days 0 --keep-models 0").out
    assert done.splitlines()[1:] == planned.splitlines()[1:]
    assert not list(Path("m/done").iterdir())
    ledger = Path("m/state/ledger.db")
    assert ledger.stat().st_size < len(before[ledger])
    assert "was pruned" in started("rollback --folder m", 2).err
    assert "was pruned" in started("rollback 1 --folder m", 2).err
    assert "Nothing is older" in started("prune m --keep-days 0 --keep-models 0").out


def test_after_pruning_kept_models_can_be_served_and_old_ids_are_recognised(started, champions):
    started("prune m --keep-days 0 --keep-models 1")
    kept = [each["number"] for each in status(started)["versions"]]
    plain = [each["number"] for each in status(started)["versions"] if not each["base"]]
    assert (len(plain), len(kept) < len(champions)) == (2, True)
    drop("again.csv", batch(1, scale=9))
    assert watch(started, batch(20).drop(columns="label")).evidence["new_rows"] == 400
    for number in kept:
        started(f"rollback {number} --folder m")
    started("prune m --keep-days 0")
    found = watch(started, batch(20)[["id", "label"]])
    assert found.evidence["labelled_rows"] == 0
    assert "400 label(s) are for rows that were pruned" in found.notes


def test_a_challenger_keeps_its_file_and_the_rows_that_will_judge_it(started):
    challenger = watch(started, batch(1, scale=9)).challenger
    watch(started, batch(2, scale=9).drop(columns="label"))
    started("prune m --keep-days 0 --keep-models 0")
    assert Path(f"m/state/models/{challenger['number']}.safetensors").exists()
    assert watch(started, batch(2, scale=9)[["id", "label"]]).evidence["challenger_rows"] == 400


@pytest.mark.parametrize("is_asked_for", [True, False])
def test_pruning_keeps_images_for_a_retraining_and_models_that_mlflow_lacks(
    is_asked_for, champions
):
    settings = read_watched(Path("m")).settings
    paths = MonitorPaths(Path("m"), settings)
    paths.in_project = True  # MLflow has then received none of the entries.
    with open_monitor(settings, paths) as monitor:
        store = RowStore(monitor.ledger, 1, "")
        store.add_image(np.ones((2, 2, 1), np.uint8), ["a.png"], 0)
        entry = monitor.head.next("retraining")
        entry.request = Request(since=1, until=1) if is_asked_for else None
        monitor.record(entry, monitor.state())
        prune(monitor, Keep(days=0, models=0))
        assert len(store.labelled_since(0, images=True).numbers) == is_asked_for
    assert all(paths.calibrator(number).exists() for number in champions)


def test_a_broken_promise_gets_new_thresholds_which_a_rollback_undoes(cli):
    def coverage(rows):
        rows.to_csv("rows.csv", index=False)
        found = json.loads(cli("evaluate rows.csv --model m/champion.safetensors --json").out)
        return found["decisions"]["sets"]["coverage"]["value"]

    def noisy(number):
        rows = batch(number, 800)
        return rows.assign(label=rows.label.where(rows.id % 5 > 0, np.roll(rows.label, 1)))

    fit_a_model(cli, flags="--coverage 0.95")
    cli(START)
    assert (watch(cli, batch(1)).action, coverage(noisy(9)) < 0.88) == ("nothing", True)
    first, found = served(), watch(cli, noisy(2), "--fail-if harmful", status=1)
    assert "cover less than the promised 95%" in found.summary
    assert "with thresholds from check 3" in found.champion["about"]
    assert coverage(noisy(9)) > 0.92
    for number in (3, 4, 5, 6):
        watch(cli, noisy(number))
        assert coverage(noisy(9)) > 0.92
    cli("rollback 1 --folder m")
    assert "cover less than the promised" in watch(cli, noisy(7)).summary
    assert served() == first
