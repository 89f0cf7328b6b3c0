"""A demonstration of the monitor on a drifting stream that is made of a project's own images."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from calibayes.data.arrays import Indices
from calibayes.errors import InputError
from calibayes.execution.terminal import say
from calibayes.io.sampling_columns import is_none
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.records import Entry
from calibayes.monitor.session import Monitor
from calibayes.monitor.status import format_status
from calibayes.project.params import Params
from calibayes.project.workspace import home
from calibayes.vision.corruptions import corrupt_images
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images, Pixels

_MAX_IMAGES = 1000  # At most so many images are taken from each split.
_ROUNDS = 2


def replay(params: Params, run_pipeline: Callable[[], None], run_check: Callable[[], None]) -> None:
    """Put batches of held-out images into the monitor's inbox, and run a check after each."""
    paths, outputs = params.monitor_paths, home() / "outputs" / params.monitor_paths.dataset
    if not isinstance(params.datasets[paths.dataset], ImageSource):
        raise InputError("The replay needs a data set of images, as the default project has.")
    if paths.root.exists() or (paths.inbox.exists() and any(paths.inbox.iterdir())):
        raise InputError(f"The replay would mix with the data in {paths.root}. Move that away.")
    if not (outputs / "calibrators" / "results.json").exists():
        run_pipeline()
    splits = [Images(outputs / "data" / f"{name}.npz") for name in ("test", "validation")]
    pixels = np.concatenate([each.pixels(slice(_MAX_IMAGES)) for each in splits])
    labels = np.concatenate([each.classes[each.labels[:_MAX_IMAGES]] for each in splits])
    random, numbers = np.random.default_rng(params.seed), count(1)

    def drop_and_check(story: str, images: Pixels, known: NDArray[np.str_] | None) -> Entry:
        print(f"\n--- Batch {(number := next(numbers))}: {story}", flush=True)
        _drop(paths.inbox / f"batch-{number}", images, known, params.monitor.read.weight_column)
        run_check()
        with open_ledger(paths.ledger) as ledger:
            return ledger.latest(1)[0]

    def upside_down(rows: Indices) -> Pixels:
        """Turn images upside down, and add noise, since the monitor ignores a repeated image."""
        return corrupt_images(pixels[rows, ::-1, ::-1], "noise", 1, random)

    tested = slice(min(len(splits[0]), _MAX_IMAGES))
    first = drop_and_check("images like those of training", pixels[tested], labels[tested])
    # The first four batches share no image, so a challenger is judged on images that are new to it.
    for rows in np.array_split(random.permutation(len(pixels)), 4) * _ROUNDS:
        entry = drop_and_check("the camera is upside down", upside_down(rows), labels[rows])
        if len(entry.promoted) >= len(first.promoted) + 2:
            break
    few = np.flatnonzero(np.isin(labels, np.unique(labels)[::3]))
    drop_and_check("some classes vanish, and the labels stop coming", upside_down(few), None)
    with open_ledger(paths.ledger) as ledger:
        say(f"\n{format_status(Monitor(params.monitor, paths, ledger), 0)}")


def _drop(
    folder: Path, images: Pixels, labels: NDArray[np.str_] | None, weight_column: str | None
) -> None:
    folder.mkdir(parents=True)
    names = [f"{folder.name}-{row}.png" for row in range(len(images))]
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image.squeeze(2) if image.shape[2] == 1 else image).save(folder / name)
    if labels is not None:
        weights = {weight_column: 1} if weight_column and not is_none(weight_column) else {}
        table = pd.DataFrame({"id": names, "label": labels, **weights})
        table.to_csv(folder / "labels.csv", index=False)
