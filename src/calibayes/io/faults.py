"""What is wrong with a file, where, and which setting would settle it.

A message is a run of text and settings. The reader does not know whether its user types flags or
edits params.yaml, so each caller spells the settings in its own way.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from calibayes.errors import InputError


@dataclass(frozen=True)
class Setting:
    """One way to say how a file is read. With a value, it is the advice to choose that value."""

    name: str
    value: object = None

    def as_key(self, block: str) -> str:
        """As it is written under that block of params.yaml."""
        key = self.name if self.name in ("labels", "by") else f"{block}.{self.name}"
        return f"`{key}`" if self.value is None else f"set `{key}: {self.value}`"

    def __str__(self) -> str:
        return self.as_key("read")


Message: TypeAlias = tuple[str | Setting, ...]

CLASSES, COLUMNS, ENCODING = Setting("classes"), Setting("columns"), Setting("encoding")
ID_COLUMNS, LABEL_COLUMN = Setting("id_columns"), Setting("label_column")
BY = Setting("by")


class ReadFault(InputError):
    """Its arguments are a `Message`."""

    def __str__(self) -> str:
        return format_message(self.args)


class NoRows(InputError):
    """A table without rows. `header` has the cells of a text file's only line."""

    def __init__(self, header: Iterable[str] = ()) -> None:
        self.header = list(header)
        super().__init__(f"There are no rows{' under the header' if self.header else ''}.")


def format_message(message: Iterable[object], spell: Callable[[Setting], str] = str) -> str:
    return "".join(spell(part) if isinstance(part, Setting) else str(part) for part in message)


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Start the message of any fault in the block with the file's name."""
    try:
        yield
    except InputError as error:
        parts = error.args if isinstance(error, ReadFault) else [str(error)]
        raise ReadFault(f"{path}: ", *parts) from None
