"""Showing a running DVC stage as one line in the terminal, with its full output in a log file."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import quote

from rich.console import Console
from rich.text import Text

from calibayes.errors import printable
from calibayes.execution.progress import rough_time
from calibayes.project.workspace import STATE

_MAX_FAILURE_LINES = 200


@contextmanager
def showing_stage(stage: str, is_hidden: bool = False) -> Iterator[Callable[[str], None]]:
    """Yield a function that receives each line of a stage's output, and show the stage's progress.

    When the stage ends, print its warnings, the cause of any failure, and the results of `track`.
    A hidden stage is shown only if it fails or warns.
    """
    console, started = Console(quiet=is_hidden), time.monotonic()
    path = STATE / "logs" / f"{quote(stage, safe='@')[:200]}.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    is_last, warnings, failed = stage == "track", dict[str, None](), True
    latest = deque[str](maxlen=None if is_last else _MAX_FAILURE_LINES)

    def line(summary: str) -> Text:
        took = rough_time(time.monotonic() - started)
        text = Text(f"{printable(stage):<20} {took:>6}  {summary}".rstrip())
        text.truncate(console.width - 2, overflow="ellipsis")
        return text

    def receive(output: str) -> None:
        print(output, file=file, flush=True)
        latest.append(output := printable(output.expandtabs()))
        if output.startswith("Warning: "):
            warnings[output] = None
        status.update(line(output))

    try:
        with path.open("w", encoding="utf-8") as file, console.status(line("")) as status:
            yield receive
        failed = False
    finally:
        summary = next((each for each in reversed(latest) if each not in warnings), "")
        if failed or warnings or not is_hidden:
            print(line("failed" if failed else "" if is_last else summary).plain)
        for each in latest if failed or is_last else warnings:
            print(each if is_last else f"    {each}")
        print(end="", flush=True)
