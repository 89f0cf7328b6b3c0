"""What the core install lacks, and which install gives it. Private."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.util import find_spec

from calibayes.errors import InputError


class NotInstalledError(InputError, ImportError):
    """A feature's library is not there."""


def has_torch() -> bool:
    return find_spec("torch") is not None


def require_torch(what: str) -> None:
    if not has_torch():
        raise NotInstalledError(
            f"{what} needs torch, which the core install leaves out. Run `pip install torch`, or "
            "install the whole product: `pip install .` in a clone of calibayes."
        )


def require_pipeline(what: str) -> None:
    if not all(map(find_spec, ("dvc", "mlflow", "prefect", "torchvision"))):
        raise NotInstalledError(
            f"{what} needs DVC, MLflow, Prefect and torch, which the core install leaves out. "
            "Install the whole product: `pip install .` in a clone of calibayes."
        )


def require_apprise() -> None:
    if not find_spec("apprise"):
        raise NotInstalledError(
            "Notifications need apprise. Install the core with its extra `alerts`, or run: "
            "pip install apprise"
        )


@contextmanager
def without_pandas() -> Iterator[None]:
    """Hide pandas from a command that does not need it, as if only the core were installed.

    scikit-learn and Arrow import pandas wherever it is installed, in an eighth of `fit`'s time.
    """
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
