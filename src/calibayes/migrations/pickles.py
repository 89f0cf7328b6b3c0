"""`calibayes upgrade FILE`: conversion of pickles that name classes which have since moved."""

import bz2
import gzip
import io
import lzma
import pickle
import shutil
import sys
from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import joblib

from calibayes.errors import InputError, explaining
from calibayes.migrations.monitor_state import STAND_INS
from calibayes.storage.atomic import replacing

#: The modules of earlier releases. Each class maps to its present name, or to a stand-in.
_MOVED: dict[str, dict[str, Any]] = {
    "calibayes.calibrators.aware.estimator": {
        "ShiftAware": "calibayes.wrappers.shift_aware:ShiftAware"
    },
    "calibayes.calibrators.aware.response": {
        "Finding": "calibayes.adapt.response:Finding",
        "Response": "calibayes.adapt.response:Response",
    },
    "calibayes.calibrators.aware.signs": {"Clean": "calibayes.adapt.statistics:CleanRows"},
    "calibayes.calibrators.priors": {"Adaptation": "calibayes.adapt.priors:Adaptation"},
    "calibayes.wrappers.multilabel.curves": {"Curves": namedtuple("Curves", "knots levels slopes")},
    "calibayes.wrappers.multilabel.estimator": {"MultiLabel": "calibayes:MultiLabel"},
    "calibayes.shift.state": STAND_INS | {x: f"calibayes.shift:{x}" for x in ("Check", "State")},
}
#: The compressors that users of `pickle` apply themselves, by the first two bytes of their files.
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}


def upgrade_pickle(path: Path) -> str:
    """Rewrite a pickle or joblib file for this release, and return a sentence that reports it.

    The result is a plain pickle, which joblib reads too. The original file is kept beside it.
    """
    objects, original = read_pickles(path), path.with_name(f"{path.name}.before-upgrade")
    with replacing(path) as partial:
        with _opener(path)(partial, "wb") as file:
            for each in objects:
                pickle.dump(each, file)
        if not original.exists():
            shutil.copy2(path, original)
    return f"Rewrote {path} for this release. The original file is kept as {original}."


def read_pickles(path: Path) -> list[Any]:
    """Load every object in a pickle or joblib file of any release. Unpickling can run code."""
    if path.suffix == ".safetensors":
        raise InputError(f"{path} is not a pickle. A saved model opens without an upgrade.")
    unreadable = explaining(f"{path} cannot be read as a pickle or joblib file", Exception)
    with _opener(path)(path, "rb") as file, _old_modules(), unreadable:
        rest, objects = file.read(), list[Any]()
        while rest or not objects:
            objects.append(joblib.load(stream := io.BytesIO(rest)))
            is_zlib = rest.startswith(b"x")  # joblib's own compression holds a single object.
            rest = b"" if is_zlib else rest[stream.tell() :]
    return objects


def _opener(path: Path) -> Any:
    with path.open("rb") as file:
        return _OPENERS.get(file.read(2), open)


@contextmanager
def _old_modules() -> Iterator[None]:
    """Make the module names of earlier calibayes releases importable in the `with` block."""
    for name, classes in _MOVED.items():
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(
            {k: resolve_name(v) if type(v) is str else v for k, v in classes.items()}
        )
    try:
        yield
    finally:
        for name in _MOVED:
            del sys.modules[name]
