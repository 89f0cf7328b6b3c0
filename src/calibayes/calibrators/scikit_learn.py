"""Where scikit-learn's habits differ from a calibrator's: arguments' names and classes' order."""

import functools
import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from calibayes.containers import short_list
from calibayes.errors import warn
from calibayes.predictions import Predictions

Method = TypeVar("Method", bound=Callable[..., Any])

_OUR_NAMES = {"X": "scores", "y": "labels"}
#: The modules of `cross_val_predict` and of the scorers, which take columns to be sorted by class.
_ASSUME_SORTED_CLASSES = {"sklearn.model_selection._validation", "sklearn.metrics._scorer"}
_STANDARD_ERRORS = 4


def takes_x_and_y(method: Method) -> Method:
    """Let `X=` stand for `scores=`, and `y=` for `labels=`."""
    own = inspect.signature(method).parameters

    @functools.wraps(method)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        for theirs, ours in _OUR_NAMES.items():
            if theirs in kwargs and ours in own:
                if ours in kwargs:
                    raise TypeError(f"{method.__name__}() takes {ours} or {theirs}, not both.")
                kwargs[ours] = kwargs.pop(theirs)
        return method(*args, **kwargs)

    return cast(Method, renaming)


def warn_if_taken_as_sorted(names: Sequence[Any]) -> None:
    """Warn if probabilities of unsorted classes are on their way to code that misreads them."""
    if list(names) == sorted(names):
        return
    frames = traceback.walk_stack(inspect.currentframe())
    if any(frame.f_globals.get("__name__") in _ASSUME_SORTED_CLASSES for frame, _ in frames):
        warn(
            f"The classes are in the order {short_list(names)}, but scikit-learn's scorers and "
            "cross_val_predict assume sorted classes, and will mix up the columns. Sort the "
            "classes and the scores' columns, or number the classes from 0."
        )


def warn_of_encoded_labels(data: Predictions, names: Sequence[Any]) -> None:
    """Warn if labels that were read as columns are plainly right as places among sorted names.

    That is how LabelEncoder numbers them. The evidence is McNemar's test of the two accuracies.
    """
    if list(names) == sorted(names) or not isinstance(names[0], str):
        return
    top = data.scores.argmax(axis=1)
    as_read, as_sorted = data.labels == top, np.argsort(names)[data.labels] == top
    if as_sorted.sum() - as_read.sum() > _STANDARD_ERRORS * np.sqrt(np.sum(as_read != as_sorted)):
        warn(
            f"The labels are numbers, and are read in the columns' order: {short_list(names)}. But "
            "they match the scores far better in sorted order, in which LabelEncoder and "
            "cross_val_predict number classes. Pass names as labels, or sort the columns."
        )
