"""The description of one calibrator that a study tries."""

from typing import Any, Literal, TypeAlias

from calibayes.settings import Settings

FitOn: TypeAlias = Literal["train", "validation"]

UNCALIBRATED = "uncalibrated"
SELECTED = "selected"

MAX_DATASETS = 1000


class Candidate(Settings):
    """A calibration method with one combination of settings from a hyperparameter grid."""

    name: str  # the grid's name, followed by the settings that vary within the grid
    grid: str
    method: str
    fit_on: FitOn
    settings: dict[str, Any]  # the constructor's arguments, with defaults filled in
    selects_k: bool  # whether the study chooses the number of weight samples, K
    fixes_k: bool = False  # whether params.yaml sets the number of weight samples
    uses_features: bool = False  # whether the fitted calibrator is corrected by the rows' features
    seed: int | None = None  # None means the top-level seed of params.yaml
    datasets: list[str] | None = None  # None means every data set

    def seed_or(self, default: int) -> int:
        """Return this calibrator configuration's own seed, or `default` if it has none."""
        return default if self.seed is None else self.seed


def format_setting(value: object) -> str:
    """Format a setting's value for names and tables, such as 450, 0.5, 32x32, none or true."""
    if isinstance(value, list):
        return "x".join(map(str, value)) or "none"
    if value is None:
        return "default"
    return str(value).lower().removesuffix(".0")
