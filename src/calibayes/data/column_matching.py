"""Matching the columns of a table of scores to the classes, by name."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from calibayes.data.containers import Table, refuse_repeats, short_list
from calibayes.data.named_rows import complete_rows
from calibayes.data.spellings import NEGATIONS, folded, yes_position
from calibayes.errors import InputError, explaining, quote

Words: TypeAlias = tuple[str, ...]

#: A column resembles a class only if their names share this many bytes of UTF-8, which is one
#: Chinese character or three Latin letters.
_MIN_LIKENESS = 3
# A word is a signed number, a run of letters, or a symbol such as those in "<=50K" and "A-".
_WORD = re.compile(r"(?:(?<![^\W_])-)?\d+(?:\.\d+)?|[^\W\d_]+|[^\w\s.:()\[\]-]|-$")


def match_columns(given: Sequence[str], wanted: Iterable[Any]) -> list[int] | None:
    """Return the position in `given` of each wanted name, or None unless all of them are found.

    Letter case, separators and the words around a name are ignored, so `logit_a`, `score_a` and
    `P(A)` are all the column of the class "a". Two columns such as `no` and `yes` also match
    0 and 1, or False and True.
    """
    names = list(map(str, wanted))
    if len(given) != len(names):
        return None
    if (order := _positions(given, names)) is not None:
        return order
    ours, theirs = list(map(_words, given)), list(map(_words, names))
    for columns, classes in ((ours, theirs), (_cores(ours), _cores(theirs))):
        if (order := _positions(columns, classes)) is not None:
            return order
    event, wanted_event = event_position(given), event_position(names)
    if event is not None and wanted_event is not None and not are_numbered(given):
        return [0, 1] if event == wanted_event else [1, 0]
    mentions = _mentions(ours, _cores(theirs))
    order = [min(each) for each in mentions if len(each) == 1]
    return order if len(set(order)) == len(names) else None


def column_order(table: Table, classes: Iterable[Any]) -> list[int]:
    """Return, for each class that the caller named, the position of its score column.

    Columns whose names say nothing about the classes keep their own order.
    """
    given, names = table.names, list(map(str, classes))
    with explaining("The columns cannot be told apart", InputError):
        refuse_repeats(given)
    if (order := match_columns(given, names)) is not None:
        return order
    order, is_numbered = own_order(given), are_numbered(given)
    if not set(given).isdisjoint(names) or not (is_numbered or table.is_ordered):
        raise _mismatch(given, names)
    if not is_numbered and not are_numbered(names):
        closest = {
            place: min(found, key=lambda column: (len(given[column]), column != place))
            for place, found in zip(order, _resemblances(given, names), strict=True)
            if found
        }
        # A class may resemble another class's column by chance, as "ant" resembles "elephants".
        if any(closest.get(column) != column for column in closest.values()):
            raise _mismatch(given, names)
    return order


def fitted_names(table: object, fitted: NDArray[Any], columns: list[str] | None) -> Any:
    """Return the names that new score columns must match: a model's classes or its fitted columns.

    Raise InputError if both the new columns and the model have names, and these do not match.
    """
    if not isinstance(table, Table):
        return fitted
    given, classes = table.names, fitted.tolist()
    known: list[Sequence[Any]] = [columns, classes] if columns else [classes]
    for names in known[::-1]:
        if set(given) <= set(map(str, names)):
            return names
    if len(given) != len(classes):
        return classes
    for names in known:
        if match_columns(given, names) is not None:
            return names
    named = [names for names in known if not are_numbered(names)]
    if named and not are_numbered(given):
        raise _mismatch(given, list(map(str, named[0])))
    return known[0]


def other_names(scores: object, classes: Sequence[Any]) -> list[str] | None:
    """Return a table's column names in class order, or None if they equal the class names."""
    if not isinstance(scores, Table) or len(scores.names) != len(classes):
        return None
    if set(scores.names) == set(map(str, classes)):
        return None
    order = match_columns(scores.names, classes) or own_order(scores.names)
    return [scores.names[place] for place in order]


def completed(table: Any, classes: Iterable[Any] | None, *, sums_to_one: bool) -> Any:
    """Fill in the missing scores if rows list only their top classes. Other input is unchanged."""
    if not isinstance(table, Table) or not table.may_be_truncated:
        return table
    given, names = table.names, [] if classes is None else list(map(str, classes))
    absent = sorted(set(names) - set(given)) if set(given) <= set(names) else []
    if len(given) + len(absent) == 1 and sums_to_one and table.values.min() >= 0.5:
        raise InputError(
            f"The rows give only the score of their top class, {quote(given[0])}. Ask the model "
            "for all classes' scores, as top_k=None does in transformers."
        )
    values = np.pad(table.values, ((0, 0), (0, len(absent))), constant_values=np.nan)
    values = complete_rows([*given, *absent], values, are_probabilities=sums_to_one)
    return Table([*given, *absent], values, is_ordered=table.is_ordered and not absent)


