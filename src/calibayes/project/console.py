"""What a run prints: our own progress and warnings, and errors without a traceback."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from calibayes._errors import DivergedError, InputError, PassingError
from calibayes._progress import log

BAD_INPUT = 2
TRY_AGAIN = os.EX_TEMPFAIL
INTERRUPTED = 130


def set_up_terminal() -> None:
    """Send progress and warnings to standard error, one plain line each."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    once = cache(log.warning)  # every calibrator of a grid may have the same to say
    warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
    sys.unraisablehook = _keep_interrupts
    logging.getLogger("matplotlib").setLevel(logging.ERROR)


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
    except (InputError, DivergedError, PassingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(TRY_AGAIN if isinstance(error, PassingError) else BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
