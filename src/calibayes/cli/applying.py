"""`calibayes apply`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from calibayes._progress import Progress
from calibayes.calibrators import load
from calibayes.calibrators.base import Calibrator
from calibayes.cli.flags import Reading
from calibayes.cli.inputs import check_output, opened
from calibayes.files.outputs import Rows, writer_for
from calibayes.files.scores import Batch
from calibayes.predictions import ScoreKind, to_logits


def apply(model: Path, path: Path, output: Path, least: float | None, flags: Reading) -> None:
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
        kind, batches = file.stream()
        rows = (_calibrated(calibrator, batch, kind, least) for batch in batches)
        write(counted(rows, Progress("Row", file.rows)), calibrator.classes_)
    print(f"Wrote {count:,} rows to {output}.")
    if least is not None:
        print(
            f"{abstained:,} ({abstained / count:.1%}) are under {least:g}, and marked as abstained."
        )


def _calibrated(calibrator: Calibrator, batch: Batch, kind: ScoreKind, least: float | None) -> Rows:
    probs, uncertainty = calibrator._predict_in_full(to_logits(batch.scores, kind))
    confidence = probs.max(axis=1)
    added = {"predicted": calibrator.classes_[probs.argmax(axis=1)], "confidence": confidence}
    abstained = {} if least is None else {"abstained": confidence < least}
    return Rows(batch.others, probs, {**added, **uncertainty, **abstained})
