"""Hugging Face's Parquet layout: files named after their split, class names in the metadata."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from calibayes._errors import InputError, suggest
from calibayes._progress import log
from calibayes.vision.data.collection import Collection, Found, split_named
from calibayes.vision.data.decoding import Encoded, Item

_LABELS = ("label", "fine_label", "labels", "class", "target", "category")


def read_parquet(files: Sequence[Path], label_column: str | None) -> Found:
    shards = defaultdict(list)
    for path in (path for path in files if path.suffix.lower() == ".parquet"):
        shards[split_named(path.stem) or split_named(path.parent.name)].append(path)
    if set(shards) == {None}:
        shards["train"] = shards.pop(None)
    if others := shards.pop(None, None):
        log.warning(f"Warning: left out {len(others)} file(s) of no split, such as {others[0]}")

    found = {}
    for split, paths in shards.items():
        if len({path.parent for path in paths}) > 1:
            raise InputError(
                f"Both {paths[0]} and {paths[-1]} hold a {split} split. Name one folder."
            )
        if collection := _collection(paths, label_column):
            found[str(split)] = collection
        else:
            log.warning(f"Warning: left out the {split} split, which has no labels.")
    return found


def _collection(paths: Sequence[Path], label_column: str | None) -> Collection | None:
    names: list[str | None] = []
    for path in paths:
        try:
            classes, labels = _labels(path, label_column)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a whole Parquet file ({error}).") from None
        names += labels
    if not any(names):
        return None
    if None in names:
        raise InputError(f"Row {names.index(None)} of {paths[0].parent} has no usable label.")
    collection = Collection.of_names(partial(_images, paths), list(map(str, names)))
    return collection.in_terms_of(classes, str(paths[-1])) if classes else collection


def _labels(path: Path, given: str | None) -> tuple[list[str], list[str | None]]:
    """The classes that the file lists, if any, and each row's."""
    with ParquetFile(path) as file:
        schema = file.schema_arrow
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        listed = [name for name in schema.names if "names" in features.get(name, {})]
        usual = [name for word in _LABELS for name in schema.names if name.lower() == word]
        column = given or next(iter(usual), listed[0] if len(listed) == 1 else "label")
        if column not in schema.names:
            raise InputError(
                f"{path} has no column {column!r}. Name that of the labels as `label_column`. "
                f"{suggest(column, schema.names)}"
            )
        values = file.read([column])[column].to_pylist()
    if column not in listed:
        return [], [None if each in (None, -1, "") else str(each) for each in values]
    classes = features[column]["names"]
    return classes, list(map(dict(enumerate(classes)).get, values))


def _images(paths: Sequence[Path]) -> Iterator[Item]:
    for path in paths:
        try:
            with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                batches = file.iter_batches(64, columns=[_image_column(file.schema_arrow, path)])
                cells = (cell for batch in batches for cell in batch[0].to_pylist())
                for row, cell in enumerate(cells):
                    parts = cell if isinstance(cell, dict) else {"bytes": cell}
                    if not parts["bytes"] and parts.get("path"):
                        yield path.parent / parts["path"]
                    else:
                        yield Encoded(f"{path}, row {row}", parts["bytes"] or b"")
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a whole Parquet file ({error}).") from None


def _image_column(schema: pa.Schema, path: Path) -> str:
    found = [
        str(field.name)
        for field in schema
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    found = [name for name in found if name in ("image", "img")] or found
    if len(found) != 1:
        raise InputError(f"{path} must have one column of images, or one that is called 'image'.")
    return found[0]
