"""The monitor in Prefect: an artifact and events for each entry, and the command that serves it."""

import re
import uuid
from datetime import timedelta
from typing import Any

from cyclopts import App
from prefect import Flow
from prefect.artifacts import create_markdown_artifact
from prefect.events import emit_event
from prefect.schedules import Cron, Interval, Schedule

from calibayes.errors import InputError
from calibayes.execution.terminal import run_command
from calibayes.monitoring.records import Entry
from calibayes.project.flow import run_from_terminal
from calibayes.project.monitor.champions import require_outputs
from calibayes.project.params import load_params
from calibayes.project.workspace import home

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_RUNS_AT_ONCE = 2  # so that checks go on while one run retrains


def announce(entry: Entry, dataset: str) -> None:
    """An event keeps its id if a kill makes it go out twice."""
    text = "\n".join([f"### {entry.headline}", "", *(f"- {each}" for each in entry.sentences)])
    create_markdown_artifact(text, f"calibayes-{_slug(dataset)}", entry.headline)
    names, resource = [str(entry.kind)], {"prefect.resource.id": f"calibayes.monitor.{dataset}"}
    if check := entry.check:
        names = [f"check.{_slug(check.status)}"]
        if check.action != "nothing":
            names.append(f"action.{_slug(check.action)}")
        if check.challenger in ("promoted", "rejected"):
            names.append(f"challenger.{check.challenger}")
    payload = entry.model_dump(mode="json", include={"time", "kind", "check", "notes"})
    for name in names:
        key = uuid.uuid5(uuid.UUID(entry.monitor), f"{entry.number} {name}")
        emit_event(f"calibayes.{name}", resource, payload=payload, id=key)


def check_or_serve(flow: Flow[[], Any]) -> None:
    """`python -m flows.retrain`."""
    app = App(name="python -m flows.retrain", version_flags=())

    @app.default
    def command(*, cron: str | None = None, interval: str | None = None) -> None:
        """Check the inbox once, or on a schedule until this is stopped.

        Parameters
        ----------
        cron
            A schedule in UTC, such as '0 6 * * 1'.
        interval
            Or the time between checks: seconds, or as in 15m, 6h or 7d.
        """
        schedule, paths = _schedule(cron, interval), load_params().monitor_paths
        if not paths.ledger.exists():
            require_outputs(paths.dataset)
        if schedule is None:
            run_from_terminal(flow, is_exclusive=False)
            return

        def serve() -> None:
            name = f"{_slug(home().name)}-{paths.dataset}"
            print(
                f"Serving the deployment {flow.name}/{name}. It watches {paths.inbox}", flush=True
            )
            flow.serve(name, schedule=schedule, limit=_RUNS_AT_ONCE, print_starting_message=False)

        run_from_terminal(serve, is_exclusive=False, schedules=True)

    run_command(app)


def _schedule(cron: str | None, interval: str | None) -> Schedule | None:
    if cron is not None and interval is not None:
        raise InputError("Give --cron or --interval, not both.")
    if interval is not None:
        given = re.fullmatch(r"(\d{1,8}\.?\d*) *([smhd]?)", interval)
        if not given or (seconds := float(given[1]) * _SECONDS[given[2]]) < 1:
            raise InputError(f"--interval takes seconds, or 15m, 6h or 7d, not {interval!r}.")
        return Interval(timedelta(seconds=seconds))
    try:
        return None if cron is None else Cron(cron or "none")
    except ValueError:
        raise InputError(f"--cron takes five fields, as in '0 6 * * 1', not {cron!r}.") from None


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
