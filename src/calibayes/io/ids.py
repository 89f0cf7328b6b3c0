"""Parsing row ids and joining files by them, in the same way for every command."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.errors import BadRow, InputError
from calibayes.io import cells

MAX_PADDED_DIGITS = 24

_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0+")
_ROUNDED = re.compile(r"-?[0-9]([.,][0-9]+)?[eE]\+[0-9]+")


def parse_ids(column: pa.Array) -> list[str]:
    """Return the ids as text, so that 7, 7.0 and "7" are one id in files of any format."""
    max_exact = max_exact_integer(column.type)
    ids = []
    for row, cell in enumerate(cells.in_python(column)):
        try:
            text = (cell.decode() if isinstance(cell, bytes) else str(cell)).strip()
        except UnicodeDecodeError:
            raise BadRow("Bytes must be text in UTF-8", row, cell[:40]) from None
        if cell is None or text in ("", "nan"):
            raise BadRow("An id cannot be missing", row, None)
        if isinstance(cell, float) and abs(cell) > max_exact:
            text = np.format_float_scientific(cell, trim="-")
        ids.append(whole[1] if (whole := _WHOLE_WITH_POINT.fullmatch(text)) else text)
    return ids


def parse_group_ids(is_required: bool, column: pa.Array) -> NDArray[Any]:
    """Return the id of each row's group as text. A missing id is empty, unless it is required."""
    if pa.types.is_floating(column.type):  # Arrow would write 12300000000.0 as 1.23e+10.
        column = pa.array(map(str, column.to_pylist()), pa.string())
    missing = cells.gaps(texts := cells.text(column))
    if is_required and missing.any():
        raise BadRow("A group cannot be missing", int(missing.argmax()), None)
    texts = pc.replace_substring_regex(texts, f"^{_WHOLE_WITH_POINT.pattern}$", r"\1")
    return cells.as_objects(pc.if_else(missing, "", texts))


def max_exact_integer(kind: pa.DataType) -> int:
    """Return the number up to which a floating-point type represents every integer exactly."""
    return 2**24 if pa.types.is_float32(kind) else 2**53


def refuse_rounded_ids(ids: Sequence[str]) -> None:
    """Raise BadRow for a long id that was saved as a floating-point number."""
    for row, each in enumerate(ids):
        if "+" in each and _ROUNDED.fullmatch(each):
            cause = " The id was saved as a floating-point number, which drops the last digits."
            remedy = " Export the ids again as text or as integers."
            raise BadRow("An id must have all its digits", row, each, None, cause, remedy)


def other_spellings(name: str) -> list[str]:
    """Return the same whole number with fewer or more leading zeros, such as 7 for 007."""
    if not (name.isascii() and name.isdigit()):
        return []
    digits = name.lstrip("0") or "0"
    widths = range(len(digits), MAX_PADDED_DIGITS + 1)
    return [digits.zfill(width) for width in widths if width != len(name)]


def match_ids(wanted: Sequence[str], given: Sequence[str], column: str, file: object) -> Indices:
    """Return the position of each wanted id among the ids that a file of labels gives.

    An exact spelling wins. Otherwise leading zeros are ignored, provided that exactly one given id
    fits and no other row wants that id.
    """
    place = {each: row for row, each in enumerate(given)}
    if len(place) < len(given):
        raise InputError(f"{file} cannot be joined by id, because its {column!r} has repeats.")
    taken, respelled = set(wanted), {}
    for each in dict.fromkeys(wanted):
        if each not in place:
            found = [other for other in other_spellings(each) if other in place]
            if len(found) != 1 or found[0] in taken:
                raise InputError(f"{file} has no label for the {column} {each!r}.")
            taken.add(found[0])
            respelled[each] = found[0]
    return np.array([place[respelled.get(each, each)] for each in wanted])
