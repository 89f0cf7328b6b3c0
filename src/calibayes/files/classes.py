"""Which class each score belongs to, and which class each label means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibayes._errors import BadRow, InputError
from calibayes.files import names
from calibayes.files.cells import as_number
from calibayes.predictions import Indices, brief, checked_classes


@dataclass(frozen=True)
class Classes:
    names: NDArray[Any]  # (C,), in the order in which they are handed on
    order: Indices  # (C,), each one's place among the file's scores
    numbering: Indices  # (C,), the class that each label 0, 1, ... means, if labels are no names

    @classmethod
    def in_order(cls, given: Sequence[Any] | NDArray[Any]) -> Self:
        return cls(checked_classes(given), np.arange(len(given)), np.arange(len(given)))

    @classmethod
    def of_columns(cls, columns: Sequence[str], known: Sequence[Any]) -> Self:
        """Numbered columns come in their numbers' order. `known` are labels or classes."""
        keys = set(map(_key, known))
        forms = names.without_affixes(columns), list(columns)
        best = max(forms, key=lambda form: len(keys.intersection(map(_key, form))))
        found = cls.in_order(typed(best))
        if found.names.dtype.kind != "i":
            return found
        order = np.argsort(found.names)
        return cls(found.names[order], order, found.numbering)

    @classmethod
    def of_one_column(cls, column: str, known: Sequence[Any]) -> Self:
        """Its score is the second class's: the one that it names, or else 1."""
        [name] = names.without_affixes([column])
        others = [each for each in known if _key(each) != _key(name)]
        if _key(name) == "0":
            return cls(np.arange(2), np.array([1, 0]), np.arange(2))
        if len(known) == 2 and len(others) == 1:
            return cls.in_order(typed([str(others[0]), name]))
        return cls.in_order([0, 1])

    @property
    def are_numbered(self) -> bool:
        """Whether the names say no more than the order does."""
        steps = self.names.dtype.kind == "i" and (np.diff(self.names) == 1).all()
        return bool(steps and self.names[0] in (0, 1))

    def like(self, wanted: NDArray[Any], whose: str) -> Self:
        """The same columns as the classes `wanted`: by name, or in order if either has no names."""
        if len(wanted) != len(self.names):
            raise InputError(
                f"It has {len(self.names)} classes, and must have the same {len(wanted)} as "
                f"{whose}. Its scores are for {brief(self.names.tolist())}; see --columns."
            )
        found = positions(wanted.tolist(), self.names)
        if (found >= 0).all() and len(set(found)) == len(found):
            return type(self)(wanted, self.order[found], np.argsort(found)[self.numbering])
        if self.are_numbered or self.in_order(wanted).are_numbered:
            return type(self)(wanted, self.order, self.numbering)
        raise InputError(
            f"It has no class {wanted[found.argmin()].item()!r}, and must have the same classes as "
            f"{whose}. It has {brief(self.names.tolist())}."
        )

    def columns_of(self, labels: NDArray[Any], first: int | None) -> tuple[Indices, bool]:
        """Each label's class, and whether the labels were numbers that name no class."""
        distinct, index = _distinct(labels)
        by_name, count = positions(distinct, self.names), len(self.names)
        numbers = np.array([as_number(each) for each in distinct], dtype=float) - (first or 0)
        in_range = np.isin(numbers, np.arange(count))
        counting = first is not None or np.array_equal(self.names, np.arange(count))
        if (by_name >= 0).all() and not (counting and in_range.any()):
            return by_name[index], False
        own_numbers = self.names.dtype.kind in "if" and not self.are_numbered and first is None
        if in_range.all() and not own_numbers:
            return self.numbering[numbers.astype(int)][index], True

        bad_names, bad_numbers = (by_name < 0)[index], ~in_range[index]
        if own_numbers or (bad_names.sum() < bad_numbers.sum() and not counting):
            rule, bad, hint = f"among the classes {brief(self.names.tolist())}", bad_names, ""
        else:
            start = first or 0
            rule, bad = f"whole numbers from {start} to {start + count - 1}", bad_numbers
            hint = "If they are names, list them in the scores' order with --classes."
            if first is None and np.isin(numbers - 1, np.arange(count)).all():
                hint = "They seem to start at 1. If so, pass --first-label 1."
        row = int(bad.argmax())
        raise BadRow(f"Labels must be {rule}", row, distinct[index[row]], hint)


def typed(given: Sequence[str]) -> list[Any]:
    """Names as numbers, if all are whole and none has a leading zero that tells it from another."""
    if all(map(names.is_whole, given)) and len({float(each) for each in given}) == len(given):
        return [int(each.partition(".")[0]) for each in given]
    return list(given)


def positions(wanted: Sequence[Any], among: NDArray[Any]) -> Indices:
    """Where each is, or -1. Letter case and spelling of numbers count only where they must."""
    exact = {str(name): place for place, name in enumerate(among.tolist())}
    loose = {_key(name): place for place, name in enumerate(among.tolist())}
    loose = loose if len(loose) == len(among) else {}
    return np.array([exact.get(str(each), loose.get(_key(each), -1)) for each in wanted], int)


def _key(name: object) -> str:
    number = as_number(name)
    return names.key(str(name).casefold()) if number is None else repr(number).removesuffix(".0")


def _distinct(labels: NDArray[Any]) -> tuple[list[Any], Indices]:
    seen: dict[Any, int] = {}
    index = np.fromiter((seen.setdefault(each, len(seen)) for each in labels.tolist()), np.int64)
    return list(seen), index
