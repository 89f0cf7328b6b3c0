"""Types of the settings that the ensembles and params.yaml share. No torch is imported here."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from calibayes.settings import NonNegative, Positive

Loss: TypeAlias = Literal["nll", "brier"]
Adversary: TypeAlias = Literal["none", "fgsm", "vat", "random"]
Epsilon = Annotated[Positive, Field(le=1)]  # the adversarial step, as a fraction of the input range
HeldOut = Annotated[NonNegative, Field(le=0.5)]

MIN_VARIANCE = 1e-6  # the smallest variance that a member predicts, for standardised targets
