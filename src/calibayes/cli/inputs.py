"""From the commands' arguments to open files."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from calibayes.cli.flags import Labelled, Reading
from calibayes.data.rows import Reference
from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.io.faults import ID_COLUMNS, ReadFault, Setting, format_message, in_file
from calibayes.io.named_columns import with_class_columns
from calibayes.io.options import ReadOptions
from calibayes.io.parts import PARQUET
from calibayes.io.reader import ScoreFile
from calibayes.io.several_labels import SeveralLabelsFile, has_several_labels
from calibayes.io.tables import Limit, open_table
from calibayes.settings import validate

_PAST_THE_LIMIT = (
    "Use a sample of its rows, or raise --max-values. "
    "`apply` streams text, Parquet and .npy files of any size."
)


@contextmanager
def open_scores(
    path: Path,
    flags: Reading,
    like: Reference | None = None,
    labels: Path | None = None,
    by: Sequence[str] = (),
) -> Iterator[ScoreFile]:
    """A file with one label a row."""
    with open_any(path, flags, False, like, labels, by) as file:
        assert isinstance(file, ScoreFile)
        yield file


@contextmanager
def open_any(
    path: Path,
    flags: Reading,
    is_several: bool | None,
    like: Reference | None = None,
    labels: Path | None = None,
    by: Sequence[str] = (),
) -> Iterator[ScoreFile | SeveralLabelsFile]:
    """If `is_several` is None, the file shows whether it has several labels a row.

    Faults in the block name the flag that settles them. After it, this says how it read.
    """
    given = {key: value for key, value in vars(flags).items() if key in ReadOptions.model_fields}
    given |= {key: _split_list(given[key]) for key in ("columns", "classes")}
    options = validate(ReadOptions, given | {"id_columns": flags.id_column}, "")
    limit = Limit(flags.max_values, _PAST_THE_LIMIT)
    file: ScoreFile | SeveralLabelsFile | None = None
    table = None
    try:
        with in_file(path):
            table = with_class_columns(open_table(path, limit, options.encoding), options.columns)
            if is_several is None:
                is_several = not labels and has_several_labels(table, options)
        if is_several:
            file = SeveralLabelsFile(path, table, options, like, labels, limit)
        else:
            file = ScoreFile(
                path, options, like=like, labels=labels, limit=limit, table=table, by=by
            )
        yield file
    except InputError as error:
        if is_several is False and table is not None and has_several_labels(table, options):
            taker = like.name if like else "this command"
            raise InputError(f"{path} has several labels a row, and {taker} takes one.") from None
        if isinstance(error, ReadFault):
            raise InputError(format_message(error.args, _as_flag)) from None
        raise
    finally:
        if file and (notes := file.notes(_as_flag)):
            log.info(f"{path}: {notes}")


def refuse_with_several_labels(flags: Mapping[str, object]) -> None:
    """Any of these flags that is given."""
    if given := [flag for flag, value in flags.items() if value]:
        raise InputError(f"{given[0]} is not available with several labels a row.")


def _as_flag(setting: Setting) -> str:
    flag = "--id-column" if setting == ID_COLUMNS else f"--{setting.name.replace('_', '-')}"
    return flag if setting.value is None else f"pass {flag} {shlex.quote(str(setting.value))}"


def keys_as_flags(error: InputError) -> InputError:
    """For a message whose lines start with the keys of settings."""
    return InputError(re.sub(r"(?m)^\w+", lambda key: f"--{key[0].replace('_', '-')}", str(error)))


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
    for each in filter(None, inputs):
        if path.suffix.lower() in PARQUET and each.resolve() in path.resolve().parents:
            raise InputError(
                f"{path} would become a part of the input {each}. Name another output."
            )
    folder = next(each for each in path.absolute().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path} cannot be written: {folder} is no folder that you may write to.")


def _split_list(given: Sequence[str]) -> tuple[str, ...]:
    """A flag that is given once holds a list. Repeat it instead for names that have commas."""
    return tuple(name.strip() for name in given[0].split(",")) if len(given) == 1 else tuple(given)
