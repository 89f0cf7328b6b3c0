"""Telling a monitor whose state is damaged from one that has not started."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calibayes.errors import InputError, shorten


class DamagedState(InputError):
    """A file in a monitor's state/ is missing or cannot be read."""

    @classmethod
    def of(cls, root: Path, cause: object) -> "DamagedState":
        """Return the error for the monitor in `root`, with the command that recovers it."""
        project = root.resolve().parent.parent
        in_project = root.resolve().parent.name == "monitor" and (project / "params.yaml").exists()
        folder = "" if in_project else f" {shlex.quote(str(root))}"
        return cls(
            f"The monitor's state in {root} is damaged: {shorten(str(cause), 1000).rstrip('.')}. "
            f"Restore state/ from a backup, or run `calibayes recover{folder}`, which keeps the "
            "champion and all history that can still be read."
        )


@contextmanager
def reading_state(root: Path) -> Iterator[None]:
    """Report a stored model or state that the block cannot read as damage."""
    try:
        yield
    except FileNotFoundError as error:
        raise DamagedState.of(root, f"{error.filename} is missing") from None
    except InputError as error:
        raise DamagedState.of(root, error) from None


def has_started(root: Path) -> bool:
    """Return whether the files in `root` show that a monitor has recorded an entry there.

    A start that was killed leaves only the first model and the first state, and may be repeated.
    """
    stored = [*root.glob("state/states/*.safetensors"), *root.glob("state/models/*.safetensors")]
    if any(each.stem not in ("1", "1-state") for each in stored):
        return True
    has_outputs = bool(stored) or (root / "timeline.html").exists()
    has_outputs |= (root / "metrics.prom").exists()
    return has_outputs and (root / "champion.safetensors").exists()
