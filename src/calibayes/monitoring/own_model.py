"""Retraining a user's own model: the rows that it is given, its trial, and its files.

The monitor cannot run that model, so it cannot score later rows with it. The latest labelled rows
are kept out of its training instead, and it is judged on those as soon as it has scored them.
"""

import csv
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.methods import load
from calibayes.errors import InputError
from calibayes.monitoring.ledger import Ledger
from calibayes.monitoring.records import Request
from calibayes.monitoring.rows import RowStore, StoredRows
from calibayes.monitoring.session import Session
from calibayes.monitoring.settings import MonitorPaths
from calibayes.predictions import Floats
from calibayes.shift import gate, repairing
from calibayes.shift.findings import Findings
from calibayes.shift.state import Baseline, Memory, Verdict
from calibayes.storage.atomic import write_text


def write_labelled(ledger: Ledger, paths: MonitorPaths, request: Request, path: Path) -> None:
    """Each labelled row's id and label, its split, and whether it came since the change."""
    store, splits = _split_recent_rows(ledger, request)
    split_of = {number: name for name, rows in splits.items() for number in rows.numbers.tolist()}
    classes = load(paths.calibrator(ledger.latest(1)[0].champion)).classes_.tolist()
    table = csv.writer(text := StringIO(), lineterminator="\n")
    table.writerow(["id", "label", "split", "recent"])
    for number, name, label in store.all_labels():
        table.writerow([name, classes[label], split_of.get(number, "train"), number in split_of])
    write_text(path, text.getvalue())


def rows_to_judge(
    ledger: Ledger, request: Request, scored: Mapping[str, Floats]
) -> tuple[StoredRows, Floats, Floats]:
    """The test rows, with the champion's logits and the new model's, which `scored` has by id."""
    store, splits = _split_recent_rows(ledger, request)
    ids = {number: name for number, name, _ in store.all_labels()}
    names = [ids[number] for number in splits["test"].numbers.tolist()]
    if lacking := [name for name in names if name not in scored]:
        raise InputError(
            f"The new model cannot be judged, because its test file lacks {len(lacking):,} of the "
            f"{len(names):,} ids whose split is 'test' in $CALIBAYES_LABELLED, such as "
            f"{lacking[0]!r}."
        )
    return (
        splits["test"],
        store.logits(splits["test"].numbers),
        np.stack([scored[x] for x in names]),
    )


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


def _split_recent_rows(ledger: Ledger, request: Request) -> tuple[RowStore, dict[str, StoredRows]]:
    """The first half trains, the next quarter calibrates, and the latest quarter judges."""
    network = ledger.model(ledger.latest(1)[0].champion).network
    store = RowStore(ledger.database, request.until, network)
    rows = store.labelled_scores(request.since)
    count = len(rows.numbers)
    order = np.lexsort([np.random.default_rng(0).random(count), rows.arrived])
    parts = zip(
        ("train", "validation", "test"), np.split(order, [count // 2, 3 * count // 4]), strict=True
    )
    return store, {name: StoredRows(*(each[part] for each in rows)) for name, part in parts}
