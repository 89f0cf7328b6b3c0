"""Telling from the titles of a cost table's axes which axis holds the true classes. Private."""

import re

from calibayes.errors import InputError

_OF_CLASSES = ("true", "truth", "actual", "observed", "reference")
_OF_ACTIONS = ("action", "actions", "decision", "pred", "predicted", "prediction")
_AXES = dict.fromkeys(_OF_CLASSES, "classes") | dict.fromkeys(_OF_ACTIONS, "actions")


def rows_are_classes(row_title: object, column_title: object = None) -> bool:
    r"""Return whether the titles of a cost table's axes say that it has a row for each true class.

    A title such as ``true\predicted`` names the rows first and the columns second.
    """
    rows = _axes_in(row_title)
    columns = _axes_in(column_title) or rows[1:]
    if rows and columns and rows[0] == columns[0]:
        raise InputError(
            f"The titles of both axes say that they hold the {rows[0]}. Call one 'action' and the "
            "other 'true'."
        )
    return rows[:1] == ["classes"] or columns[:1] == ["actions"]


def names_an_axis(title: object) -> bool:
    """Return whether a column's title says that the column lists the actions or the classes."""
    return bool(_axes_in(title))


def _axes_in(title: object) -> list[str]:
    """Return "classes" or "actions" for each word of the title that means one of them."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(title))
    return [_AXES[word.lower()] for word in words if word.lower() in _AXES]
