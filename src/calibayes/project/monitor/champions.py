"""Holding a project's monitor for one change, and adopting the pipeline's model."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from calibayes.errors import InputError, TransientError
from calibayes.execution.progress import log
from calibayes.monitor.horizon import INTERVAL_VARIABLE, follow_schedule
from calibayes.monitor.own_model import keep_files
from calibayes.monitor.records import Entry
from calibayes.monitor.session import Session, network_key, open_session
from calibayes.project.params import Params
from calibayes.project.workspace import home, only_run_here
from calibayes.report.outlets import update_outlets
from calibayes.storage.atomic import write_text

Announce = Callable[[Entry, str], None]  # takes the data set's name too


@contextmanager
def session(
    params: Params, announce: Announce | None = None, wait: bool = True
) -> Iterator[Session]:
    """Hold the monitor, and afterwards bring its files, MLflow and Prefect up to its ledger.

    If another process holds it, this waits or raises filelock's Timeout.
    """
    paths = params.monitor_paths
    write_text(paths.root.parent / ".gitignore", "*\n")  # DVC then leaves it alone too
    with open_session(params.monitor, params.device, paths, -1 if wait else 0) as monitor:
        if "horizon" not in params.monitor.model_fields_set:
            monitor = follow_schedule(monitor, float(os.environ.get(INTERVAL_VARIABLE) or 0))
        yield monitor
        update_outlets(monitor)
        from calibayes.project.tracking.monitor import log_entries  # MLflow takes seconds

        log_entries(monitor)
        if announce:
            try:
                for entry, _ in monitor.ledger.unreported("prefect"):
                    announce(entry, paths.dataset)
            except TransientError as error:
                log.warning(f"Warning: {error} The next check tries again.")


def require_outputs(dataset: str) -> Path:
    outputs = home() / "outputs" / dataset
    if not (outputs / "calibrators" / "results.json").exists():
        raise InputError(f"{outputs} has no calibrator to watch yet. Run `dvc repro` first.")
    return outputs


def adopt(params: Params) -> Entry:
    outputs = require_outputs(params.monitor_paths.dataset)
    with session(params) as monitor, only_run_here(), monitor.ledger.atomically():
        entry = monitor.adopt_outputs(outputs)
        note_champions_model(params, monitor)
        return entry


def note_champions_model(params: Params, monitor: Session) -> None:
    """Keep what the pipeline knows of it, if its outputs are still the champion's."""
    outputs = home() / "outputs" / monitor.paths.dataset
    network = monitor.ledger.model(monitor.head.champion).network
    lacks_files = params.monitor.retrain and not monitor.paths.network(network).exists()
    if monitor.stored_columns(network) and not lacks_files:
        return
    with suppress(InputError, OSError):  # a run may be writing them
        if network_key(outputs) == network:
            monitor.learn_columns(outputs)
            if lacks_files:
                from calibayes.project.monitor.own_retraining import model_files  # imports DVC

                keep_files(model_files(params, home()), home(), monitor.paths.network(network))
