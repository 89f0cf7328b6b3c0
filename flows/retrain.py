"""One check of the monitor, and any retraining that it asks for: `python -m flows.retrain`.

With --cron or --interval, it serves this flow as a deployment.
"""

from prefect import flow, get_run_logger, task

from calibayes.project.monitor import checking, retraining
from calibayes.project.monitor.scheduling import announce, check_or_serve
from calibayes.project.params import load_params


@task(persist_result=False)
def check() -> None:
    checking.check(load_params(), announce)


@task(persist_result=False)
def retrain_network() -> None:
    retraining.retrain(load_params(), get_run_logger().info, announce)


@flow(name="calibayes-retrain")
def retrain() -> None:
    """Nothing is retried: the next run continues whatever this one leaves."""
    check()
    if retraining.is_asked_for(load_params()):
        retrain_network()


if __name__ == "__main__":
    check_or_serve(retrain)
