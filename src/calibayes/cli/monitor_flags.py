"""The flags of the monitor's commands. This is imported for `--help`, so it imports little."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from calibayes.cli.flags import EMPTY, Method

_POLICY = Group("Settings (all but --notify are kept for later calls)", sort_key=0)


@Parameter(name="*", group=_POLICY)
@dataclass(frozen=True, kw_only=True)
class Watching:
    alert_only: Annotated[bool | None, Parameter(negative="--no-alert-only")] = None
    """Only report, and never change the calibrator that is served."""
    false_alarms: float | None = None
    """The highest chance of a false alarm within --horizon checks. The default is 0.05."""
    horizon: int | Literal["auto"] | None = None
    """The number of checks that --false-alarms covers. The default, auto, is a year of checks."""
    tolerance: float | None = None
    """The rise of the log loss that does no harm. The default is 0.05."""
    method: Method | None = None
    """The method of a refit. The default is anchored."""
    priors: Literal["auto", "always", "never"] | None = None
    """Whether a new mix of classes is corrected for without labels. The default is auto."""
    label_maturity: str | None = None
    """How long a row's label takes to become final, such as 30d. 0 clears the setting."""
    inbox: Path | None = None
    """Another folder for batches than FOLDER/inbox. Files are moved out of it."""
    prometheus: Path | None = None
    """Another place for the metrics than FOLDER/metrics.prom."""
    notify: Annotated[tuple[str, ...], EMPTY] = ()
    """An apprise URL to notify of new statuses and bad input. Repeat it for several, or list them
    in CALIBAYES_NOTIFY, which `ps` does not show. They are not stored, so give them each time."""
