"""Terminal output of commands and stages: progress, warnings, and errors without a traceback.

Only a program's entry point may call the functions that set hooks for the whole process.
"""

import logging
import os
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from calibayes.errors import (
    DivergedError,
    InputError,
    TransientError,
    full_disk_as_transient,
    printable,
)
from calibayes.execution.progress import log
from calibayes.redaction import MASK, redact, remember_secrets

if TYPE_CHECKING:
    from cyclopts import App

BAD_INPUT = 2
TRY_AGAIN = os.EX_TEMPFAIL
INTERRUPTED = 130
TERMINATED = 143


def say(text: str) -> None:
    """Print a line, with secrets removed and control characters shown as escapes."""
    print(printable(redact(text)))


def set_up_terminal() -> None:
    """Send progress and warnings to standard error, one plain line each."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    once = cache(log.warning)  # The calibrators of a grid often give identical warnings.
    warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
    redact_logs_and_tracebacks()
    sys.unraisablehook = _keep_interrupts
    logging.getLogger("matplotlib").setLevel(logging.ERROR)


def redact_logs_and_tracebacks() -> None:
    """Remove secrets from uncaught errors, and from the log records of every library."""
    sys.excepthook = lambda _, error, __: print(_format_traceback(error), file=sys.stderr)
    logging.setLogRecordFactory(_RedactedRecord)


class _RedactedRecord(logging.LogRecord):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.exc_info and self.exc_info[1]:
            self.exc_text = _format_traceback(self.exc_info[1])  # Formatters reuse this text.

    def getMessage(self) -> str:
        return redact(super().getMessage())


def _format_traceback(error: BaseException) -> str:
    return printable(redact("".join(traceback.format_exception(error)))).rstrip()


def _keep_interrupts(event: "sys.UnraisableHookArgs") -> None:
    """Exit on a Ctrl-C that arrives during a finaliser, where Python would ignore it."""
    if event.exc_type is KeyboardInterrupt:
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(event)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Print the message of an expected error, such as bad input, and exit with its status."""
    try:
        with full_disk_as_transient():
            yield
    except (InputError, DivergedError, TransientError) as error:
        print(printable(redact(f"Error: {error}")), file=sys.stderr)
        sys.exit(TRY_AGAIN if isinstance(error, TransientError) else BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def run_command(app: "App") -> None:
    """Run a command-line app. A usage error or bad input gives a message and an exit status."""
    from cyclopts import CycloptsError, CycloptsPanel

    # Idle OpenBLAS threads spin for 2^20 cycles instead of 2^28. NumPy reads this on import.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    set_up_terminal()
    remember_secrets(sys.argv)
    with _cleaning_up_on_sigterm(), plain_errors():
        try:
            with full_disk_as_transient():
                app(exit_on_error=False, print_error=False)
        except CycloptsError as error:
            app.error_console.print(CycloptsPanel(_usage_message(str(error), sys.argv[1:])))
            sys.exit(BAD_INPUT)
        except OSError as error:  # For example, the model file does not exist.
            place = f"{error.filename}: " if error.filename else ""
            raise InputError(f"{place}{error.strerror or error}.") from None


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind a command as Ctrl-C does, so that its partial output is deleted."""
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        yield
    except SystemExit as ending:
        if ending.code == TERMINATED:  # A service manager expects death by the signal itself.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)


def _usage_message(message: str, words: list[str]) -> str:
    """Return a usage error with its URLs and --notify values hidden, as they may hold tokens."""
    message = re.sub(r"(?<=://)\S*[^\s'\".,\]]", MASK, message)
    for place, word in enumerate(words):
        if word.startswith("--notify"):
            for value in takewhile(lambda x: not x.startswith("-"), words[place + 1 :]):
                message = re.sub(rf"(?<![\w-]){re.escape(value)}(?!\w)", MASK, message)
    return printable(redact(message))
