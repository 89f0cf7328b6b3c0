from collections.abc import Mapping
from pathlib import Path

from calibayes._progress import log
from calibayes.predictions import Predictions
from calibayes.project.fingerprints import hash_files
from calibayes.project.params import Source
from calibayes.project.score_files import SPLITS, ScoreSource, write_splits
from calibayes.project.summaries import DataSummary
from calibayes.vision.datasets import Images, load_images


def download(source: Source, *, seed: int, into: Path) -> None:
    """Write a data set's splits, whether images or scores, as {train,validation,test}.npz."""
    splits: Mapping[str, Images | Predictions]
    if isinstance(source, ScoreSource):
        scores, notes = source.load()
        write_splits(into, splits := scores)
        log.info("\n".join(notes))
    else:
        splits = load_images(source, seed)
        for split, images in splits.items():
            images.save(into / f"{split}.npz")

    summary = DataSummary(
        hash=hash_files(into / f"{split}.npz" for split in SPLITS),
        rows={split: len(data) for split, data in splits.items()},
        classes=len(splits["test"].classes),
    )
    summary.save(into)
    sizes = ", ".join(f"{rows:,} {split}" for split, rows in summary.rows.items())
    log.info(f"{sizes} rows of {summary.classes} classes")
