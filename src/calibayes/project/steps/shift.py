"""The `shift` stage, which measures the calibrators on shifted data."""

from pathlib import Path

from calibayes.execution.progress import log
from calibayes.storage.json_file import JsonFile
from calibayes.storage.splits import AWARE_FILE, CLEAN, read_arrays, read_shifted, read_split


def shift(*, logits: Path, corrupted: Path, calibrators: Path, into: Path, device: str) -> None:
    """Fit `ShiftAware`, measure every calibrator under shift, and measure each ensemble size.

    `ShiftAware` needs one class per row, so it is not fitted on multi-label data.
    """
    members, files = read_arrays(logits / "members.npz").get("members"), read_shifted(logits)
    if members is None and not files and not read_arrays(corrupted / f"{CLEAN}.npz"):
        JsonFile().save(into)  # This loads as empty results, and avoids the slow imports below.
        return
    from calibayes.study.scoring import selected_calibrator
    from calibayes.study.stress import LeftOut, ShiftedSets, against_members, measure_robustness

    test, aware = read_split(logits / "test.npz"), None
    if test.task.is_exclusive and (shifted := files or read_shifted(corrupted)):
        selected = selected_calibrator(calibrators.parent)
        aware = LeftOut(selected, read_split(logits / "validation.npz"), shifted)
        aware.fitted_on_all().save(into / AWARE_FILE)
    sets = ShiftedSets.of_files(test, files) if files else ShiftedSets.of_images(test, corrupted)
    found = measure_robustness(sets, calibrators, device, aware)
    if members is not None and test.states_probabilities:
        found.by_members = against_members(members, test)
    found.save(into)
    log.info(f"Measured {len(found.subjects)} model(s) under shift")
