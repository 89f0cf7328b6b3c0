"""The small JSON files in which `download` and `train` say what they made."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, model_validator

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


class Member(Summary):
    """One trained network."""

    key: str  # a hash of the settings, data and code that made it
    settings: dict[str, Any]
    history: dict[str, list[float]] = {}  # epoch, and a column per measure

    @property
    def checkpoints(self) -> Path:
        return home() / STATE / "checkpoints" / self.key


class NetworkSummary(Summary):
    """Empty for a data set of score files."""

    members: list[Member] = []
    draws: int = 0  # of the dropout's masks

    @model_validator(mode="before")
    @classmethod
    def _of_one_network(cls, given: Any) -> Any:
        """A frozen `train` stage may hold the summary of a release without ensembles."""
        return {"members": [given]} if given.get("key") else given

    @property
    def size(self) -> int:
        return self.draws or len(self.members)

    def files(self, folder: Path) -> list[Path]:
        """mlp.safetensors, mlp-2.safetensors, ..."""
        return [
            folder / f"{each.settings['architecture']}{f'-{number}' * (number > 1)}.safetensors"
            for number, each in enumerate(self.members, start=1)
        ]
