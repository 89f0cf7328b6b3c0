"""An order of rows that depends only on their ids, and that is stored without the ids."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from calibayes.data.arrays import Indices
from calibayes.storage.atomic import write_npz
from calibayes.storage.hashing import content_hash

_FILE = "test_order.npz"


class IdOrder(NamedTuple):
    """The order into which any file of the same rows can be brought."""

    digest: str  # one hash of the whole set of ids
    order: Indices
    are_row_numbers: bool  # whether the ids only number the rows from 0 or 1, as in any file

    @classmethod
    def of(cls, columns: Iterable[Sequence[str]]) -> Self | None:
        """Order rows by a column of unique ids, or by all id columns if only together they are."""
        candidates = sorted(columns, key=_are_row_numbers)
        ids = next(filter(_are_unique, candidates), None)
        if ids is None and len(candidates) > 1:
            together = list(map(repr, zip(*candidates, strict=True)))
            ids = together if _are_unique(together) else None
        if ids is None:
            return None
        # Sorting by the ids themselves would reveal their ranks, so they are shuffled by a secret.
        secret = hashlib.sha256(repr(sorted(ids)).encode()).hexdigest()
        shuffled = np.random.RandomState(list(bytes.fromhex(secret))).permutation(len(ids))
        order = np.array(sorted(range(len(ids)), key=ids.__getitem__))[shuffled]
        return cls(content_hash(secret), order, _are_row_numbers(ids))

    def save(self, folder: Path) -> None:
        """Write the order of a data set's test rows beside its splits."""
        write_npz(folder / _FILE, **self._asdict())

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Read the order of a data set's test rows, or return None if they have no ids."""
        if not (folder / _FILE).exists():
            return None
        with np.load(folder / _FILE, allow_pickle=False) as file:
            return cls(str(file["digest"]), file["order"], bool(file["are_row_numbers"]))


def _are_unique(ids: Sequence[str]) -> bool:
    return len(set(ids)) == len(ids)


def _are_row_numbers(ids: Sequence[str]) -> bool:
    if len(distinct := set(ids)) < len(ids):
        return False
    return any(all(str(start + at) in distinct for at in range(len(ids))) for start in (0, 1))
