"""The decisions that a user asks for, by the flags of `fit` or in params.yaml."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator

from calibayes.errors import InputError
from calibayes.settings import Number, Settings


def _share(low: float, high: float, example: float) -> AfterValidator:
    def check(value: float) -> float:
        if not low < value < high:
            raise ValueError(f"must be a share between {low} and {high}, such as {example}")
        return value

    return AfterValidator(check)


class DecisionSettings(Settings):
    """The requested prediction sets, auto-accept guarantee and costs."""

    coverage: Annotated[Number, _share(0, 1, 0.95)] | None = None
    per_class: bool = False
    max_error: Annotated[Number, _share(0, 1, 0.02)] | None = None
    confidence: Annotated[Number, _share(0.5, 1, 0.95)] = 0.95
    within: str | None = None  # The feature column in whose segments the guarantees must hold.
    costs: Any = None  # The costs are validated once the classes are known.

    @property
    def has_thresholds(self) -> bool:
        """Whether prediction sets or auto-accept are requested."""
        return self.coverage is not None or self.max_error is not None

    @property
    def is_empty(self) -> bool:
        """Whether the user requests no prediction sets, no auto-accept and no costs."""
        return not self.has_thresholds and self.costs is None

    def checked(self, prefix: str = "") -> Self:
        """Return the settings, or refuse one that would be unused.

        `per_class` needs `coverage`, `confidence` needs `max_error`, and `within` needs either.
        """
        if self.per_class and self.coverage is None:
            raise InputError(f"{prefix}per_class: this setting needs a coverage.")
        if self.confidence != 0.95 and self.max_error is None:
            raise InputError(f"{prefix}confidence: this setting needs a maximum error rate.")
        if self.within is not None and not self.has_thresholds:
            raise InputError(
                f"{prefix}within: this setting needs a coverage or a maximum error rate."
            )
        return self
