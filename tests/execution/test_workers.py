import sys

import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from calibayes.execution.processes import is_alive
from calibayes.execution.threads import one_blas_thread
from projects import started, wait_until

BUSY = {
    "map": """
import time
from calibayes.execution.workers import mapping_ahead
with mapping_ahead(2) as mapping:
    for _ in mapping(time.sleep, [0, 600, 600]):
        print("started", flush=True)
""",
    "runner": """
import time
from calibayes.execution.runner import Compute, Runner, Task
tasks = [Task(n, lambda n=n: 600 * n, 9 - n, uses_torch=False) for n in range(3)]
for _ in Runner(Compute(workers=2)).run("Work", lambda _, n: time.sleep(n), None, tasks):
    print("started", flush=True)
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BUSY)
def test_workers_exit_when_their_parent_is_killed(kind, tmp_path):
    with started(tmp_path, sys.executable, "-c", BUSY[kind]) as parent:
        wait_until((tmp_path / "log.txt").read_text)
        children = psutil.Process(parent.pid).children()
        assert len(children) >= 2
        parent.kill()
        wait_until(lambda: not any(map(is_alive, children)), seconds=30)


def test_overlapping_thread_limits_restore_the_original_limit():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in counts()
        second.__exit__(None, None, None)
        assert counts() == {2}
