"""NumPy's and torch's files. A matrix becomes one column of lists. Nothing is unpickled."""

import math
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.containers import to_numpy
from calibayes.errors import InputError, explaining
from calibayes.extras import require_torch
from calibayes.io import names
from calibayes.io.faults import ENCODING, Message, ReadFault
from calibayes.io.limits import Most
from calibayes.io.tables.table import Limit, Table, values_at_once

_HOW_TO_WRITE = "Write it with numpy.savez(path, logits=..., labels=...), or probs= for logits=."
_NO_PICKLES = (
    "Pickled objects are never loaded: save names as text, with numpy.asarray(names, dtype=str)."
)
_CLASSES = ("classes", "class_names")
_NEEDED = {*names.LABELS, *names.SCORES, "y"}


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_by_column: bool = False


class _Member:
    """A large matrix in an .npz, which is unpacked a run of rows at a time."""

    def __init__(self, path: Path, name: str, header: _Header) -> None:
        self._path, self._name = path, name
        self.shape, self.dtype, self.ndim = header.shape, header.dtype, 2

    def __len__(self) -> int:
        return self.shape[0]

    def parts(self, size: int) -> Iterator[NDArray[Any]]:
        with _reporting_damage(), zipfile.ZipFile(self._path) as archive:
            file, (rows, width) = archive.open(f"{self._name}.npy"), self.shape
            _read_header(file)
            for count in (min(size, rows - start) for start in range(0, rows, size)):
                content = file.read(count * width * self.dtype.itemsize)
                yield np.frombuffer(content, self.dtype).reshape(count, width)


def open_npy(path: Path, limit: Limit, encoding: str | None) -> Table:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise InputError(f"This is no whole .npy file of numbers or text. {_NO_PICKLES}") from None
    if not isinstance(array, np.ndarray):
        return open_npz(path, limit, encoding)
    _check_shape("The array", array)
    _check_sizes({"scores": _Header(array.shape, array.dtype)})

    def batches() -> Iterator[pa.RecordBatch]:
        # It is mapped anew each time, since pages stay resident while a map is open.
        for start in range(0, len(array), size := _rows_at_once([array])):
            part = np.load(path, mmap_mode="r")[start : start + size].copy()
            yield pa.record_batch({"scores": _column(_decoded(part, encoding))})

    return Table(batches, len(array), of_arrays=True)


def open_npz(path: Path, limit: Limit, encoding: str | None) -> Table:
    if not zipfile.is_zipfile(path):
        raise InputError(f"This is not an .npz file, or it is cut short. {_HOW_TO_WRITE}")
    with _reporting_damage(), np.load(path, allow_pickle=False) as archive:
        Most.COLUMNS.check(len(archive))
        members = set(archive.zip.namelist())
        headers = {n: _header(archive.zip, n) for n in archive if f"{n}.npy" in members}
        wanted = _arrays_to_read({name: each.shape for name, each in headers.items()})
        pickled = [name for name in wanted if headers[name].dtype.hasobject]
        if needed := [name for name in pickled if _is_needed(name)]:
            raise InputError(f"The array {needed[0]!r} cannot be read. {_NO_PICKLES}")
        limit.check(sum(np.prod(headers[name].shape, dtype=float) for name in wanted))
        _check_sizes({name: headers[name] for name in wanted})
        arrays = {
            name: _Member(path, name, headers[name]) if _is_large(headers[name]) else archive[name]
            for name in wanted
            if name not in pickled
        }
        about, width = headers.get("names"), headers[wanted[0]].shape[1:]
        is_named = about and about.shape == width and about.dtype.kind in "SU"
        if is_named:
            _check_sizes({"names": headers["names"]})
        list_names = _decoded(archive["names"], encoding) if is_named else None
    notes: list[Message] = [(f"Left out the array {name!r}. {_NO_PICKLES}",) for name in pickled]
    table = _table(arrays, notes, encoding)
    table.list_names = list_names
    return table


def open_tensors(path: Path, limit: Limit, encoding: str | None) -> Table:
    limit.check(path.stat().st_size / 8)
    require_torch("Reading a torch file")
    import torch

    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError, OSError):
        raise InputError(
            "It is damaged, or holds more than tensors and lists. Pickled objects are never "
            "loaded. Write it with torch.save({'logits': ..., 'labels': ...}, path)."
        ) from None
    if isinstance(content, tuple | list) and len(content) == 2:
        content = {"scores": content[0], "labels": content[1]}
    named = content if isinstance(content, Mapping) else {"scores": content}
    arrays = {}
    for name, value in named.items():
        try:
            arrays[str(name)] = to_numpy(value)
        except (TypeError, ValueError, RuntimeError):
            if _is_needed(str(name)):
                raise InputError(
                    f"{name!r} must be one tensor. Join batches with torch.cat."
                ) from None
            arrays[str(name)] = np.array(None)
    wanted = _arrays_to_read({name: array.shape for name, array in arrays.items()})
    arrays = {name: arrays[name] for name in wanted}
    limit.check(sum(array.size for array in arrays.values()))
    _check_sizes({name: _Header(array.shape, array.dtype) for name, array in arrays.items()})
    return _table(arrays, [], encoding)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"The file is damaged ({error}).") from None


