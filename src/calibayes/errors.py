"""Errors that a user can put right. Commands print these without a traceback."""

import errno
import inspect
import re
import reprlib
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice, takewhile
from pathlib import PurePath

from calibayes.redaction import redact

# C0 but for the newline, DEL and C1; marks that turn the direction of text; lone surrogates.
_CONTROL = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_MOST_FAULTS, _MOST_CHOICES, _LONGEST = 50, 40, 200  # in a message; the last is in characters
_LONGEST_MESSAGE = 20_000


class _RedactingRepr(reprlib.Repr):
    """Redacts a string before cutting it, since a part of a URL may not be recognised."""

    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(redact(x) if len(x) <= _LONGEST_MESSAGE else shorten(x), level)


_SHORT = _RedactingRepr()
_SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxother = 3, _LONGEST, _LONGEST


class InputError(ValueError):
    """Data, a file or a setting cannot be used as given."""

    def __str__(self) -> str:
        return printable(redact(shorten(super().__str__(), _LONGEST_MESSAGE)))


class BadRow(InputError):
    """One row breaks a rule. A reader of files catches this, to name the line instead."""

    def __init__(
        self, rule: str, row: int, found: object, column: int | None = None, *advice: object
    ) -> None:
        super().__init__(rule, row, found, column, *advice)
        self.rule, self.row, self.found, self.column, self.advice = rule, row, found, column, advice

    def at(self, place: str) -> str:
        what = "is empty" if self.found in (None, "") else f"has {quote(self.found)}"
        return f"{self.rule}, but {place} {what}."

    def __str__(self) -> str:
        return printable(self.at(f"row {self.row}") + "".join(map(str, self.advice)))


class DivergedError(RuntimeError):
    """Training ran into infinities or NaN. The message names the settings."""


class TransientError(RuntimeError):
    """A fault that may be gone on the next attempt, such as a server that does not answer."""

    def __str__(self) -> str:
        return redact(super().__str__())


@contextmanager
def explaining(cause: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn those errors of the block into an InputError that starts with the `cause`."""
    try:
        yield
    except errors as error:
        raise InputError(f"{cause}: {shorten(str(error), 5000)}") from None


@contextmanager
def full_disk_as_transient() -> Iterator[None]:
    """Turn a full disk or quota into a TransientError, since the same call may work later."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        place = f"{error.filename}: " if error.filename else ""
        raise TransientError(f"{place}{error.strerror}. Free some space, and try again.") from None


def printable(text: str) -> str:
    """Spell control characters as escapes, so that a terminal shows them and does not obey them."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shorten(text: str, most: int = _LONGEST) -> str:
    """Cut a long text. It is redacted first, since a part of a URL may not be recognised."""
    return text if len(text) <= most else f"{redact(text[: most + 2000])[:most]}..."


def quote(value: object) -> str:
    """A value's repr for a message. It is short, however large or deep the value is."""
    return shorten(_SHORT.repr(str(value) if isinstance(value, PurePath) else value))


def first_faults(faults: Iterable[str]) -> list[str]:
    """As many as anyone reads. Given a generator, the others are never worked out."""
    first = list(islice(faults, _MOST_FAULTS + 1))
    return first if len(first) <= _MOST_FAULTS else [*first[:-1], "There are more faults."]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning that points at the line which called into this package."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    ours = list(takewhile(lambda name: name.startswith("calibayes."), modules))
    warnings.warn(printable(message), category, stacklevel=len(ours) + 1)


def suggest(given: object, choices: Iterable[str]) -> str:
    """A sentence that names the choices, after the nearest to `given` if one is near."""
    text = shorten(given if isinstance(given, str) else quote(given)).lower()
    choices = list(map(shorten, choices))
    abbreviated = [
        choice
        for choice in choices
        if choice.startswith(text) or text == "".join(word[:1] for word in choice.split("_"))
    ]
    comparable = choices[:200] if len(text) <= 40 else []  # each comparison can take cubic time
    near = abbreviated or get_close_matches(text, comparable, n=1, cutoff=0.55)
    more = f" and {len(choices) - _MOST_CHOICES:,} more" if len(choices) > _MOST_CHOICES else ""
    listed = f"The choices are: {', '.join(choices[:_MOST_CHOICES])}{more}."
    return f"Did you mean '{near[0]}'? {listed}" if near else listed
