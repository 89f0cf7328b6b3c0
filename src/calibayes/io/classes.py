"""Which class each score belongs to, and which class each label means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.class_names import checked_classes
from calibayes.data.column_matching import match_columns
from calibayes.data.containers import short_list
from calibayes.errors import BadRow
from calibayes.io import events, names
from calibayes.io.cells import as_number, label_key
from calibayes.io.faults import CLASSES, COLUMNS, Message, ReadFault, Setting
from calibayes.io.limits import Most


@dataclass(frozen=True)
class Classes:
    names: NDArray[Any]  # (C,), in the order in which they are handed on
    order: Indices  # (C,), each one's place among the file's scores
    numbering: Indices  # (C,), the class that each label 0, 1, ... means, if labels are no names
    are_unnamed: bool = False  # the file says nothing of them, and `names` are just positions
    is_ordered: bool = True  # if not, each row has its own order, and only the names count

    @classmethod
    def in_order(cls, given: Sequence[Any] | NDArray[Any]) -> Self:
        _check_lengths(list(given))
        return cls(checked_classes(given), np.arange(len(given)), np.arange(len(given)))

    @classmethod
    def unnamed(cls, count: int) -> Self:
        return replace(cls.in_order(range(count)), are_unnamed=True)

    @classmethod
    def of_columns(cls, columns: Sequence[str], known: Sequence[Any]) -> Self:
        """Numbered columns come in their numbers' order. `known` are labels or classes."""
        keys = set(map(label_key, known))
        shortest, plain = names.without_affixes(columns), list(map(names.class_in, columns))
        forms = [shortest, plain, list(columns)]
        if plain != list(columns) and not all(map(names.is_whole, shortest)):
            forms.insert(0, plain)  # "prob_low risk" is the class "low risk"
        forms = [form for form in forms if all(form) and len(set(form)) == len(form)]
        best = max(forms, key=lambda form: len(keys.intersection(map(label_key, form))))
        found = cls.in_order(parse_names(best))
        if found.names.dtype.kind != "i":
            return found
        order = np.argsort(found.names)
        return cls(found.names[order], order, found.numbering)

    @classmethod
    def of_one_column(cls, column: str, known: Sequence[Any], are_given: bool) -> Self:
        """Its score is that of the class that it names, or else the second class's."""
        column = column.removeprefix("input_")  # as `apply` renames a raw score
        name, known = names.class_in(column), events.without_respellings(known)
        bare = label_key(names.bare_class_in(column))
        if len(known) == 2 and set(map(label_key, known)) != {"0", "1"}:
            named = [each for each in known if label_key(each) in (label_key(name), bare)]
            if named := named or _mentioned_in(column, known):
                [other] = (each for each in known if each != named[0])
                return cls.in_order(parse_names([str(other), str(named[0])]))
            are_names = any(as_number(each) is None for each in known)
            is_plain = name in ("", column) or bare in names.NO_CLASS or bare in ("0", "1")
            is_plain = is_plain or names.suffix_of(column) == "score"  # as in credit_score
            if are_names and not (is_plain or are_given or events.by_convention(known)):
                raise ReadFault(
                    f"The one column of scores, {column!r}, names neither of {short_list(known)}. "
                    f"Call it after the class that it scores, as in prob_{known[1]}, or list that "
                    "class second in ",
                    CLASSES,
                    ".",
                )
        is_first = bare in ("0", "neg", "negative", "no")
        order = np.array([1, 0] if is_first else [0, 1])
        return cls(np.arange(2), order, np.arange(2), are_unnamed=bare not in ("0", "1"))

    @property
    def are_numbered(self) -> bool:
        """Whether the names say no more than the order does."""
        steps = self.names.dtype.kind == "i" and (np.diff(self.names) == 1).all()
        return bool(steps and self.names[0] in (0, 1))

    @property
    def _listed(self) -> str:
        return short_list(self.names.tolist())

    def positions_of(
        self, wanted: NDArray[Any], columns: Sequence[str] | None = None
    ) -> Indices | None:
        """Return where each wanted class is, if the names show that.

        `columns` are the names that the classes' columns had when a model was fitted in Python.
        """
        if self.are_unnamed:
            return None
        found = positions(wanted.tolist(), self.names)
        if (found >= 0).all() and len(set(found)) == len(found):
            return found
        own = list(map(str, self.names.tolist()))
        for each in () if self.are_numbered else (columns or (), wanted.tolist()):
            if (order := match_columns(own, each)) is not None:
                return np.array(order)
        return (
            events.match_sides(wanted.tolist(), own)
            if len(own) == 2 and not self.are_numbered
            else None
        )

    def like(
        self, wanted: NDArray[Any], whose: str | Setting, columns: Sequence[str] | None = None
    ) -> Self:
        """Return the same columns as the classes `wanted`.

        They are matched by name, or in order if either side has only numbers for names.
        """
        if len(wanted) != len(self.names):
            clash = f"It has {len(self.names)} classes, and must have the same {len(wanted)} as "
            own = f". Its scores are for {self._listed}; see "
            raise ReadFault(clash, whose, own, COLUMNS, ".")
        if (found := self.positions_of(wanted, columns)) is not None:
            numbering = np.argsort(found)[self.numbering] if self.is_ordered else np.sort(found)
            return type(self)(wanted, self.order[found], numbering)
        fitted = self.of_columns(columns, ()) if columns else self.in_order(wanted)
        if self.are_numbered or (fitted.are_numbered and self.is_ordered):
            return type(self)(wanted, self.order, self.numbering)
        if fitted.are_numbered:
            clash = f"Each row lists {self._listed} in its own order, but the classes of "
            remedy = " are only numbered. List the names in that order with "
            raise ReadFault(clash, whose, remedy, CLASSES, ".")
        missing = fitted.names[positions(fitted.names.tolist(), self.names).argmin()].item()
        clash = f"It has no class {missing!r}, and must have the same classes as "
        raise ReadFault(clash, whose, f". It has {self._listed}.")

    def renamed_to(self, given: Sequence[Any]) -> Self:
        """With the user's names, whose order numbered columns and labels then follow."""
        are_the_same = set(given) == set(self.names.tolist())
        in_order = self if are_the_same else replace(self, are_unnamed=self.are_numbered)
        named = in_order.like(checked_classes(given), CLASSES)
        return replace(named, numbering=np.arange(len(given)))

    def columns_of(self, labels: NDArray[Any], first: int | None) -> tuple[Indices, bool]:
        """Each label's class, and whether the labels were numbers that name no class."""
        distinct, index = distinct_labels(labels)
        by_name, count = positions(distinct, self.names), len(self.names)
        numbers = np.array([as_number(each) for each in distinct], dtype=float) - (first or 0)
        in_range = np.isin(numbers, np.arange(count))
        counting = first is not None or np.array_equal(self.names, np.arange(count))
        if (by_name >= 0).all() and not (counting and in_range.any()):
            return by_name[index], False
        own_numbers = self.names.dtype.kind in "if" and not self.are_numbered and first is None
        if in_range.all() and not own_numbers:
            return self.numbering[numbers.astype(int)][index], True
        by_side = events.match_sides(distinct, self.names[:3].tolist())
        if by_side is not None and first is None:
            return by_side[index], False

        bad_names, bad_numbers = (by_name < 0)[index], ~in_range[index]
        advice: Message = ()
        if self.are_numbered and (usual := _usual_labels(distinct, index, count)):
            rule = f"among {short_list(usual)}, as there are scores for {count} classes"
            bad = (positions(distinct, np.array(usual, dtype=object)) < 0)[index]
        elif own_numbers or (bad_names.sum() < bad_numbers.sum() and not counting):
            rule, bad = f"among the classes {self._listed}", bad_names
        elif not self.are_numbered and np.isnan(numbers).all():
            rule, bad = f"among the classes {self._listed}", bad_names
            advice = (" Name each column of scores after its label.",)
        else:
            start = first or 0
            rule, bad = f"whole numbers from {start} to {start + count - 1}", bad_numbers
            advice = " If they are names, list them in the scores' order with ", CLASSES, "."
            if first is None and np.isin(numbers - 1, np.arange(count)).all():
                advice = " They seem to start at 1. If so, ", Setting("first_label", 1), "."
        row = int(bad.argmax())
        raise BadRow(f"Labels must be {rule}", row, distinct[index[row]], None, *advice)


