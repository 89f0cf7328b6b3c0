"""Opening the files that a command's arguments name, and checking its output path."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from calibayes.cli.flags import Labelled, Reading
from calibayes.data.rows import Reference
from calibayes.data.tasks import Task
from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.io.faults import ReadFault, Setting, format_message
from calibayes.io.options import ReadOptions
from calibayes.io.parts import PARQUET
from calibayes.io.reader import ScoreFile
from calibayes.io.tables import Limit
from calibayes.settings import validate

_OVER_THE_LIMIT = (
    "Use a sample of the rows, or raise --max-values. "
    "`apply` streams text, Parquet and .npy files of any size."
)


@contextmanager
def open_scores(
    path: Path,
    flags: Reading,
    like: Reference | None = None,
    labels: Path | None = None,
    by: Sequence[str] = (),
    *,
    task: Task | None = None,
    features: Sequence[str] = (),
    within: str | None = None,
) -> Iterator[ScoreFile]:
    """Open a score file as the flags say, and log afterwards how it was read.

    Errors in the block name settings as flags. The column `within` is read as one more feature.
    `ScoreFile` describes the other arguments.
    """
    given = {key: value for key, value in vars(flags).items() if key in ReadOptions.model_fields}
    given |= {key: split_list(given[key]) for key in ("columns", "classes")}
    options = validate(ReadOptions, given | {"id_columns": flags.id_column}, "")
    limit, file = Limit(flags.max_values, _OVER_THE_LIMIT), None
    columns: dict[str, Any] = {
        "by": by,
        "features": [*split_list(features), *filter(None, [within])],
    }
    try:
        file = ScoreFile(path, options, like=like, task=task, labels=labels, limit=limit, **columns)
        yield file
    except ReadFault as error:
        raise InputError(format_message(error, _as_flag)) from None
    finally:
        if file and (notes := file.notes(_as_flag)):
            log.info(f"{path}: {notes}")


def _as_flag(setting: Setting) -> str:
    flag = "--id-column" if setting.name == "id_columns" else f"--{setting.name.replace('_', '-')}"
    return flag if setting.value is None else f"pass {flag} {shlex.quote(str(setting.value))}"


def keys_as_flags(error: InputError) -> InputError:
    """Return a validation error in which the key that starts each line is spelled as a flag."""
    return InputError(re.sub(r"(?m)^\w+", lambda key: f"--{key[0].replace('_', '-')}", str(error)))


def label_files(flags: Labelled, count: int) -> Sequence[Path | None]:
    """Return the label file for each of `count` score files, or None where there is none."""
    if len(flags.labels) not in (0, count):
        raise InputError(
            f"There are {count} file(s) of scores, but --labels names {len(flags.labels)}. "
            "Give --labels once for each file of scores, in the same order."
        )
    return flags.labels or [None] * count


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work is done, an output path that is unwritable or is also an input."""
    if path is None:
        return
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Name a file to write.")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is an input too, and would be lost. Name another output.")
    for each in filter(None, inputs):
        if path.suffix.lower() in PARQUET and each.resolve() in path.resolve().parents:
            raise InputError(
                f"{path} would become a part of the input {each}. Name another output."
            )
    folder = next(each for each in path.absolute().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path} cannot be written: {folder} is not a writable folder.")


def split_list(given: Sequence[str]) -> tuple[str, ...]:
    """Split a flag's value at its commas, unless the flag was repeated for names with commas."""
    return tuple(name.strip() for name in given[0].split(",")) if len(given) == 1 else tuple(given)
