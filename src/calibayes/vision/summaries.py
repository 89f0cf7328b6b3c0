"""The networks that `train` wrote: their summary, and loading them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, model_validator

from calibayes.execution.devices import resolve_device
from calibayes.storage.json_file import JsonFile

if TYPE_CHECKING:
    from calibayes.vision.ensemble import Ensemble


class Member(BaseModel):
    """One trained network."""

    key: str  # a hash of the settings, data and code that made it
    settings: dict[str, Any]
    history: dict[str, list[float]] = {}  # epoch, and a column per measure


class NetworkSummary(JsonFile):
    """Empty for a data set of score files."""

    file_name = "summary.json"

    members: list[Member] = Field(default_factory=list)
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
        names = [each.settings["architecture"].rpartition(":")[2] for each in self.members]
        names[1:] = [f"{name}-{number}" for number, name in enumerate(names[1:], start=2)]
        return [folder / f"{name}.safetensors" for name in names]


def load_ensemble(folder: Path, device: str) -> "Ensemble":
    from calibayes.vision.ensemble import Ensemble  # score files need no torch

    summary = NetworkSummary.load(folder)
    return Ensemble(summary.files(folder), summary.draws, resolve_device(device))
