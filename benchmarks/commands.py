"""Compare the speed and memory of the commands with plain scripts that do similar work.

python benchmarks/commands.py
"""

import subprocess
import sys
import time
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

CALIBAYES = str(Path(sys.executable).with_name("calibayes"))
PANDAS_APPLY = """
import sys, pandas as pd, scipy.special
name = sys.argv[1]; is_csv = name.endswith("csv")
frame = (pd.read_csv if is_csv else pd.read_parquet)(name)
probs = scipy.special.softmax(frame.iloc[:, :10].to_numpy(float) / 2, axis=1)
out = pd.DataFrame(probs).add_prefix("p").assign(id=frame.id, top=probs.argmax(1), p=probs.max(1))
out.to_csv("peer.csv", index=False) if is_csv else out.to_parquet("peer.parquet")
"""
SKLEARN_EVALUATE = """
import pandas as pd, scipy.special, sklearn.metrics
frame = pd.read_csv("wide.csv")
probs = scipy.special.softmax(frame.iloc[:, :100].to_numpy(), axis=1)
sklearn.metrics.log_loss(frame.label, probs)
"""


def write(name, rows, classes):
    rng = np.random.default_rng(rows)
    honest = 3 * rng.standard_normal((classes, rows), np.float32)
    labels = (honest + rng.gumbel(size=honest.shape)).argmax(axis=0)
    columns = {f"logit_{i}": 2 * column for i, column in enumerate(honest)}
    table = pa.table(columns | {"id": np.arange(rows), "label": labels})
    pyarrow.csv.write_csv(table, f"{name}.csv")
    pyarrow.parquet.write_table(table, f"{name}.parquet")


def measured(*command):
    """Return a command's run time in seconds and its peak memory in megabytes.

    The peak is polled, because rusage would include the memory of this parent process.
    """
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        time.sleep(0.005)
    assert process.returncode == 0, command
    return time.perf_counter() - start, peak


def ours(line):
    return measured(CALIBAYES, *line.split())


with TemporaryDirectory() as folder, chdir(folder):
    for name, rows, classes in (("fit", 5000, 10), ("wide", 10_000, 100), ("wide_fit", 5000, 100)):
        write(name, rows, classes)
    ours("fit wide_fit.csv -o wide")
    print("| Command | Seconds | Baseline | Ratio |\n|:--|--:|:--|--:|")
    peers = {
        "pip --help": ("-m", "pip", "--help"),
        "pandas and `log_loss`": ("-c", SKLEARN_EVALUATE),
    }
    short, long = peers
    for line, peer in (
        ("--help", short),
        ("evaluate wide.csv", long),
        ("evaluate wide.csv --model wide", long),
        ("evaluate wide.csv --model wide --html out.html", long),
    ):
        turns = [(ours(line)[0], measured(sys.executable, *peers[peer])[0]) for _ in range(5)]
        own, other = np.median(turns, axis=0)
        print(f"| `{line}` | {own:.2f} | {peer} | {own / other:.2f} |", flush=True)

    methods = ("anchored", "temperature")
    for method in methods:
        ours(f"fit fit.csv -o {method} --method {method}")
    print(
        "\n| Format | Rows | Method | Rows per second | Peak MB "
        "| Time relative to pandas | Peak MB of pandas |"
    )
    print("|:--|--:|:--|--:|--:|--:|--:|")
    for rows in (500_000, 5_000_000):
        write("big", rows, 10)
        for suffix in ("parquet", "csv"):
            other, other_peak = measured(sys.executable, "-c", PANDAS_APPLY, f"big.{suffix}")
            for method in methods:
                own, peak = ours(f"apply {method} big.{suffix} -o out.{suffix}")
                print(
                    f"| {suffix} | {rows:,} | {method} | {round(rows / own, -3):,.0f} | {peak:.0f} "
                    f"| {own / other:.2f} | {other_peak:.0f} |",
                    flush=True,
                )
