"""Telling whether two pipeline runs differ in nothing but their seeds."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from calibayes.project.fingerprints import STAGES
from calibayes.project.workspace import FINGERPRINTS
from calibayes.storage.hashing import content_hash

_SEED = re.compile(r"(?<![A-Za-z])(seed|random_state)(?![\w.])")


def seed_digests(params: Mapping[str, str], raw: str, files: Sequence[Path]) -> dict[str, str]:
    """Return a digest of a run's "seeds", and one of the rest of its "setup".

    `params` are the flattened params, `raw` is the hash of a data set's files, and `files` are the
    paths of its scores. Scores that the user's stages write from a seed change with that seed, so
    the definitions and the inputs of those stages stand for the scores.
    """
    seeds = {key: value for key, value in params.items() if _SEED.search(key)}
    others = {key: value for key, value in params.items() if key not in seeds}
    code = sorted([*FINGERPRINTS.glob("code/*"), *FINGERPRINTS.glob("recipe/*")])
    setup = content_hash([others, code, _seeded_stages(files) or raw])
    return {"seeds": content_hash(seeds), "setup": setup}


def _seeded_stages(files: Sequence[Path]) -> list[Any]:
    """Describe the user's stages without the effects of a seed, if a seed leads to the files."""
    defined, locked = _own_stages("dvc.yaml"), _own_stages("dvc.lock")
    seeded: list[Path] = []
    for _ in locked:  # Each pass follows the seed through at least one more stage.
        for name, stage in locked.items():
            takes_seed = _SEED.search(
                str([defined.get(name.partition("@")[0]), stage.get("params")])
            )
            if takes_seed or any(_is_among(x["path"], seeded) for x in stage.get("deps", ())):
                seeded = list(
                    {*seeded, *(Path(x["path"]).resolve() for x in stage.get("outs", ()))}
                )
    if not files or not all(_is_among(each, seeded) for each in files):
        return []
    inputs = [each for stage in locked.values() for each in stage.get("deps", ())]
    return [str(defined), sorted(str(x) for x in inputs if not _is_among(x["path"], seeded))]


def _own_stages(file: str) -> dict[str, Any]:
    content = YAML(typ="safe").load(Path(file)) if Path(file).exists() else None
    stages, ours = (content or {}).get("stages", {}), {*STAGES, "check", "track"}
    return {name: each for name, each in stages.items() if name.partition("@")[0] not in ours}


def _is_among(path: str | Path, outputs: Sequence[Path]) -> bool:
    return any(map(Path(path).resolve().is_relative_to, outputs))
