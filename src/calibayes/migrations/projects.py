"""What releases 0.1.0 and 0.2.0 left in a project, for `calibayes upgrade` to convert.

Those releases wrote no `.calibayes-release` file, so the facts that it would hold are listed here.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calibayes.storage.cache import CacheEntry
from calibayes.storage.hashing import content_hash

#: The hashes of the dvc.yaml files and scripts that `init` copied. Any other file was edited.
RELEASED_FILES = """
21c2c6ab 22a50667 2af12b5e 31418420 35b0a236 38a19e80 3925a442 4f47aef9 6b9510e2 6d68ab22
6da60831 8395fe37 8906b6ce 8b66cd67 ae071ff4 b99196e7 b9f2e05a c526f74e c76901ae d02d0cb3
d2b7580a dc18ae8c e22289f0 e2508735
"""

#: The hash of the training code in 0.2.0 and in 0.1.0.
RELEASED_TRAINING_CODE = ("7f9f5b8f66bb1cf6", "96a0a74a4aee28da")

#: Entries of the released dvc.yaml files that must be removed, as (stage, key, entry).
RETIRED_ENTRIES = (("evaluate", "metrics", "outputs/${key}/metrics"), ("track", "deps", "outputs"))


def key_in_release_0_1(settings: Mapping[str, Any], files: list[object], code: str) -> str:
    """Return the cache key under which calibayes 0.1.0 stored a trained network.

    `files` holds the training images, the validation images and any starting weights.
    """
    # The old release had no setting `deterministic`, and trained as `deterministic: false` does.
    known = {name: value for name, value in settings.items() if value or name != "deterministic"}
    return content_hash([known, [content_hash(list(filter(None, files))), code]])


def move_networks_into_cache(state: Path, cache: Path) -> None:
    """Move the networks and checkpoints of calibayes 0.1.0 from `state` to the cache folder."""
    for file in state.glob("checkpoints/*/last.safetensors"):
        (folder := cache / file.parent.name).mkdir(parents=True, exist_ok=True)
        file.replace(folder / "checkpoint.safetensors")
    for summary in state.glob("networks/*/summary.json"):
        entry = CacheEntry(cache / summary.parent.name)
        entry.folder.mkdir(parents=True, exist_ok=True)
        if (file := summary.with_name("network.safetensors")).exists():
            file.replace(entry.model)
        if entry.model.exists():
            entry.write(json.loads(summary.read_bytes()))
