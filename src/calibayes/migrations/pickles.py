"""Reading pickles that name classes which have since been moved."""

import pickle
from pathlib import Path
from typing import Any

_MOVED_MODULES = {"calibayes.shift.state": "calibayes.monitor.step.state"}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED_MODULES.get(module, module), name)


def read_pickle(path: Path) -> Any:
    """Return the object in a pickle of any release. Like `pickle.load`, this can run any code."""
    with path.open("rb") as file:
        return _Unpickler(file).load()
