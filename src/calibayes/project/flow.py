"""What a flow needs to drive DVC: the graph, one stage at a time, and a quiet terminal."""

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

from calibayes.errors import InputError, TransientError
from calibayes.execution.terminal import TRY_AGAIN, plain_errors, redact_logs_and_tracebacks
from calibayes.project.own_stages import open_pipeline, score_writers, with_upstream
from calibayes.project.params import Params, load_params
from calibayes.project.prefect_server import prefect_server
from calibayes.project.stage_line import showing_stage
from calibayes.project.workspace import FLOW_VARIABLE, STATE, only_run_here, reads_raw_rows
from calibayes.redaction import redact

redact_logs_and_tracebacks()  # On import, because a Prefect worker calls a flow directly.

_CHATTER = re.compile(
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
# A shell reports a child that was killed as 128 + the signal, and Python as minus the signal.
_WORTH_RETRYING = (TRY_AGAIN, -signal.SIGKILL, 128 + signal.SIGKILL)


class StageError(InputError):
    """A stage failed, has said why, and would fail again."""


def run_from_terminal(
    flow: Callable[[], object], is_exclusive: bool = True, schedules: bool = False
) -> None:
    """Run a flow as a command: what is plainly wrong is refused before Prefect starts."""
    # Prefect's own lines still reach its server, where the UI shows them.
    for name in ("", "prefect", "prefect.flow_runs", "prefect.task_runs"):
        for handler in logging.getLogger(name).handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.setLevel(logging.CRITICAL)
    with plain_errors():
        load_params()
        with only_run_here() if is_exclusive else nullcontext():
            pass  # the flow takes the lock itself; this only refuses sooner
        try:
            with prefect_server(schedules):
                flow()
        except PrefectHTTPStatusError as error:
            answer = error.response
            cause = f"Prefect's server answered {answer.status_code} {answer.reason_phrase}."
            if answer.status_code in (401, 403):
                raise InputError(
                    f"{cause} Set PREFECT_API_AUTH_STRING to its user:password, or PREFECT_API_KEY "
                    "for Prefect Cloud."
                ) from None
            raise TransientError(f"{cause} See that server's log.") from None
        except RuntimeError as error:
            if str(error).startswith("Failed to reach API"):  # Prefect has no class for this
                raise TransientError(
                    f"Prefect: {error}. Start that server, or unset PREFECT_API_URL."
                ) from None
            raise


def is_transient(error: object) -> bool:
    return isinstance(error, TransientError)


def stage_graph() -> dict[str, list[str]]:
    """Each stage of dvc.yaml with the stages that it reads from, parents first."""
    with open_pipeline() as repo:
        graph, writers = repo.index.graph, score_writers(repo, Params().datasets.values())
        with_upstream(repo, writers)  # which refuses a cycle
    stages = [stage for stage in graph if not stage.is_data_source]
    parents = {
        stage.addressing: sorted(p.addressing for p in graph.successors(stage) if p in stages)
        for stage in stages
    }
    parents.get("check", []).extend(sorted(each.addressing for each in writers))
    return {name: parents[name] for name in TopologicalSorter(parents).static_order()}


def reproduce(
    stage: str,
    log: Callable[[str], None],
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> None:
    """Bring one stage up to date. What it says is logged, but for DVC's chatter.

    Raises TransientError if another attempt may succeed, and StageError if not.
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
        showing_stage(stage) as show,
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
                elif not _CHATTER.match(line):
                    line = next((text for form, text in _SKIPPED.items() if form.match(line)), line)
                    show(line := redact(line))
                    if not is_withheld and _ERROR.match(line) and reads_raw_rows(stage):
                        is_withheld = True
                        log(f"An error follows, which may quote a row. See {STATE / 'logs'}.")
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
    """Interrupt dvc and its stage, and kill them if they linger."""
    with suppress(ProcessLookupError):
        os.killpg(dvc.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            dvc.wait(timeout=10)
        os.killpg(dvc.pid, signal.SIGKILL)
