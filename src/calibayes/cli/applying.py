"""`calibayes apply`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from calibayes._errors import InputError
from calibayes._progress import Progress, log
from calibayes.calibrators import load
from calibayes.calibrators.base import Calibrator
from calibayes.cli.flags import Reading
from calibayes.cli.inputs import check_output, opened
from calibayes.files.outputs import Rows, writer_for
from calibayes.files.scores import Batch, ScoreFile
from calibayes.predictions import Floats, ScoreKind, to_logits

_MOST_ROWS, _MOST_NUMBERS = 50_000, 5_000_000  # to estimate the priors from


def apply(
    model: Path,
    path: Path,
    output: Path,
    least: float | None,
    flags: Reading,
    adapts: bool,
    priors: str | None,
) -> None:
    check_output(output, path, model)
    write, calibrator = writer_for(output), load(model)
    count = abstained = 0

    def counted(batches: Iterable[Rows], progress: Progress) -> Iterator[Rows]:
        nonlocal count, abstained
        for rows in batches:
            yield rows
            count += len(rows.probs)
            abstained += 0 if least is None else int(rows.added["abstained"].sum())
            progress.update(count)

    with opened(path, flags, calibrator._reference(str(model))) as file:
        if adapts or priors is not None:
            calibrator = _adapted(calibrator, file, adapts, priors)
        kind, batches = file.stream()
        rows = (_calibrated(calibrator, batch, kind, least) for batch in batches)
        write(counted(rows, Progress("Row", file.rows)), calibrator.classes_)
    print(f"Wrote {count:,} rows to {output}.")
    if least is not None:
        print(
            f"{abstained:,} ({abstained / count:.1%}) are under {least:g}, and marked as abstained."
        )


def _adapted(
    calibrator: Calibrator, file: ScoreFile, adapts: bool, priors: str | None
) -> Calibrator:
    if priors is None:
        kind, batches = file.stream()
        logits = _sample(
            (to_logits(each.scores, kind) for each in batches), len(calibrator.classes_)
        )
        adapted = calibrator._adapted(logits, None)
    elif adapts:
        raise InputError("Give --adapt-priors or --priors, not both.")
    else:
        parts = [each.strip().rpartition("=") for each in priors.split(",")]
        named = {name.strip(): share for name, _, share in parts}
        adapted = calibrator.adapt_priors(priors=named if "=" in priors else priors.split(","))
    if not adapted.adaptation_.refused:  # that gave a warning
        log.info(adapted.adaptation_.reason)
    return adapted


def _sample(batches: Iterable[Floats], classes: int) -> Floats:
    """Rows drawn evenly from the whole file, which may be sorted, in constant memory."""
    random, kept, keys = np.random.default_rng(0), np.empty((0, classes)), np.empty(0)
    for logits in batches:
        keys = np.append(keys, random.random(len(logits)))
        lowest = keys.argsort()[: min(_MOST_ROWS, _MOST_NUMBERS // classes)]
        kept, keys = np.concatenate([kept, logits])[lowest], keys[lowest]
    return kept


def _calibrated(calibrator: Calibrator, batch: Batch, kind: ScoreKind, least: float | None) -> Rows:
    probs, uncertainty = calibrator._predict_in_full(to_logits(batch.scores, kind))
    confidence = probs.max(axis=1)
    added = {"predicted": calibrator.classes_[probs.argmax(axis=1)], "confidence": confidence}
    abstained = {} if least is None else {"abstained": confidence < least}
    return Rows(batch.others, probs, {**added, **uncertainty, **abstained})
