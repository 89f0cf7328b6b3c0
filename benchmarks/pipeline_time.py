"""Time the default project, and check that two runs with the same seed give the same results.

python benchmarks/pipeline_time.py
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from calibayes.project.scaffold import create_project

DVC = [sys.executable, "-m", "dvc"]


def timed(what, project, command):
    # Use a new Prefect home folder, so that the time includes creating Prefect's database.
    environment = os.environ | {"PREFECT_HOME": str(project.parent / "prefect")}
    start = time.perf_counter()
    output = subprocess.check_output(
        command, cwd=project, env=environment, stderr=subprocess.STDOUT, text=True
    )
    seconds = time.perf_counter() - start
    ran = re.findall(r"(?m)(?:^Running stage '|^(?=\S+ +\d+ (?:s|min)\b))(\w+)", output)
    print(f"{what}: {seconds:.0f} s ({', '.join(ran)})", flush=True)
    for line in re.findall(r"Check \d+: .*", output):
        print(f"  {line}")
    return seconds


def results(project):
    return (project / "outputs/digits/report/results.csv").read_bytes()


with TemporaryDirectory() as folder:
    flow, plain = Path(folder, "flow"), Path(folder, "plain")
    for project in (flow, plain):
        create_project(project, "default")
    with_prefect = timed("the flow, as `make run`", flow, [sys.executable, "-m", "flows.pipeline"])
    without = timed("dvc repro", plain, [*DVC, "repro"])
    print(f"the flow takes {with_prefect / without:.2f} times as long as dvc repro")
    print(f"the two runs' results are identical: {results(flow) == results(plain)}")
    timed("the replay, after the flow", flow, [sys.executable, "-m", "flows.replay"])
    timed("dvc repro again", plain, [*DVC, "repro"])
    timed(
        "four new values of beta",
        plain,
        [*DVC, "exp", "run", "-S", "fit.decoupled.beta=[0.5,2,5,20]"],
    )
