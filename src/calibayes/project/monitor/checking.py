"""Running the monitor in a pipeline project, which adds images, retraining, MLflow and Prefect."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from pathlib import Path

import numpy as np
from filelock import Timeout

from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows
from calibayes.ensembles.pooling import pooled
from calibayes.errors import InputError, TransientError
from calibayes.execution.progress import log
from calibayes.execution.terminal import say
from calibayes.monitor.driver import changing, run_check
from calibayes.monitor.host import Host
from calibayes.monitor.notifications import require_usable_urls
from calibayes.monitor.records import Entry, ModelRecord, Request
from calibayes.monitor.rows import RowStore
from calibayes.monitor.session import Monitor
from calibayes.monitor.settings import NOTIFY_FILE
from calibayes.monitor.step.state import MonitorState
from calibayes.project.monitor import outputs, training_rows
from calibayes.project.params import Params
from calibayes.project.workspace import home, only_run_here
from calibayes.storage.splits import read_split
from calibayes.vision.data.decoding import SUFFIXES
from calibayes.vision.data.unlabelled import as_pixels
from calibayes.vision.images import Pixels
from calibayes.vision.summaries import load_ensemble

#: A served flow passes the seconds between its checks to each of its runs in this variable.
INTERVAL_VARIABLE = "CALIBAYES_CHECK_INTERVAL"

#: Such a function sends an entry to Prefect. Its second argument is the name of the data set.
Announce = Callable[[Entry, str], None]

_MIN_SCORE_ROWS = 500  # A user's own model is retrained only with so many labelled rows.


class ProjectHost(Host):
    """The monitor's environment in a pipeline project, with images, retraining and MLflow."""

    def __init__(self, params: Params, announce: Announce | None = None) -> None:
        interval = float(os.environ.get(INTERVAL_VARIABLE) or 0)
        as_key = methodcaller("as_key", "monitor.read")
        super().__init__(params.monitor, params.monitor_paths, interval, as_key)
        self._params, self._announce = params, announce
        self._outputs = home() / "outputs" / self.paths.dataset

    def adopt(self, monitor: Monitor) -> Entry:
        """Make the monitor serve the pipeline's selected calibrator, without testing it first."""
        with only_run_here():
            outputs.require(self._outputs)
            calibrator, baseline, fields = outputs.take(monitor, self._outputs, "from the pipeline")
            entry = monitor.adopt(calibrator, baseline, **fields)
            self._keep_model_details(monitor)
        return entry

    def before_check(self, monitor: Monitor) -> list[str]:
        """Start serving the pipeline's selected calibrator if this is the monitor's first run."""
        if monitor.ledger.latest(1):
            self._keep_model_details(monitor)
        else:
            with monitor.ledger.atomically():
                notes = " ".join(self.adopt(monitor).notes)
            log.info(f"{notes} Put new batches in {self.paths.inbox}")
        return []

    def read_image(self, model: ModelRecord, path: Path) -> Pixels | None:
        """Return an image file's pixels in the shape that a network takes, or None for a table."""
        if path.suffix.lower() not in SUFFIXES:
            return None
        if not model.shape:
            raise InputError("The file is an image, but the monitor has no network to score it.")
        return np.asarray(as_pixels([path], model.shape)[0])

    def score_images(self, model: ModelRecord, store: RowStore, numbers: Indices) -> Floats:
        """Return the logits that a model's stored network gives for images in the ledger."""
        network = load_ensemble(self.paths.network(model.network), self._params.device)
        members = network.logits(training_rows.images(store, numbers, model.shape), len(numbers))
        return pooled(members.astype(np.float64), "logits")

    def request_retraining(self, monitor: Monitor, entry: Entry, state: MonitorState) -> str:
        """Request a retraining if there are enough labelled rows, and return a note about it."""
        if not (has_images := monitor.champion.shape) and not self.settings.retrain:
            return (
                "The monitor has only scores, so retrain the model yourself. Then name its score "
                "files in params.yaml, and run `dvc repro` and `calibayes adopt`. To retrain "
                "automatically, name the stage that trains the model in `monitor.retrain`."
            )
        if entry.request:
            return f"The retraining that check {entry.request.until} requested has not ended yet."
        request = Request(since=state.harm.since or 0, until=state.checks)
        store = training_rows.store_of(monitor, request)
        recent = store.labelled_since(request.since, images=bool(has_images))
        fair = training_rows.fair_batches(monitor, state, request)
        rows, what = int(np.isin(recent.arrived, fair).sum()), "images" if has_images else "rows"
        minimum = training_rows.MIN_ROWS if has_images else _MIN_SCORE_ROWS
        if rows < (needed := max(minimum, 2 * entry.requested_rows)):
            return (
                f"Retraining needs {needed:,} labelled {what} since the change, and has {rows:,}."
            )
        entry.request, entry.requested_rows = request, rows
        return f"The model will be retrained, with {rows:,} labelled {what} since the change."

    def publish(self, monitor: Monitor) -> None:
        """Send the monitor's new history to MLflow and Prefect. A failure is only a warning."""
        from calibayes.project.tracking.monitor import log_entries  # MLflow is slow to import.

        log_entries(monitor)
        if self._announce:
            try:
                for entry, _ in monitor.ledger.undelivered("prefect"):
                    self._announce(entry, self.paths.dataset)
            except TransientError as error:
                log.warning(f"Warning: {error} The next check tries again.")

    def latest_classifier(self) -> tuple[ModelRecord, Callable[[], Rows] | None]:
        """Return a description of the pipeline's classifier, and a reader of validation rows."""
        unknown, _ = super().latest_classifier()
        with suppress(InputError, OSError):
            record = unknown.model_copy(update=outputs.describe_classifier(self._outputs))
            return record, partial(read_split, self._outputs / "logits" / "validation.npz")
        return unknown, None

    def _keep_model_details(self, monitor: Monitor) -> None:
        """Give the monitor the served model's column layout and files, from pipeline outputs."""
        network, files = monitor.champion.network, self.paths.network(monitor.champion.network)
        lacks_files = self.settings.retrain and not files.exists()
        if monitor.reference_columns(network) and not lacks_files:
            return
        with suppress(InputError, OSError):  # A pipeline run may be writing its outputs.
            if outputs.describe_classifier(self._outputs)["network"] == network:
                outputs.store_columns(monitor, self._outputs, network)
                if lacks_files:
                    from calibayes.project.monitor import own_retraining  # This imports DVC.

                    own_retraining.keep_model_files(self._params, home(), files)


def check(params: Params, announce: Announce | None = None) -> Entry | None:
    """Run one check of the project's monitor. Return its history entry, or None if it is busy."""
    require_usable_urls(params.monitor, str(NOTIFY_FILE))
    try:
        return run_check(ProjectHost(params, announce), timeout=0)
    except Timeout:
        say("Another check is already running, so this check does nothing.")
        return None


def adopt(params: Params) -> Entry:
    """Make the project's monitor serve the calibrator that the pipeline selected."""
    outputs.require(home() / "outputs" / params.monitor_paths.dataset)
    with changing(host := ProjectHost(params)) as monitor:
        return host.adopt(monitor)
