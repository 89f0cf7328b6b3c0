"""A text that can be read again and again, strictly in one encoding."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self

from calibayes.errors import InputError
from calibayes.io.faults import ENCODING, Message, ReadFault
from calibayes.io.tables.encoding import encoding_of
from calibayes.io.tables.packed import open_bytes, unpacked_size

LONGEST_LINE = 2**21  # characters

_SAMPLE_LINES, _FEWEST_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 8, 2**20


@dataclass(frozen=True)
class Text:
    open_bytes: Callable[[], AbstractContextManager[IO[bytes]]]
    size: int  # in bytes, perhaps an estimate
    encoding: str
    notes: list[Message]

    @classmethod
    def of_file(cls, path: Path, given: str | None) -> Self:
        size, encoding = unpacked_size(path), given or encoding_of(path)
        notes: list[Message] = []
        if encoding == "cp1252" and not given:
            notes.append(("It is not UTF-8, and was read as Windows-1252: see ", ENCODING, "."))
        return cls(partial(open_bytes, path), size, encoding, notes)

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """After any byte-order mark."""
        try:
            with self._decoded() as decoded:
                has_mark = decoded.read(1) == "\ufeff"
            with self._decoded() as decoded:  # an unpacked stream cannot go back
                decoded.read(has_mark)
                yield decoded
        except UnicodeError:
            cause = f"It cannot be decoded as {self.encoding}."
            raise ReadFault(f"{cause} See ", ENCODING, ".") from None

    @contextmanager
    def _decoded(self) -> Iterator[IO[str]]:
        with self.open_bytes() as file, io.TextIOWrapper(file, self.encoding, newline="") as text:
            yield text

    def first_lines(self) -> list[str]:
        """Enough to show the layout: fewer where they are long."""
        lines, length = [], 0
        with self.open() as file:
            for line in lines_of(file):
                lines.append(line)
                length += len(line)
                enough = _SAMPLE_LINES if length < _SAMPLE_CHARACTERS else _FEWEST_SAMPLE_LINES
                if len(lines) >= enough:
                    break
        return lines

    def estimate_lines(self, first_lines: list[str]) -> int:
        length = len("".join(first_lines).encode(self.encoding))
        return round(self.size * len(first_lines) / max(1, length))


def lines_of(file: IO[str]) -> Iterator[str]:
    while line := file.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise InputError(f"A line is longer than the limit of {LONGEST_LINE:,} characters.")
        yield line
