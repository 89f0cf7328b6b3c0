"""Running DVC's stages from a Prefect flow, one at a time and with concise terminal output."""

import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from graphlib import TopologicalSorter
from pathlib import Path

from prefect.exceptions import PrefectHTTPStatusError
from prefect.logging.handlers import PrefectConsoleHandler

from calibayes.errors import InputError, TransientError
from calibayes.execution.terminal import TRY_AGAIN, plain_errors, redact_logs_and_tracebacks
from calibayes.io.source import ScoreSource
from calibayes.project.own_stages import open_pipeline, score_writers, with_upstream
from calibayes.project.params import Params, load_params
from calibayes.project.prefect_server import prefect_server
from calibayes.project.stage_line import showing_stage
from calibayes.project.workspace import FLOW_VARIABLE, STATE, only_run_here, reads_raw_rows
from calibayes.redaction import redact

redact_logs_and_tracebacks()  # This runs on import, since a Prefect worker calls flows directly.

_ROUTINE_LINE = re.compile(
    r"\s*$|> |Running stage |Updating lock|Generating lock|To track the changes|\tgit add "
    r"|To enable auto staging|\tdvc config |Use `dvc push`|Data and pipelines are up to date"
    r"|Waiting to acquire lock|WARNING: Process .* had been killed"
)
_SKIPPED = {
    re.compile(r"Stage '.*' didn't change, skipping"): "up to date",
    re.compile(r"Stage '.*' is cached - skipping run"): "restored from DVC's cache",
}
_STAGE_STATUS = re.compile(r"ERROR: failed to reproduce .* exited with (-?\d+)$")
_ERROR = re.compile(r"Error: |Traceback \(most recent call last\)")
_BUSY = re.compile(r"is busy, it is being blocked|Unable to acquire lock")
# For a killed process, a shell reports 128 plus the signal's number, and Python its negative.
_WORTH_RETRYING = (TRY_AGAIN, -signal.SIGKILL, 128 + signal.SIGKILL)


class StageError(InputError):
    """A stage failed, printed the cause, and would fail again if it were retried."""


def run_from_terminal(
    flow: Callable[[], object], is_exclusive: bool = True, schedules: bool = False
) -> None:
    """Run a flow as a command, which reports errors without a traceback.

    Invalid params are refused before Prefect starts, and so is a second run if `is_exclusive`.
    `schedules` asks for a Prefect server that can run schedules.
    """
    # Prefect's log is hidden in the terminal. It still reaches the server, whose UI shows it.
    for name in ("", "prefect", "prefect.flow_runs", "prefect.task_runs"):
        for handler in logging.getLogger(name).handlers:
            if isinstance(handler, PrefectConsoleHandler):
                handler.setLevel(logging.CRITICAL)
    with plain_errors():
        load_params()
        with only_run_here() if is_exclusive else nullcontext():
            pass  # The flow takes the lock itself. Testing it here refuses a second run sooner.
        try:
            with prefect_server(schedules):
                flow()
        except PrefectHTTPStatusError as error:
            answer = error.response
            cause = f"Prefect's server answered {answer.status_code} {answer.reason_phrase}."
            if answer.status_code in (401, 403):
                raise InputError(
                    f"{cause} Set PREFECT_API_AUTH_STRING to the server's user:password, or "
                    "PREFECT_API_KEY for Prefect Cloud."
                ) from None
            raise TransientError(f"{cause} See that server's log.") from None
        except RuntimeError as error:
            if str(error).startswith("Failed to reach API"):  # Prefect has no class for this.
                raise TransientError(
                    f"Prefect: {error}. Start that server, or unset PREFECT_API_URL."
                ) from None
            raise


def is_transient(error: object) -> bool:
    """Return whether an error may be gone on the next attempt, so that a retry makes sense."""
    return isinstance(error, TransientError)


def stage_graph() -> dict[str, list[str]]:
    """Map each stage of dvc.yaml to the stages that it depends on, with dependencies first."""
    with open_pipeline() as repo:
        graph, writers = repo.index.graph, score_writers(repo, Params().datasets.values())
        with_upstream(repo, writers)  # This raises InputError if the stages form a cycle.
    stages = [stage for stage in graph if not stage.is_data_source]
    parents = {
        stage.addressing: sorted(p.addressing for p in graph.successors(stage) if p in stages)
        for stage in stages
    }
    parents.get("check", []).extend(sorted(each.addressing for each in writers))
    return {name: parents[name] for name in TopologicalSorter(parents).static_order()}


def applies(stage: str, project: Path) -> bool:
    """Return whether a stage has any work to do for its data set.

    dvc.yaml cannot give a stage to only some of the data sets. A stage that does not apply still
    runs, and writes the empty outputs that later stages depend on.
    """
    name, _, dataset = stage.partition("@")
    if name not in ("train", "corrupt", "shift") or not dataset:
        return True
    params = Params(project / "params.yaml")
    if (source := params.datasets.get(dataset)) is None:
        return True
    if isinstance(source, ScoreSource):
        return name == "shift" and (bool(source.shifted) or len(source.scores.test) > 1)
    is_ensemble = source.recipe(params.train).members > 1
    return name == "train" or params.shift is not None or (name == "shift" and is_ensemble)


def reproduce(
    stage: str,
    log: Callable[[str], None],
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> None:
    """Bring one stage up to date, and pass its output, without DVC's routine lines, to `log`.

    Raise TransientError if the stage failed and a retry may succeed, or else StageError.
    """
    environment = os.environ | {
        **(variables or {}),
        FLOW_VARIABLE: str(os.getpid()),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "PYTHONUNBUFFERED": "1",
    }
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item", stage]
    status, busy, is_withheld = None, False, False
    with (
        showing_stage(stage, is_hidden=not applies(stage, folder or Path())) as show,
        subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as dvc,
    ):
        try:
            for line in map(str.rstrip, dvc.stdout or ()):
                busy = busy or bool(_BUSY.search(line))
                if exited := _STAGE_STATUS.match(line):
                    status = int(exited[1])
                elif not _ROUTINE_LINE.match(line):
                    line = next((text for form, text in _SKIPPED.items() if form.match(line)), line)
                    show(line := redact(line))
                    if not is_withheld and _ERROR.match(line) and reads_raw_rows(stage):
                        is_withheld = True
                        log(f"The error may quote a row, so it is only in {STATE / 'logs'}.")
                    if not is_withheld:
                        log(line)
        except BaseException:
            _stop(dvc)
            raise
        if dvc.wait():
            status = dvc.returncode if status is None else status
            failure = TransientError if busy or status in _WORTH_RETRYING else StageError
            raise failure(f"The stage {stage} failed with status {status}.")


def _stop(dvc: "subprocess.Popen[str]") -> None:
    """Interrupt DVC and its stage, and kill them if they are still running after ten seconds."""
    with suppress(ProcessLookupError):
        os.killpg(dvc.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            dvc.wait(timeout=10)
        os.killpg(dvc.pid, signal.SIGKILL)
