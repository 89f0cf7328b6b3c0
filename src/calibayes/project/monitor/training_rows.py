"""Choosing and writing the production rows, stored by the monitor, for retraining a classifier.

The monitor cannot run a user's own model, so it cannot score later rows with the retrained model.
The latest labelled rows judge that model instead: the user's stage gets their ids to score, but
never their labels.
"""

import csv
import shutil
from collections.abc import Iterator
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.errors import InputError
from calibayes.monitor.labels import decode_labels
from calibayes.monitor.records import Request
from calibayes.monitor.rows import RowStore, StoredRows, image_id
from calibayes.monitor.session import Monitor
from calibayes.monitor.step.state import MonitorState
from calibayes.storage.atomic import write_text
from calibayes.vision.images import Images, Pixels, Shape, in_batches, writing_images

MIN_ROWS = 200  # A quarter of these rows must be enough for the new model's reference.


def store_of(monitor: Monitor, request: Request) -> RowStore:
    """Return the monitor's rows with the labels that had come when retraining was requested."""
    return RowStore(monitor.ledger, request.until, monitor.champion.network)


def images(store: RowStore, numbers: Indices, shape: Shape) -> Iterator[Pixels]:
    """Yield the pixels of the monitor's stored images, in batches for a network to score."""
    return (store.contents(x, "u1").reshape(-1, *shape) for x in in_batches(numbers, shape))


def fair_batches(monitor: Monitor, state: MonitorState, request: Request) -> list[int]:
    """Return the numbers of the batches since the drift whose labels are an unbiased sample.

    That holds if all rows of the check are labelled, or if the monitor has used all their labels.
    """
    counts = "SELECT arrived, count(*), total(labelled <= ?2) FROM rows"
    query = f"{counts} WHERE arrived BETWEEN ?1 AND ?2 GROUP BY arrived"
    found = monitor.ledger.execute(query, [request.since, request.until])
    checks, rows, labelled = np.array(found.fetchall(), np.int64).reshape(-1, 3).T
    used = rows - state.waiting.batches.lookup(state.waiting.batches.unused, checks)
    return list(map(int, checks[(labelled == rows) | (labelled == used)]))


def write_images(
    monitor: Monitor, request: Request, fair: list[int], data: Path, into: Path, seed: int
) -> None:
    """Write the splits for retraining a network, from its old `data` and the monitor's images.

    A third of the new images of the `fair` checks is the validation split. All other new images
    are added to the old training split, and the test split is unchanged.
    """
    old, test = (Images(data / f"{split}.npz") for split in ("train", "test"))
    if old.shape != monitor.champion.shape:
        raise InputError(f"The images in {data} no longer have the size that the champion takes.")
    known = {image_id(each) for pixels in chain(old.batches(), test.batches()) for each in pixels}
    found = (store := store_of(monitor, request)).labelled_since(0, images=True)
    stored = chain.from_iterable(images(store, found.numbers, old.shape))
    is_new = np.array([image_id(each) not in known for each in stored])
    recent = np.flatnonzero(is_new & np.isin(found.arrived, fair))
    _require_enough(len(recent), "images that are in neither the train nor the test split")
    is_held = np.zeros_like(is_new)
    is_held[np.random.default_rng(seed).permutation(recent)[: len(recent) // 3]] = True
    for split, rows, first in (("train", is_new & ~is_held, [old]), ("validation", is_held, [])):
        labels = np.concatenate([*(each.labels for each in first), found.labels[rows]])
        new = images(store, found.numbers[rows], old.shape)
        with writing_images(into / f"{split}.npz", labels, old.classes, old.shape) as write:
            for pixels in chain(*(each.batches() for each in first), new):
                write(pixels)
    shutil.copy(data / "test.npz", into)


def write_labelled(monitor: Monitor, request: Request, fair: list[int], path: Path) -> None:
    """Write a CSV file of each labelled row's id, label and split, for the user's training stage.

    Of the rows since the change, only those of the `fair` checks are written. Their first half is
    for training, the next quarter for calibration, and the rest is the test split, without labels.
    """
    recent = (store := store_of(monitor, request)).labelled_since(request.since)
    rows = recent.take(np.isin(recent.arrived, fair))
    _require_enough(count := len(rows.numbers), "rows")
    order = np.lexsort([np.random.default_rng(0).random(count), rows.arrived])
    sizes = np.diff([0, count // 2, 3 * count // 4, count])
    splits = np.repeat(["train", "validation", "test"], sizes)
    split_of = dict(zip(rows.numbers[order].tolist(), splits.tolist(), strict=True))
    biased = set(recent.numbers.tolist()) - split_of.keys()
    kept = [row for row in store.all_labels() if row[0] not in biased]
    classes = monitor.read_calibrator(monitor.head.champion).classes
    labels = label_columns(classes, decode_labels([label for *_, label in kept]))
    table = csv.writer(text := StringIO(), lineterminator="\n")
    table.writerow(["id", *labels, "split", "recent"])
    for (number, name, _), *cells in zip(kept, *labels.values(), strict=True):
        split = split_of.get(number, "train")
        shown = [None] * len(cells) if split == "test" else cells
        table.writerow([name, *shown, split, number in split_of])
    write_text(path, text.getvalue())


def label_columns(
    classes: NDArray[Any], labels: NDArray[Any], name: str = "label"
) -> dict[str, list[Any]]:
    """Return labels as table columns: one of class names, or one of 1, 0 or None per label."""
    if labels.ndim == 1:
        return {name: classes[labels].tolist()}
    flags = ([None if np.isnan(x) else int(x) for x in column] for column in labels.T)
    return {f"label_{label}": column for label, column in zip(classes, flags, strict=True)}


def withheld_rows(monitor: Monitor, request: Request, path: Path) -> tuple[list[str], StoredRows]:
    """Return the ids and the rows of the test split in a file that `write_labelled` wrote."""
    with path.open(encoding="utf-8", newline="") as file:
        wanted = {row["id"] for row in csv.DictReader(file) if row["split"] == "test"}
    recent = (store := store_of(monitor, request)).labelled_since(request.since)
    ids = {number: name for number, name, _ in store.all_labels() if name in wanted}
    rows = recent.take(np.isin(recent.numbers, list(ids)))
    return [ids[number] for number in rows.numbers.tolist()], rows


def _require_enough(count: int, what: str) -> None:
    if count < MIN_ROWS:
        raise InputError(
            f"Retraining needs an unbiased sample of {MIN_ROWS} labelled {what}, from after the "
            f"change, and has only {count:,}. Label whole batches, or rows chosen at random."
        )
