"""Recognising answers that are sorted by their topic, as the results of a benchmark usually are.

Neighbouring answers then resemble each other, although their order says nothing about time.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NAMES = re.compile(
    r"(by_)?(sub_?)?(subject|task|topic|category|domain|data_?set|benchmark)(_name)?", re.IGNORECASE
)
_MIN_ROWS_PER_TOPIC = 10


def names_a_topic(name: str) -> bool:
    """Return whether a column's name is usual for the topic of a question."""
    return bool(_NAMES.fullmatch(name))


def sorting_topic(columns: Mapping[str, NDArray[Any]]) -> str | None:
    """Return the name of a column of several topics, each of whose rows are all adjacent."""
    for name in filter(names_a_topic, columns):
        topics = np.unique(columns[name].astype(str), return_inverse=True)[1]
        runs = 1 + np.count_nonzero(np.diff(topics))
        if 1 < runs == topics.max() + 1 <= len(topics) / _MIN_ROWS_PER_TOPIC:
            return name
    return None