def _mentioned_in(column: str, known: Sequence[Any]) -> list[Any]:
    """Return the one class that a column's name mentions, as churn_risk does, or nothing."""
    words = f"_{names.key(column)}_"
    plain = [x for x in known if as_number(x) is None and events.side_of(x) is None]
    found = sorted((x for x in plain if f"_{label_key(x)}_" in words), key=lambda x: -len(str(x)))
    rest = words.replace(f"_{label_key(found[0])}_", "_") if found else words
    is_doubtful = any(f"_{x}_" in rest for x in ("no", "not", "non", *map(label_key, found[1:])))
    return [] if is_doubtful else found[:1]


def _usual_labels(distinct: Sequence[Any], index: Indices, count: int) -> list[Any]:
    """Return the `count` most frequent labels, if they are names and only a few rows differ."""
    first, groups = distinct_labels(np.array(list(map(label_key, distinct)), dtype=object))
    sizes = np.bincount(groups[index])
    top = np.argsort(-sizes, kind="stable")[:count]
    usual = [distinct[int((groups == each).argmax())] for each in top]
    are_names = any(as_number(each) is None for each in usual)
    has_few_others = len(first) > count and sizes[top].sum() >= 0.8 * len(index)
    return usual if are_names and has_few_others else []


def parse_names(given: Sequence[str]) -> list[Any]:
    """Names as numbers, if all are whole and none has a leading zero that tells it from another."""
    if all(map(names.is_whole, given)) and len({float(each) for each in given}) == len(given):
        return [int(each.partition(".")[0]) for each in given]
    return list(given)


def positions(wanted: Sequence[Any], among: NDArray[Any]) -> Indices:
    """Where each is, or -1. Letter case and spelling of numbers count only where they must."""
    exact = {str(name): place for place, name in enumerate(among.tolist())}
    loose = {label_key(name): place for place, name in enumerate(among.tolist())}
    loose = loose if len(loose) == len(among) else {}
    if loose:  # transformers and fastText put a prefix before each class
        bare = (label_key(names.without_label(each)) for each in wanted)
        loose = {
            label_key(x): loose.get(key, -1) for x, key in zip(wanted, bare, strict=True)
        } | loose
    return np.array([exact.get(str(each), loose.get(label_key(each), -1)) for each in wanted], int)


def as_class_names(labels: Sequence[Any]) -> list[str]:
    """With one spelling for each number: 1, 1.0, +1 and true are all 1."""
    found = [str(each) if (n := as_number(each)) is None else f"{n:.15g}" for each in labels]
    _check_lengths(found)
    return found


def _check_lengths(given: Sequence[Any]) -> None:
    """NumPy pads every name to the longest."""
    Most.NAME.check(max((len(each) for each in given if isinstance(each, str)), default=0))


def distinct_labels(labels: NDArray[Any]) -> tuple[list[Any], Indices]:
    """In the order in which they first come, and each row's place among them."""
    seen: dict[Any, int] = {}
    index = np.fromiter((seen.setdefault(each, len(seen)) for each in labels.tolist()), np.int64)
    return list(seen), index
