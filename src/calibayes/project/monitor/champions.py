"""Holding a project's monitor for one change, and adopting the pipeline's model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from calibayes.errors import InputError, TransientError
from calibayes.execution.progress import log
from calibayes.monitoring.records import Entry
from calibayes.monitoring.session import Session, network_key, open_session
from calibayes.project.params import Params
from calibayes.project.workspace import home, only_run_here
from calibayes.report.outlets import update_outlets
from calibayes.scorefiles.agreement import ReferenceColumns
from calibayes.scorefiles.source import ScoreSource
from calibayes.scorefiles.tables import Limit, open_table
from calibayes.storage.atomic import write_text
from calibayes.storage.splits import read_split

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
        yield monitor
        update_outlets(monitor)
        from calibayes.project.tracking.monitor import log_entries  # MLflow takes seconds

        log_entries(paths, monitor.ledger)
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
        learn_columns(params, monitor)
        return entry


def learn_columns(params: Params, monitor: Session) -> None:
    """Note the columns of the champion's validation file, which the pipeline does not keep.

    If that file is gone or has changed, batches are held only to the champion's classes.
    """
    name, network = monitor.paths.dataset, monitor.ledger.model(monitor.head.champion).network
    source, outputs = params.datasets[name], home() / "outputs" / name
    if not isinstance(source, ScoreSource) or monitor.ledger.fact("columns sought") == network:
        return
    with suppress(InputError, OSError):
        used = read_split(outputs / "data" / "validation.npz")
        today = source.load(home()).splits["validation"]
        if network_key(outputs) == network and np.array_equal(used.scores, today.scores):
            path = source.scores.under(home())["validation"][0]
            table = open_table(path, Limit(), source.read.encoding)
            options = source.read.model_copy(update={"label_column": None} if source.labels else {})
            columns = ReferenceColumns.of(table, options, used.classes.tolist(), source.by)
            monitor.store_columns(network, columns)
    monitor.ledger.set_fact("columns sought", network)
