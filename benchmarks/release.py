"""Measure prediction time, the cost of `calibayes fit` and the memory of `calibayes evaluate`.

python benchmarks/release.py SRC [predict | fit | evaluate ...]

SRC is the src/ folder of another checkout, such as an earlier release. That checkout is the
baseline, and is timed alternately with this one. Pass this checkout's own src/ if you need only the
absolute figures.
"""

import json
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from printing import heading, row

SOURCES = Path(sys.argv[1]).resolve(), Path(__file__).parents[1] / "src"
COMMAND = "from calibayes.cli import main; main()"
WRITE = """
import sys, numpy as np
rows, classes = map(int, sys.argv[2:]); random = np.random.default_rng(0)
honest = 3 * random.standard_normal((rows, classes), np.float32)
labels = np.array([(each + random.gumbel(size=classes)).argmax() for each in honest])
np.savez(sys.argv[1], logits=2 * honest, labels=labels)
"""
PREDICT = """
import sys, timeit, numpy as np, calibayes as cb
model = cb.load(sys.argv[1]); classes = len(model.classes_)
logits = 6 * np.random.default_rng(1).standard_normal((1_000_000 // classes, classes))
def seconds(rows, times):
    return np.min(timeit.repeat(lambda: model.predict_proba(rows), number=1, repeat=times))
print([float(1e6 * seconds(logits, 3) / len(logits)), float(1e3 * seconds(logits[:1], 300))])
"""


def run(source, code, line):
    """Run Python code with the given source, and return its output, CPU-seconds and peak MB.

    A child's peak memory includes that of its parent, so this script holds no large data itself.
    """
    process = subprocess.Popen(
        [sys.executable, "-c", code, *line.split()],
        env=os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    output = process.stdout.read()
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, line
    return output, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6


def predict():
    """Print the best prediction times, because a busy machine can double such short times."""
    heading("Classes", "Fitted by", "µs per row", "Speed-up", "Single row, ms", "Speed-up")
    old, new = SOURCES
    for classes in (10, 100, 1000):
        run(new, WRITE, f"rows.npz 2000 {classes}")
        for source, name in ((old, "old"), (new, "new")):
            run(source, COMMAND, f"fit rows.npz -o {name} --set epochs=10")
        cases = (old, "old"), (new, "new"), (new, "old")
        turns = [[json.loads(run(s, PREDICT, model)[0]) for s, model in cases] for _ in range(3)]
        before, *others = np.min(turns, axis=0)
        for name, (batch, one) in zip(("this checkout", "the baseline"), others, strict=True):
            gains = f"{before[0] / batch:.1f}", f"{before[1] / one:.1f}"
            row(f"{classes:,}", name, f"{batch:.3g}", gains[0], f"{one:.2f}", gains[1])


def fit():
    heading("Classes", "CPU-seconds", "Ratio", "Peak MB", "Ratio")
    for classes in (10, 100):
        run(SOURCES[1], WRITE, f"rows.npz 10000 {classes}")
        turns = [[run(s, COMMAND, "fit rows.npz -o model")[1:] for s in SOURCES] for _ in range(5)]
        before, now = np.median(turns, axis=0)
        row(
            classes,
            f"{now[0]:.1f}",
            f"{now[0] / before[0]:.2f}",
            f"{now[1]:.0f}",
            f"{now[1] / before[1]:.2f}",
        )


def evaluate():
    heading("A million rows of 100 classes", "Extra MB", "Multiple of the scores' size")
    run(SOURCES[1], WRITE, "few.npz 100 100")
    run(SOURCES[1], WRITE, "many.npz 1000000 100")
    for flags in ("", " --model model"):
        start, peak = (
            run(SOURCES[1], COMMAND, f"evaluate {n}.npz{flags}")[2] for n in ("few", "many")
        )
        row(f"`evaluate{flags}`", f"{peak - start:,.0f}", f"{(peak - start) / 400:.1f}")


with TemporaryDirectory() as folder, chdir(folder):
    for part in (predict, fit, evaluate):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            part()
