"""Parsing a column of times, as programs, databases and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.row_columns import checked_times
from calibayes.errors import BadRow, InputError
from calibayes.io import cells

_PARTS = re.compile(
    r"(?P<day>.*?)(?:[T\s,]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?\s*(?P<half>[AP]M)?\s*(?:Z|UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?",
    re.IGNORECASE | re.DOTALL,
)
#: The formats of a date whose slashes, hyphens, commas and spaces have been replaced by one space.
_DAY_FORMATS = (
    *("%Y %m %d", "%Y.%m.%d", "%Y %m", "%b %Y", "%B %Y"),
    *(
        f"{start}{year}"
        for start in ("%d %m ", "%m %d ", "%d.%m.", "%d %b ", "%d %B ", "%b %d ", "%B %d ")
        for year in ("%Y", "%y")
    ),
)
_EPOCH_SECONDS = 3e8, 4.2e9  # These are the years 1979 and 2103.
_SPREADSHEET_DAYS, _SPREADSHEET_EPOCH = (29_000, 74_000), 25_569  # The same years, and 1970.
_SAMPLE = 50


def parse_times(column: pa.Array, is_date: bool = False) -> NDArray[Any]:
    """Return a column as UTC times, or as floats if it holds numbers that are not evidently dates.

    If the column's name says that it `is_date`, a number such as 45382 is a spreadsheet's date.
    """
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        times = column.to_numpy(zero_copy_only=False)
    else:
        texts = cells.text(column)
        if (missing := cells.gaps(texts)).any():
            raise BadRow("A time cannot be missing", int(missing.argmax()), None)
        if cells.content_of(texts) == "text":
            times = _from_text(texts)
        else:
            times = _from_numbers(cells.quantities(texts, "time"), is_date)
    return np.asarray(checked_times(times, len(column)))


def looks_like_dates(column: pa.Array, is_date: bool = False) -> bool:
    """Return whether most of a column's first cells are dates, and not durations or clock times."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return True
    try:
        texts = cells.text(column[:_SAMPLE])
        if not len(texts := texts.filter(~cells.gaps(texts))):
            return False
        if cells.content_of(texts) != "text":
            return _from_numbers(cells.quantities(texts, "time"), is_date).dtype.kind == "M"
    except InputError:
        return False
    days = [_split(each)[0] for each in texts.to_pylist()]
    return 2 * sum(any(_day(day, each) for each in _DAY_FORMATS) for day in days) > len(days)


def _from_numbers(numbers: Floats, is_date: bool) -> NDArray[Any]:
    """Return numbers such as 20240331 and Unix times as dates, and other numbers as they are."""
    low, high = numbers.min(), numbers.max()
    if low >= 19000101 and high <= 21001231 and (numbers == numbers.round()).all():
        with suppress(pa.ArrowInvalid):
            texts = pa.array(numbers.astype(np.int64)).cast(pa.string())
            return np.asarray(pc.strptime(texts, "%Y%m%d", "us"))
    if is_date and _SPREADSHEET_DAYS[0] < low and high < _SPREADSHEET_DAYS[1]:
        return ((numbers - _SPREADSHEET_EPOCH) * 86_400).round().astype("datetime64[s]")
    for per_second in (1, 1e3, 1e6, 1e9):
        if _EPOCH_SECONDS[0] < low / per_second and high / per_second < _EPOCH_SECONDS[1]:
            return (numbers * (1e6 / per_second)).round().astype("datetime64[us]")
    return numbers


def _from_text(texts: pa.Array) -> NDArray[Any]:
    """Parse written dates in the one format that fits all of them."""
    for zone in (None, "UTC"):  # Arrow reads ISO 8601, and is much faster.
        with suppress(pa.ArrowInvalid):
            return np.asarray(texts.cast(pa.timestamp("us", zone)))
    encoded = texts.dictionary_encode()
    written, clocks = zip(*map(_split, encoded.dictionary.to_pylist()), strict=True)
    rows = encoded.indices.to_numpy()
    distinct, days = np.unique(np.array(written, dtype=object), return_inverse=True)
    formats = [x for x in _DAY_FORMATS if any(_day(day, x) for day in written[:_SAMPLE])]
    readings = [
        np.array([_day(day, each) for day in distinct], "datetime64[us]")[days[rows]]
        for each in formats or _DAY_FORMATS[:1]
    ]
    best, *others = sorted(readings, key=lambda each: np.isnat(each).sum())
    if (bad := np.isnat(best)).any():
        rule = "The times must be numbers, or dates in one format such as 2024-03-31 14:30"
        raise BadRow(rule, row := int(bad.argmax()), texts[row].as_py()[:60])
    for other in others:
        if not np.isnat(other).any() and (differs := other != best).any():
            rule, row = "A date must show whether the day or the month is first", differs.argmax()
            fix = " No day is above 12. Write the dates with the year first, as in 2024-03-31."
            raise BadRow(rule, int(row), texts[row].as_py(), None, fix)
    return np.asarray(best + np.array(clocks, "timedelta64[us]")[rows])


def _split(text: str) -> tuple[str, timedelta]:
    """Return the date of a written time, and the time from that date's midnight in UTC."""
    parts = _PARTS.fullmatch(text)
    assert parts  # Every text matches, because the clock time is optional.
    hour, minute, second, hours, minutes = (
        float((each or "0").replace(",", "."))
        for each in parts.group("hour", "minute", "second", "hours", "minutes")
    )
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    offset = (60 * hours + minutes) * (-1 if parts["sign"] == "-" else 1)
    clock = timedelta(hours=hour, minutes=minute - offset, seconds=second)
    return re.sub(r"[-/,\s]+", " ", parts["day"]), clock


def _day(text: str, pattern: str) -> datetime | None:
    try:
        return datetime.strptime(text, pattern)
    except ValueError:
        return None
