"""The one cache: finished networks, fits and scores, each under a hash of all that decided it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash


@dataclass(frozen=True)
class CacheEntry:
    """A folder for one result, and for the model that may belong to it."""

    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.safetensors"

    def write(self, result: dict[str, Any]) -> None:
        """Finish the entry. Any model must be written first."""
        write_text(self.folder / "result.json", json.dumps([self.model.exists(), result]))

    def read(self) -> Any:
        """The result, or None if the entry is unfinished or damaged."""
        try:
            has_model, result = json.loads((self.folder / "result.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return None if has_model and not self.model.exists() else result


@dataclass(frozen=True)
class Cache:
    folder: Path
    context: object  # what decides every entry, such as a hash of the code
    is_forced: bool = False  # all work is done again, and replaces what is here

    def entry(self, *about: object) -> CacheEntry:
        return CacheEntry(self.folder / content_hash([self.context, *about], digits=32))

    def needs_work(self, entry: CacheEntry) -> bool:
        return self.is_forced or entry.read() is None
