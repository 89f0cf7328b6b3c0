"""What a run prints: our own progress and warnings, and errors without a traceback."""

import atexit
import gc
import logging
import os
import re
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

# OpenBLAS reads this when NumPy is imported. Each idle thread would spin for 2^28 cycles, not 2^20.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

BAD_INPUT = 2
TRY_AGAIN = os.EX_TEMPFAIL
INTERRUPTED = 130


def say(text: str) -> None:
    """Print a line that may hold a user's text, such as the name of a file or a class."""
    print(printable(redact(text)))


def set_up_terminal() -> None:
    """Send progress and warnings to standard error, one plain line each."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    once = cache(log.warning)  # every calibrator of a grid may have the same to say
    warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
    gc.set_threshold(50_000)  # at the usual 700, collecting takes a sixth of the imports' time
    atexit.register(gc.freeze)  # collecting torch's and MLflow's objects on exit takes a second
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
    """Python drops a Ctrl-C that lands in a finaliser, and the run would go on."""
    if event.exc_type is KeyboardInterrupt:
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(event)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn an error that is no bug into its message and an exit status."""
    try:
        with full_disk_as_transient():
            yield
    except (InputError, DivergedError, TransientError) as error:
        print(printable(redact(f"Error: {error}")), file=sys.stderr)
        sys.exit(TRY_AGAIN if isinstance(error, TransientError) else BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def run_command(app: "App") -> None:
    """Run a command line. A mistake in it, or in the input, ends with a message and a status."""
    from cyclopts import CycloptsError, CycloptsPanel

    set_up_terminal()
    remember_secrets(sys.argv)
    with plain_errors():
        try:
            with full_disk_as_transient():
                app(exit_on_error=False, print_error=False)
        except CycloptsError as error:
            app.error_console.print(CycloptsPanel(_usage_message(str(error), sys.argv[1:])))
            sys.exit(BAD_INPUT)
        except OSError as error:  # such as a missing model
            place = f"{error.filename}: " if error.filename else ""
            raise InputError(f"{place}{error.strerror or error}.") from None


def _usage_message(message: str, words: list[str]) -> str:
    """Hide every URL in a usage error, and the words after --notify. Any part may be a token."""
    message = re.sub(r"(?<=://)\S*[^\s'\".,\]]", MASK, message)
    for place, word in enumerate(words):
        if word.startswith("--notify"):
            for value in takewhile(lambda x: not x.startswith("-"), words[place + 1 :]):
                message = re.sub(rf"(?<![\w-]){re.escape(value)}(?!\w)", MASK, message)
    return printable(redact(message))
