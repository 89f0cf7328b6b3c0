"""Telling a zeroed tail in a model file that has no checksum, as the first releases wrote them.

A crash or a broken copy leaves such a tail. It shows where a fit never leaves a zero.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST = 1e-37  # a float whose last byte is zero lies below this

# Arrays that end in a number which a fit never leaves at 0.
_OF_CALIBRATORS = ("mean", "temperature", "weight")


def zeroed_array(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> str | None:
    """The name of an array that no fit can have made, if there is one."""
    for name, array in arrays.items():
        if not array.size:
            continue
        owner, dot, field = name.rpartition(".")
        if field in _OF_CALIBRATORS and np.isnan(array).any():
            return name
        if header["format"] in ("network", "checkpoint"):
            is_zeroed = name == "pixel_std" and _ends_in_zero(array)
        elif header["format"] == "ensemble":
            is_zeroed = owner == "weight" and _ends_in_zero(array)
        elif field == "source_priors":
            is_zeroed = not array.any()
        elif name == "tables":
            is_zeroed = _curves_end_in_zeros(header.get("method"), arrays)
        else:  # `converged` is a file's last byte, so nothing is lost while that is true
            is_whole = np.any(arrays.get(f"{owner}{dot}converged", False))
            is_zeroed = field in _OF_CALIBRATORS and not is_whole and _ends_in_zero(array)
        if is_zeroed:
            return name
    return None


def _ends_in_zero(array: NDArray[Any]) -> bool:
    return bool(abs(array.flat[-1]) < _LEAST)


def _curves_end_in_zeros(method: object, arrays: Mapping[str, NDArray[Any]]) -> bool:
    last = arrays["tables"][-arrays["lengths"][-1] :]
    if last[-1].any():
        return False
    if method == "isotonic":  # both columns ascend
        return len(last) > 1 and bool(last[-2, 0] >= 0 or last[-2, 1] > 0)
    if method == "platt":  # its line is zero only if the scores say nothing of the labels
        means = arrays.get("source_means")
        return means is not None and not np.allclose(means, means[0])
    return True  # a last bin reaches to 1
