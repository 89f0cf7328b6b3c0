"""Writing the calibrated rows of `apply` to a CSV, Parquet or .npz file, one batch at a time."""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from calibayes.data.arrays import MASKED_PROBABILITY, Floats
from calibayes.errors import InputError
from calibayes.io.cells import in_python
from calibayes.io.ids import max_exact_integer
from calibayes.storage.atomic import replacing
from calibayes.storage.spreadsheets import FORMULA, SIGNED_NUMBER, escape_formula


class OutputRows(NamedTuple):
    """One batch of the output rows that `calibayes apply` writes."""

    kept: pa.RecordBatch  # The input's other columns, such as ids and labels.
    probs: (
        Floats  # The calibrated probabilities, of shape (rows, classes), unless `added` has them.
    )
    added: dict[str, NDArray[Any]]  # The model's other outputs, such as the predicted class.
    raw: dict[str, Floats]  # The input's score columns, of shape (rows,) or (rows, classes).
    axes: tuple[int, ...] = ()  # The leading axes of all rows, if they are an array's tokens.


def writer_for(path: Path) -> Callable[[Iterable[OutputRows], NDArray[Any]], None]:
    """Return a function `write(batches, classes)` that atomically writes the output of `apply`."""
    writers = {".csv": _csv, ".parquet": _parquet, ".npz": _npz}
    if path.suffix.lower() not in writers:
        raise InputError(f"{path}: the output file's name must end in {', '.join(writers)}.")

    def write(batches: Iterable[OutputRows], classes: NDArray[Any]) -> None:
        with replacing(path) as temporary:
            writers[path.suffix.lower()](temporary, batches, classes)

    return write


def _columns(rows: OutputRows, classes: NDArray[Any], as_lists: bool) -> dict[str, pa.Array]:
    """Return the columns that `apply` writes: kept input columns, model outputs and raw scores."""
    probs = dict(zip((f"prob_{name}" for name in classes), rows.probs.T.copy(), strict=True))
    ours = {name: pa.array(values) for name, values in (probs | rows.added).items()}
    columns = _input_columns(rows, ours) | ours
    return columns | _renamed(_raw_columns(rows.raw, as_lists), columns)


def _input_columns(rows: OutputRows, taken: Collection[str]) -> dict[str, pa.Array]:
    return _renamed(dict(zip(rows.kept.schema.names, rows.kept.columns, strict=True)), taken)


def _renamed(columns: dict[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """Return the columns, prefixing input_ to any name that another column has already `taken`."""
    found = {}
    for given, values in columns.items():
        name = given
        while name in taken or name in found or (name != given and name in columns):
            name = f"input_{name}"
        found[name] = values
    return found


def _raw_columns(raw: dict[str, Floats], as_lists: bool) -> dict[str, pa.Array]:
    """Return the raw scores as columns. A matrix gives one column of lists, or numbered columns."""
    columns = {}
    for name, given in raw.items():
        values = np.where(given == MASKED_PROBABILITY, np.nan, given)
        if values.ndim == 1:
            columns[name] = pa.array(values)
        elif as_lists:
            columns[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        else:
            columns |= {f"{name}_{place}": pa.array(each) for place, each in enumerate(values.T)}
    return columns


def _csv(path: Path, batches: Iterable[OutputRows], classes: NDArray[Any]) -> None:
    with path.open("wb") as file:
        for number, rows in enumerate(batches):
            kept = pa.record_batch(list(map(_with_all_digits, rows.kept)), rows.kept.schema.names)
            columns = _columns(rows._replace(kept=kept), classes, as_lists=False)
            batch = pa.record_batch({escape_formula(k): _as_text(v) for k, v in columns.items()})
            pyarrow.csv.write_csv(batch, file, pyarrow.csv.WriteOptions(include_header=not number))


def _with_all_digits(column: pa.Array) -> pa.Array:
    """Convert a column of whole floats to integers, as Arrow writes 12300000000.0 as 1.23e+10."""
    if not (pa.types.is_float32(column.type) or pa.types.is_float64(column.type)):
        return column
    values = column.drop_null().to_numpy()
    are_whole = (values == values.round()) & (np.abs(values) <= max_exact_integer(column.type))
    return column.cast(pa.int64()) if are_whole.all() else column


def _as_text(column: pa.Array) -> pa.Array:
    """Return the column as numbers, or as text that no spreadsheet runs as a formula."""
    if pa.types.is_primitive(column.type):
        return column
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:  # Arrow cannot cast lists or arbitrary bytes to text.
        text = pa.array([None if each is None else str(each) for each in column.to_pylist()], "str")
    is_formula = pc.and_not(
        pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def _parquet(path: Path, batches: Iterable[OutputRows], classes: NDArray[Any]) -> None:
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:
        writer = None
        for rows in batches:
            batch = pa.record_batch(_columns(rows, classes, as_lists=True))
            writer = writer or stack.enter_context(
                ParquetWriter(path, batch.schema, use_dictionary=["predicted"])
            )
            writer.write_batch(batch)


def _npz(path: Path, batches: Iterable[OutputRows], classes: NDArray[Any]) -> None:
    """Write batches to an .npz file, through a temporary file that collects all batches first.

    An array's header contains its length and string width, which are known only at the end.
    """
    with TemporaryFile(dir=path.parent) as spool, zipfile.ZipFile(path, "w") as archive:
        pieces, shapes, count = defaultdict(list), {}, 0
        fits_floats: dict[str, bool] = {}  # Whether float64 holds each integer column exactly.
        for rows in batches:
            ours = ({"probs": rows.probs} if len(classes) else {}) | rows.added
            kept = {}
            for name, column in _input_columns(rows, [*ours, "classes"]).items():
                kept[name] = _plain(column)
                if pa.types.is_integer(column.type):
                    fits_floats[name] = fits_floats.get(name, True) and _fits_floats(column)
            raw = _renamed(rows.raw, {*ours, *kept, "classes", "class_names"})
            for name, array in (ours | kept | raw).items():
                array = array.astype(str) if array.dtype.hasobject else array
                pieces[name].append((spool.tell(), array.nbytes, array.dtype))
                shapes[name] = array.shape[1:]
                spool.write(array.tobytes())
            count += len(rows.probs)

        if len(classes):
            with archive.open("classes.npy", "w") as member:
                np.save(member, classes, allow_pickle=False)
        for name, parts in pieces.items():
            dtype = np.result_type(*{own for *_, own in parts})
            if dtype.kind == "U" and fits_floats.get(name):  # NaN then marks the missing integers.
                dtype = np.dtype(np.float64)
            shape = (*(rows.axes or [count]), *shapes[name])
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for start, length, own in parts:
                    spool.seek(start)
                    member.write(np.frombuffer(spool.read(length), own).astype(dtype).tobytes())


def _fits_floats(integers: pa.Array) -> bool:
    """Return whether float64 holds each of the integers exactly."""
    ends = pc.min_max(integers).as_py().values()
    return all(abs(each or 0) <= max_exact_integer(pa.float64()) for each in ends)


def _plain(column: pa.Array) -> NDArray[Any]:
    """Return a column as numbers or text, which need no pickle. Integers with nulls become text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type) and column.null_count:
        column = column.cast(pa.string()).fill_null("nan")
    array = column.to_numpy(zero_copy_only=False)
    if pa.types.is_fixed_size_list(column.type) and not column.null_count:
        array = column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)
    if array.dtype.hasobject:
        return np.array(["" if cell is None else str(cell) for cell in in_python(column)])
    return np.asarray(array)
