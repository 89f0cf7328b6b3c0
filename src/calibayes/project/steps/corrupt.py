"""The `corrupt` stage, which scores corrupted and out-of-distribution images."""

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.execution.devices import resolve_device
from calibayes.execution.progress import log
from calibayes.execution.workers import Map, mapping_ahead
from calibayes.project.workspace import home
from calibayes.storage.atomic import write_npz
from calibayes.storage.splits import CLEAN, write_shifted
from calibayes.vision.images import Images, in_batches
from calibayes.vision.summaries import NetworkSummary, load_ensemble

if TYPE_CHECKING:
    from calibayes.vision.corruptions import CorruptionSettings
    from calibayes.vision.network import Ensemble

_MAX_WORKERS = 16
# `ShiftAware` needs this many rows. Importing its constant would make every edit to a calibrator
# rerun this stage.
_MIN_FIT_ROWS = 50


def corrupt(
    settings: "CorruptionSettings | None",
    *,
    seed: int,
    data: Path,
    network: Path,
    into: Path,
    device: str,
) -> None:
    """Score the test images under each corruption, and score any out-of-distribution images.

    `<corruption>.npz` holds every member's logits at each severity, and `unfamiliar.npz` holds
    their logits for images of no known class. `shifted.npz` holds the ensemble's logits for
    corrupted validation images, on which `ShiftAware` is fitted.
    """
    images = Images(data / "test.npz") if NetworkSummary.load(network).members else None
    if settings is None or images is None:
        write_npz(into / f"{CLEAN}.npz")
        return

    from joblib import cpu_count  # imported here, because joblib and SciPy are slow to load

    from calibayes.vision.corruptions import SEVERITIES, corrupt_batches
    from calibayes.vision.data.unlabelled import some_images

    ensemble = load_ensemble(network, device)
    if settings.unfamiliar:
        pixels = some_images(settings.unfamiliar, home(), images.shape, settings.rows)
        log.info(f"Scoring {len(pixels):,} unfamiliar images")
        parts = (pixels[rows] for rows in in_batches(np.arange(len(pixels)), images.shape))
        write_npz(into / "unfamiliar.npz", members=ensemble.logits(parts, len(pixels)))

    rows = np.sort(np.random.default_rng(seed).permutation(len(images))[: settings.rows])
    clean = ensemble.logits(images.batches(rows), len(rows))
    order = np.array(settings.corruptions, dtype=str)
    write_npz(into / f"{CLEAN}.npz", members=clean, rows=rows, corruptions=order)
    # A network on the CPU already uses every core. A GPU needs several workers to keep it busy.
    is_on_cpu = resolve_device(device).type == "cpu"
    with mapping_ahead(1 if is_on_cpu else min(cpu_count(), _MAX_WORKERS)) as mapping:
        for name in settings.corruptions:
            log.info(f"Scoring {len(rows):,} images under {name}, at five severities")
            levels = {}
            for severity in SEVERITIES:
                batches = corrupt_batches(images.batches(rows), name, severity, seed, mapping)
                levels[str(severity)] = ensemble.logits(batches, len(rows))
            write_npz(into / f"{name}.npz", **levels)
        if settings.adapt and len(validation := Images(data / "validation.npz")) >= _MIN_FIT_ROWS:
            sets = _shifted_sets(validation, ensemble, settings.fit_rows, seed, mapping)
            write_shifted(into, sets)


def _shifted_sets(
    validation: Images, ensemble: "Ensemble", count: int, seed: int, mapping: Map
) -> list[tuple[str, Rows]]:
    """Score a sample of validation images per corruption and severity, to fit `ShiftAware` on."""
    from calibayes.ensembles.pooling import pooled
    from calibayes.vision.corruptions import CORRUPTIONS, FITTED_SEVERITIES, corrupt_batches

    log.info(f"Scoring validation images under {len(CORRUPTIONS)} corruptions")
    random = np.random.default_rng(seed)
    sets: list[tuple[str, Rows]] = []
    for name, severity in product(CORRUPTIONS, FITTED_SEVERITIES):
        rows = np.sort(random.permutation(len(validation))[:count])
        own_seed = int(random.integers(2**32))
        batches = corrupt_batches(validation.batches(rows), name, severity, own_seed, mapping)
        logits = pooled(ensemble.logits(batches, len(rows)).astype(np.float64), "logits")
        labels, classes = validation.labels[rows], validation.classes
        sets.append(
            (name, Rows(logits, "logits", labels, classes, Sampling.independent(len(rows))))
        )
    return sets
