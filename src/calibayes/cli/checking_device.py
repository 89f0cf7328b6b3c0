"""The command `calibayes check-device`, which checks a GPU against the CPU on synthetic data."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from calibayes.calibrators.anchored.calibrator import AnchoredBNN
from calibayes.calibrators.decoupled.calibrator import DecoupledBNN
from calibayes.ensembles.classifier import DeepEnsembleClassifier
from calibayes.execution.devices import Device, resolve_device
from calibayes.execution.printing import print_table
from calibayes.execution.progress import log
from calibayes.report.tables import TextTable
from calibayes.settings import Settings, validate
from calibayes.vision.images import Images, writing_images
from calibayes.vision.network import Design, Network
from calibayes.vision.recipe import Recipe
from calibayes.vision.training import Trainer

_ROWS, _IMAGES, _CLASSES = 5000, 512, 10


class _Options(Settings):
    device: Device


class _Path(NamedTuple):
    name: str
    run: Callable[[str], Any]  # takes a device's name, and returns an array of results
    tolerance: float  # the largest allowed mean difference between the CPU's and device's results


def check(name: str) -> None:
    """Run each GPU code path on the named device and on the CPU, and compare the results.

    The process exits with status 1 if any difference is too large.
    """
    device = resolve_device(validate(_Options, {"device": name}, "").device)
    if device.type == "cpu":
        log.warning("Warning: no GPU is used, so this compares the CPU with itself.")
    about = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    rows, has_failed = [], False
    with TemporaryDirectory() as folder:
        for path in (*_of_scores(), *_of_images(Path(folder))):
            log.info(path.name)
            cells, is_right = _compare(path, str(device))
            rows.append([path.name, *cells, "ok" if is_right else "FAILED"])
            has_failed |= not is_right
    print(f"{device} ({about}) against the CPU, with torch {torch.__version__}:")
    print_table(TextTable(["Path", "CPU, s", f"{device}, s", "Difference", "Allowed", ""], rows))
    sys.exit(int(has_failed))


def _compare(path: _Path, device: str) -> tuple[list[str], bool]:
    expected, on_cpu = _timed(path, "cpu")
    try:
        if device != "cpu":
            path.run(device)  # A warm-up call loads and tunes the device's kernels.
        found, there = _timed(path, device)
    except Exception as error:  # One failure should not stop the remaining checks.
        log.error(f"{path.name}: {type(error).__name__}: {error}")
        return [f"{on_cpu:.2f}", "", "an error", ""], False
    difference = float(np.abs(found - expected).mean())
    cells = [f"{on_cpu:.2f}", f"{there:.2f}", f"{difference:.1e}", f"{path.tolerance:.0e}"]
    return cells, difference <= path.tolerance


def _timed(path: _Path, device: str) -> tuple[Any, float]:
    """Return a code path's results and its duration, which includes copying them to the CPU."""
    start = time.perf_counter()
    return np.asarray(path.run(device)), time.perf_counter() - start


def _of_scores() -> Iterator[_Path]:
    """Yield the code paths that work on scores. Each returns the true classes' probabilities."""
    random = np.random.default_rng(0)
    honest = 3 * random.standard_normal((_ROWS, _CLASSES))
    logits, labels = 2 * honest, (honest + random.gumbel(size=honest.shape)).argmax(axis=1)
    labelled = np.arange(_ROWS), labels

    def fit(method: Callable[..., Any], device: str) -> Any:
        return method(device=device).fit(logits, labels).predict_proba(logits)[labelled]

    decoupled = partial(DecoupledBNN, epochs=20, samples=32, learning_rate=0.05)
    by_weights = partial(decoupled, sampling="weights")
    ensemble = partial(DeepEnsembleClassifier, epochs=5)
    yield _Path("AnchoredBNN.fit", partial(fit, AnchoredBNN), 2e-3)
    yield _Path("DecoupledBNN.fit", partial(fit, decoupled), 1e-2)
    yield _Path("DecoupledBNN.fit, sampling weights", partial(fit, by_weights), 1e-2)
    yield _Path("DeepEnsembleClassifier.fit", partial(fit, ensemble), 1e-2)

    fitted, module = decoupled().fit(logits, labels), AnchoredBNN().fit(logits, labels).to_torch()

    def draw(device: str) -> Any:
        return next(fitted.set_params(device=device).staged_predict_proba(logits, [2000]))[labelled]

    def calibrate(device: str) -> Any:
        return module.to(device)(torch.tensor(logits).float().to(device)).cpu()[labelled]

    yield _Path("staged_predict_proba", draw, 1e-5)
    yield _Path("to_torch", calibrate, 1e-6)


def _of_images(folder: Path) -> Iterator[_Path]:
    """Yield the code paths that work on images. Each returns logits or one epoch's NLL."""
    random, shape = np.random.default_rng(0), (32, 32, 3)
    labels, colours = np.arange(_IMAGES) % _CLASSES, random.integers(128, size=(_CLASSES, 1, 1, 3))
    classes = np.arange(_CLASSES).astype(str)
    with writing_images(folder / "images.npz", labels, classes, shape) as append:
        append((colours[labels] + random.integers(128, size=(_IMAGES, *shape))).astype(np.uint8))
    images = Images(folder / "images.npz")

    def score(device: str) -> Any:
        network = Network(Design("densenet121", "7x7", shape), _CLASSES)
        return network.on(torch.device(device)).logits(images)

    def train(settings: dict[str, Any], device: str) -> float:
        recipe = Recipe(stem="7x7", epochs=1, learning_rate=1e-4, crop=2, flip=True, **settings)
        trainer = Trainer(images, images, recipe, 0, folder / "unused", torch.device(device))
        return trainer.run_epoch(0)

    yield _Path("DenseNet, scoring", score, 1e-4)
    exact = {"precision": "float32", "deterministic": True}
    yield _Path("DenseNet, training in float32", partial(train, exact), 1e-2)
    yield _Path("DenseNet, training by default", partial(train, {}), 5e-2)
