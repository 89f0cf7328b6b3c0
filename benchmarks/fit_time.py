"""Compare fit times with probmetrics, and measure how time and memory grow with the rows.

python benchmarks/fit_time.py FOLDER [peers | growth]
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from common import PEERS, load
from printing import heading, row

import calibayes as cb

PAIRS = {cb.AnchoredBNN: "probmetrics SMS", cb.TemperatureScaling: "probmetrics ts-mix"}


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def beside_peer(method, rows):
    """Return the median fit times of a calibrator and its baseline, after a warm-up fit each.

    The baseline's time is that of the faster of float32 and float64.
    """
    fits = [partial(method().fit, rows.logits, rows.labels)] + [
        partial(PEERS[PAIRS[method]], rows.probabilities.astype(dtype), rows.labels)
        for dtype in (np.float32, np.float64)
    ]
    own, *peer = np.median([[seconds(fit) for fit in fits] for _ in range(10)][1:], axis=0)
    return own, min(peer)


def synthetic(method, rows, classes):
    """Return the seconds of one fit on synthetic logits, and the process's peak gigabytes."""
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((rows, classes), np.float32)
    labels = np.array([(each + rng.gumbel(size=classes)).argmax() for each in logits])
    logits *= 2
    method().fit(logits[:50, :2], labels[:50] % 2)  # Keep imports out of the timing.
    taken = seconds(partial(method().fit, logits, labels))
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def peers():
    heading("Calibrator", "Rows", "Classes", "Seconds", "Baseline", "Baseline seconds", "Ratio")
    for method, name in PAIRS.items():
        for rows, _ in map(load, ("cifar10_resnet50", "cifar100_densenet121")):
            own, peer = beside_peer(method, rows)
            size = f"{len(rows):,}", len(rows.classes)
            row(
                f"`{method.__name__}`",
                *size,
                f"{own:.3f}",
                name,
                f"{peer:.3f}",
                f"{own / peer:.2f}",
            )


def growth():
    heading(
        "Calibrator", "Classes", "Seconds, 5,000 rows", "Seconds, 50,000 rows", "Ratio", "Peak GB"
    )
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for method in PAIRS:
            for classes in (10, 1000):
                (few, _), (many, peak) = (
                    fresh.submit(synthetic, method, rows, classes).result()
                    for rows in (5000, 50_000)
                )
                times = f"{few:.3g}", f"{many:.3g}", f"{many / few:.1f}"
                row(f"`{method.__name__}`", f"{classes:,}", *times, f"{peak:.2f}")


if __name__ == "__main__":
    for part in (peers, growth):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            part()
