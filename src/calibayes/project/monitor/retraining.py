"""Retraining the network through the DVC stages, in a project of its own.

The user's outputs and params stay as they are. Checks go on meanwhile, and an interrupted
retraining continues from its last epoch.
"""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from calibayes._errors import InputError
from calibayes.files.atomic import write_text
from calibayes.project.flow import reproduce
from calibayes.project.monitor.checking import FEWEST_IMAGES
from calibayes.project.monitor.ledger import Ledger, open_ledger
from calibayes.project.monitor.records import Entry, Request
from calibayes.project.monitor.rows import RowBook, image_id
from calibayes.project.monitor.session import Announce, session
from calibayes.project.monitor.timeline import print_entry
from calibayes.project.params import Params
from calibayes.project.scaffold import create_project
from calibayes.project.tracking import runs
from calibayes.project.tracking.store import tracking_uri
from calibayes.project.workspace import home
from calibayes.shift.gate import challenged
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images, writing_images

_STAGES = ("download", "train", "logits", "fit", "select_k")
_HELD_OUT = 3  # one in so many of the images since the change is to calibrate on


def is_asked_for(params: Params) -> bool:
    with open_ledger(params.places.ledger) as ledger:
        return any(entry.request for entry in ledger.latest(1))


def retrain(params: Params, log: Callable[[str], None], announce: Announce | None = None) -> None:
    """Make a challenger if one is asked for, unless another process is at it."""
    places = params.places
    with suppress(Timeout), FileLock(places.private / "retraining.lock", timeout=0):
        with open_ledger(places.ledger) as ledger:
            if (request := ledger.latest(1)[0].request) is None:
                return
            folder, failure = places.private / "retraining" / str(request.until), None
            try:
                if not (folder / "ready").exists():
                    shutil.rmtree(folder.parent, ignore_errors=True)
                    _make_project(params, ledger, request, folder)
                _run_stages(places.dataset, folder, log)
            except InputError as error:  # it would fail again. A fault that may pass is raised.
                failure = error
        print_entry(_concluded(params, request, folder, failure, announce))
        if failure:
            raise failure
        shutil.rmtree(folder.parent)


def _make_project(params: Params, ledger: Ledger, request: Request, folder: Path) -> None:
    name, source = params.places.dataset, params.datasets[params.places.dataset]
    data = home() / "outputs" / name / "data"
    if not isinstance(source, ImageSource) or not (data / "train.npz").exists():
        raise InputError(f"Retraining needs the images in {data}. Run `dvc repro` first.")
    create_project(folder, "default")
    for script in (home() / "stages").glob("*.py"):
        if script.stem in _STAGES:  # the user may have edited them
            shutil.copy(script, folder / "stages")
    recipe = source.recipe(params.train)
    weights = str(recipe.weights_file(home()) or recipe.weights)
    settings = {
        "seed": params.seed,
        "device": params.device,
        "datasets": {name: {"images": "images"}},
        "train": recipe.model_dump() | {"weights": weights},
        "fit": {params.monitor.method: {}},
        "select_k": {"criterion": "nll"},
        "evaluate": {},
    }
    write_text(folder / "params.yaml", json.dumps(settings, indent=2))  # JSON is YAML
    _write_images(ledger, request, data, folder / "images", params.seed)
    write_text(folder / "ready", "")


def _write_images(ledger: Ledger, request: Request, data: Path, into: Path, seed: int) -> None:
    """The old training images and the new, but for a validation split of those since the change."""
    old, test = (Images(data / f"{split}.npz") for split in ("train", "test"))
    if old.shape != ledger.model(ledger.latest(1)[0].champion).shape:
        raise InputError(f"The images in {data} are no longer of the champion's size.")
    book = RowBook(ledger.database, request.until, "")
    known = {image_id(each) for pixels in chain(old.batches(), test.batches()) for each in pixels}
    found = book.labelled_images(since=0)
    images = chain.from_iterable(book.images(found.numbers, old.shape))
    is_new = np.array([image_id(each) not in known for each in images])
    recent = np.flatnonzero(is_new & (found.arrived >= request.since))
    if len(recent) < FEWEST_IMAGES:
        raise InputError(
            f"Only {len(recent)} of the labelled images since the change are in neither the train "
            f"nor the test split, and retraining needs {FEWEST_IMAGES}."
        )
    is_held = np.zeros_like(is_new)
    is_held[np.random.default_rng(seed).permutation(recent)[: len(recent) // _HELD_OUT]] = True
    for split, rows, first in (("train", is_new & ~is_held, [old]), ("validation", is_held, [])):
        labels = np.concatenate([*(each.labels for each in first), found.labels[rows]])
        batches = chain(
            *(each.batches() for each in first), book.images(found.numbers[rows], old.shape)
        )
        with writing_images(into / f"{split}.npz", labels, old.classes, old.shape) as write:
            for pixels in batches:
                write(pixels)
    shutil.copy(data / "test.npz", into)


def _run_stages(dataset: str, folder: Path, log: Callable[[str], None]) -> None:
    environment = {"MLFLOW_TRACKING_URI": tracking_uri(), "DVC_ROOT": str(folder)}
    for stage in ("check", *(f"{each}@{dataset}" for each in _STAGES)):
        reproduce(stage, log, folder, environment)
    with runs.optional():
        for run in runs.open_parents("SCHEDULED", folder):
            with runs.ending(run):
                runs.write(
                    run, tags={"kind": "retraining", "mlflow.runName": f"{dataset} retrained"}
                )


def _concluded(
    params: Params,
    request: Request,
    folder: Path,
    failure: InputError | None,
    announce: Announce | None,
) -> Entry:
    with session(params, announce) as held, held.ledger.atomically():
        entry, memory = held.head.next("retraining"), held.memory()
        if entry.request != request:
            entry.notes.append("The champion was changed meanwhile, so the new network is dropped.")
        elif failure:
            entry.notes.append(f"It failed. {failure}")
        else:
            outputs, about = (
                folder / "outputs" / held.places.dataset,
                f"retrained at check {request.until}",
            )
            model, calibrator, normal = held.take_outputs(outputs, entry, f"on a network {about}")
            memory = challenged(memory, calibrator, request.until, entry.requested_images, normal)
            if entry.challenger:
                entry.notes.append(f"The trial of model {entry.challenger} ends with no verdict.")
            entry.challenger = model.number
            entry.notes.append(f"The challenger is {model}. Later labelled images will judge it.")
        entry.request = None if entry.request == request else entry.request
        held.record(entry, memory)
    return entry