def _header(archive: zipfile.ZipFile, name: str) -> _Header:
    """Without unpacking the array."""
    with archive.open(f"{name}.npy") as file:
        return _read_header(file)


def _read_header(file: IO[bytes]) -> _Header:
    npy = np.lib.format
    is_old = npy.read_magic(file) == (1, 0)
    read = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
    shape, by_column, dtype = read(file)
    return _Header(shape, dtype, by_column)


def _is_large(header: _Header) -> bool:
    is_matrix = len(header.shape) == 2 and header.dtype.kind == "f" and not header.is_by_column
    return is_matrix and math.prod(header.shape) > values_at_once()


def _check_sizes(headers: Mapping[str, _Header]) -> None:
    text = [(shape, dtype) for shape, dtype, _ in headers.values() if dtype.kind not in "biuf"]
    size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in text)
    Most.ARRAY_TEXT.check(size, " NumPy pads each text to the longest, and Parquet does not.")
    for name, (shape, *_) in headers.items():
        Most.CLASSES.check(math.prod(shape if name in _CLASSES else shape[1:2]))


def _is_needed(name: str) -> bool:
    return name in _CLASSES or names.key(name) in _NEEDED


def _arrays_to_read(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """The scores, labels and classes, and whatever else has one value for each row."""
    scores = [name for name in shapes if names.key(name) in names.SCORES and shapes[name]]
    others = [name for name in shapes if not _is_needed(name)]
    scores = scores or [name for name in others if len(shapes[name]) == 2][:2]
    scores = scores or [name for name in others if names.key(name) in names.PREDICTED]
    if not scores or "arr_0" in shapes:
        raise InputError(
            "It needs the array 'labels', and one of 'logits' and 'probs'. "
            f"It has: {', '.join(list(shapes)[:10]) or 'none of these'}. {_HOW_TO_WRITE}"
        )
    rows = shapes[scores[0]][:1]
    needed = [name for name in shapes if shapes[name] and _is_needed(name)]
    return list(dict.fromkeys([*scores, *needed, *(n for n in shapes if shapes[n] == rows)]))


def _table(arrays: dict[str, Any], notes: list[Message], encoding: str | None) -> Table:
    """The first array holds scores."""
    given = [arrays.pop(name) for name in _CLASSES if name in arrays]
    (first, scores), *_ = arrays.items()
    for name, array in list(arrays.items()):
        if not _is_needed(name) and name != first and array.dtype.kind not in "biufSU":
            del arrays[name]
            continue
        _check_shape(f"The array {name!r}", array)
        if len(array) != len(scores):
            raise InputError(f"There are {len(scores)} rows of {first} but {len(array)} {name}.")

    def batches() -> Iterator[pa.RecordBatch]:
        size = _rows_at_once(list(arrays.values()))
        for parts in zip(*(_parts(array, size) for array in arrays.values()), strict=True):
            columns = [_column(_decoded(part, encoding)) for part in parts]
            yield pa.record_batch(columns, names=list(arrays))

    classes = _decoded(given[0], encoding) if given else None
    return Table(batches, len(scores), of_arrays=True, classes=classes, notes=notes)


def _check_shape(what: str, array: NDArray[Any]) -> None:
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(
            f"{what} must have the shape (rows, classes) or (rows,), not {array.shape}."
        )
    if array.dtype.kind not in "biufSU":
        raise InputError(f"{what} must hold plain numbers or text, not {array.dtype}.")


def _rows_at_once(arrays: list[Any]) -> int:
    """Text counts as one value for every eight bytes."""
    per_row = sum(math.prod(each.shape[1:]) * max(1, each.dtype.itemsize // 8) for each in arrays)
    return int(values_at_once(len(arrays)) // max(1, per_row) + 1)


def _parts(array: "NDArray[Any] | _Member", size: int) -> Iterator[NDArray[Any]]:
    if isinstance(array, _Member):
        return array.parts(size)
    return (array[start : start + size] for start in range(0, len(array), size))


def _decoded(array: NDArray[Any], encoding: str | None) -> NDArray[Any]:
    if array.dtype.kind != "S":
        return array
    try:
        return np.char.decode(array, encoding or "utf-8")
    except UnicodeDecodeError as error:
        cause = f"The bytes {error.object[:40]!r} cannot be decoded as {error.encoding}."
        raise ReadFault(f"{cause} See ", ENCODING, ".") from None


def _column(array: NDArray[Any]) -> pa.Array:
    if array.dtype.kind == "f" and array.itemsize not in (4, 8):
        array = array.astype(np.float64)
    values = np.ravel(array).astype(array.dtype.newbyteorder("="), copy=False)
    with explaining("An array's text is damaged", UnicodeError, pa.ArrowInvalid):
        flat = pa.array(values)
    if array.size == len(array):
        return flat
    return pa.FixedSizeListArray.from_arrays(flat, array.shape[1])
