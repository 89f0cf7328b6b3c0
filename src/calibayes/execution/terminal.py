"""What a run prints: our own progress and warnings, and errors without a traceback."""

import atexit
import gc
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from calibayes.errors import DivergedError, InputError, TransientError, printable
from calibayes.execution.progress import log

if TYPE_CHECKING:
    from cyclopts import App

# OpenBLAS reads this when NumPy is imported. Each idle thread would spin for 2^28 cycles, not 2^20.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

BAD_INPUT = 2
TRY_AGAIN = os.EX_TEMPFAIL
INTERRUPTED = 130


def say(text: str) -> None:
    """Print a line that may hold a user's text, such as the name of a file or a class."""
    print(printable(text))


def set_up_terminal() -> None:
    """Send progress and warnings to standard error, one plain line each."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    once = cache(log.warning)  # every calibrator of a grid may have the same to say
    warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
    gc.set_threshold(50_000)  # at the usual 700, collecting takes a sixth of the imports' time
    atexit.register(gc.freeze)  # collecting torch's and MLflow's objects on exit takes a second
    sys.excepthook = lambda _, error, __: _print_traceback(error)
    sys.unraisablehook = _keep_interrupts
    logging.getLogger("matplotlib").setLevel(logging.ERROR)


def _print_traceback(error: BaseException) -> None:
    sys.stderr.write(printable("".join(traceback.format_exception(error))))


def _keep_interrupts(event: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finaliser, and the run would go on."""
    if event.exc_type is KeyboardInterrupt:
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(event)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn an error that is no bug into its message and an exit status."""
    try:
        yield
    except (InputError, DivergedError, TransientError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(TRY_AGAIN if isinstance(error, TransientError) else BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def run_command(app: "App") -> None:
    """Run a command line. A mistake in it, or in the input, ends with a message and a status."""
    from cyclopts import CycloptsError, CycloptsPanel

    set_up_terminal()
    with plain_errors():
        try:
            app(exit_on_error=False, print_error=False)
        except CycloptsError as error:
            app.error_console.print(CycloptsPanel(printable(str(error))))
            sys.exit(BAD_INPUT)
        except OSError as error:  # a missing model, a full disk
            place = f"{error.filename}: " if error.filename else ""
            raise InputError(f"{place}{error.strerror or error}.") from None
