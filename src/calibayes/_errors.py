"""Errors that a user can put right. Commands print these without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Data, a file or a setting cannot be used as given."""


class DivergedError(RuntimeError):
    """Training ran into infinities or NaN. The message names the settings."""


class PassingError(RuntimeError):
    """A fault that may be gone on the next attempt, such as a server that does not answer."""


def suggest(given: object, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to `given`, and the others."""
    choices = list(choices)
    nearest = get_close_matches(str(given).lower(), choices, n=1, cutoff=0)[0]
    return f"Did you mean '{nearest}'? The choices are: {', '.join(choices)}."
