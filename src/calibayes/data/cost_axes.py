"""Deciding from a cost table's headings whether its rows or its columns are the true classes."""

import re
from collections.abc import Sequence

from calibayes.errors import InputError

_OF_CLASSES = ("true", "truth", "actual", "observed", "reference")
_OF_ACTIONS = ("action", "actions", "decision", "pred", "predicted", "prediction")
_AMBIGUOUS_TITLES = ("label", "labels", "class", "classes", "target", "outcome")
_AXES = dict.fromkeys(_OF_CLASSES, "classes") | dict.fromkeys(_OF_ACTIONS, "actions")


def rows_are_classes(
    row_names: Sequence[object],
    column_names: Sequence[object],
    row_title: object,
    column_title: object = None,
) -> bool:
    r"""Return whether the headings of a cost table say that it has a row for each true class.

    A title such as ``true\predicted`` names the rows first and the columns second. Names
    such as true_cat and true_dog can replace a title.
    """
    row_words, own_rows = _split_shared_words(row_names)
    column_words, own_columns = _split_shared_words(column_names)
    rows = _axes_in(row_title) or _axes_in(row_words)
    columns = _axes_in(column_title) or rows[1:]
    if not rows and not columns and own_rows == own_columns:
        # The actions are named after the classes, so the table could be read either way round.
        is_titled = [str(x).lower() in _AMBIGUOUS_TITLES for x in (row_title, column_title)]
        return _axes_in(column_words)[:1] == ["actions"] or is_titled == [True, False]
    if rows and columns and rows[0] == columns[0]:
        raise InputError(
            f"The titles of both axes of the cost table say that they hold the {rows[0]}. Call one "
            "'action' and the other 'true'."
        )
    return rows[:1] == ["classes"] or columns[:1] == ["actions"]


def names_an_axis(title: object) -> bool:
    """Return whether a column's title says that the column lists the actions or the classes."""
    return bool(_axes_in(title))


def _axes_in(title: object) -> list[str]:
    """Return "classes" or "actions" for each word in a cost table's heading that means either."""
    return [_AXES[word] for word in _words(title) if word in _AXES]


def _split_shared_words(names: Sequence[object]) -> tuple[str, set[frozenset[str]]]:
    """Return the words that all the names have, and each name's other words."""
    words = [frozenset(_words(name)) for name in names]
    shared = frozenset.intersection(*words) if len(words) > 1 else frozenset()
    return " ".join(sorted(shared)), {each - shared for each in words}


def _words(text: object) -> list[str]:
    return [x.lower() for x in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\W_a-zA-Z]+", str(text))]
