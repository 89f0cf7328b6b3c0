"""Finished work, kept under a hash of all that decided it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibayes.files.atomic import write_text


@dataclass(frozen=True)
class Shelf:
    folder: Path
    context: object  # what all entries share, such as hashes of the code

    def place(self, *about: object) -> Path:
        """An entry's file. Others that belong to it differ in the suffix, and are written first."""
        text = json.dumps([self.context, *about], sort_keys=True)
        return self.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.json"


def kept_at(place: Path) -> dict[str, Any] | None:
    try:
        entry: dict[str, Any] = json.loads(place.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return entry


def keep_at(place: Path, entry: dict[str, Any]) -> None:
    write_text(place, json.dumps(entry))
