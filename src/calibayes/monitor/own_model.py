"""Retraining a user's own model: the rows that it is given, its trial, and its files.

The monitor cannot run that model, so it cannot score later rows with it. The latest labelled rows
judge it instead: the user's stage gets their ids to score, and never their labels.
"""

import csv
import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.methods import load
from calibayes.data.arrays import Floats, Indices
from calibayes.errors import InputError
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Request
from calibayes.monitor.rows import RowStore, StoredRows
from calibayes.monitor.session import Session
from calibayes.monitor.settings import MonitorPaths
from calibayes.monitor.step import gate, repairing
from calibayes.monitor.step.findings import Findings
from calibayes.monitor.step.state import Baseline, Memory, Verdict
from calibayes.storage.atomic import write_text

MIN_FAIR_ROWS = 200  # A quarter of them must be enough for a reference.


def write_labelled(
    ledger: Ledger, paths: MonitorPaths, request: Request, fair: Collection[int], path: Path
) -> None:
    """Write each labelled row's id, label and split, and whether it came since the change.

    The test rows have no label. Of the rows since the change, only the `fair` batches are written.
    """
    store = _store(ledger, request)
    recent = store.labelled_scores(request.since)
    is_fair = np.isin(recent.arrived, list(fair))
    split_of = _splits(recent.numbers[is_fair], recent.arrived[is_fair])
    unfair = set(recent.numbers[~is_fair].tolist())
    classes = load(paths.calibrator(ledger.latest(1)[0].champion)).classes_.tolist()
    table = csv.writer(text := StringIO(), lineterminator="\n")
    table.writerow(["id", "label", "split", "recent"])
    for number, name, label in store.all_labels():
        if number not in unfair:
            split = split_of.get(number, "train")
            shown = "" if split == "test" else classes[label]
            table.writerow([name, shown, split, number in split_of])
    write_text(path, text.getvalue())


def withheld_rows(ledger: Ledger, request: Request, labelled: Path) -> tuple[list[str], StoredRows]:
    """Return the ids and the rows of the test split in a file that `write_labelled` wrote."""
    with labelled.open(encoding="utf-8", newline="") as file:
        wanted = {row["id"] for row in csv.DictReader(file) if row["split"] == "test"}
    store = _store(ledger, request)
    ids = {number: name for number, name, _ in store.all_labels() if name in wanted}
    recent = store.labelled_scores(request.since)
    rows = StoredRows(*(each[np.isin(recent.numbers, list(ids))] for each in recent))
    return [ids[number] for number in rows.numbers.tolist()], rows


def champions_logits(ledger: Ledger, request: Request, rows: StoredRows) -> Floats:
    return _store(ledger, request).logits(rows.numbers)


def judge(
    memory: Memory,
    calibrator: Calibrator,
    normal: Baseline,
    rows: StoredRows,
    logits: Floats,
    rival: Floats,
) -> tuple[Memory, Verdict, list[str]]:
    """By the gate that every challenger passes. No more rows will come, so it cannot wait."""
    # As it has seen no row of this trial's, the trial is over after them.
    tried, found = gate.start_trial(memory, calibrator, 0, 0, normal), Findings()
    assert tried.trial
    served = repairing.served_rows(memory, logits, rows.labels, rows.arrived)
    _, verdict = gate.judge_challenger(tried.trial, tried, served, rival, found)
    if verdict == "promoted":
        return tried.with_champion(calibrator, normal), verdict, found.reasons
    return replace(memory, attempts=tried.attempts), verdict, found.reasons


def keep_files(files: list[Path], project: Path, into: Path) -> None:
    """Copy a model's files, under their paths in the project, unless they are there."""
    if into.exists():
        return
    shutil.rmtree(partial := into.with_suffix(".part"), ignore_errors=True)
    partial.mkdir(parents=True)
    for each in files:
        (copy := partial / each.relative_to(project)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(each, copy)
    partial.rename(into)


def link_files(monitor: Session) -> None:
    """Point `model` at the files of the champion's model, in one step, or remove it."""
    champion, link = monitor.ledger.model(monitor.head.champion), monitor.paths.own_model
    if not champion.shape and (files := monitor.paths.network(champion.network)).exists():
        (new := monitor.paths.private / "link").unlink(missing_ok=True)
        new.symlink_to(os.path.relpath(files, link.parent))
        new.replace(link)
    elif link.is_symlink():
        link.unlink()


def _store(ledger: Ledger, request: Request) -> RowStore:
    network = ledger.model(ledger.latest(1)[0].champion).network
    return RowStore(ledger.database, request.until, network)


def _splits(numbers: Indices, arrived: Indices) -> dict[int, str]:
    """Return each row's split: the first half trains, a quarter calibrates, the latest judges."""
    if (count := len(numbers)) < MIN_FAIR_ROWS:
        raise InputError(
            f"Only {count:,} labelled rows since the change are known to be a fair sample, and "
            f"retraining needs {MIN_FAIR_ROWS}. Label whole batches, or rows chosen at random."
        )
    order = np.lexsort([np.random.default_rng(0).random(count), arrived])
    parts = np.split(numbers[order], [count // 2, 3 * count // 4])
    names = ("train", "validation", "test")
    return {
        number: name for name, part in zip(names, parts, strict=True) for number in part.tolist()
    }
