"""From the commands' arguments to open files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from calibayes._errors import InputError
from calibayes._progress import log
from calibayes.cli.flags import Labelled, Reading
from calibayes.files.options import ReadOptions
from calibayes.files.scores import ScoreFile
from calibayes.files.tables import Limit
from calibayes.predictions import Reference


@contextmanager
def opened(
    path: Path, flags: Reading, like: Reference | None = None, labels: Path | None = None
) -> Iterator[ScoreFile]:
    """After the block, this says aloud how the file was read."""
    options = ReadOptions(
        scores=flags.scores,
        label_column=flags.label_column,
        id_columns=flags.id_column,
        columns=_listed(flags.columns),
        classes=_listed(flags.classes),
        first_label=flags.first_label if isinstance(flags, Labelled) else None,
    )
    file = ScoreFile(path, options, like=like, labels=labels, limit=Limit(flags.max_values))
    try:
        yield file
    finally:
        if file.notes:
            log.info(f"{path}: {' '.join(file.notes)}")


def label_files(flags: Labelled, count: int) -> Sequence[Path | None]:
    if len(flags.labels) not in (0, count):
        raise InputError(
            f"There are {count} file(s) of scores, but --labels names {len(flags.labels)}. "
            "Give it once for each, in their order."
        )
    return flags.labels or [None] * count


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Refuse now what would fail, or destroy an input, after the work is done."""
    if path is None:
        return
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Name a file to write.")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is an input too, and would be lost. Name another output.")
    folder = next(each for each in path.absolute().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path} cannot be written: {folder} is no folder that you may write to.")


def _listed(given: Sequence[str]) -> tuple[str, ...]:
    """A flag that is given once holds a list. Repeat it instead for names that have commas."""
    return tuple(name.strip() for name in given[0].split(",")) if len(given) == 1 else tuple(given)
