from pathlib import Path

import numpy as np
from scipy.special import softmax

from calibayes.execution.progress import log
from calibayes.storage.splits import read_arrays, read_split
from calibayes.study.robustness import against_members, measure_robustness


def shift(*, logits: Path, corrupted: Path, calibrators: Path, into: Path, device: str) -> None:
    """Measure the calibrators on what `corrupt` scored, and the ensemble against its size."""
    test = read_split(logits / "test.npz")
    found = measure_robustness(test, corrupted, calibrators, device)
    if arrays := read_arrays(logits / "members.npz"):
        members = arrays["members"].astype(np.float64)
        probs = members if test.kind == "probabilities" else softmax(members, axis=2)
        found.by_members = against_members(probs, test.labels)
    found.save(into)
    log.info(f"Measured {len(found.subjects)} model(s) under shift")
