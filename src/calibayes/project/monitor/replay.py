"""A drifting stream of a project's own images, to see the monitor at work."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from PIL import Image

from calibayes._errors import InputError
from calibayes.files.atomic import write_text
from calibayes.project.monitor.ledger import open_ledger
from calibayes.project.monitor.records import Entry
from calibayes.project.monitor.timeline import print_status
from calibayes.project.params import Params
from calibayes.project.workspace import home
from calibayes.vision.corruptions import corrupted
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images, Pixels

_MOST_IMAGES = 600  # in a batch
_MOST_BATCHES = 8  # for one kind of drift


def replay(params: Params, run_pipeline: Callable[[], None], run_check: Callable[[], None]) -> None:
    """Drop batches of test images into the inbox, with their labels, and check after each."""
    places, outputs = params.places, home() / "outputs" / params.places.dataset
    if not isinstance(params.datasets[places.dataset], ImageSource):
        raise InputError("The replay needs a data set of images, as the default project has.")
    if places.root.exists() or (places.inbox.exists() and any(places.inbox.iterdir())):
        raise InputError(f"The replay would mix with what is in {places.root}. Move that away.")
    if not (outputs / "calibrators" / "results.json").exists():
        run_pipeline()
    test = Images(outputs / "data" / "test.npz")
    random, number = np.random.default_rng(params.seed), 0

    def noisy(pixels: Pixels) -> Pixels:
        """An image counts once, so each is made new."""
        return corrupted(pixels, "noise", 1, random)

    def checks(story: str, change: Callable[[Pixels], Pixels], most: int) -> Iterator[Entry]:
        nonlocal number
        for _ in range(most):
            rows, number = random.permutation(len(test))[:_MOST_IMAGES], number + 1
            print(f"\n--- Batch {number}: {story}", flush=True)
            _drop(
                params, number, change(test.pixels(rows)), test.classes[test.labels[rows]].tolist()
            )
            run_check()
            with open_ledger(params.places.ledger) as ledger:
                yield ledger.latest(1)[0]

    list(checks("images like those of training", lambda pixels: pixels, 1))
    for story, change in (
        ("the images fade", lambda pixels: corrupted(noisy(pixels), "contrast", 3, random)),
        ("the camera is upside down", lambda pixels: noisy(pixels)[:, ::-1, ::-1]),
    ):
        for entry in checks(story, change, _MOST_BATCHES):
            if entry.check and entry.check.status == "stable":
                break
    print()
    print_status(params.places, 1, as_json=False)


def _drop(params: Params, number: int, images: Pixels, labels: list[str]) -> None:
    (folder := params.places.inbox / f"batch-{number}").mkdir(parents=True)
    names = [f"{number}-{row}.png" for row in range(len(images))]
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image.squeeze(2) if image.shape[2] == 1 else image).save(folder / name)
    write_text(
        folder / "labels.csv", pd.DataFrame({"id": names, "label": labels}).to_csv(index=False)
    )
