"""What a user asks for: the flags of `fit`, and the `decisions` block of params.yaml."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator

from calibayes.errors import InputError
from calibayes.settings import Number, Settings


def _share(least: float, most: float, example: float) -> AfterValidator:
    def check(value: float) -> float:
        if not least < value < most:
            raise ValueError(f"must be a share between {least} and {most}, such as {example}")
        return value

    return AfterValidator(check)


class DecisionSettings(Settings):
    coverage: Annotated[Number, _share(0, 1, 0.95)] | None = None
    per_class: bool = False
    max_error: Annotated[Number, _share(0, 1, 0.02)] | None = None
    confidence: Annotated[Number, _share(0.5, 1, 0.95)] = 0.95
    costs: Any = None  # checked once the classes are known

    @property
    def has_thresholds(self) -> bool:
        return self.coverage is not None or self.max_error is not None

    @property
    def is_empty(self) -> bool:
        return not self.has_thresholds and self.costs is None

    def checked(self, prefix: str = "") -> Self:
        """Refuse a setting that lacks the one which it qualifies."""
        if self.per_class and self.coverage is None:
            raise InputError(f"{prefix}per_class: it needs a coverage.")
        if self.confidence != 0.95 and self.max_error is None:
            raise InputError(f"{prefix}confidence: it is that of a largest error, and needs one.")
        return self
