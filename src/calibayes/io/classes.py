"""Matching a file's score columns and labels to classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.class_names import checked_classes
from calibayes.data.column_matching import match_columns
from calibayes.data.containers import short_list
from calibayes.data.spellings import NEGATIONS
from calibayes.errors import BadRow
from calibayes.io import events, names
from calibayes.io.cells import as_number, label_key
from calibayes.io.faults import CLASSES, COLUMNS, ReadFault, Setting
from calibayes.io.limits import Maximum

START_AT_ONE = f" The labels seem to start at 1. If so, {Setting('first_label', 1)}."


@dataclass(frozen=True)
class Classes:
    """The classes of a score file, and how they map to its columns and its numeric labels."""

    names: NDArray[Any]  # (C,), in the order of the columns of the resulting `Rows`
    order: Indices  # (C,), the position of each class among the file's scores
    numbering: Indices  # (C,), the class that each numeric label 0, 1, ... refers to
    are_unnamed: bool = False  # true if the file names no classes, so `names` are positions
    is_ordered: bool = True  # false if each row lists the classes in its own order

    @classmethod
    def in_order(cls, given: Sequence[Any] | NDArray[Any]) -> Self:
        """Return classes with the given names, in the order of the file's scores."""
        _check_lengths(list(given))
        return cls(checked_classes(given), np.arange(len(given)), np.arange(len(given)))

    @classmethod
    def unnamed(cls, count: int) -> Self:
        """Return the classes 0, 1, ... of a file that does not name its classes."""
        return replace(cls.in_order(range(count)), are_unnamed=True)

    @classmethod
    def of_columns(cls, columns: Sequence[str], known: Sequence[Any]) -> Self:
        """Return the classes that score columns are named after, preferring the `known` names.

        Numbered columns are sorted by their numbers.
        """
        keys = set(map(label_key, known))
        shortest, plain = names.shortest_names(columns), list(map(names.class_in, columns))
        forms = [shortest, plain, list(columns)]
        if plain != list(columns) and not all(map(names.is_whole, shortest)):
            forms.insert(0, plain)  # The column "prob_low risk" is the class "low risk".
        forms = [form for form in forms if all(form) and len(set(form)) == len(form)]
        best = max(forms, key=lambda form: len(keys.intersection(map(label_key, form))))
        found = cls.in_order(parse_names(best))
        if found.names.dtype.kind != "i":
            return found
        order = np.argsort(found.names)
        return cls(found.names[order], order, found.numbering)

    @classmethod
    def of_one_column(cls, column: str, known: Sequence[Any], are_given: bool) -> Self:
        """Return the two classes of a file with one score column, which is for one of them.

        The column scores the class that it is named after, or else the second class.
        """
        column = column.removeprefix("input_")  # `apply` adds this prefix to a raw score.
        name, known = names.class_in(column), events.without_respellings(known)
        bare = label_key(names.bare_class_in(column))
        if len(known) == 2 and set(map(label_key, known)) != {"0", "1"}:
            named = [each for each in known if label_key(each) in (label_key(name), bare)]
            if named := named or _mentioned_in(column, known):
                [other] = (each for each in known if each != named[0])
                return cls.in_order(parse_names([str(other), str(named[0])]))
            are_names = any(as_number(each) is None for each in known)
            is_plain = name in ("", column) or bare in names.NO_CLASS or bare in ("0", "1")
            is_plain = is_plain or names.suffix_of(column) == "score"  # For example, credit_score.
            if are_names and not (is_plain or are_given or events.by_convention(known)):
                raise ReadFault(
                    f"The one column of scores, {column!r}, names neither of {short_list(known)}. "
                    f"Call it after the class that it scores, as in prob_{known[1]}, or list that "
                    f"class second in {CLASSES}."
                )
        is_first = bare in ("0", "neg", "negative", "no")
        order = np.array([1, 0] if is_first else [0, 1])
        return cls(np.arange(2), order, np.arange(2), are_unnamed=bare not in ("0", "1"))

    @property
    def are_numbered(self) -> bool:
        """Whether the class names are just consecutive numbers from 0 or from 1."""
        steps = self.names.dtype.kind == "i" and (np.diff(self.names) == 1).all()
        return bool(steps and self.names[0] in (0, 1))

    @property
    def _listed(self) -> str:
        return short_list(self.names.tolist())

    def positions_of(
        self, wanted: NDArray[Any], columns: Sequence[str] | None = None
    ) -> Indices | None:
        """Return the position of each wanted class, or None if the names do not match.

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
        return None if self.are_numbered else events.match_sides(wanted.tolist(), own[:3])

    def like(
        self, wanted: NDArray[Any], whose: str | Setting, columns: Sequence[str] | None = None
    ) -> Self:
        """Return a file's classes, renamed and reordered to match a model's or another file's.

        Classes are matched by name, or by position if the names on either side are only numbers.
        """
        if len(wanted) != len(self.names):
            raise ReadFault(
                f"The file has {len(self.names)} classes, and must have the same {len(wanted)} as "
                f"{whose}. Its scores are for {self._listed}; see {COLUMNS}."
            )
        if (found := self.positions_of(wanted, columns)) is not None:
            numbering = np.argsort(found)[self.numbering] if self.is_ordered else np.sort(found)
            return type(self)(wanted, self.order[found], numbering)
        fitted = self.of_columns(columns, ()) if columns else self.in_order(wanted)
        if self.are_numbered or (fitted.are_numbered and self.is_ordered):
            return type(self)(wanted, self.order, self.numbering)
        if fitted.are_numbered:
            raise ReadFault(
                f"Each row lists {self._listed} in its own order, but the classes of {whose} are "
                f"only numbered. List the names in the order of those numbers with {CLASSES}."
            )
        missing = fitted.names[positions(fitted.names.tolist(), self.names).argmin()].item()
        clash = f"The file has no class {missing!r}, and must have the same classes as {whose}."
        raise ReadFault(f"{clash} Its classes are {self._listed}.")

    def renamed_to(self, given: Sequence[Any]) -> Self:
        """Return the classes under the user's names, whose order numeric labels then follow."""
        are_the_same = set(given) == set(self.names.tolist())
        in_order = self if are_the_same else replace(self, are_unnamed=self.are_numbered)
        named = in_order.like(checked_classes(given), CLASSES)
        return replace(named, numbering=np.arange(len(given)))

    def columns_of(self, labels: NDArray[Any], first: int | None) -> tuple[Indices, bool]:
        """Return each label's class index, and whether the labels were class numbers, not names."""
        (distinct, index), start = distinct_labels(labels), first or 0
        by_name, count = positions(distinct, self.names), len(self.names)
        numbers = np.array([as_number(each) for each in distinct], dtype=float) - start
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
        rule, bad, advice = f"among the classes {self._listed}", bad_names, ""
        are_names = own_numbers or (bad_names.sum() < bad_numbers.sum() and not counting)
        if self.are_numbered and (usual := _usual_labels(distinct, index, count)):
            rule = f"among {short_list(usual)}, as there are scores for {count} classes"
            bad = (positions(distinct, np.array(usual, dtype=object)) < 0)[index]
        elif not are_names and not self.are_numbered and np.isnan(numbers).all():
            advice = " Name each column of scores after its label."
        elif not are_names:
            rule, bad = f"whole numbers from {start} to {start + count - 1}", bad_numbers
            advice = f" If the labels are names, list them in the scores' order with {CLASSES}."
            if first is None and np.isin(numbers - 1, np.arange(count)).all():
                advice = START_AT_ONE
        row = int(bad.argmax())
        raise BadRow(f"Labels must be {rule}", row, distinct[index[row]], None, advice)


