"""Serve the monitor's flow on a schedule, so that a restart changes neither its times nor a pause.

Prefect's own `serve` counts an interval from each start, pauses the deployment when it stops, and
resumes it when it starts, whoever paused it.
"""

import asyncio
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID, uuid4

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule

from calibayes.errors import InputError, quote
from calibayes.execution.terminal import say
from calibayes.monitor.settings import MonitorPaths, parse_interval
from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash

_RUNS_AT_ONCE = 2  # so that checks go on while one run retrains
_ANCHOR = datetime(2024, 1, 1, tzinfo=UTC)  # a Monday. Fixed, so the phase outlasts the server too.
_POLL_LAG = timedelta(seconds=5)  # the server notes a poll in the background
_TAG = "calibayes-keeps-pauses"  # on deployments that are not paused by being stopped


def parse_schedule(cron: str | None, interval: str | None) -> Schedule | None:
    if cron is not None and interval is not None:
        raise InputError("Give --cron or --interval, not both.")
    if interval is not None:
        return Interval(timedelta(seconds=parse_interval(interval)), anchor_date=_ANCHOR)
    try:
        return None if cron is None else Cron(cron or "none")
    except ValueError:
        raise InputError(
            f"--cron takes five fields, as in '0 6 * * 1', not {quote(cron)}."
        ) from None


def mean_interval(schedule: Schedule) -> float:
    """Return the seconds between a schedule's checks, on average over its next 1,000."""
    if schedule.interval:
        return schedule.interval.total_seconds()
    from prefect.server.schemas.schedules import CronSchedule  # The client's has no dates.

    dates = asyncio.run(CronSchedule(cron=str(schedule.cron)).get_dates(n=1000, start=_ANCHOR))
    return (dates[-1].timestamp() - dates[0].timestamp()) / (len(dates) - 1)


def deployment_name(stem: str, paths: MonitorPaths) -> str:
    """Return a name that starts with `stem` and that no other project on a server has.

    The stored random id tells machines apart, and the path tells a project from its copy.
    """
    if not (file := paths.private / "deployment").exists():
        write_text(paths.root.parent / ".gitignore", "*\n")
        write_text(file, uuid4().hex)
    return f"{stem}-{content_hash([file.read_text(), str(paths.root)], digits=8)}"


def serve(
    flow: Flow[[], Any],
    name: str,
    schedule: Schedule,
    last_check: datetime | None,
    resume: bool,
    former_name: str | None = None,
) -> None:
    """Register the deployment, and run its checks until this is stopped.

    A new deployment takes over the pause of the one that an earlier version called `former_name`.
    """
    runner = Runner(name, limit=_RUNS_AT_ONCE, pause_on_shutdown=False)
    paused, active, tags = False, True, {_TAG}
    with get_client(sync_client=True) as client:
        client.raise_for_api_version_mismatch()  # fails as a flow does, if the server is down
        own = old = _read(client, f"{flow.name}/{name}")
        if not own and former_name and (old := _read(client, f"{flow.name}/{former_name}")):
            say(
                f"This replaces the deployment {former_name}. Delete that one in Prefect's pages, "
                "unless another project with this folder name still serves it."
            )
        if old:
            tags.update(old.tags)
            if not resume:
                paused, active = _was_paused(old), all(each.active for each in old.schedules)
        # Either call drops the runs that piled up while nothing served them. If this is
        # killed just afterwards, what was paused still is, and what was not is not.
        if own and (paused or not active):
            client.pause_deployment(own.id)
        elif own:
            for each in own.schedules:
                client.delete_deployment_schedule(own.id, each.id)
        deployment = runner.add_flow(
            flow, name, schedule=replace(schedule, active=active), paused=paused, tags=sorted(tags)
        )
        assert isinstance(deployment, UUID)  # it is a coroutine only in async code
        if paused or not active:
            say(
                f"{'It' if paused else 'Its schedule'} is paused, so no check will run. Switch it "
                "on under Deployments in Prefect's pages, or start this once with --resume."
            )
        elif _is_overdue(schedule, last_check):
            say("A check is due, and starts now.")
            client.create_flow_run_from_deployment(deployment)
    sys.stdout.flush()
    with suppress(KeyboardInterrupt):
        asyncio.run(runner.start())


def _read(client: SyncPrefectClient, name: str) -> DeploymentResponse | None:
    try:
        return client.read_deployment_by_name(name)
    except ObjectNotFound:
        return None


def _was_paused(old: DeploymentResponse) -> bool:
    """By someone, and not by the shutdown of a version that left no tag."""
    if not old.paused or _TAG in old.tags:
        return old.paused
    if old.last_polled and old.updated and old.last_polled - old.updated > _POLL_LAG:
        return True  # it was served while paused, and nothing polls after a shutdown
    say("It is resumed, since an earlier version of calibayes paused it on every stop.")
    return False


def _is_overdue(schedule: Schedule, last_check: datetime | None) -> bool:
    """Whether an interval's time came since the last check. Cron's times are kept as chosen."""
    if schedule.interval is None:
        return False
    now = datetime.now(UTC)
    return last_check is None or last_check < now - (now - _ANCHOR) % schedule.interval
