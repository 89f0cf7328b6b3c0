"""Measure how often the metrics' 95% intervals contain the true value, in 1,000 simulations.

python benchmarks/interval_coverage.py
"""

import numpy as np
from scipy.special import softmax

from calibayes import metrics

rng = np.random.default_rng(0)
logits = rng.normal(scale=4, size=(500_000, 10))
honest, bold = softmax(logits, axis=1), softmax(1.5 * logits, axis=1)
noisy = softmax(logits + rng.normal(scale=0.5, size=logits.shape), axis=1)
CASES = {
    "Calibrated": [honest],
    "Overconfident": [bold],
    "Overconfident minus calibrated": [bold, honest],
    "Noisy minus calibrated": [noisy, honest],
}


def true_values(probs):
    """Return the expected accuracy, ECE, NLL and Brier score if the labels follow `honest`."""
    top = np.arange(len(probs)), probs.argmax(axis=1)
    gaps = np.bincount(np.ceil(probs[top] * 15).astype(int), honest[top] - probs[top])
    parts = honest[top], np.abs(gaps), -honest * np.log(probs), probs**2 + (1 - 2 * probs) * honest
    return np.array([part.sum() for part in parts]) / len(probs)


def covered(sides, truth, size):
    rows = rng.integers(len(logits), size=size)
    labels = (logits[rows] + rng.gumbel(size=(size, 10))).argmax(axis=1)
    function = metrics.intervals if len(sides) == 1 else metrics.differences
    _, low, high = np.array([*function(*(each[rows] for each in sides), labels).values()]).T
    return (low <= truth) & (truth <= high)


print("| Model | Rows | Accuracy | ECE | NLL | Brier |\n|:--|--:|--:|--:|--:|--:|")
for name, sides in CASES.items():
    truth = true_values(sides[0]) - sum(map(true_values, sides[1:]))
    for size in (100, 1000):
        shares = np.mean([covered(sides, truth, size) for _ in range(1000)], axis=0)
        print(
            f"| {name} | {size:,} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True
        )
