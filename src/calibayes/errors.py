"""Errors that a user can fix, which commands print without a traceback, and message helpers."""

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

# This matches control characters other than newline, text direction marks and lone surrogates.
_CONTROL = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_MAX_FAULTS, _MAX_CHOICES = 50, 40  # One message lists at most this many items.
_MAX_VALUE_LENGTH, _MAX_MESSAGE_LENGTH = 200, 20_000  # Both lengths are in characters.


class _RedactingRepr(reprlib.Repr):
    """A short repr that removes secrets first, because a truncated URL is not recognised."""

    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(redact(x) if len(x) <= _MAX_MESSAGE_LENGTH else shorten(x), level)


_SHORT = _RedactingRepr()
_SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxother = 3, _MAX_VALUE_LENGTH, _MAX_VALUE_LENGTH


class InputError(ValueError):
    """Data, a file or a setting cannot be used as given."""

    def __str__(self) -> str:
        return printable(redact(shorten(super().__str__(), _MAX_MESSAGE_LENGTH)))


class BadRow(InputError):
    """One row of the input is invalid. File readers catch this error to add the line number."""

    def __init__(
        self, rule: str, row: int, found: object, column: int | None = None, *advice: object
    ) -> None:
        super().__init__(rule, row, found, column, *advice)
        self.rule, self.row, self.found, self.column, self.advice = rule, row, found, column, advice

    def at(self, place: str) -> str:
        """Return the error message for a bad row at the given place, such as "line 7"."""
        what = "is empty" if self.found in (None, "") else f"has {quote(self.found)}"
        return f"{self.rule}, but {place} {what}."

    def __str__(self) -> str:
        return printable(self.at(f"row {self.row}") + "".join(map(str, self.advice)))


class DivergedError(RuntimeError):
    """Training produced infinite or NaN values. The message names the settings to change."""


class TransientError(RuntimeError):
    """A temporary failure that is worth retrying, such as a server that does not answer."""

    def __str__(self) -> str:
        return redact(super().__str__())


@contextmanager
def explaining(cause: str, *errors: type[Exception]) -> Iterator[None]:
    """Convert the given types of error into an InputError whose message starts with `cause`."""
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
    """Replace control characters by escapes, so that a terminal does not interpret them."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shorten(text: str, most: int = _MAX_VALUE_LENGTH) -> str:
    """Truncate a long text. Secrets are removed first, as a truncated URL is not recognised."""
    return text if len(text) <= most else f"{redact(text[: most + 2000])[:most]}..."


def quote(value: object) -> str:
    """Return a short repr of a value for use in a message, however large the value is."""
    return shorten(_SHORT.repr(str(value) if isinstance(value, PurePath) else value))


def first_faults(faults: Iterable[str]) -> list[str]:
    """Return the first 50 error messages, followed by a note if there are more."""
    first = list(islice(faults, _MAX_FAULTS + 1))
    return first if len(first) <= _MAX_FAULTS else [*first[:-1], "Further errors are not shown."]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that is attributed to the user's line of code that called calibayes."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    ours = list(takewhile(lambda name: name.startswith("calibayes."), modules))
    warnings.warn(printable(message), category, stacklevel=len(ours) + 1)


def suggest(given: object, choices: Iterable[str]) -> str:
    """Return text that lists the valid choices, and suggests one that is similar to `given`."""
    text = shorten(given if isinstance(given, str) else quote(given)).lower()
    choices = list(map(shorten, choices))
    abbreviated = [
        choice
        for choice in choices
        if choice.startswith(text) or text == "".join(word[:1] for word in choice.split("_"))
    ]
    # Fuzzy matching can take cubic time, so it is limited to short texts and 200 choices.
    comparable = choices[:200] if len(text) <= 40 else []
    near = abbreviated or get_close_matches(text, comparable, n=1, cutoff=0.55)
    more = f" and {len(choices) - _MAX_CHOICES:,} more" if len(choices) > _MAX_CHOICES else ""
    listed = f"The choices are: {', '.join(choices[:_MAX_CHOICES])}{more}."
    return f"Did you mean '{near[0]}'? {listed}" if near else listed
