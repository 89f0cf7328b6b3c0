"""The command `python -m flows.retrain`, which runs the monitor once or on a schedule."""

import asyncio
import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import uuid4

from cyclopts import App, Parameter
from prefect import Flow, get_client
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Interval, Schedule

from calibayes.errors import InputError, quote
from calibayes.execution.terminal import run_command, say
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.schedule import ANCHOR, next_check_time
from calibayes.monitor.session import ignore_in_git
from calibayes.monitor.settings import MonitorPaths, parse_interval
from calibayes.monitor.status import exit_if_failed, parse_statuses, slug
from calibayes.project.flow import run_from_terminal
from calibayes.project.monitor import outputs
from calibayes.project.monitor.announcing import announce
from calibayes.project.monitor.checking import INTERVAL_VARIABLE
from calibayes.project.params import load_params
from calibayes.project.workspace import home
from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash

__all__ = ["announce", "check_or_serve"]  # A project's flows/retrain.py imports these names.

_MAX_RUNS = 2  # With two runs at a time, checks continue while one run retrains the classifier.


def check_or_serve(flow: Flow[[], Any]) -> None:
    """Parse the command line, and run the monitor's flow once or serve it on a schedule."""
    options = Parameter(negative=())
    app = App(name="python -m flows.retrain", version_flags=(), default_parameter=options)

    @app.default
    def command(
        *,
        cron: str | None = None,
        interval: str | None = None,
        resume: bool = False,
        fail_if: tuple[str, ...] = (),
    ) -> None:
        """Check the monitor's inbox once, or on a schedule until this command is stopped.

        Parameters
        ----------
        cron
            Run checks on this cron schedule in UTC, such as '0 6 * * 1'.
        interval
            Run checks at this interval, given in seconds or as a duration such as 15m, 6h or 7d.
        resume
            Resume the schedule if someone has paused it in Prefect.
        fail_if
            Exit with code 1 if the monitor has this status after a single check, such as harmful
            or shifted-harm-unknown. Repeat the flag for several statuses.
        """
        schedule, paths = parse_schedule(cron, interval), load_params().monitor_paths
        if (failing := parse_statuses(fail_if)) and schedule:
            raise InputError("--fail-if is for one check, so it takes no --cron or --interval.")
        if resume and not schedule:
            raise InputError("--resume needs a schedule: give --cron or --interval too.")
        if not paths.ledger.exists():
            outputs.require(home() / "outputs" / paths.dataset)
        if schedule:
            serving = partial(serve, flow, paths, schedule, resume)
            run_from_terminal(serving, is_exclusive=False, schedules=True)
        else:
            run_from_terminal(flow, is_exclusive=False)
            with open_ledger(paths.ledger) as ledger:
                exit_if_failed(ledger.status(), failing)

    run_command(app)


def parse_schedule(cron: str | None, interval: str | None) -> Schedule | None:
    """Return the Prefect schedule that --cron or --interval describes, or None without them."""
    if cron is not None and interval is not None:
        raise InputError("Give --cron or --interval, not both.")
    if interval is not None:
        return Interval(timedelta(seconds=parse_interval(interval)), anchor_date=ANCHOR)
    with suppress(ValueError):
        return None if cron is None else Cron(cron or "none")
    raise InputError(f"--cron takes five fields, as in '0 6 * * 1', not {quote(cron)}.")


def mean_interval(schedule: Schedule) -> float:
    """Return the mean number of seconds between the runs of a Prefect schedule."""
    if schedule.interval:
        return schedule.interval.total_seconds()
    from prefect.server.schemas.schedules import CronSchedule  # Only this class can list dates.

    dates = asyncio.run(CronSchedule(cron=str(schedule.cron)).get_dates(n=1000, start=ANCHOR))
    return (dates[-1].timestamp() - dates[0].timestamp()) / (len(dates) - 1)


def deployment_name(paths: MonitorPaths) -> str:
    """Return a name for the monitor's deployment that no other project on the server has.

    A stored random id distinguishes machines, and the path distinguishes a project from its copy.
    """
    if not (file := paths.private / "deployment").exists():
        ignore_in_git(paths)
        write_text(file, uuid4().hex)
    unique = content_hash([file.read_text(), str(paths.root)], digits=8)
    return f"{slug(paths.root.parent.parent.name)}-{paths.dataset}-{unique}"


def serve(flow: Flow[[], Any], paths: MonitorPaths, schedule: Schedule, resume: bool) -> None:
    """Serve the monitor's flow as a Prefect deployment, until the process is stopped."""
    name, paused, interval = deployment_name(paths), False, mean_interval(schedule)
    os.environ[INTERVAL_VARIABLE] = str(interval)
    # `flow.serve` alone would resume a deployment that an operator has paused. After downtime it
    # would run every missed check, or with a new server none, which would delay an alert.
    with get_client(sync_client=True) as client:
        client.raise_for_api_version_mismatch()  # This fails like a flow if the server is down.
        say(f"Serving the deployment {flow.name}/{name}, which watches {paths.inbox}")
        with suppress(ObjectNotFound):
            old = client.read_deployment_by_name(f"{flow.name}/{name}")
            is_active = resume or all(each.active for each in old.schedules)
            paused, schedule = old.paused and not resume, replace(schedule, active=is_active)
            for each in old.schedules:  # This also deletes the runs that were missed.
                client.delete_deployment_schedule(old.id, each.id)
        if paused or not schedule.active:
            say("The schedule is paused, so no check runs. Resume it in Prefect, or with --resume.")
        elif schedule.interval and next_check_time(paths, interval) <= time.time():
            say("A check is due, and starts now.")
            deployment: Any = flow.to_deployment(name)
            client.create_flow_run_from_deployment(deployment.apply())
    sys.stdout.flush()
    options: dict[str, Any] = {"pause_on_shutdown": False, "print_starting_message": False}
    flow.serve(name, schedule=schedule, paused=paused, limit=_MAX_RUNS, **options)
