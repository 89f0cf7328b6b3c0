"""Flags that several commands share. This is imported for `--help`, so it imports little."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

_Scaling = Literal["temperature", "vector", "matrix", "platt"]
Method = Literal["anchored", "decoupled", _Scaling, "histogram", "isotonic", "bbq"]
Output = Annotated[Path, Parameter(name=("--output", "-o"))]
EMPTY = Parameter(show_default=False)

_READING = Group("Reading a file (an error says when you need one of these)", sort_key=1)


@Parameter(name="*", group=_READING)
@dataclass(frozen=True, kw_only=True)
class Reading:
    scores: Literal["logits", "probabilities", "percentages"] | None = None
    """What the scores are. Log-probabilities are logits."""
    columns: Annotated[tuple[str, ...], EMPTY] = ()
    """The columns of scores: names with commas between, or a pattern such as 'logit_*'."""
    id_column: Annotated[tuple[str, ...], EMPTY] = ()
    """A column that is no score. Repeat it for several."""
    label_column: str | None = None
    """The column of true labels."""
    classes: Annotated[tuple[str, ...], EMPTY, Parameter(allow_leading_hyphen=True)] = ()
    """The classes' names, with commas between. Columns that name the classes are matched by
    name, and numbered columns in order. Of two classes, the second is the event."""
    encoding: str | None = None
    """The encoding of text, such as cp1251, if it is not UTF-8, UTF-16 or Windows-1252."""
    max_values: int = 200_000_000
    """The most scores to read into memory at once."""


@Parameter(name="*", group=_READING)
@dataclass(frozen=True, kw_only=True)
class Labelled(Reading):
    labels: Annotated[tuple[Path, ...], EMPTY] = ()
    """A file of labels, as for .npy scores. Give it once for each file of scores."""
    first_label: Literal[0, 1] | None = None
    """The number that means the first class."""


@Parameter(name="*", group=Group("Decisions, which `apply` then adds as columns", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class Deciding:
    coverage: float | None = None
    """Give each row a set of classes that holds the true one with this chance, such as 0.95."""
    per_class: bool = False
    """Give that coverage within each true class."""
    max_error: float | None = None
    """Accept the rows whose error rate is proven to be at most this, such as 0.02."""
    confidence: float = 0.95
    """Of that proof."""
    costs: Path | None = None
    """Choose the cheapest action. The table has a header such as action,cat,dog, and a row of
    costs for each action."""
