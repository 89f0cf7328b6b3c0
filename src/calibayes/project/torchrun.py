"""Training in several processes. The stage starts torchrun, which starts this module in each.

The first worker prints each finished epoch. All else passes through the checkpoint.
"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch
from pydantic import BaseModel

from calibayes._devices import resolve
from calibayes._errors import DivergedError, InputError, PassingError
from calibayes._progress import log
from calibayes.project.console import set_up_terminal
from calibayes.project.processes import end_with
from calibayes.vision.images import Images
from calibayes.vision.recipe import Recipe
from calibayes.vision.training import Measures, Trainer

_MARK = "calibayes: "  # other libraries print too


class Job(BaseModel):
    train: Path
    validation: Path
    recipe: Recipe
    seed: int
    checkpoint: Path
    weights: Path | None

    def trainer(self, device: torch.device) -> Trainer:
        splits = Images(self.train), Images(self.validation)
        return Trainer(*splits, self.recipe, self.seed, self.checkpoint, device, self.weights)


def epochs_in_parallel(job: Job, device: torch.device) -> Iterator[Measures]:
    """As `Trainer.epochs`, in `recipe.processes` processes on this machine, one to a GPU."""
    count = job.recipe.processes
    most = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device.type, count)
    if count > most or device.index is not None:
        raise InputError(
            f"train.processes: each of the {count} needs a GPU, and `device` gives "
            f"{most if device.index is None else 1}. To choose some, set CUDA_VISIBLE_DEVICES."
        )
    defaults = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count))}
    defaults["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    # Through files: torchrun's TCP stores would listen on every interface, whatever it is told.
    defaults["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    with TemporaryDirectory() as folder:
        command = [
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"),
            *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"),
            *(f"--rdzv-endpoint={folder}/agent", "-m", "calibayes.project.torchrun"),
            *(str(os.getpid()), job.model_dump_json(), device.type, f"{folder}/workers"),
        ]
        yield from _reported_by(command, defaults | dict(os.environ))


def _reported_by(command: list[str], environment: dict[str, str]) -> Iterator[Measures]:
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as torchrun:
        try:
            for line in torchrun.stdout or ():
                if not line.startswith(_MARK):
                    log.info(line.rstrip())  # such as NCCL's warnings
                elif isinstance(message := json.loads(line.removeprefix(_MARK)), str):
                    with suppress(subprocess.TimeoutExpired):  # left alone, it ends more quietly
                        torchrun.wait(timeout=10)
                    raise InputError(message)
                else:
                    yield message
        except BaseException:
            torchrun.terminate()
            raise
    if torchrun.returncode:
        raise PassingError("A training process failed: see above. Finished epochs are kept.")


def _work(job: Job, kind: str, store: str) -> None:
    rank = int(os.environ["LOCAL_RANK"])
    device = resolve(f"cuda:{rank}" if kind == "cuda" else kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
    set_up_terminal()
    log.setLevel(logging.ERROR if rank else logging.INFO)

    backend, count = "nccl" if kind == "cuda" else "gloo", job.recipe.processes
    torch.distributed.init_process_group(backend, f"file://{store}", world_size=count, rank=rank)
    try:
        for measures in job.trainer(device).epochs():
            if rank == 0:
                print(_MARK + json.dumps(measures), flush=True)
    except (DivergedError, InputError) as error:
        print(_MARK + json.dumps(str(error)), flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    stage, job, kind, store = sys.argv[1:]
    end_with([psutil.Process(int(stage))])
    _work(Job.model_validate_json(job), kind, store)
