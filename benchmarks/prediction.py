"""Compare Monte Carlo prediction with a PyTorch loop that samples one network at a time.

python benchmarks/prediction.py
"""

import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import torch

import calibayes as cb

CASES = [(10_000, 10, 200), (10_000, 10, 20_000), (10_000, 100, 2_000), (8, 2_000, 500)]
HIDDEN = 32


def plain(logits, draws):
    x, classes = torch.from_numpy(logits).float(), logits.shape[1]
    shapes = [(classes, HIDDEN), (HIDDEN,), (HIDDEN, classes), (classes,)]
    posterior = [torch.distributions.Normal(torch.randn(s), torch.ones(s)) for s in shapes]
    total = torch.zeros_like(x)
    for _ in range(draws):
        w1, b1, w2, b2 = (each.sample() for each in posterior)
        total += ((x @ w1 + b1).relu() @ w2 + b2).softmax(dim=1)
    return total / draws


def measure(ours, rows, classes, draws):
    """Return a prediction's seconds, and its peak memory in megabytes above the initial use."""
    warnings.simplefilter("ignore")  # With eight rows, most classes have no label.
    logits = np.random.default_rng(0).normal(size=(rows, classes))
    fitted = cb.DecoupledBNN((HIDDEN,), epochs=1).fit(logits[:100], logits[:100].argmax(axis=1))
    process, done = psutil.Process(), threading.Event()
    held = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            held.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    next(fitted.staged_predict_proba(logits, [draws])) if ours else plain(logits, draws)
    done.set()
    return time.perf_counter() - start, (max(held) - held[0]) / 1e6


if __name__ == "__main__":
    print("| Rows | Classes | K | Seconds | Time relative to the loop | Extra MB | Loop's MB |")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for case in CASES:
            ours, peer = (fresh.submit(measure, each, *case).result() for each in (True, False))
            sizes = " | ".join(f"{size:,}" for size in case)
            ratio = ours[0] / peer[0]
            print(f"| {sizes} | {ours[0]:.1f} | {ratio:.2f} | {ours[1]:.0f} | {peer[1]:.0f} |")
