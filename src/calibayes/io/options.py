"""The options for reading a score file, given as flags or under `read:` in params.yaml."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from calibayes.settings import Settings, Whole


def _as_names(value: object) -> object:
    return tuple(map(str, value if isinstance(value, list | tuple) else [value]))


def _checked_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("must name a text encoding, such as utf-8 or cp1251") from None
    return name


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
_Name = Annotated[str | None, Field(coerce_numbers_to_str=True)]


class ReadOptions(Settings):
    """Options for reading an ambiguous score file. An error message says when one is needed."""

    scores: Literal["logits", "probabilities", "percentages", "confidence", "forecast"] | None = (
        None
    )
    label_column: _Name = None
    # Each of these three columns is inferred by default, and the value "none" switches that off.
    weight_column: _Name = None
    group_column: _Name = None
    time_column: _Name = None
    id_columns: Names = ()
    columns: Names = ()
    classes: Names = ()
    first_label: Annotated[Whole, Field(ge=0, le=1)] | None = None
    encoding: Annotated[str, AfterValidator(_checked_encoding)] | None = None
    multi_label: bool = False
    held_out: bool = False  # This confirms scores that look like the model's own training rows.
