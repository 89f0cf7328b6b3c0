"""What dvc.yaml says of a user's own stages, without the second that DVC takes to load it."""

import re
import subprocess
from pathlib import Path
from typing import Any

from calibayes.project.fingerprints import STAGES
from calibayes.project.yaml_file import read_yaml


def has_own_stages() -> bool:
    """Whether the working directory has stages beside ours, in its dvc.yaml or in one below."""
    if _stages(Path("dvc.yaml")).keys() - STAGES - {"check", "track"}:
        return True
    below = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*/dvc.yaml"]
    return bool(subprocess.run(below, capture_output=True).stdout)


def keys_in_use(path: Path) -> set[str]:
    """The top-level keys of params.yaml that stages list as `params`, or use as in ${key}."""
    stages, keys = _stages(path), set()
    for stage in stages.values():
        for entry in stage.get("do", stage).get("params") or ():
            keys |= {entry} if isinstance(entry, str) else set(entry.get("params.yaml") or ())
    keys |= set(re.findall(r"\$\{\s*([^}\s]+)", str(stages)))
    return {re.split(r"[.\[]", key)[0] for key in keys}


def _stages(path: Path) -> dict[str, Any]:
    return dict((read_yaml(path) or {}).get("stages") or {}) if path.exists() else {}
