from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from calibayes.execution.progress import log
from calibayes.predictions import Predictions
from calibayes.project.workspace import home
from calibayes.storage.atomic import write_npz
from calibayes.storage.splits import CLEAN, write_shifted
from calibayes.vision.images import Images, in_batches
from calibayes.vision.summaries import NetworkSummary, load_ensemble

if TYPE_CHECKING:
    from calibayes.vision.corruptions import CorruptionSettings

_FEWEST_TO_FIT = 50  # `ShiftAware`'s. Importing it would rerun this stage for a calibrator's edit.


def corrupt(
    settings: "CorruptionSettings | None",
    *,
    seed: int,
    data: Path,
    network: Path,
    into: Path,
    device: str,
) -> None:
    """Score the test images under each corruption, and the unfamiliar ones.

    Each file has the members' logits: `<corruption>.npz` by severity, and `unfamiliar.npz`.
    `shifted.npz` has the pooled logits of corrupted validation images.
    """
    images = Images(data / "test.npz") if NetworkSummary.load(network).members else None
    if settings is None or images is None:
        log.info("There is no `shift` block" if images else "Score files cannot be corrupted")
        write_npz(into / f"{CLEAN}.npz")
        return

    from calibayes.ensembles.pooling import pooled  # SciPy takes a while to import
    from calibayes.vision.corruptions import (
        CORRUPTIONS,
        FITTED_SEVERITIES,
        SEVERITIES,
        corrupt_images,
    )
    from calibayes.vision.data.unlabelled import some_images

    ensemble = load_ensemble(network, device)
    if settings.unfamiliar:
        pixels = some_images(settings.unfamiliar, home(), images.shape, settings.rows)
        log.info(f"Scoring {len(pixels):,} unfamiliar images")
        batches = (pixels[rows] for rows in in_batches(np.arange(len(pixels)), images.shape))
        write_npz(into / "unfamiliar.npz", members=ensemble.logits(batches, len(pixels)))

    rows = np.sort(np.random.default_rng(seed).permutation(len(images))[: settings.rows])
    clean = ensemble.logits(images.batches(rows), len(rows))
    order = np.array(settings.corruptions, dtype=str)
    write_npz(into / f"{CLEAN}.npz", members=clean, rows=rows, corruptions=order)
    for name in settings.corruptions:
        log.info(f"Scoring {len(rows):,} images under {name}, at five severities")
        levels = {}
        for severity in SEVERITIES:
            random = np.random.default_rng(seed)  # so that severities differ in strength alone
            batches = (corrupt_images(x, name, severity, random) for x in images.batches(rows))
            levels[str(severity)] = ensemble.logits(batches, len(rows))
        write_npz(into / f"{name}.npz", **levels)
    if settings.adapt and len(validation := Images(data / "validation.npz")) >= _FEWEST_TO_FIT:
        log.info(f"Scoring validation images under {len(CORRUPTIONS)} corruptions")
        random, sets = np.random.default_rng(seed), []
        for name, severity in product(CORRUPTIONS, FITTED_SEVERITIES):
            rows = np.sort(random.permutation(len(validation))[: settings.fit_rows])
            batches = (corrupt_images(x, name, severity, random) for x in validation.batches(rows))
            logits = pooled(ensemble.logits(batches, len(rows)).astype(np.float64), "logits")
            labels, classes = validation.labels[rows], validation.classes
            sets.append((name, Predictions(logits, "logits", labels, classes, np.ones(len(rows)))))
        write_shifted(into, sets)
