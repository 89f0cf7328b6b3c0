"""Compatibility with scikit-learn's argument names, and with its assumption of sorted classes."""

import functools
import inspect
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.containers import short_list
from calibayes.errors import InputError

Method = TypeVar("Method", bound=Callable[..., Any])

_OUR_NAMES = {"X": "scores", "y": "labels"}
# The scorer of TunedThresholdClassifierCV is another class, and follows `classes_`.
_SCORER = ("sklearn.metrics._scorer", "_Scorer._score")
_CROSS_VAL_PREDICT = ("sklearn.model_selection._validation", "_fit_and_predict")
#: Functions outside scikit-learn that hand probabilities on to their caller as they are.
_FORWARDING = {"predict_proba", "predict_log_proba"}


def takes_x_and_y(method: Method) -> Method:
    """Decorate a method so that it accepts `X=` for `scores=`, and `y=` for `labels=`."""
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


def in_callers_order(probs: Floats, classes: NDArray[Any]) -> Floats:
    """Return the probabilities, with columns sorted by class if scikit-learn's scorers call this.

    Users get the columns in the order in which they gave them. scikit-learn's scorers and
    `cross_val_predict` ignore `classes_` and take the columns to be sorted, and they tell an
    estimator nothing. Without a look at the call stack, which happens only for unsorted classes,
    they would silently report a wrong score.
    """
    if (classes[:-1] < classes[1:]).all() or (caller := _scikit_learn_caller()) is None:
        return probs
    is_numeric = classes.dtype.kind in "biuf"
    if _place(caller) == _CROSS_VAL_PREDICT:
        # cross_val_predict turns the labels into numbers before the fit. For named classes,
        # those numbers refer to the columns in their own order.
        if not is_numeric:
            return probs
    else:
        metric = caller.f_locals["self"]._score_func
        picks_by_name = len(classes) == 2 and caller.f_locals["pos_label"] is not None
        has_numbers = np.asarray(caller.f_locals["y_true"]).dtype.kind in "biuf"
        if picks_by_name or (has_numbers and not is_numeric):
            return probs
        if getattr(metric, "__module__", "").startswith("sklearn."):
            return probs[:, np.argsort(classes)]
    raise InputError(
        f"The classes are in the order {short_list(classes.tolist())}, but scikit-learn's "
        "make_scorer and cross_val_predict assume sorted classes, and would mix up the columns. "
        "Sort the classes and the scores' columns, or number the classes from 0."
    )


def _scikit_learn_caller() -> FrameType | None:
    """Return the stack frame of a calling scikit-learn scorer or `cross_val_predict`, if any."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module, _ = place = _place(frame)
        if place in (_SCORER, _CROSS_VAL_PREDICT):
            return frame
        is_forwarding = frame.f_code.co_name in _FORWARDING
        if not (module.startswith("sklearn.") or module == __name__ or is_forwarding):
            break
    return None


def _place(frame: FrameType) -> tuple[str, str]:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
