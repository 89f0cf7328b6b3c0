"""The DVC pipeline as a Prefect flow, with a task per stage: `python -m flows.pipeline`.

The flow uses the Prefect server at PREFECT_API_URL, or else starts a temporary server.
"""

from typing import Any

from prefect import State, flow, get_run_logger, task

from calibayes.project.flow import is_transient, reproduce, run_from_terminal, stage_graph
from calibayes.project.workspace import only_run_here


@task(
    task_run_name="{stage}",
    retries=2,
    retry_delay_seconds=[2, 15],
    retry_condition_fn=lambda task, run, state: is_transient(state.result(raise_on_failure=False)),
    persist_result=False,  # DVC, and not Prefect's cache, decides which stages run again.
)
def repro(stage: str) -> None:
    """Bring one stage up to date with `dvc repro`."""
    reproduce(stage, get_run_logger().info)


@flow(name="calibayes-pipeline")
def pipeline() -> None:
    """Run the stages of dvc.yaml one at a time, since each stage already uses every core."""
    with only_run_here():
        done: dict[str, State[Any]] = {}
        for stage, parents in stage_graph().items():
            done[stage] = repro(stage, wait_for=[done[name] for name in parents], return_state=True)
            done[stage].result()  # This raises the task's error, which fails the flow.


if __name__ == "__main__":
    run_from_terminal(pipeline)
