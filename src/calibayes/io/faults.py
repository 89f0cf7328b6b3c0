"""Errors in score files, and the settings that resolve them.

A message names a setting as its key in params.yaml, such as `read.columns`. A caller whose user
types flags passes the message through `format_message`, which spells each setting as a flag.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from calibayes.errors import InputError

_WRITTEN_SETTING = re.compile(r"set `read\.(\w+): ([^`]*)`|`read\.(\w+)`|`(labels|by|features)`")


@dataclass(frozen=True)
class Setting:
    """A reading option that a message mentions. With a value, it advises choosing that value."""

    name: str
    value: object = None

    def as_key(self, block: str) -> str:
        """Return the reading option as it is written under the given block of params.yaml."""
        key = self.name if self.name in ("labels", "by", "features") else f"{block}.{self.name}"
        return f"`{key}`" if self.value is None else f"set `{key}: {self.value}`"

    def __str__(self) -> str:
        return self.as_key("read")


CLASSES, COLUMNS, ENCODING = Setting("classes"), Setting("columns"), Setting("encoding")
ID_COLUMNS, LABEL_COLUMN = Setting("id_columns"), Setting("label_column")
WEIGHT_COLUMN, GROUP_COLUMN = Setting("weight_column"), Setting("group_column")
TIME_COLUMN, FEATURES = Setting("time_column"), Setting("features")
BY, MULTI_LABEL_OPTION = Setting("by"), Setting("multi_label")
AS_CONFIDENCE, AS_FORECAST = Setting("scores", "confidence"), Setting("scores", "forecast")


class ReadFault(InputError):
    """An error in a score file, whose message may name the settings that resolve it."""

    row: int | None = None  # The number of the invalid row, if the error concerns a single row.


class NoRows(InputError):
    """The error for a table without rows. `header` holds the cells of a text file's only line."""

    def __init__(self, header: Iterable[str] = ()) -> None:
        self.header = list(header)
        super().__init__(f"There are no rows{' under the header' if self.header else ''}.")


def format_message(message: object, spell: Callable[[Setting], str]) -> str:
    """Return the text of an error or a note, with each option it names formatted by `spell`."""
    return _WRITTEN_SETTING.sub(lambda x: spell(Setting(x[1] or x[3] or x[4], x[2])), str(message))


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Prefix the file's path to the message of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise ReadFault(f"{path}: {error}") from None
