"""The summary of the networks that the `train` stage wrote, and loading those networks."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from calibayes.execution.devices import resolve_device
from calibayes.storage.json_file import JsonFile

if TYPE_CHECKING:
    from calibayes.vision.network import Ensemble


class Member(BaseModel, defer_build=True):
    """The cache key, settings and training curves of one trained network."""

    key: str  # a hash of the settings, data and code that produced the network
    settings: dict[str, Any]
    history: dict[str, list[float]] = {}  # the epoch numbers, and one curve per measure


class NetworkSummary(JsonFile):
    """The list of a data set's trained networks. It is empty for a data set of score files."""

    file_name = "summary.json"

    members: list[Member] = Field(default_factory=list)
    draws: int = 0  # the number of dropout masks, or 0 without Monte Carlo dropout

    @property
    def size(self) -> int:
        """The number of ensemble members, which are networks or dropout masks."""
        return self.draws or len(self.members)

    def files(self, folder: Path) -> list[Path]:
        """Return the networks' weight files, such as mlp.safetensors and mlp-2.safetensors."""
        names = [each.settings["architecture"].rpartition(":")[2] for each in self.members]
        names[1:] = [f"{name}-{number}" for number, name in enumerate(names[1:], start=2)]
        return [folder / f"{name}.safetensors" for name in names]


def load_ensemble(folder: Path, device: str) -> "Ensemble":
    """Load the networks that the `train` stage wrote into `folder` onto a device."""
    from calibayes.vision.network import Ensemble  # imported here, because it loads torch

    summary = NetworkSummary.load(folder)
    return Ensemble(summary.files(folder), summary.draws, resolve_device(device))
