"""The command `calibayes recover`, for a project's monitor or a folder of `calibayes watch`."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from calibayes.cli.flags import Labelled
from calibayes.cli.operating import find_host, started_host
from calibayes.cli.watching import read_reference
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.execution.terminal import say
from calibayes.io.plan import Plan
from calibayes.model.model import Model
from calibayes.monitor import recovery
from calibayes.monitor.damage import has_monitor
from calibayes.monitor.driver import changing
from calibayes.monitor.session import Monitor


def recover(folder: Path | None, reference: Path | None) -> None:
    """Rebuild a damaged monitor. `reference` is needed only if every stored state is damaged."""
    if not has_monitor((host := find_host(folder)).paths.root):
        raise InputError(f"There is no monitor in {host.paths.root}, so nothing can be recovered.")

    def reference_rows(monitor: Monitor, calibrator: Model) -> tuple[Rows, Plan | None]:
        if reference:
            by = monitor.ledger.fact("watch", {}).get("by", ())
            return read_reference(reference, calibrator, monitor.settings.read, Labelled(), by)
        latest, read_validation_rows = host.latest_classifier()
        with suppress(InputError, OSError):
            if read_validation_rows and latest.network == monitor.champion.network:
                return read_validation_rows(), None
        raise InputError(
            "Every stored state is damaged, so the monitor has lost its baseline. Run this again "
            "with --reference, a file of scores and labels from a period without problems."
        )

    with FileLock(host.paths.private / "lock"):
        if recovery.is_intact(host.paths):
            print("Nothing is damaged, so nothing was changed.")
            return
        notes = recovery.recover(host, reference_rows)
    with changing(started_host(folder)):  # This updates the served calibrator and the timeline.
        say(" ".join(["The monitor was recovered.", *notes]))
