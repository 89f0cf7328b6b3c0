from collections.abc import Mapping
from pathlib import Path

from calibayes.execution.progress import log
from calibayes.predictions import Predictions
from calibayes.project.workspace import home
from calibayes.scorefiles.source import ScoreSource
from calibayes.storage.hashing import content_hash
from calibayes.storage.splits import SPLITS, DataSummary, write_members, write_splits
from calibayes.vision.data.preparation import prepare
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images


def download(source: ImageSource | ScoreSource, *, seed: int, into: Path) -> None:
    """Write a data set's splits, whether images or scores, as {train,validation,test}.npz."""
    splits: Mapping[str, Images | Predictions]
    if isinstance(source, ScoreSource):
        scores, notes, members, segments = source.load(home())
        write_members(into, members)
        write_splits(into, splits := scores, segments)
        log.info("\n".join(notes))
    else:
        splits = prepare(source, home(), seed, into)

    summary = DataSummary(
        hash=content_hash([into / f"{split}.npz" for split in SPLITS]),
        rows={split: len(data) for split, data in splits.items()},
        classes=len(splits["test"].classes),
    )
    summary.save(into)
    sizes = ", ".join(f"{rows:,} {split}" for split, rows in summary.rows.items())
    log.info(f"{sizes} rows of {summary.classes} classes")
