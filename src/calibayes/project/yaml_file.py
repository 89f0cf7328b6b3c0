"""Reading params.yaml and dvc.yaml safely, and without DVC, which takes a second to import."""

import re
import subprocess
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from calibayes.errors import InputError, shorten
from calibayes.project.fingerprints import STAGES
from calibayes.redaction import remember_secrets

_MAX_BYTES = 500_000  # The largest preset has 4,000 bytes.
_MAX_VALUES, _MAX_DEPTH, _MAX_VALUE_LENGTH = 10_000, 50, 3000
_TOO_DEEP = f"it is nested deeper than the limit of {_MAX_DEPTH} levels"

# For an invalid date, tag, key or version, the parser raises Python's built-in errors.
_NOT_YAML = YAMLError, ValueError, TypeError, LookupError, AssertionError, OverflowError


def read_yaml(path: Path) -> Any:
    """Return the content of a YAML file, or raise InputError if it is invalid or too large."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {_MAX_BYTES:,} bytes.")
    try:
        text = path.read_bytes().decode()
        # DVC uses this parser too, so both read 1e-3 as a number, as YAML 1.2 specifies.
        if not (excess := _exceeded_limit(YAML(typ="safe", pure=True).compose(text))):
            remember_secrets(settings := YAML(typ="safe", pure=True).load(text))
            return settings
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which DVC requires. Save it as UTF-8.") from None
    except RecursionError:
        excess = _TOO_DEEP
    except _NOT_YAML as error:
        lines = _describe(error)
        if "\xa0" in text:  # Text that is copied from a web page often has this character.
            line = text.count("\n", 0, text.index("\xa0")) + 1
            lines += f"\nLine {line} has a no-break space. Replace it with an ordinary space."
        raise InputError(f"{path} is not valid YAML: {lines}") from None
    raise InputError(f"{path} cannot be used: {excess}.")


def has_own_stages() -> bool:
    """Return whether the user has added stages, to dvc.yaml or to a dvc.yaml in a subfolder."""
    if _stages(Path("dvc.yaml")).keys() - STAGES - {"check", "track"}:
        return True
    below = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*/dvc.yaml"]
    return bool(subprocess.run(below, capture_output=True).stdout)


def keys_in_use(path: Path) -> set[str]:
    """Return the top-level keys of params.yaml that a dvc.yaml lists as `params` or as ${key}."""
    stages, keys = _stages(path), set()
    for stage in stages.values():
        for entry in stage.get("do", stage).get("params") or ():
            keys |= {entry} if isinstance(entry, str) else set(entry.get("params.yaml") or ())
    keys |= set(re.findall(r"\$\{\s*([^}\s]+)", str(stages)))
    return {re.split(r"[.\[]", key)[0] for key in keys}


def _stages(path: Path) -> dict[str, Any]:
    return dict((read_yaml(path) or {}).get("stages") or {}) if path.exists() else {}


def _describe(error: Exception) -> str:
    """Describe a YAML error and its position without quoting the file, which may hold a secret."""
    if not isinstance(error, MarkedYAMLError):
        return shorten(str(error).partition("\n")[0])
    parts = (error.context, error.context_mark), (error.problem, error.problem_mark)
    return "; ".join(
        shorten(str(text).partition(" with value ")[0])
        + (f" (line {mark.line + 1}, column {mark.column + 1})" if mark else "")
        for text, mark in parts
        if text
    )


def _exceeded_limit(root: Any) -> str | None:
    """Describe the first limit that a YAML document exceeds once its aliases are expanded."""
    # A limit on the file's size is not enough, since 1 kB of nested aliases expands to gigabytes.
    nodes, characters = [(root, 1)] if root else [], 0
    for node, depth in nodes:  # The list grows while it is walked.
        if not isinstance(node.value, str):
            children = chain(*node.value) if node.id == "mapping" else node.value
            nodes += [(child, depth + 1) for child in children]
            if depth > _MAX_DEPTH:
                return _TOO_DEEP
        elif len(node.value) > _MAX_VALUE_LENGTH:
            return f"a value is longer than the limit of {_MAX_VALUE_LENGTH:,} characters"
        else:
            characters += len(node.value)
        if len(nodes) > _MAX_VALUES or characters > _MAX_BYTES:
            return (
                f"with its aliases expanded, it exceeds the limit of {_MAX_VALUES:,} values or "
                f"{_MAX_BYTES:,} characters"
            )
    return None
