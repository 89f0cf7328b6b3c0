"""Reading image data sets in Hugging Face's Parquet layout.

The files are named after their split, and their metadata may list the class names.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from calibayes.errors import InputError, explaining, suggest
from calibayes.execution.progress import log
from calibayes.vision.data.collection import Collection, ImageSplits, split_named
from calibayes.vision.data.decoding import Encoded, Item

_LABELS = ("label", "fine_label", "labels", "class", "target", "category")


def read_parquet(files: Sequence[Path], label_column: str | None) -> ImageSplits:
    """Read an image data set's splits from Parquet files, or return nothing if none has images."""
    shards = defaultdict(list)
    for path in filter(_has_images, files):
        shards[split_named(path.stem) or split_named(path.parent.name)].append(path)
    if set(shards) == {None}:
        shards["train"] = shards.pop(None)
    if others := shards.pop(None, None):
        log.warning(f"Warning: ignored {len(others)} file(s) not named as splits, e.g. {others[0]}")

    found = {}
    for split, paths in shards.items():
        if len({(path.parent, re.split(r"[\W_]*\d", path.stem)[0]) for path in paths}) > 1:
            raise InputError(f"Both {paths[0]} and {paths[-1]} hold a {split} split. Keep one.")
        if collection := _collection(paths, label_column):
            found[str(split)] = collection
        else:
            log.warning(f"Warning: ignored the {split} split, which has no labels.")
    return found


def _collection(paths: Sequence[Path], label_column: str | None) -> Collection | None:
    names: list[str | None] = []
    for path in paths:
        classes, labels = _labels(path, label_column)
        names += labels
    if set(names) <= {None, "-1"}:
        return None
    if None in names:
        raise InputError(f"Row {names.index(None)} of {paths[0].parent} has no usable label.")
    collection = Collection.of_names(partial(_images, paths), list(map(str, names)))
    return collection.in_terms_of(classes, str(paths[-1])) if classes else collection


def _labels(path: Path, given: str | None) -> tuple[list[str], list[str | None]]:
    """Return the class names in a Parquet file's metadata, if any, and each row's class name."""
    with _open_parquet(path) as file:
        schema = file.schema_arrow
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        listed = [name for name in schema.names if "names" in features.get(name, {})]
        usual = [name for word in _LABELS for name in schema.names if name.lower() == word]
        column = given or next(iter(usual), listed[0] if len(listed) == 1 else "label")
        if column not in schema.names:
            raise InputError(
                f"{path} has no column {column!r}. Set `label_column` to the column of labels. "
                f"{suggest(column, schema.names)}"
            )
        values = file.read([column])[column].to_pylist()
    if pa.types.is_nested(kind := schema.field(column).type):
        raise InputError(f"{path}: an image needs one label, but {column!r} holds {kind}.")
    classes = features[column]["names"] if column in listed else []
    if not classes or not pa.types.is_integer(kind):
        return classes, [None if each in (None, "") else str(each) for each in values]
    return classes, list(map(dict(enumerate(classes)).get, values))


def _images(paths: Sequence[Path]) -> Iterator[Item]:
    for path in paths:
        with _open_parquet(path) as file:
            if len(columns := _image_columns(file.schema_arrow)) > 1:
                raise InputError(f"{path} has several columns of images. Call one of them 'image'.")
            batches = file.iter_batches(64, columns=columns)
            for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
                parts = cell if isinstance(cell, dict) else {"bytes": cell}
                if not parts["bytes"] and parts.get("path"):
                    yield path.parent / parts["path"]
                else:
                    yield Encoded(f"{path}, row {row}", parts["bytes"] or b"")


def _has_images(path: Path) -> bool:
    if path.suffix.lower() != ".parquet":
        return False
    with _open_parquet(path) as file:
        return bool(_image_columns(file.schema_arrow))


def _image_columns(schema: pa.Schema) -> list[str]:
    found = [
        str(field.name)
        for field in schema
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    return [name for name in found if name in ("image", "img")] or found


@contextmanager
def _open_parquet(path: Path) -> Iterator[ParquetFile]:
    damage = explaining(f"{path} is not a complete Parquet file", pa.ArrowException, OSError)
    with damage, ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        yield file
