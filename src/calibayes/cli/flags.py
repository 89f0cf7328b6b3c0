"""The flags that several commands share. `--help` imports this module, so it must stay light."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_origin

from cyclopts import Group, Parameter, Token

from calibayes.errors import quote, suggest


def _parse_methods(hint: object, tokens: Sequence[Token]) -> str | tuple[str, ...]:
    """Return the value of --method, or raise ValueError if it names no calibration method."""
    from calibayes.calibrators.methods import METHODS  # `--help` does not wait for this import.

    for name in (names := tuple(token.value for token in tokens)):
        if name not in METHODS:
            raise ValueError(f"There is no method {quote(name)}. {suggest(name, METHODS)}")
    return names if get_origin(hint) is tuple else names[0]


Method = Annotated[str, Parameter(converter=_parse_methods)]
Methods = Annotated[tuple[str, ...], Parameter(converter=_parse_methods, show_default=False)]
Output = Annotated[Path, Parameter(name=("--output", "-o"))]
EMPTY = Parameter(show_default=False)

_READING = Group("Reading a file (an error says when one of these flags is needed)", sort_key=1)


@Parameter(name="*", group=_READING)
@dataclass(frozen=True, kw_only=True)
class Reading:
    """The flags that say how to read a file of scores."""

    scores: Literal["logits", "probabilities", "percentages", "confidence", "forecast"] | None = (
        None
    )
    """The kind of scores in the file. The log-probabilities of classes count as logits. A
    confidence is one number for each answer, and its label says whether the answer was right. A
    forecast is a mean with or without a spread, quantiles, or an ensemble's members."""
    columns: Annotated[tuple[str, ...], EMPTY] = ()
    """The columns that hold the scores, as comma-separated names or a pattern such as 'logit_*'."""
    id_column: Annotated[tuple[str, ...], EMPTY] = ()
    """A column that identifies the rows and holds no scores. Repeat the flag for more columns."""
    label_column: str | None = None
    """The column that holds the true labels or outcomes, or whether each answer was right."""
    classes: Annotated[tuple[str, ...], EMPTY, Parameter(allow_leading_hyphen=True)] = ()
    """The comma-separated names of the classes. Score columns that are named after classes are
    matched by name, and numbered columns are matched in order. With two classes, the second is the
    positive class."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1251, if it is not UTF-8, UTF-16 or Windows-1252."""
    max_values: int = 200_000_000
    """The maximum number of scores to read into memory at once."""


@Parameter(name="*", group=_READING)
@dataclass(frozen=True, kw_only=True)
class Labelled(Reading):
    """The flags that say how to read a file of scores and labels."""

    labels: Annotated[tuple[Path, ...], EMPTY] = ()
    """A separate file of true labels, as .npy scores need. Give one for each file of scores."""
    first_label: Literal[0, 1] | None = None
    """The label of the first class, if the labels are numbers that count from 0 or from 1."""
    weight_column: str | None = None
    """The column of sample weights or counts, or none. By default, sample_weight is used."""
    group_column: str | None = None
    """The column that dependent rows share, such as a patient's id, or none. By default, an id
    column that repeats is used."""
    time_column: str | None = None
    """The column of each row's date or time, or none. By default, a column of dates with a name
    such as timestamp is used."""
    held_out: bool = False
    """Confirm that the model was not trained on these rows, if their scores look as if it was."""


@Parameter(name="*", group=Group("Decision rules, which `apply` adds as columns", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class Deciding:
    """The flags that add decision rules to a calibrator."""

    coverage: float | None = None
    """Predict a set of classes that contains the true class with this probability, such as 0.95.
    For forecasts, predict an interval that contains the outcome with this probability."""
    per_class: bool = False
    """Guarantee --coverage for the rows of each true class separately, not only on average."""
    max_error: float | None = None
    """Accept only predictions so confident that their error rate is at most this, such as 0.02."""
    confidence: float = 0.95
    """The confidence level of the guarantee that --max-error gives."""
    within: str | None = None
    """Guarantee --coverage and --max-error separately for each value of this column."""
    costs: Path | None = None
    """A table of costs, from which each row gets the action with the lowest expected cost. The
    table has a header such as action,cat,dog, and one row of costs for each action."""
