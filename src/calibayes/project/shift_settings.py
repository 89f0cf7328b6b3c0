"""The `shift` block of params.yaml."""

from typing import Annotated, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from calibayes._settings import Count, Settings
from calibayes.vision.corruptions import Corruption

_Corruptions = Annotated[
    tuple[Corruption, ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
]


class Shift(Settings):
    corruptions: _Corruptions = get_args(Corruption)
    rows: Count = 10_000  # the most test images, and the most unfamiliar ones
    unfamiliar: Annotated[str, Field(min_length=1)] | None = None
