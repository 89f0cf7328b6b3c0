"""Finding the transformers model that a calibrator's torch module is running in or after.

transformers treats whatever a model's last layer returns as logits, and applies a softmax or a
loss to it. A torch module has no link to its parent, so only the call stack shows such a model.
"""

import inspect
import sys
import traceback
from collections.abc import Iterator

import torch
from torch import nn


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_inside_transformers() -> bool:
    """Return whether the caller runs within a forward pass that transformers itself defines."""
    return any(source.startswith("transformers.") for source, _ in _running())


def label_orders() -> Iterator[list[str]]:
    """Yield the class names, in the order of the logits, of each model that surrounds the caller.

    The models include the children of a running module, such as those of an `nn.Sequential`.
    """
    for _, running in _running():
        for each in (running, *running.children()):
            if isinstance(names := getattr(getattr(each, "config", None), "id2label", None), dict):
                yield [str(names[number]) for number in sorted(names)]


def _running() -> Iterator[tuple[str, nn.Module]]:
    """Yield each running forward pass, as the Python module that defines it and its torch module.

    The forward passes are those of torch modules and of transformers pipelines.
    """
    if "transformers" not in sys.modules:
        return
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith("transformers.pipelines.") and name == "_forward":
            yield module, frame.f_locals["self"].model
        elif module.startswith("torch.") and name in ("_wrapped_call_impl", "__call__"):
            found = frame.f_locals.get("self")
            if isinstance(found, nn.Module):
                found = getattr(found, "_orig_mod", found)  # torch.compile wraps the module.
                yield type(found).forward.__module__, found
