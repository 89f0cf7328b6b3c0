"""Distinguishing a monitor whose files are damaged from a monitor that has not started yet."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calibayes.errors import InputError, shorten


def damage_error(root: Path, cause: object) -> InputError:
    """Return the error for a damaged monitor in the folder `root`, which says how to recover it."""
    folder = "" if belongs_to_project(root) else f" {shlex.quote(str(root))}"
    return InputError(
        f"The monitor's state in {root} is damaged: {shorten(str(cause), 1000).rstrip('.')}. "
        f"Restore state/ from a backup, or run `calibayes recover{folder}`, which keeps the "
        "calibrator in use and all history that can still be read."
    )


@contextmanager
def reading_state(root: Path) -> Iterator[None]:
    """Report a stored model or state that the `with` block cannot read as damage to the monitor."""
    try:
        yield
    except FileNotFoundError as error:
        raise damage_error(root, f"{error.filename} is missing") from None
    except InputError as error:
        raise damage_error(root, error) from None


def belongs_to_project(root: Path) -> bool:
    """Return whether a monitor's folder is `monitor/<data set>` inside a project."""
    parent = root.resolve().parent
    return parent.name == "monitor" and (parent.parent / "params.yaml").exists()


def has_monitor(root: Path) -> bool:
    """Return whether a folder contains a monitor's ledger, or other files of a started monitor."""
    return (root / "state/ledger.db").exists() or has_started(root)


def has_started(root: Path) -> bool:
    """Return whether a folder's files prove that a monitor has already recorded history there.

    A start that was killed leaves only the first model and the first state. Those files are no
    proof, so that the start can be repeated.
    """
    stored = [*root.glob("state/states/*.safetensors"), *root.glob("state/models/*.safetensors")]
    if any(each.stem not in ("1", "1-state") for each in stored):
        return True
    has_outputs = any((root / name).exists() for name in ("timeline.html", "metrics.prom"))
    return (has_outputs or bool(stored)) and (root / "champion.safetensors").exists()
