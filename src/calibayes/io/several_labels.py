"""The interface through which `fit`, `apply` and `evaluate` read a multi-label file."""

from collections.abc import Iterator

from calibayes.data.rows import Rows
from calibayes.io.reader import ScoredBatch, ScoreFile


class SeveralLabelsFile:
    """An open multi-label score file."""

    def __init__(self, file: ScoreFile, has_model: bool) -> None:
        if has_model:
            file.require_raw_scores()
        self._file = file

    def read(self) -> Rows:
        """Read all rows with their labels."""
        return self._file.read()

    def stream(self) -> Iterator[ScoredBatch]:
        """Return the rows in batches. No labels are needed."""
        return self._file.stream()[1]
