"""What surrounds every stage: the lock, validated params, plain errors, and reporting a stop."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from calibayes.errors import InputError, suggest
from calibayes.execution.processes import has_ended, identity
from calibayes.execution.terminal import plain_errors, set_up_terminal
from calibayes.project.fingerprints import STAGES
from calibayes.project.launcher import end_with_launchers
from calibayes.project.workspace import STATE, home, only_run_here
from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash


def run_stage(name: str, main: Callable[..., None], dataset: str | None = None) -> None:
    """Call `main(params, dataset)`, or `main(params)` for a stage of the whole project."""
    end_with_launchers()
    set_up_terminal()
    with plain_errors(), only_run_here():
        # Imported under the lock, so that a second run is refused at once.
        from calibayes.project.params import Params, load_params

        params = Params() if name in STAGES else load_params()  # `check` has seen to all blocks
        for marker in (home() / STATE / "running").glob("*.json"):
            with suppress(FileNotFoundError):  # a parallel experiment's stage has just ended
                if has_ended(json.loads(marker.read_bytes())["process"]):
                    _report_stop(marker, None)
        if dataset is None:
            main(params)
            return
        if dataset not in params.datasets:
            raise InputError(f"Unknown data set '{dataset}'. {suggest(dataset, params.datasets)}")
        with report_if_stopped(f"{name}@{dataset}"):
            main(params, dataset)


@contextmanager
def report_if_stopped(stage: str) -> Iterator[None]:
    """Tell MLflow only if the stage fails or dies, since importing MLflow takes seconds.

    A kill leaves the marker behind, and the next stage reports it.
    """
    about = {"stage": stage, "process": identity(), "folder": str(Path.cwd())}
    marker = home() / STATE / "running" / f"{content_hash(about)}.json"
    write_text(marker, json.dumps(about))
    try:
        yield
    except BaseException as error:
        _report_stop(marker, error)
        raise
    marker.unlink()


def _report_stop(marker: Path, error: BaseException | None) -> None:
    from calibayes.project.tracking.runs import log_stop

    log_stop(**json.loads(marker.read_bytes()), error=error)
    marker.unlink(missing_ok=True)
