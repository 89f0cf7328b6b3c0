"""Checks for the libraries that the core install leaves out, with advice on installing them."""

from collections.abc import Iterable
from importlib.util import find_spec

from calibayes.errors import InputError


class NotInstalledError(InputError, ImportError):
    """A library that the requested feature needs is not installed."""


def require(modules: Iterable[str], need: str, package: str = "", extra: str = "") -> None:
    """Raise NotInstalledError unless all the modules can be imported.

    The message starts with `need`, and suggests the pip `package` and the calibayes `extra`.
    """
    if not all(map(find_spec, modules)):
        whole = "the whole product with `pip install .` in a clone of calibayes"
        install = f"calibayes with its extra `{extra}`" if extra else whole
        alone = f", or run `pip install {package}`" if package else ""
        raise NotInstalledError(f"{need}, which is not installed. Install {install}{alone}.")


def has_torch() -> bool:
    """Return whether torch is installed, without importing it."""
    return find_spec("torch") is not None


def require_torch(what: str) -> None:
    """Raise NotInstalledError, naming the feature `what`, if torch is not installed."""
    require(["torch"], f"{what} needs torch", "torch")


def require_pipeline(what: str) -> None:
    """Raise NotInstalledError, naming the feature `what`, if the pipeline is not installed."""
    need = f"{what} needs the pipeline (DVC, MLflow, Prefect and torch)"
    require(["dvc", "mlflow", "prefect", "torchvision"], need)


def require_apprise() -> None:
    """Raise NotInstalledError if apprise, which sends notifications, is not installed."""
    require(["apprise"], "Sending notifications needs apprise", "apprise", extra="alerts")
