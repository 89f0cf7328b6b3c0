"""A monitor's memory as one safetensors file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from calibayes.migrations.calibrators import calibrator_tree
from calibayes.storage.model_file import Format, reporting_damage
from calibayes.storage.tree import STORED_TYPES, Tree, from_tree, to_tree, with_arrays, write_tree

MONITOR_FILE = Format("monitor", version=3)


def write(path: Path, memory: object) -> None:
    """Write the memory, with its models."""
    write_tree(MONITOR_FILE, path, {"memory": to_tree(memory)})


def read(path: Path, types: Mapping[str, Callable[..., Any]]) -> Any:
    """Read a memory, constructing only the given `types` and the parts of a model."""
    header, arrays = MONITOR_FILE.read(path)
    with reporting_damage(path):
        tree = _with_models(with_arrays(header["memory"], arrays))
        return from_tree(tree, {**STORED_TYPES, **types})


def _with_models(tree: Tree) -> Tree:
    """Convert the calibrators in the tree of a state of format version 1 or 2."""
    match tree:
        case {"calibrator": header, "fields": arrays}:
            return calibrator_tree(header, arrays)
        case {"fields": parts}:
            return tree | {"fields": {name: _with_models(each) for name, each in parts.items()}}
    return tree
