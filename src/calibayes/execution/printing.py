"""Printing a report's sentences and tables to standard output."""

import shutil
import textwrap
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from calibayes.errors import printable


def print_sentences(sentences: Sequence[str], style: str | None = None, indent: int = 0) -> None:
    """Print each sentence on its own lines, wrapped to the terminal. `style` is a style of rich."""
    console = _console(min(shutil.get_terminal_size((100, 0)).columns, 100))
    for sentence in map(printable, sentences):
        lines = textwrap.wrap(sentence, console.width - indent, break_long_words=False)
        text = "\n".join(" " * indent + line for line in lines) if indent else sentence
        console.print(text, style=style, soft_wrap=bool(indent))


def print_table(table: tuple[Sequence[str], Sequence[Sequence[str]], int | None]) -> None:
    """Print a `TextTable`, which holds headings, rows and the number of a row to print in bold."""
    headings, rows, best = table
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        shown.add_column(printable(heading), justify="right" if index else "left")
    for index, row in enumerate(rows):
        shown.add_row(*map(printable, row), style="bold" if index == best else None)
    _console(1000).print(shown)  # The console is wide, so that no number is truncated.


def _console(width: int) -> Console:
    return Console(width=width, markup=False, emoji=False, highlight=False)
