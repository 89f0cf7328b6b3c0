"""The monitor's flow, which runs one check and any retraining that the check requests.

Run it with `python -m flows.retrain`. With --cron or --interval, it is served as a deployment.
"""

from prefect import flow, get_run_logger, task

from calibayes.project.monitor import checking, retraining
from calibayes.project.monitor.scheduling import announce, check_or_serve
from calibayes.project.params import load_params


@task(persist_result=False)
def check() -> None:
    """Check the batches in the monitor's inbox."""
    checking.check(load_params(), announce)


@task(persist_result=False)
def retrain_network() -> None:
    """Retrain the classifier on the recent labelled rows, and compare it with the current one."""
    retraining.retrain(load_params(), get_run_logger().info, announce)


@flow(name="calibayes-retrain")
def retrain() -> None:
    """Run a check, and retrain if needed. The next run continues a failed run's work."""
    check()
    if retraining.is_asked_for(load_params()):
        retrain_network()


if __name__ == "__main__":
    check_or_serve(retrain)
