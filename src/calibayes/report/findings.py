"""What the reports of `calibayes.evaluate` share."""

from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import Any

from calibayes.metrics.diagnosis import Status
from calibayes.storage.atomic import write_text


class Report(ABC):
    def __init__(self, status: Status, sentences: list[str]) -> None:
        self.status, self.verdict, self._sentences = status, " ".join(sentences), sentences

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `calibayes evaluate --json` prints."""

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write one page with the figures and the diagrams. It needs no network or script."""
        write_text(Path(path).expanduser(), self._page(is_whole=True))

    def __repr__(self) -> str:
        return "\n".join(self._sentences)

    def _repr_html_(self) -> str:
        return self._page(is_whole=False)

    @abstractmethod
    def _page(self, is_whole: bool) -> str: ...

    @abstractmethod
    def _print(self) -> None: ...


def print_report(report: Report) -> None:
    report._print()
