"""The calibrator that the pipeline selected for a data set."""

from pathlib import Path

import numpy as np

from calibayes.calibrators import TemperatureScaling, load
from calibayes.calibrators.base import Calibrator, Layout
from calibayes.files.splits import read_split
from calibayes.study.records import Results


def selected_calibrator(outputs: Path) -> Calibrator:
    """If none beat the uncalibrated scores, one that leaves them as they are."""
    if candidate := Results.load(outputs / "calibrators").selected.candidate:
        return load(outputs / "calibrators" / candidate.file_name)
    data = read_split(outputs / "logits" / "validation.npz")
    unchanged = TemperatureScaling(scores=data.kind, classes=data.classes.tolist())
    unchanged._adopt({"temperature": np.array(1.0)}, Layout(data.classes, len(data.classes), None))
    return unchanged._remembering(data)
