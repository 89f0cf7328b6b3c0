"""Tables of formatted numbers, which the terminal, Markdown and HTML reports share."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.forecasts import COVERAGES, IN_OUTCOME_UNITS

HEADINGS = {"accuracy": "Accuracy %", "ece": "ECE %", "nll": "NLL", "brier": "Brier"}
HEADINGS |= {name: f"Coverage % of the {level:.0%} interval" for name, level in COVERAGES.items()}
HEADINGS |= {"width": "Width of the 95% interval", "interval_score": "Interval score"}
HEADINGS |= {"crps": "CRPS", "mae": "Absolute error of the median"}


class TextTable(NamedTuple):
    """A table of text cells. The first column names the rows, and the others hold numbers."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    best: int | None = None  # the number of the row to highlight

    def markdown(self) -> str:
        """Return the table in Markdown, with the numbers aligned to the right."""
        rule = [":--", *["--:"] * (len(self.headings) - 1)]
        lines = [[each.replace("\n", " ").strip() for each in self.headings], rule, *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_plain_markdown(sentence: str) -> str:
    """Escape a sentence for Markdown, so that a user's class name cannot become a tag or a link."""
    return re.sub(r"[\\<\[]", r"\\\g<0>", sentence)


def format_measure(name: str, value: float, sign: str = "") -> str:
    """Format a metric: a rate in percent, and a loss with four decimals. `sign` may be "+"."""
    if name.endswith(IN_OUTCOME_UNITS):  # The outcomes may have any scale.
        return f"{value:{sign}.4g}" if abs(value) < 1000 else f"{value:{sign},.0f}"
    is_share = name.endswith(("accuracy", "ece", "mce", "error", *COVERAGES))
    return f"{100 * value:{sign}.2f}" if is_share else f"{value:{sign}.4f}"


def with_interval(name: str, interval: Interval, sign: str = "") -> str:
    """Format a metric and its confidence interval as "value [low, high]"."""
    return format_interval(interval, lambda each: format_measure(name, each, sign))


def format_interval(figure: Interval | None, form: Callable[[float], str] = "{:.4g}".format) -> str:
    """Format an interval as "value [low, high]", or as "none" if it is unknown."""
    return "{} [{}, {}]".format(*map(form, figure)) if figure else "none"


def percent(interval: Interval | None) -> str:
    """Format a rate and its confidence interval in percent, without the percent sign."""
    return format_interval(interval, lambda rate: f"{100 * rate:.2f}")
