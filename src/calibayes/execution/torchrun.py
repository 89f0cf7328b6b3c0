"""Running one training job in several torch processes on this machine, with torchrun.

The process of rank 0 prints each result as a line of JSON, which the launching process reads.
"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch

from calibayes.errors import DivergedError, InputError, TransientError
from calibayes.execution.devices import resolve_device
from calibayes.execution.processes import end_with
from calibayes.execution.progress import log
from calibayes.execution.terminal import set_up_terminal

_MARK = "calibayes: "  # This prefix separates our results from other libraries' output.


def run_in_group(module: str, job: str, count: int, kind: str) -> Iterator[Any]:
    """Run a Python module under torchrun on `count` devices, and yield its results.

    The module must call `work_in_group`.
    """
    defaults = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count))}
    defaults["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    # The processes coordinate through files, as torchrun's TCP store listens on every interface.
    defaults["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    with TemporaryDirectory() as folder:
        command = [
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"),
            *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"),
            *(f"--rdzv-endpoint={folder}/agent", "-m", module),
            *(str(os.getpid()), job, kind, f"{folder}/workers"),
        ]
        yield from _read_results(command, defaults | dict(os.environ))


def _read_results(command: list[str], environment: dict[str, str]) -> Iterator[Any]:
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as torchrun:
        try:
            for line in torchrun.stdout or ():
                if not line.startswith(_MARK):
                    log.info(line.rstrip())  # Other output, such as NCCL's warnings, is passed on.
                elif isinstance(message := json.loads(line.removeprefix(_MARK)), str):
                    # torchrun prints a long error report if it is terminated before it has ended.
                    with suppress(subprocess.TimeoutExpired):
                        torchrun.wait(timeout=10)
                    raise InputError(message)
                else:
                    yield message
        except BaseException:
            torchrun.terminate()
            raise
    if torchrun.returncode:
        raise TransientError(
            "A training process failed with the error above. Run again to resume after the last "
            "finished epoch."
        )


def work_in_group(work: Callable[[str, torch.device], Iterable[object]]) -> None:
    """Join torchrun's process group, and print each result that `work(job, device)` yields."""
    launcher, job, kind, store = sys.argv[1:]
    end_with([psutil.Process(int(launcher))])
    rank = int(os.environ["LOCAL_RANK"])
    device = resolve_device(f"cuda:{rank}" if kind == "cuda" else kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
    set_up_terminal()
    log.setLevel(logging.ERROR if rank else logging.INFO)

    backend, count = "nccl" if kind == "cuda" else "gloo", int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group(backend, f"file://{store}", world_size=count, rank=rank)
    try:
        for result in work(job, device):
            if rank == 0:
                print(_MARK + json.dumps(result), flush=True)
    except (DivergedError, InputError) as error:
        print(_MARK + json.dumps(str(error)), flush=True)
    torch.distributed.destroy_process_group()
