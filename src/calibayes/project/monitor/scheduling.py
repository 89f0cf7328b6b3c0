"""The command `python -m flows.retrain`: one check, or checks on a schedule."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any

from cyclopts import App, Parameter
from prefect import Flow

from calibayes.errors import InputError
from calibayes.execution.terminal import run_command, say
from calibayes.monitor.horizon import INTERVAL_VARIABLE
from calibayes.monitor.ledger import open_ledger
from calibayes.project.flow import run_from_terminal
from calibayes.project.monitor.announcing import announce, slug
from calibayes.project.monitor.champions import require_outputs
from calibayes.project.monitor.deployment import (
    deployment_name,
    mean_interval,
    parse_schedule,
    serve,
)
from calibayes.project.params import load_params
from calibayes.project.workspace import home
from calibayes.report.status import exit_if_failed, parse_statuses

__all__ = ["announce", "check_or_serve"]  # what a project's flows/retrain.py imports


def check_or_serve(flow: Flow[[], Any]) -> None:
    """`python -m flows.retrain`."""
    app = App(
        name="python -m flows.retrain", version_flags=(), default_parameter=Parameter(negative=())
    )

    @app.default
    def command(
        *,
        cron: str | None = None,
        interval: str | None = None,
        resume: bool = False,
        fail_if: tuple[str, ...] = (),
    ) -> None:
        """Check the inbox once, or on a schedule until this is stopped.

        Parameters
        ----------
        cron
            A schedule in UTC, such as '0 6 * * 1'.
        interval
            Or the time between checks: seconds, or as in 15m, 6h or 7d.
        resume
            Resume the schedule if someone has paused it.
        fail_if
            Exit with 1 if this status stands after the one check, such as harmful or
            shifted-harm-unknown. Repeat it for several.
        """
        schedule, paths = parse_schedule(cron, interval), load_params().monitor_paths
        failing = parse_statuses(fail_if)
        if failing and schedule is not None:
            raise InputError("--fail-if is for one check, so it takes no --cron or --interval.")
        if resume and schedule is None:
            raise InputError("--resume needs a schedule: give --cron or --interval too.")
        if not paths.ledger.exists():
            require_outputs(paths.dataset)
        if schedule is None:
            run_from_terminal(flow, is_exclusive=False)
            if failing:
                with open_ledger(paths.ledger) as ledger:
                    exit_if_failed(ledger.status(), failing)
            return

        def serve_flow() -> None:
            former_name = f"{slug(home().name)}-{paths.dataset}"
            name, last_check = (
                deployment_name(former_name, paths),
                _time_of_last_check(paths.ledger),
            )
            os.environ[INTERVAL_VARIABLE] = str(mean_interval(schedule))
            say(f"Serving the deployment {flow.name}/{name}. It watches {paths.inbox}")
            serve(flow, name, schedule, last_check, resume, former_name if last_check else None)

        run_from_terminal(serve_flow, is_exclusive=False, schedules=True)

    run_command(app)


def _time_of_last_check(path: Path) -> datetime | None:
    if not path.exists():
        return None
    with open_ledger(path) as ledger:
        last = ledger.last_of("check")
    return last.time if last else None
