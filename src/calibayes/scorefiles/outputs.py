"""Writing rows as they come, to CSV, Parquet or .npz."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from calibayes.errors import InputError
from calibayes.predictions import Floats
from calibayes.scorefiles.cells import is_number
from calibayes.storage.atomic import replacing

_FORMULA = re.compile(r"\s*[=+\-@]")


class OutputRows(NamedTuple):
    kept: pa.RecordBatch  # columns of the input
    probs: Floats
    added: dict[str, NDArray[Any]]


Writer = Callable[[Path, Iterable[OutputRows], NDArray[Any]], None]


def writer_for(path: Path) -> Callable[[Iterable[OutputRows], NDArray[Any]], None]:
    """A function of the rows and the classes. `path` is replaced only once all are written."""
    writers: dict[str, Writer] = {".csv": _csv, ".parquet": _parquet, ".npz": _npz}
    if path.suffix.lower() not in writers:
        raise InputError(f"{path}: the output's name must end in {', '.join(writers)}.")

    def write(batches: Iterable[OutputRows], classes: NDArray[Any]) -> None:
        with replacing(path) as temporary:
            writers[path.suffix.lower()](temporary, batches, classes)

    return write


def _columns(rows: OutputRows, classes: NDArray[Any]) -> dict[str, pa.Array]:
    probs = dict(zip((f"prob_{name}" for name in classes), rows.probs.T.copy(), strict=True))
    ours = {name: pa.array(values) for name, values in (probs | rows.added).items()}
    return _input_columns(rows, ours) | ours


def _input_columns(rows: OutputRows, taken: Iterable[str]) -> dict[str, pa.Array]:
    names = rows.kept.schema.names
    return {f"input_{name}" if name in taken else name: rows.kept[name] for name in names}


def _csv(path: Path, batches: Iterable[OutputRows], classes: NDArray[Any]) -> None:
    formulas = [name for name in map(str, classes) if _FORMULA.match(name) and not is_number(name)]
    with path.open("wb") as file:
        for number, rows in enumerate(batches):
            columns = _columns(rows, classes)
            batch = pa.record_batch({k: _as_text(v, formulas) for k, v in columns.items()})
            pyarrow.csv.write_csv(batch, file, pyarrow.csv.WriteOptions(include_header=not number))


def _as_text(column: pa.Array, formulas: list[str]) -> pa.Array:
    """A class's name that a spreadsheet would run gets the quote that keeps it text.

    Other cells are the input's own, and stay as they are: a changed id would break a join.
    """
    if pa.types.is_primitive(column.type):
        return column
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:  # lists, or bytes
        text = pa.array([None if each is None else str(each) for each in column.to_pylist()], "str")
    if not formulas:
        return text
    is_formula = pc.is_in(pc.utf8_trim_whitespace(text), pa.array(formulas))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def _parquet(path: Path, batches: Iterable[OutputRows], classes: NDArray[Any]) -> None:
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:
        writer = None
        for rows in batches:
            batch = pa.record_batch(_columns(rows, classes))
            writer = writer or stack.enter_context(
                ParquetWriter(path, batch.schema, use_dictionary=["predicted"])
            )
            writer.write_batch(batch)


def _npz(path: Path, batches: Iterable[OutputRows], classes: NDArray[Any]) -> None:
    """An array's header holds its length and its text's width, so each is spooled first."""
    with ExitStack() as stack:
        spools: dict[str, IO[bytes]] = defaultdict(
            lambda: stack.enter_context(TemporaryFile(dir=path.parent))
        )
        dtypes, count = defaultdict(list), 0
        for rows in batches:
            ours = {"probs": rows.probs, **rows.added}
            kept = {k: _plain(v) for k, v in _input_columns(rows, [*ours, "classes"]).items()}
            for name, array in (ours | kept).items():
                np.save(spools[name], array, allow_pickle=False)
                dtypes[name].append(array.dtype)
            count += len(rows.probs)

        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        with archive.open("classes.npy", "w") as member:
            np.save(member, classes, allow_pickle=False)
        for name, spool in spools.items():
            dtype = np.result_type(*set(dtypes[name]))
            shape = (count, len(classes)) if name == "probs" else (count,)
            spool.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for _ in dtypes[name]:
                    member.write(np.load(spool).astype(dtype).tobytes())


def _plain(column: pa.Array) -> NDArray[Any]:
    """Numbers or text, which need no pickle."""
    array = column.to_numpy(zero_copy_only=False)
    return np.array(list(map(str, column.to_pylist()))) if array.dtype.hasobject else array
