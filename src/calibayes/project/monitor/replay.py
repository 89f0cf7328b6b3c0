"""A drifting stream of a project's own images, to see the monitor at work."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from calibayes._errors import InputError
from calibayes.predictions import Indices
from calibayes.project.monitor.ledger import open_ledger
from calibayes.project.monitor.records import Entry
from calibayes.project.monitor.timeline import print_status
from calibayes.project.params import Params
from calibayes.project.workspace import home
from calibayes.vision.corruptions import corrupted
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images, Pixels

_MOST_IMAGES = 1000  # from each split
_ROUNDS = 2


def replay(params: Params, run_pipeline: Callable[[], None], run_check: Callable[[], None]) -> None:
    """Drop batches of held-out images into the inbox, and check after each."""
    places, outputs = params.places, home() / "outputs" / params.places.dataset
    if not isinstance(params.datasets[places.dataset], ImageSource):
        raise InputError("The replay needs a data set of images, as the default project has.")
    if places.root.exists() or (places.inbox.exists() and any(places.inbox.iterdir())):
        raise InputError(f"The replay would mix with what is in {places.root}. Move that away.")
    if not (outputs / "calibrators" / "results.json").exists():
        run_pipeline()
    splits = [Images(outputs / "data" / f"{name}.npz") for name in ("test", "validation")]
    pixels = np.concatenate([each.pixels(slice(_MOST_IMAGES)) for each in splits])
    labels = np.concatenate([each.classes[each.labels[:_MOST_IMAGES]] for each in splits])
    random, numbers = np.random.default_rng(params.seed), count(1)

    def checked(story: str, images: Pixels, known: NDArray[np.str_] | None) -> Entry:
        print(f"\n--- Batch {(number := next(numbers))}: {story}", flush=True)
        _drop(places.inbox / f"batch-{number}", images, known)
        run_check()
        with open_ledger(places.ledger) as ledger:
            return ledger.latest(1)[0]

    def upside_down(rows: Indices) -> Pixels:
        """With a little noise, since an image that came before would not count."""
        return corrupted(pixels[rows, ::-1, ::-1], "noise", 1, random)

    tested = slice(min(len(splits[0]), _MOST_IMAGES))
    first = checked("images like those of training", pixels[tested], labels[tested])
    # No image comes twice in the first four, so a challenger is judged on others than it saw.
    for rows in np.array_split(random.permutation(len(pixels)), 4) * _ROUNDS:
        entry = checked("the camera is upside down", upside_down(rows), labels[rows])
        if len(entry.promoted) >= len(first.promoted) + 2:
            break
    few = np.flatnonzero(np.isin(labels, np.unique(labels)[::3]))
    checked("some classes vanish, and the labels stop coming", upside_down(few), None)
    print()
    print_status(places, 0, as_json=False)


def _drop(folder: Path, images: Pixels, labels: NDArray[np.str_] | None) -> None:
    folder.mkdir(parents=True)
    names = [f"{folder.name}-{row}.png" for row in range(len(images))]
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image.squeeze(2) if image.shape[2] == 1 else image).save(folder / name)
    if labels is not None:
        pd.DataFrame({"id": names, "label": labels}).to_csv(folder / "labels.csv", index=False)
