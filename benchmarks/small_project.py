"""Measure the CPU time of the first `dvc repro` in a project with scores and two calibrators.

python benchmarks/small_project.py SRC...

Each SRC is the src/ folder of a checkout, and the first SRC is the baseline. The checkouts are
timed alternately, and each result is the median of three runs.
"""

import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from printing import heading, row

PARAMS = """
seed: 0
datasets: {mine: {scores: {validation: validation.npz, test: test.npz}}}
train: {}
fit: {anchored: {}, temperature: {}}
select_k: {}
evaluate: {}
"""


def cpu_seconds(source):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(source), "PATH": path}
    with TemporaryDirectory() as folder:

        def run(*command):
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

        run(sys.executable, "-m", "compileall", str(source))  # pip would compile these too.
        before = run("calibayes", "init", ".", "--preset", "scores")
        Path(folder, "params.yaml").write_text(PARAMS)
        random = np.random.default_rng(0)
        for split in ("validation", "test"):
            logits = random.normal(scale=2, size=(1000, 5))
            labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
            np.savez(Path(folder, split), logits=2 * logits, labels=labels)
        return run("dvc", "repro") - before


sources = [Path(each).resolve() for each in sys.argv[1:]]
seconds = np.median([list(map(cpu_seconds, sources)) for _ in range(3)], axis=0)
heading("Checkout", "CPU seconds", "Ratio")
for source, each in zip(sys.argv[1:], seconds, strict=True):
    row(source, f"{each:.1f}", f"{each / seconds[0]:.2f}")
