"""The content hash. Stored files and MLflow's tags contain its values, so it must not change."""

import hashlib
import json
from pathlib import Path

import numpy as np


def content_hash(value: object, digits: int = 16) -> str:
    """Return a shortened SHA-256 of a file, an array, or JSON data that contains such values."""
    if isinstance(value, Path | np.ndarray):
        return _hash_bytes(value)[:digits]
    text = json.dumps(value, sort_keys=True, default=_hash_bytes)
    return hashlib.sha256(text.encode()).hexdigest()[:digits]


def _hash_bytes(value: Path | np.ndarray) -> str:
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    with value.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
