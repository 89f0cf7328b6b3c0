"""Tables of rounded figures, for the terminal and the HTML page alike."""

import re
import shutil
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from calibayes.errors import printable
from calibayes.metrics.bootstrap import Interval

HEADINGS = {"accuracy": "Accuracy %", "ece": "ECE %", "nll": "NLL", "brier": "Brier"}


class TextTable(NamedTuple):
    """The first column names the rows, and the others hold numbers."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    best: int | None = None  # the row to stress

    def markdown(self) -> str:
        rule = [":--", *["--:"] * (len(self.headings) - 1)]
        lines = [[each.replace("\n", " ").strip() for each in self.headings], rule, *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def print(self) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, heading in enumerate(self.headings):
            table.add_column(heading, justify="right" if index else "left")
        for index, row in enumerate(self.rows):
            table.add_row(*map(printable, row), style="bold" if index == self.best else None)
        _console(1000).print(table)  # never cut a number short


def print_sentences(sentences: Sequence[str], style: str | None = None, indent: int = 0) -> None:
    console = _console(min(shutil.get_terminal_size((100, 0)).columns, 100))
    for sentence in map(printable, sentences):
        lines = textwrap.wrap(sentence, console.width - indent, break_long_words=False)
        text = "\n".join(" " * indent + line for line in lines) if indent else sentence
        console.print(text, style=style, soft_wrap=bool(indent))


def as_plain_markdown(sentence: str) -> str:
    """A class's or a segment's name in it cannot become a tag or a link."""
    return re.sub(r"[\\<\[]", r"\\\g<0>", sentence)


def format_measure(name: str, value: float, sign: str = "") -> str:
    """Shares in percent, and losses as they are."""
    is_share = name.endswith(("accuracy", "ece", "mce", "error"))
    return f"{100 * value:{sign}.2f}" if is_share else f"{value:{sign}.4f}"


def with_interval(name: str, interval: Interval, sign: str = "") -> str:
    return "{} [{}, {}]".format(*(format_measure(name, each, sign) for each in interval))


def _console(width: int) -> Console:
    return Console(width=width, markup=False, emoji=False, highlight=False)
