"""Reading .npy, .npz and torch files as tables, without unpickling anything.

Each array becomes one column. The column of a matrix holds one list per row. Scores with more axes,
such as those of tokens or pixels, hold a list of lists.
"""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.forecasts import Forecasting
from calibayes.data.misalignment import MOVE_CLASSES
from calibayes.errors import InputError, explaining
from calibayes.io import answer_names, forecast_names, names
from calibayes.io.faults import ENCODING, ReadFault
from calibayes.io.limits import Maximum
from calibayes.io.tables.table import Limit, Table, values_at_once
from calibayes.io.tables.torch_files import load_arrays

_HOW_TO_WRITE = (
    "Write the file with numpy.savez(path, logits=..., labels=...), or use probs= for "
    "probabilities."
)
_NO_PICKLES = (
    "Pickled objects are never loaded: save names as text, with numpy.asarray(names, dtype=str)."
)
_CLASSES = ("classes", "class_names")
_QUANTILES = ("quantiles", "levels")
_NEEDED = {*names.LABELS, *names.SCORES, "y"}
_PLAIN_KINDS = "biufSU"  # These are NumPy's codes for booleans, numbers and text.


class _Array(NamedTuple):
    """An array whose shape and type can be checked before its values are loaded."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]
    #: For an array that is too large to load, this yields batches of the given number of rows.
    stream: Callable[[int], Iterator[NDArray[Any]]] | None = None


def open_npy(path: Path, limit: Limit, encoding: str | None) -> Table:
    """Open an .npy file as a table with the single column "scores"."""
    load = partial(np.load, path, mmap_mode="r", allow_pickle=False)
    try:
        array = load()
    except (ValueError, EOFError):
        cause = "This is not a complete .npy file of numbers or text."
        raise InputError(f"{cause} {_NO_PICKLES}") from None
    if not isinstance(array, np.ndarray):
        return open_npz(path, limit, encoding)

    def stream(size: int) -> Iterator[NDArray[Any]]:
        # The file is mapped again for each batch, since an open map keeps its pages in memory.
        return (load()[start : start + size].copy() for start in range(0, len(array), size))

    return _table({"scores": _Array(array.shape, array.dtype, load, stream)}, encoding)


def open_npz(path: Path, limit: Limit, encoding: str | None) -> Table:
    """Open an .npz file as a table of its scores, labels and other arrays with a value per row."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"This is not an .npz file, or it is truncated. {_HOW_TO_WRITE}")
    with _reporting_damage(), np.load(path, allow_pickle=False) as archive:
        Maximum.COLUMNS.check(len(archive))
        arrays = {}
        for name in (x.removesuffix(".npy") for x in archive.zip.namelist() if x.endswith(".npy")):
            with archive.zip.open(f"{name}.npy") as file:
                shape, is_by_column, dtype = _read_header(file)
            is_matrix = len(shape) >= 2 and dtype.kind == "f" and not is_by_column
            is_large = is_matrix and math.prod(shape) > values_at_once()
            stream = partial(_stream_member, path, name) if is_large else None
            arrays[name] = _Array(shape, dtype, partial(archive.get, name), stream)
        return _table_of_named(arrays, limit, encoding)


