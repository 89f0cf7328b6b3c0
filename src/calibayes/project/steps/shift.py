from pathlib import Path

import numpy as np

from calibayes.data.arrays import softmax
from calibayes.execution.progress import log
from calibayes.storage.json_file import JsonFile
from calibayes.storage.splits import AWARE_FILE, CLEAN, read_arrays, read_shifted, read_split


def shift(*, logits: Path, corrupted: Path, calibrators: Path, into: Path, device: str) -> None:
    """Fit `ShiftAware`, measure all calibrators under shift, and the ensemble against its size."""
    members, files = read_arrays(logits / "members.npz").get("members"), read_shifted(logits)
    if members is None and not files and not read_arrays(corrupted / f"{CLEAN}.npz"):
        JsonFile().save(into)  # which loads as empty results, and saves importing the calibrators
        return
    from calibayes.study import stress
    from calibayes.study.left_out import LeftOut
    from calibayes.study.scoring import selected_calibrator

    test, aware = read_split(logits / "test.npz"), None
    if shifted := files or read_shifted(corrupted):
        selected = selected_calibrator(calibrators.parent)
        aware = LeftOut(selected, read_split(logits / "validation.npz"), shifted)
        aware.fitted_on_all().save(into / AWARE_FILE)
    ordeal = (
        stress.ordeal_of_files(test, files) if files else stress.ordeal_of_images(test, corrupted)
    )
    found = stress.measure_robustness(ordeal, calibrators, device, aware)
    if members is not None:
        members = members.astype(np.float64)
        probs = members if test.kind == "probabilities" else np.stack(list(map(softmax, members)))
        found.by_members = stress.against_members(probs, test.labels)
    found.save(into)
    log.info(f"Measured {len(found.subjects)} model(s) under shift")
