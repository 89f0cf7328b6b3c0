"""`Host`: the parts of a monitor check that differ between `calibayes watch` and a project."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows
from calibayes.io.faults import Setting
from calibayes.monitor.folder import note_on_stray_files
from calibayes.monitor.records import Entry, ModelRecord
from calibayes.monitor.rows import RowStore
from calibayes.monitor.session import Monitor
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.monitor.step.state import MonitorState


@dataclass
class Host:
    """The environment in which a monitor runs. This base class serves `calibayes watch`.

    A project passes a subclass to the driver, which adds images, DVC, MLflow and Prefect.
    """

    settings: Monitoring
    paths: MonitorPaths
    interval: float | None = None  # The seconds between checks, if they run on a known schedule.
    name_setting: Callable[[Setting], str] = str  # This spells a setting in an error message.

    def before_check(self, monitor: Monitor) -> list[str]:
        """Prepare a locked monitor for a check, and return notes for that check's report."""
        return note_on_stray_files(monitor)

    def read_image(self, model: ModelRecord, path: Path) -> NDArray[np.uint8] | None:
        """Return an image file's pixels, or None if the file should be read as a table."""
        return None

    def score_images(self, model: ModelRecord, store: RowStore, numbers: Indices) -> Floats:
        """Return the logits of a model's network for stored images, or NaN without a network."""
        return np.full((len(numbers), 1), np.nan)

    def request_retraining(self, monitor: Monitor, entry: Entry, state: MonitorState) -> str:
        """Handle a monitor's request to retrain the classifier, and return a note to the user."""
        return (
            "Retrain the model yourself. Then fit a calibrator to the new model's scores, and give "
            "the calibrator to `calibayes watch` with --model, --reference and --adopt."
        )

    def publish(self, monitor: Monitor) -> None:
        """Send the monitor's new history to MLflow and Prefect. This base class does nothing."""

    def latest_classifier(self) -> tuple[ModelRecord, Callable[[], Rows] | None]:
        """Describe the classifier for a monitor's recovery, with a reader of reference rows."""
        return ModelRecord(number=1, about="recovered", network="recovered"), None
