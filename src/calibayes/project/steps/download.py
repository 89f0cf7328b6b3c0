"""The `download` stage, which reads or fetches a data set and stores its splits."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from calibayes.data.forecasts import Forecasting
from calibayes.data.rows import Rows
from calibayes.execution.progress import log
from calibayes.io.requests import Reading
from calibayes.io.source import ScoreSource
from calibayes.project.raw_files import hash_raw_files, hash_settings, pulled_copy
from calibayes.project.workspace import RETRAINING_VARIABLE, folders, home
from calibayes.storage.atomic import write_bytes
from calibayes.storage.hashing import content_hash
from calibayes.storage.id_order import IdOrder
from calibayes.storage.splits import SPLITS, DataSummary, write_members, write_shifted, write_splits
from calibayes.vision.data.source import ImageSource

if TYPE_CHECKING:
    from calibayes.vision.images import Images


def download(source: ImageSource | ScoreSource, *, seed: int, into: Path) -> None:
    """Write a data set's images or scores as train.npz, validation.npz and test.npz."""
    if pulled := pulled_copy(source, seed, into):
        for file in pulled.iterdir():
            write_bytes(into / file.name, file.read_bytes())
        log.info("The raw files are missing, so the existing splits are kept")
        return

    splits: Mapping[str, Images | Rows]
    if isinstance(source, ScoreSource):
        # A monitor chooses the test rows of a retraining, and needs a result for each of them.
        is_retraining = RETRAINING_VARIABLE in os.environ
        scores, notes, members, plan, ids = source.load(*folders(), may_share_groups=is_retraining)
        if by_id := IdOrder.of(each.tolist() for each in ids):
            by_id.save(into)
        write_members(into, members)
        write_splits(into, splits := scores)
        write_shifted(into, source.load_shifted(scores, *folders()))
        reading = Reading.of(source, plan=plan)
        log.info("\n".join(notes))
    else:
        from calibayes.vision.data.preparation import prepare  # This import loads Pillow.

        splits, reading = prepare(source, home(), seed, into), Reading()

    summary = DataSummary(
        hash=content_hash([into / f"{split}.npz" for split in SPLITS]),
        rows={split: len(data) for split, data in splits.items()},
        classes=len(splits["test"].classes),
        raw=hash_raw_files(source),
        settings=hash_settings(source, seed),
        reading=reading.model_dump(mode="json", exclude_defaults=True),
    )
    summary.save(into)
    columns = "classes" if splits["test"].labels.ndim == 1 else "labels"
    what = f"rows of {summary.classes} {columns}"
    if isinstance(test := splits["test"], Rows) and test.declared == "confidence":
        what = f"answers, each with a {test.task.name}"
    if isinstance(test, Rows) and isinstance(test.task, Forecasting):
        what = f"forecasts, each with {test.task.description}"
    sizes = ", ".join(f"{rows:,} {split}" for split, rows in summary.rows.items())
    log.info(f"{sizes} {what}")