def open_tensors(path: Path, limit: Limit, encoding: str | None) -> Table:
    """Open a torch file that holds one tensor, a pair of scores and labels, or a dict."""
    limit.check(path.stat().st_size / 8)
    arrays = {}
    for name, array in load_arrays(path).items():
        if array is not None:
            arrays[name] = _Array(array.shape, array.dtype, array.view)
        elif _is_needed(name) or names.key(name) in names.PREDICTED:
            raise InputError(
                f"{name!r} must be one array of numbers or text. Join any batches with torch.cat. "
                "If the model has several outputs, save only its logits."
            )
    return _table_of_named(arrays, limit, encoding)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"The file is damaged ({error}).") from None


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read the header of an .npy stream: the shape, whether it is column-major, and the type."""
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def _stream_member(path: Path, name: str, size: int) -> Iterator[NDArray[Any]]:
    """Yield a matrix of an .npz file in batches of `size` rows, decompressing each in turn."""
    with _reporting_damage(), zipfile.ZipFile(path) as archive:
        (rows, *shape), _, dtype = _read_header(file := archive.open(f"{name}.npy"))
        for count in (min(size, rows - start) for start in range(0, rows, size)):
            content = file.read(count * math.prod(shape) * dtype.itemsize)
            yield np.frombuffer(content, dtype).reshape(count, *shape)


def _is_needed(name: str) -> bool:
    return name in _CLASSES or names.key(name) in _NEEDED


def _is_plain(name: str, dtype: np.dtype[Any]) -> bool:
    """Return whether an array holds numbers or text, or holds dates beside the scores."""
    return dtype.kind in _PLAIN_KINDS or (dtype.kind == "M" and not _is_needed(name))


def _table_of_named(arrays: dict[str, _Array], limit: Limit, encoding: str | None) -> Table:
    """Return a table of the scores, the labels and each other array that has a value per row."""
    quantiles = _quantile_columns(arrays, limit)
    arrays = quantiles | {k: v for k, v in arrays.items() if not (quantiles and k in _QUANTILES)}
    shapes = {name: array.shape for name, array in arrays.items()}
    scores = [name for name in shapes if names.key(name) in names.SCORES and shapes[name]]
    scores = scores or list(quantiles)
    others = [name for name in shapes if not _is_needed(name)]
    predicted = [name for name in others if names.key(name) in names.PREDICTED]
    scores = scores or [name for name in predicted if len(shapes[name]) > 2]
    scores = scores or [name for name in others if len(shapes[name]) == 2][:2] or predicted
    columns = [name for name in others if len(shapes[name]) == 1]  # One may hold a confidence.
    scores = scores or [name for name in columns if answer_names.says_how_sure(name)][:1]
    scores = scores or [name for name in columns if forecast_names.is_centre(name)][:1]
    scores = scores or [name for name in columns if arrays[name].dtype.kind == "f"][:1]
    if not scores or "arr_0" in shapes:
        raise InputError(
            "The file needs an array named 'labels', and one named 'logits' or 'probs'. "
            f"It has: {', '.join(list(shapes)[:10]) or 'no arrays'}. {_HOW_TO_WRITE}"
        )
    needed = [*scores[:1], *(name for name in shapes if shapes[name] and _is_needed(name))]
    if scores[0] in columns and forecast_names.is_centre(scores[0]):
        needed += filter(forecast_names.is_spread, shapes)  # A wrong shape must not lose a spread.
    leading = shapes[scores[0]][:1], shapes[scores[0]][:-1] or None
    per_row = [name for name in shapes if shapes[name] in leading]
    wanted = {name: arrays[name] for name in (*scores, *needed, *per_row)}
    pickled = [name for name in wanted if wanted[name].dtype.hasobject]
    if unreadable := [name for name in pickled if name in needed]:
        raise InputError(f"The array {unreadable[0]!r} cannot be read. {_NO_PICKLES}")
    limit.check(sum(math.prod(each.shape) for each in wanted.values()))

    kept = {n: a for n, a in wanted.items() if n in needed or _is_plain(n, a.dtype)}
    table = _table(kept, encoding)
    table.notes += [f"The array {name!r} was ignored. {_NO_PICKLES}" for name in pickled]
    if shapes.get("names") == shapes[scores[0]][1:] and arrays["names"].dtype.kind in "SU":
        _check_sizes({"names": arrays["names"]})
        table.list_names = _decode(arrays["names"].load(), encoding)
    return table


def _quantile_columns(arrays: Mapping[str, _Array], limit: Limit) -> dict[str, _Array]:
    """Return a column such as q0.05 for each level, if the arrays are quantiles and levels."""
    if not set(_QUANTILES) <= set(arrays) or any(names.key(x) in names.SCORES for x in arrays):
        return {}
    quantiles, levels = (arrays[name] for name in _QUANTILES)
    are_numbers = {quantiles.dtype.kind, levels.dtype.kind} <= set("iuf")
    if not are_numbers or len(levels.shape) != 1 or quantiles.shape[1:] != levels.shape:
        raise InputError(
            "The arrays 'quantiles' and 'levels' must hold numbers in the shapes (rows, levels) "
            f"and (levels,), not {quantiles.shape} and {levels.shape}."
        )
    Maximum.COLUMNS.check(levels.shape[0])
    limit.check(math.prod(quantiles.shape))
    given = levels.load().astype(float)
    pairs = zip(
        Forecasting.of_levels(given).columns, quantiles.load().T[given.argsort()], strict=True
    )
    return {name: _Array(each.shape, each.dtype, each.view) for name, each in pairs}


def _table(arrays: dict[str, _Array], encoding: str | None) -> Table:
    """Return named arrays as a table. The first array holds the scores; one may list classes."""
    _check_sizes(arrays)
    classes = [_decode(arrays.pop(name).load(), encoding) for name in _CLASSES if name in arrays]
    (first, scores), *_ = arrays.items()
    axes = _leading_axes(first, arrays)
    for name, (shape, dtype, *_) in arrays.items():
        if not shape or (len(shape) > 2 and not axes) or 0 in shape[1:]:
            raise InputError(
                f"The array {name!r} must have the shape (rows, classes) or (rows,), not {shape}."
            )
        if not _is_plain(name, dtype):
            raise InputError(f"The array {name!r} must hold plain numbers or text, not {dtype}.")
        if shape[0] != (rows := scores.shape[0]):
            raise InputError(f"The array {first!r} has {rows} rows, but {name!r} has {shape[0]}.")
    # When the size of a batch is computed, every eight bytes of text count as one value.
    width = sum(math.prod(x.shape[1:]) * max(1, x.dtype.itemsize // 8) for x in arrays.values())
    size = values_at_once(len(arrays)) // width + 1
    streams = [each.stream or partial(_slices, each.load()) for each in arrays.values()]

    def batches() -> Iterator[pa.RecordBatch]:
        for parts in zip(*(stream(size) for stream in streams), strict=True):
            columns = [_column(_decode(each, encoding), axes) for each in parts]
            yield pa.record_batch(columns, list(arrays))

    listed = classes[0] if classes else None
    return Table(batches, rows, of_arrays=True, classes=listed, axes=axes and scores.shape[:-1])


def _leading_axes(first: str, arrays: Mapping[str, _Array]) -> tuple[int, ...]:
    """Return the axes of the tokens or pixels of the `first` array, if it has more than two."""
    if len(shape := arrays[first].shape) < 3:
        return ()
    if len(arrays) == 1 and arrays[first].dtype.kind != "f":
        return shape  # The file holds only a label for each pixel.
    axes = shape[:-1]
    for name in (each for each in arrays if names.key(each) in names.LABELS | {"y"}):
        if (given := arrays[name].shape) in (axes, (*axes, 1)):
            continue
        advice = "For one label per row, the scores must have the shape (rows, classes)."
        if given in ((shape[0], *shape[2:]), (shape[0], 1, *shape[2:])):
            advice = MOVE_CLASSES
        elif len(given) > 1:
            advice = "The classes belong on the last axis, and padding needs the label -100."
        cause = f"Scores of the shape {shape} need labels of the shape {axes}, not {given}."
        raise InputError(f"{cause} {advice}")
    return axes


def _check_sizes(arrays: Mapping[str, _Array]) -> None:
    text = [each for each in arrays.values() if each.dtype.kind not in "biufM"]
    size = sum(math.prod(each.shape) * each.dtype.itemsize for each in text)
    Maximum.ARRAY_TEXT.check(size, " NumPy pads every string to the longest, so prefer Parquet.")
    for name, array in arrays.items():
        Maximum.CLASSES.check(math.prod(array.shape if name in _CLASSES else array.shape[1:][-1:]))


def _slices(array: NDArray[Any], size: int) -> Iterator[NDArray[Any]]:
    return (array[start : start + size] for start in range(0, len(array), size))


def _decode(array: NDArray[Any], encoding: str | None) -> NDArray[Any]:
    try:
        return np.char.decode(array, encoding or "utf-8") if array.dtype.kind == "S" else array
    except UnicodeDecodeError as error:
        cause = f"The bytes {error.object[:40]!r} cannot be decoded as {error.encoding}."
        raise ReadFault(f"{cause} Give their encoding with {ENCODING}.") from None


def _column(array: NDArray[Any], axes: tuple[int, ...]) -> pa.Array:
    """Return an array as a column. The `axes` of a row's tokens or pixels become one list."""
    if array.dtype.kind == "f" and array.itemsize not in (4, 8):
        array = array.astype(np.float64)
    elif array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] not in ("D", "s", "ns"):
        array = array.astype("datetime64[us]")  # Arrow has no unit such as months or hours.
    values = np.ravel(array).astype(array.dtype.newbyteorder("="), copy=False)
    with explaining("The text in an array is damaged", UnicodeError, pa.ArrowInvalid):
        flat = pa.array(values)
    if axes and array.shape[1 : len(axes)] == axes[1:]:
        is_scored = array.ndim > len(axes) and (array.shape[-1] > 1 or array.dtype.kind == "f")
        flat = pa.FixedSizeListArray.from_arrays(flat, array.shape[-1]) if is_scored else flat
    elif array.size == len(array):
        return flat
    return pa.FixedSizeListArray.from_arrays(flat, len(flat) // len(array))
