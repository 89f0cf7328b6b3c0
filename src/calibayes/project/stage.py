"""What every stage does around its work: locking, validating params and reporting failures."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from calibayes.errors import InputError, suggest
from calibayes.execution.processes import has_ended, identity
from calibayes.execution.terminal import plain_errors, set_up_terminal
from calibayes.project.fingerprints import STAGES
from calibayes.project.launcher import end_with_launchers
from calibayes.project.scaffold import exit_if_outdated
from calibayes.project.workspace import STATE, home, only_run_here
from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash


def run_stage(name: str, main: Callable[..., None], dataset: str | None = None) -> None:
    """Call `main(params, dataset)`, or `main(params)` for a stage of the whole project."""
    exit_if_outdated(Path())
    end_with_launchers()
    set_up_terminal()
    with plain_errors(), only_run_here():
        # This slow import follows the lock, so that a second run is refused at once.
        from calibayes.project.params import Params, load_params

        params = Params() if name in STAGES else load_params()  # `check` validates every block.
        for marker in (home() / STATE / "running").glob("*.json"):
            with suppress(FileNotFoundError):  # A parallel experiment may remove its marker.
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
    """Log a failed or killed stage to MLflow. A stage that succeeds avoids MLflow's slow import.

    A marker file exists while the stage runs. If the stage is killed, the next stage finds the
    marker and reports the kill.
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
