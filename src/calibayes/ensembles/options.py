"""Settings that the estimators and params.yaml share. This imports no torch."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from calibayes.settings import NonNegative, Positive

Loss: TypeAlias = Literal["nll", "brier"]
Adversary: TypeAlias = Literal["none", "fgsm", "vat", "random"]
Epsilon = Annotated[Positive, Field(le=1)]  # a share of the input's range
HeldOut = Annotated[NonNegative, Field(le=0.5)]

LEAST_VARIANCE = 1e-6  # of a member, for standardised targets
