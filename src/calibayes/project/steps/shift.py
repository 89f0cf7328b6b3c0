from pathlib import Path

import numpy as np

from calibayes.execution.progress import log
from calibayes.predictions import softmax
from calibayes.storage.json_file import JsonFile
from calibayes.storage.splits import CLEAN, read_arrays, read_split


def shift(*, logits: Path, corrupted: Path, calibrators: Path, into: Path, device: str) -> None:
    """Measure the calibrators on what `corrupt` scored, and the ensemble against its size."""
    if not (logits / "members.npz").exists() and not read_arrays(corrupted / f"{CLEAN}.npz"):
        JsonFile().save(into)  # which loads as empty results, and saves importing the calibrators
        return
    from calibayes.study.stress import against_members, measure_robustness

    test = read_split(logits / "test.npz")
    found = measure_robustness(test, corrupted, calibrators, device)
    if arrays := read_arrays(logits / "members.npz"):
        members = arrays["members"].astype(np.float64)
        probs = members if test.kind == "probabilities" else np.stack(list(map(softmax, members)))
        found.by_members = against_members(probs, test.labels)
    found.save(into)
    log.info(f"Measured {len(found.subjects)} model(s) under shift")
