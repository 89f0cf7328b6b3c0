"""Telling whether two pipeline runs differ in nothing but their seeds."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from calibayes.project.fingerprints import STAGES
from calibayes.project.workspace import FINGERPRINTS
from calibayes.storage.hashing import content_hash

_SEED = re.compile(r"(.*[.:_])?(seed|random_state)")


def seed_digests(params: Mapping[str, str], own: Mapping[str, str], raw: str) -> dict[str, str]:
    """Return a digest of a run's "seeds", and one of the rest of its "setup".

    `params` are all flattened params, `own` those of the user's stages, and `raw` is the hash of
    the data set's files. If the user's stages take a seed, it changes the files that they write, so
    the stages' commands and dependencies stand for those files.
    """
    seeds = {key: value for key, value in params.items() if _SEED.fullmatch(key)}
    others = {key: value for key, value in params.items() if key not in seeds}
    code = sorted([*FINGERPRINTS.glob("code/*"), *FINGERPRINTS.glob("recipe/*")])
    data = (_own_stages() if seeds.keys() & own.keys() else None) or raw
    return {"seeds": content_hash(seeds), "setup": content_hash([others, code, data])}


def _own_stages() -> dict[str, Any]:
    """Return the command and the dependencies' hashes of each of the user's stages in dvc.lock."""
    lock = YAML(typ="safe").load(file) if (file := Path("dvc.lock")).exists() else None
    return {
        name: [stage.get("cmd"), stage.get("deps")]
        for name, stage in (lock or {}).get("stages", {}).items()
        if name.partition("@")[0] not in {*STAGES, "check", "track"}
    }
