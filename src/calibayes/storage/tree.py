"""Converting nested dataclasses to plain lists, dicts and arrays (a tree), and storing them.

A tree consists of lists, scalars, NumPy arrays and two kinds of dict. `{"type": name, "fields":
{...}}` stands for a dataclass or a pydantic model, and `{"json": value}` stands for a dict.
Migrations work on trees, so they need none of the classes of an earlier release.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from pydantic import BaseModel

from calibayes.errors import InputError, quote
from calibayes.storage.model_file import Arrays, Format, json_names

Tree: TypeAlias = Any

#: The only classes that loading a stored object may construct, keyed by their names in files.
STORED_TYPES: dict[str, Callable[..., Any]] = {}


class Stored:
    """A dataclass that can be saved. Renaming it or a field needs a migration for older files."""

    def __init_subclass__(cls) -> None:
        if STORED_TYPES.get(cls.__name__, cls).__module__ != cls.__module__:
            raise TypeError(f"Another module already defines a stored class named {cls.__name__}.")
        STORED_TYPES[cls.__name__] = cls


def node(type_name: str, /, **values: Tree) -> Tree:
    """Return the serialised form of one object, from its class name and its serialised fields."""
    return {"type": type_name, "fields": values}


def to_tree(value: Any) -> Tree:
    """Serialise an object to nested lists, dicts and arrays, without copying its arrays."""
    if isinstance(value, BaseModel) or is_dataclass(value):
        names = vars(value) if isinstance(value, BaseModel) else [x.name for x in fields(value)]
        return node(type(value).__name__, **{x: to_tree(getattr(value, x)) for x in names})
    if isinstance(value, list | tuple):
        return list(map(to_tree, value))
    if isinstance(value, dict):
        return {"json": value}
    return value.item() if isinstance(value, np.generic) else value


def from_tree(tree: Tree, types: Mapping[str, Callable[..., Any]] = STORED_TYPES) -> Any:
    """Rebuild an object from its serialised form, constructing only the given `types`."""
    if not isinstance(tree, dict):
        return [from_tree(each, types) for each in tree] if isinstance(tree, list) else tree
    if "json" in tree:
        return tree["json"]
    if tree["type"] not in types:
        raise InputError(f"the file holds an object of the unknown class {quote(tree['type'])}.")
    return types[tree["type"]](**{k: from_tree(v, types) for k, v in tree["fields"].items()})


def write_tree(file_format: Format, path: Path, trees: Mapping[str, Tree]) -> None:
    """Write serialised objects to a file, storing floats as arrays, which the checksum covers."""
    arrays = {}

    def extract(tree: Tree, place: str) -> object:
        if isinstance(tree, np.ndarray) and tree.dtype.kind not in "biuf":
            return {"names": json_names(tree)}
        if isinstance(tree, np.ndarray | float):
            arrays[place] = np.asarray(tree)
            return {"number" if isinstance(tree, float) else "array": place}
        if isinstance(tree, list):
            return [extract(each, f"{place}.{index}") for index, each in enumerate(tree)]
        if isinstance(tree, dict) and "fields" in tree:
            parts = {name: extract(x, f"{place}.{name}") for name, x in tree["fields"].items()}
            return tree | {"fields": parts}
        return tree

    file_format.write(path, {name: extract(tree, name) for name, tree in trees.items()}, arrays)


def with_arrays(stored: Any, arrays: Arrays) -> Tree:
    """Return a serialised object from a file's header, with array references replaced by arrays."""
    match stored:
        case list():
            return [with_arrays(each, arrays) for each in stored]
        case {"array": name}:
            return arrays[name]
        case {"number": name}:
            return float(arrays[name])
        case {"names": names}:
            return np.array(names)
        case {"fields": parts}:
            return stored | {"fields": {k: with_arrays(v, arrays) for k, v in parts.items()}}
    return stored
