"""Choosing and writing the production rows, stored by the monitor, for retraining a classifier.

The monitor cannot run a user's own model, so it cannot score later rows with the retrained model.
The latest labelled rows judge that model instead: the user's stage gets their ids to score, but
never their labels or their weights, which may reveal the labels. The rows that judge a model share
no group with the rows that it learns from.
"""

import csv
import shutil
from collections import Counter
from collections.abc import Iterator
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.splitting import Mask, hold_out
from calibayes.errors import InputError
from calibayes.io import names
from calibayes.io.plan import Plan
from calibayes.monitor.labels import decode_labels
from calibayes.monitor.records import Request
from calibayes.monitor.rows import RowStore, StoredRows, image_id
from calibayes.monitor.session import Monitor
from calibayes.monitor.shared_ids import id_of
from calibayes.monitor.step.origins import NO_GROUP, Origins
from calibayes.monitor.step.state import MonitorState
from calibayes.storage.atomic import write_text
from calibayes.vision.images import Images, Pixels, Shape, in_batches, writing_images

Columns: TypeAlias = dict[str, list[Any]]

MIN_ROWS = 200  # A quarter of these rows must be enough for the new model's reference.

_MAX_SHARED = 0.05  # Up to this share of the rows may be left out because their ids are ambiguous.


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

    A third of the new images of the `fair` checks is the validation split. The new images of all
    other groups are added to the old training split, and the test split is unchanged.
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
    groups, is_held = _groups(store.origins.of(found.numbers)), np.zeros_like(is_new)
    is_held[recent] = _held_out(groups[recent], None, len(recent) // 3, seed)
    is_learnt = is_new & ~np.isin(groups, groups[is_held])
    for split, rows, first in (("train", is_learnt, [old]), ("validation", is_held, [])):
        labels = np.concatenate([*(each.labels for each in first), found.labels[rows]])
        new = images(store, found.numbers[rows], old.shape)
        with writing_images(into / f"{split}.npz", labels, old.classes, old.shape) as write:
            for pixels in chain(*(each.batches() for each in first), new):
                write(pixels)
    shutil.copy(data / "test.npz", into)


def write_labelled(monitor: Monitor, request: Request, fair: list[int], path: Path) -> None:
    """Write a CSV file of each labelled row's id, label and split, for the user's training stage.

    Of the rows since the change, only those of the `fair` checks are written. The first half of
    their groups is for training, the next quarter for calibration, and the rest is the test split,
    without labels. Earlier rows are for training, unless their group is in another split.
    """
    store = store_of(monitor, request)
    stored, since = list(store.all_labels()), store.labelled_since(request.since)
    numbers, ids = np.array([row[0] for row in stored], np.int64), [id_of(x[1]) for x in stored]
    origins, sizes = store.origins.of(numbers), Counter(ids)
    arrived = dict(zip(since.numbers.tolist(), since.arrived.tolist(), strict=True))
    checks = np.array([arrived.get(number, 0) for number in numbers.tolist()], np.int64)
    is_recent, is_shared = np.isin(checks, fair), np.array([sizes[x] > 1 for x in ids], bool)
    if (shared := np.sum(is_recent & is_shared)) > _MAX_SHARED * is_recent.sum():
        raise InputError(
            f"Your stage looks up rows by their ids, but {shared:,} labelled rows share their id "
            "with other rows. Give each row of a batch an id of its own in a column called id."
        )
    is_usable = (is_recent | (checks == 0)) & ~is_shared & (origins.weights > 0)
    _require_enough(len(recent := np.flatnonzero(is_recent & is_usable)), "rows")
    times = checks if np.isnan(origins.times[recent]).any() else origins.times
    splits = _splits(_groups(origins), times.astype(float), recent)
    kept = np.flatnonzero(is_usable & (is_recent | (splits == "train")))
    classes = monitor.read_calibrator(monitor.head.champion).classes
    secret = label_columns(classes, decode_labels([stored[row][2] for row in kept]))
    weights, groups = sampling_columns(monitor, origins.take(kept))
    table = csv.writer(text := StringIO(), lineterminator="\n")
    table.writerow(["id", *secret, *weights, "split", "recent", *groups])
    hidden = zip(*secret.values(), *weights.values(), strict=True)
    for place, (row, cells) in enumerate(zip(kept, hidden, strict=True)):
        shown = [None] * len(cells) if splits[row] == "test" else cells
        group = [each[place] for each in groups.values()]
        table.writerow([ids[row], *shown, splits[row], is_recent[row], *group])
    write_text(path, text.getvalue())


def _splits(groups: Indices, times: Floats, recent: Indices) -> NDArray[np.str_]:
    """Return the split of each row's group. The latest of the `recent` rows are held out."""
    splits, count = np.full(len(groups), "train", "U10"), len(recent)
    for name, size in (
        ("test", count - 3 * count // 4),
        ("validation", 3 * count // 4 - count // 2),
    ):
        is_held = _held_out(groups[recent], times[recent], size, 0)
        splits[np.isin(groups, groups[recent[is_held]])] = name
        recent = recent[~is_held]
    return splits


def _groups(origins: Origins) -> Indices:
    """Return a key for each row's group. A row without one gets an even number, unlike any hash."""
    return np.where(origins.groups == NO_GROUP, 2 * np.arange(len(origins.groups)), origins.groups)


def _held_out(groups: Indices, times: Floats | None, count: int, seed: int) -> Mask:
    """Return a mask of about `count` rows in whole groups, which are the latest if times exist."""
    places, sampling = (
        np.arange(len(groups)),
        Sampling(np.ones(len(groups)), True, groups, times=times),
    )
    rows, is_held = hold_out(
        Rows(np.empty((len(groups), 0)), "logits", places, places[:0], sampling), count, seed
    )
    if not is_held.any():
        raise InputError("Retraining needs labelled rows of several groups, to hold some out.")
    return np.isin(places, rows.labels[is_held])


def sampling_columns(monitor: Monitor, origins: Origins) -> tuple[Columns, Columns]:
    """Return a column of weights and one of hashed groups, if the rows or the reference have them.

    The columns have the same names as in the reference file.
    """
    plan, read = (
        monitor.reference_columns(monitor.champion.network) or Plan(),
        monitor.settings.read,
    )
    weight, group = read.weight_column or plan.weight_column, read.group_column or plan.group_column
    group = None if group and names.key(group) == "id" else group
    has_weights, has_groups = (origins.weights != 1).any(), (origins.groups != NO_GROUP).any()
    hashes = [f"g{key % 2**64:016x}" for key in _groups(origins).tolist()]
    return (
        {weight or "sample_weight": origins.weights.tolist()} if weight or has_weights else {},
        {group or "group_id": hashes} if group or has_groups else {},
    )


def label_columns(classes: NDArray[Any], labels: NDArray[Any], name: str = "label") -> Columns:
    """Return labels as table columns: one of class names, or one of 1, 0 or None per label."""
    if labels.ndim == 1:
        return {name: classes[labels].tolist()}
    flags = ([None if np.isnan(x) else int(x) for x in column] for column in labels.T)
    return {f"label_{label}": column for label, column in zip(classes, flags, strict=True)}


def withheld_rows(
    monitor: Monitor, request: Request, path: Path, split: str = "test"
) -> tuple[list[str], StoredRows]:
    """Return the ids and the rows of a held-out split in a file that `write_labelled` wrote."""
    with path.open(encoding="utf-8", newline="") as file:
        wanted = {row["id"] for row in csv.DictReader(file) if row["split"] == split}
    recent = (store := store_of(monitor, request)).labelled_since(request.since)
    ids = {number: id_of(key) for number, key, _ in store.all_labels() if id_of(key) in wanted}
    rows = recent.take(np.isin(recent.numbers, list(ids)))
    return [ids[number] for number in rows.numbers.tolist()], rows


def _require_enough(count: int, what: str) -> None:
    if count < MIN_ROWS:
        raise InputError(
            f"Retraining needs an unbiased sample of {MIN_ROWS} labelled {what}, from after the "
            f"change, and has only {count:,}. Label whole batches, or rows chosen at random."
        )
