"""A flow's stage in the terminal: one line, with the rest of what it says in a file."""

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

_LINES_OF_A_FAILURE = 200


@contextmanager
def showing_stage(stage: str) -> Iterator[Callable[[str], None]]:
    """Yield what takes each of its lines. Warnings, a failure's cause and the results are shown."""
    console, started = Console(), time.monotonic()
    path = STATE / "logs" / f"{quote(stage, safe='@')[:200]}.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    is_last, warnings, failed = stage == "track", dict[str, None](), True
    latest = deque[str](maxlen=None if is_last else _LINES_OF_A_FAILURE)

    def line(news: str) -> Text:
        took = rough_time(time.monotonic() - started)
        text = Text(f"{printable(stage):<20} {took:>6}  {news}".rstrip())
        text.truncate(console.width - 2, overflow="ellipsis")
        return text

    def take(said: str) -> None:
        print(said, file=file, flush=True)
        latest.append(said := printable(said.expandtabs()))
        if said.startswith("Warning: "):
            warnings[said] = None
        status.update(line(said))

    try:
        with path.open("w", encoding="utf-8") as file, console.status(line("")) as status:
            yield take
        failed = False
    finally:
        news = next((each for each in reversed(latest) if each not in warnings), "")
        print(line("failed" if failed else "" if is_last else news).plain)
        for each in latest if failed or is_last else warnings:
            print(each if is_last else f"    {each}")
        print(end="", flush=True)
