"""The pipeline's cache of networks, fits and scores, each keyed by a hash of all its inputs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash


@dataclass(frozen=True)
class CacheEntry:
    """The cache folder that holds one result and, optionally, the model that produced it."""

    folder: Path

    @property
    def model(self) -> Path:
        """The path of the model file in this cache entry."""
        return self.folder / "model.safetensors"

    def write(self, result: dict[str, Any]) -> None:
        """Store the result, which marks the cache entry as complete. Save any model first."""
        write_text(self.folder / "result.json", json.dumps([self.model.exists(), result]))

    def read(self) -> Any:
        """Return the cached result, or None if the entry is incomplete or damaged."""
        try:
            has_model, result = json.loads((self.folder / "result.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return None if has_model and not self.model.exists() else result


@dataclass(frozen=True)
class Cache:
    """A folder of cached results, in which each entry is named by a hash of its inputs."""

    folder: Path
    context: object  # An input that all entries depend on, such as a hash of the code.
    is_forced: bool = False  # If true, every result is computed again and overwritten.

    def entry(self, *about: object) -> CacheEntry:
        """Return the cache entry for the result that the given inputs determine."""
        return CacheEntry(self.folder / content_hash([self.context, *about], digits=32))

    def needs_work(self, entry: CacheEntry) -> bool:
        """Return whether the result of a cache entry still has to be computed."""
        return self.is_forced or entry.read() is None
