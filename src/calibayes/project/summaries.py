"""The small JSON files in which `download` and `train` say what they made."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from calibayes.files.atomic import write_text
from calibayes.project.workspace import STATE, home


class Summary(BaseModel):
    def save(self, folder: Path) -> None:
        write_text(folder / "summary.json", self.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / "summary.json").read_bytes())


class DataSummary(Summary):
    hash: str
    rows: dict[str, int]
    classes: int


class NetworkSummary(Summary):
    """Empty for a data set of score files."""

    key: str = ""  # a hash of the settings, data and code that made the network
    settings: dict[str, Any] = {}
    history: dict[str, list[float]] = {}  # epoch, and a column per measure

    @property
    def checkpoints(self) -> Path:
        return home() / STATE / "checkpoints" / self.key
