"""The flags of `calibayes watch`. This module imports little, so that `--help` is fast."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from calibayes.cli.flags import EMPTY, Method

_POLICY = Group("Settings (all except --notify are stored for later calls)", sort_key=0)


@Parameter(name="*", group=_POLICY)
@dataclass(frozen=True, kw_only=True)
class Watching:
    """The flags that configure the monitor. None stands for a flag that was not given."""

    alert_only: Annotated[bool | None, Parameter(negative="--no-alert-only")] = None
    """Only report problems, and never change the calibrator that is served."""
    by: Annotated[tuple[str, ...], EMPTY] = ()
    """A column of the reference and of the batches, whose values are segments to watch. Repeat the
    flag for several columns. Changing it needs --adopt, and none clears it.
    """
    false_alarms: float | None = None
    """The maximum probability of a false alarm within --horizon checks. The default is 0.05."""
    horizon: int | Literal["auto"] | None = None
    """The number of checks that --false-alarms covers. The default, auto, is a year of checks."""
    tolerance: float | None = None
    """The largest increase in log loss that is not reported as harmful. The default is 0.05."""
    method: Method | None = None
    """The calibration method for fitting a new calibrator after drift. The default is anchored."""
    priors: Literal["auto", "always", "never"] | None = None
    """Whether to correct for changed class frequencies without labels. The default is auto."""
    label_maturity: str | None = None
    """How long a row's label takes to become final, such as 30d. 0 clears the setting."""
    inbox: Path | None = None
    """The folder in which batches arrive, instead of FOLDER/inbox. Checks move files out of it."""
    prometheus: Path | None = None
    """The file for the Prometheus metrics, instead of FOLDER/metrics.prom."""
    notify: Annotated[tuple[str, ...], EMPTY] = ()
    """An apprise URL to notify of status changes and rejected input. Repeat the flag for several
    URLs, or list them in CALIBAYES_NOTIFY, which `ps` does not show. URLs are not stored, so give
    them on each call.
    """
