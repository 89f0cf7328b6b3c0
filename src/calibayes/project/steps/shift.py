from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from calibayes._progress import Progress, log
from calibayes.calibrators.base import Calibrator
from calibayes.ensembles.pooling import pooled
from calibayes.files.splits import read_split
from calibayes.predictions import Floats, Indices
from calibayes.project.score_files import read_members
from calibayes.study.records import Measures, Results
from calibayes.study.scoring import measures, predicted, stored_calibrator
from calibayes.study.shifted import (
    CLEAN,
    SINGLE,
    ShiftResults,
    Subject,
    Unfamiliar,
    against_members,
)


def shift(*, logits: Path, corrupted: Path, calibrators: Path, into: Path, device: str) -> None:
    """Measure the calibrators on what `corrupt` scored, and the ensemble against its size."""
    test, found = read_split(logits / "test.npz"), ShiftResults()
    if (members := read_members(logits)) is not None:
        probs = members if test.kind == "probabilities" else softmax(members, axis=2)
        found.by_members = against_members(probs, test.labels)
    if clean := _arrays(corrupted / f"{CLEAN}.npz"):
        test, size = test.take(clean["rows"]), len(clean["members"])
        unfamiliar = _arrays(corrupted / "unfamiliar.npz").get("members")
        found.rows = len(test)
        found.unfamiliar_rows = 0 if unfamiliar is None else unfamiliar.shape[1]
        records = [each for each in Results.load(calibrators).shown if not each.failure]
        models = [(SINGLE, 1, records[0])] * (size > 1) + [(r.name, size, r) for r in records]
        progress = Progress("Calibrator", len(models))
        for name, networks, record in models:
            calibrator = stored_calibrator(record, calibrators, device)
            predict = partial(_predicted, calibrator, networks)
            known = test.with_probabilities(predict(clean["members"]))
            found.subjects[name] = Subject(
                networks=networks,
                corrupted={CLEAN: {0: measures(known.scores, test.labels)}}
                | {
                    each: _by_severity(corrupted / f"{each}.npz", predict, test.labels)
                    for each in clean["corruptions"].tolist()
                },
                unfamiliar=None
                if unfamiliar is None
                else Unfamiliar.of(known, predict(unfamiliar)),
            )
            progress.update(len(found.subjects))
    found.save(into)
    log.info(f"Measured {len(found.subjects)} model(s) under shift")


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    if not path.exists():
        return {}
    with np.load(path) as file:
        return dict(file)


def _by_severity(
    path: Path, predict: Callable[[Floats], Floats], labels: Indices
) -> dict[int, Measures]:
    return {int(level): measures(predict(each), labels) for level, each in _arrays(path).items()}


def _predicted(calibrator: Calibrator | None, networks: int, members: Floats) -> Floats:
    logits = pooled(members[:networks].astype(np.float64), "logits")
    return softmax(logits, axis=1) if calibrator is None else predicted(calibrator, logits)