def column_numbers(columns: Sequence[str]) -> list[int] | None:
    """Return each column's number if the names differ only in it, as logit_0 and logit_10 do."""
    parts = [re.split(r"([0-9]{1,18})", name) for name in columns]
    if len(set(map(len, parts))) != 1:
        return None
    varying = [at for at, texts in enumerate(zip(*parts, strict=True)) if len(set(texts)) > 1]
    if len(varying) != 1 or varying[0] % 2 == 0:  # re.split puts the numbers at odd positions.
        return None
    numbers = [int(each[varying[0]]) for each in parts]
    return numbers if len(set(numbers)) == len(numbers) else None


def own_order(columns: Sequence[str]) -> list[int]:
    """Return the order of columns by the numbers in their names, or as given if they have none."""
    numbers = column_numbers(columns)
    return list(range(len(columns))) if numbers is None else np.argsort(numbers).tolist()


def are_numbered(names: Iterable[Any]) -> bool:
    """Return whether names differ only in a number, and so may be positions rather than classes."""
    return column_numbers([re.sub(r"\.0$|-(?=\d)", "", str(name)) for name in names]) is not None


def event_position(names: Sequence[Any]) -> int | None:
    """Return which of two names means "yes", as prob_yes does beside prob_no, if either does."""
    if len(names) != 2:
        return None
    pair = tuple(" ".join(each) for each in _cores(_words(str(name)) for name in names))
    if "" in pair and set(pair) & set(NEGATIONS):
        return pair.index("")
    return yes_position(pair)


def _words(name: str) -> Words:
    return tuple(re.sub(r"\.0+$", "", word) for word in _WORD.findall(folded(name)))


def _cores(names: Iterable[Words]) -> list[Words]:
    """Return each name without the leading or trailing words that all of the names share."""
    rest = list(names)
    while len(rest) > 1 and all(rest) and len({words[0] for words in rest}) == 1:
        rest = [words[1:] for words in rest]
    while len(rest) > 1 and all(rest) and len({words[-1] for words in rest}) == 1:
        rest = [words[:-1] for words in rest]
    return rest


def _positions(given: Sequence[Any], wanted: Sequence[Any]) -> list[int] | None:
    position = {name: place for place, name in enumerate(given)}
    is_match = len(position) == len(wanted) and position.keys() == set(wanted)
    return [position[name] for name in wanted] if is_match else None


def _mentions(columns: Sequence[Words], classes: Sequence[Words]) -> list[set[int]]:
    """Return, for each class, the columns whose names hold all of its words."""
    by_word = defaultdict(set)
    for place, words in enumerate(_cores(columns)):
        for word in words:
            by_word[word].add(place)
    return [set.intersection(*[by_word[word] for word in words] or [set()]) for words in classes]


def _resemblances(given: Sequence[str], names: Sequence[str]) -> list[set[int]]:
    """Return, for each class, the columns that mention, contain or abbreviate its name.

    The columns `probstay`, `p_stayed` and `p_sta` all resemble "stay". Such a likeness is too weak
    for a match, but it shows when the columns are not in the order of the classes.
    """
    columns, classes = list(map(_words, given)), _cores(map(_words, names))
    spelled = list(map(_letters, columns))
    text, ends = b" ".join(spelled), list(accumulate(len(each) + 1 for each in spelled))
    short = {_letters(words): place for place, words in enumerate(_cores(columns))}
    found = _mentions(columns, classes)
    for places, name in zip(found, map(_letters, classes), strict=True):
        if not places and len(name) >= _MIN_LIKENESS:
            starts = [name[:length] for length in range(_MIN_LIKENESS, len(name))]
            places.update(short[each] for each in starts if each in short)
            places.update(bisect_right(ends, x.start()) for x in re.finditer(re.escape(name), text))
    return found


def _letters(words: Words) -> bytes:
    """Return the words joined together, without accents or symbols, in UTF-8."""
    return re.sub(r"\W", "", normalize("NFKD", "".join(words))).encode(errors="replace")


def _mismatch(given: Sequence[str], names: Sequence[str]) -> InputError:
    mentions = _mentions(list(map(_words, given)), _cores(map(_words, names)))
    missing = min(range(len(names)), key=lambda place: len(mentions[place]) > 0)
    return InputError(
        f"There is no column for {quote(names[missing])} among {short_list(given)}. Name the "
        f"columns after {short_list(names)}, or pass a plain array in that order."
    )