def _mentioned_in(column: str, known: Sequence[Any]) -> list[Any]:
    """Return the one class that a column's name mentions, such as churn in churn_risk, if any."""
    words = f"_{names.key(column)}_"
    plain = [x for x in known if as_number(x) is None and events.side_of(x) is None]
    found = sorted((x for x in plain if f"_{label_key(x)}_" in words), key=lambda x: -len(str(x)))
    rest = words.replace(f"_{label_key(found[0])}_", "_") if found else words
    is_doubtful = any(f"_{x}_" in rest for x in (*NEGATIONS, *map(label_key, found[1:])))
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
    """Return the names as integers if they are distinct whole numbers, and otherwise as text."""
    if all(map(names.is_whole, given)) and len({float(each) for each in given}) == len(given):
        return [int(each.partition(".")[0]) for each in given]
    return list(given)


def positions(wanted: Sequence[Any], among: NDArray[Any]) -> Indices:
    """Return each wanted name's index among the classes, or -1. Ignore case unless ambiguous."""
    exact = {str(name): place for place, name in enumerate(among.tolist())}
    loose = {label_key(name): place for place, name in enumerate(among.tolist())}
    loose = loose if len(loose) == len(among) else {}
    if loose:  # transformers and fastText add a prefix such as LABEL_ to each class.
        bare = (label_key(names.without_label(each)) for each in wanted)
        loose = {
            label_key(x): loose.get(key, -1) for x, key in zip(wanted, bare, strict=True)
        } | loose
    return np.array([exact.get(str(each), loose.get(label_key(each), -1)) for each in wanted], int)


def as_class_names(labels: Sequence[Any]) -> list[str]:
    """Return the labels as text with one spelling per number: 1.0, +1 and true all become "1"."""
    found = [str(each) if (n := as_number(each)) is None else f"{n:.15g}" for each in labels]
    _check_lengths(found)
    return found


def _check_lengths(given: Sequence[Any]) -> None:
    """Refuse very long class names, because NumPy pads every name to the longest one."""
    Maximum.NAME.check(max((len(each) for each in given if isinstance(each, str)), default=0))


def distinct_labels(labels: NDArray[Any]) -> tuple[list[Any], Indices]:
    """Return the distinct labels in order of appearance, and each row's position among them."""
    seen: dict[Any, int] = {}
    index = np.fromiter((seen.setdefault(each, len(seen)) for each in labels.tolist()), np.int64)
    return list(seen), index
