"""Text that can be read repeatedly, from a file or from memory, in one known encoding."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self

from calibayes.errors import InputError
from calibayes.io.faults import ENCODING, ReadFault
from calibayes.io.tables.compression import open_bytes, uncompressed_size

MAX_LINE_LENGTH = 2**21  # The maximum number of characters in one line of a text file.

_MIN_SAMPLE_LINES, _MAX_SAMPLE_LINES, _SAMPLE_CHARACTERS = 8, 100, 2**20
_ENCODINGS = ["utf_8", "cp1252", *(f"utf_{n}{end}" for n in (16, 32) for end in ("", "_le", "_be"))]


@dataclass(frozen=True)
class Text:
    """A source of text with its encoding, and the notes for the user on how it is being read."""

    open_bytes: Callable[[], AbstractContextManager[io.BufferedReader]]
    size: int  # The size in bytes, which is an estimate for a large compressed file.
    encoding: str
    notes: list[str]

    @classmethod
    def of_file(cls, path: Path, given: str | None) -> Self:
        """Return the text of a file, and detect its encoding unless one is `given`."""
        size, encoding = uncompressed_size(path), given or _detect_encoding(path)
        note = f"It is not UTF-8, and was read as Windows-1252: see {ENCODING}."
        is_assumed = encoding == "cp1252" and not given
        return cls(partial(open_bytes, path), size, encoding, [note] if is_assumed else [])

    @classmethod
    def of_string(cls, text: str, notes: list[str]) -> Self:
        """Return a `Text` for a string that is already in memory."""
        content = text.encode()
        return cls(lambda: io.BufferedReader(io.BytesIO(content)), len(content), "utf-8", notes)

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """Open the text after any byte-order mark. Undecodable bytes raise an input error."""
        try:
            with self.open_bytes() as file:
                if file.peek(4).startswith(mark := "\ufeff".encode(self.encoding, "ignore")):
                    file.read(len(mark))
                with io.TextIOWrapper(file, self.encoding, newline="") as text:
                    yield text
        except UnicodeError:
            cause = f"The text cannot be decoded as {self.encoding}."
            raise ReadFault(f"{cause} Give its encoding with {ENCODING}.") from None

    def lines(self) -> Iterator[str]:
        """Yield the lines of the text, with their line endings."""
        with self.open() as file:
            yield from lines_of(file)

    def first_lines(self) -> list[str]:
        """Return a text's first 100 lines, or fewer if they are long, to infer the CSV layout."""
        lines, length = [], 0
        for line in self.lines():
            lines.append(line)
            length += len(line)
            enough = _MAX_SAMPLE_LINES if length < _SAMPLE_CHARACTERS else _MIN_SAMPLE_LINES
            if len(lines) >= enough:
                break
        return lines

    def estimate_lines(self, first_lines: list[str]) -> int:
        """Estimate the total number of lines from the size of the text and of its first lines."""
        length = len("".join(first_lines).encode(self.encoding))
        return round(self.size * len(first_lines) / max(1, length))


def lines_of(file: IO[str]) -> Iterator[str]:
    """Yield the remaining lines of an open file, and raise InputError if one is too long."""
    while line := file.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(f"A line is longer than the limit of {MAX_LINE_LENGTH:,} characters.")
        yield line


def _detect_encoding(path: Path) -> str:
    """Return the encoding of a file, judged by its first block that is not plain ASCII."""
    with open_bytes(path) as file:
        while (sample := file.read(2**16)) and sample.isascii() and b"\0" not in sample:
            pass
        while not sample[-2:].isascii() and len(sample) < 2**17 and (more := file.read(4)):
            sample += more  # The sample must not end in the middle of a character.
    if not sample:  # The whole file is ASCII.
        return "utf_8"
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
    texts = {m.encoding: str(m) for m in matches if 100 * str(m).count("\0") <= len(str(m))}
    if not texts:
        cause = "The file is not text in UTF-8, UTF-16 or Windows-1252."
        raise ReadFault(f"{cause} Give its encoding with {ENCODING}.")
    # The library's `best()` prefers whatever resembles prose, and so misreads a table of numbers
    # with a label such as "°C". A table is mostly ASCII when it is decoded correctly.
    shares = {name: len(x.encode("ascii", "ignore")) / (len(x) or 1) for name, x in texts.items()}
    return max(_ENCODINGS, key=lambda name: shares.get(name, -1))
