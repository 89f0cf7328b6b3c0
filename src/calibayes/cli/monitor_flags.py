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
    false_alarms: float | None = None
    """The most chance of a false alarm within --horizon checks. At first 0.05."""
    horizon: int | None = None
    """At first 52, a year of weekly checks. For a year of hourly ones, 8760."""
    tolerance: float | None = None
    """The rise of the NLL, in nats, that does no harm. At first 0.05."""
    method: Method | None = None
    """The method of a refit. At first anchored."""
    priors: Literal["auto", "always", "never"] | None = None
    """Whether a new mix of classes is corrected for without labels. At first auto."""
    label_maturity: str | None = None
    """How long a row's label takes to become final, such as 30d. 0 clears the setting."""
    inbox: Path | None = None
    """Another folder for batches than FOLDER/inbox. Files are moved out of it."""
    prometheus: Path | None = None
    """Another place for the metrics than FOLDER/metrics.prom."""
    notify: Annotated[tuple[str, ...], EMPTY] = ()
    """An apprise URL to tell of each change of status. Repeat it for several, or list them in
    CALIBAYES_NOTIFY, which `ps` does not show. They are not stored, so give them each time."""
