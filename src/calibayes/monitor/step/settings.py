"""The settings of the monitor's statistical tests and of its automatic recalibration."""

from typing import Annotated, Literal

from pydantic import Field

from calibayes.calibrators.methods import MethodName
from calibayes.settings import Count, Positive, Settings
from calibayes.storage.tree import Stored

DEFAULT_TOLERANCE = 0.05


class StepSettings(Settings, Stored):
    """The settings of the monitor's step, which `calibayes.shift.start` documents."""

    false_alarms: Annotated[Positive, Field(le=0.5)] = 0.05
    horizon: Count = 52
    tolerance: Annotated[Positive, Field(le=5)] = DEFAULT_TOLERANCE
    method: MethodName = "anchored"
    priors: Literal["auto", "always", "never"] = "auto"
    alert_only: bool = False

    @property
    def level(self) -> float:
        """The false-alarm probability of each of the monitor's five tests and three bounds."""
        return self.false_alarms / 8

    @property
    def threshold(self) -> float:
        """The value of a sequential test's statistic at which the monitor raises an alarm."""
        return self.horizon / self.level

    @property
    def tolerated_skill_loss(self) -> float:
        """The share of its advantage over guessing that a model may lose without an alarm."""
        return 0.25 * max(1, self.tolerance / DEFAULT_TOLERANCE)

    @property
    def tolerated_odds_ratio(self) -> float:
        """The factor by which the predicted odds of a class may be too high or too low."""
        return float(1.5 ** max(1, self.tolerance / DEFAULT_TOLERANCE))
