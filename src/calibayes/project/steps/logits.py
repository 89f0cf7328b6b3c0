"""The `logits` stage, which writes the scores that the calibrators are fitted and tested on."""

from pathlib import Path

import numpy as np

from calibayes.execution.progress import log
from calibayes.storage.atomic import write_bytes, write_npz
from calibayes.storage.splits import SPLITS, write_members
from calibayes.vision.images import Images
from calibayes.vision.summaries import NetworkSummary, load_ensemble


def logits(*, data: Path, network: Path, into: Path, device: str = "auto") -> None:
    """Write a score file for each split, by running the networks or copying the user's scores.

    The probabilities of an ensemble's members are averaged. Each member's own scores on the test
    rows are also stored, in a separate file.
    """
    if not NetworkSummary.load(network).members:
        for file in data.glob("*.npz"):
            write_bytes(into / file.name, file.read_bytes())
    else:
        from calibayes.ensembles.pooling import (
            pooled,  # imported here, because SciPy is slow to load
        )

        ensemble = load_ensemble(network, device)
        for split in SPLITS:
            images = Images(data / f"{split}.npz")
            members = ensemble.logits(images.batches(), len(images))
            scores = pooled(members.astype(np.float64), "logits").astype(np.float32)
            arrays = {"logits": scores, "labels": images.labels, "classes": images.classes}
            write_npz(into / f"{split}.npz", **arrays)
            if split == "test":
                write_members(into, members)
    log.info(f"Score files are in {into}")
