"""Compare the test metrics of decoupled networks trained with 1, 2 and 10 samples per step.

python benchmarks/train_samples.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import calibayes as cb

SEEDS = range(5)
CASES = (("cifar10_resnet50", 32, 100), ("cifar100_densenet121", 128, 10))  # Units, beta.


def measures(fit, test, **settings):
    calibrator = cb.DecoupledBNN(epochs=100, **settings).fit(fit["logits"], fit["labels"])
    [probs] = calibrator.staged_predict_proba(test["logits"], [300])
    return cb.metrics.nll(probs, test["labels"]), 100 * cb.metrics.ece(probs, test["labels"])


print("| Data set | Samples per step | NLL | ECE % |\n|:--|--:|--:|--:|")
for name, hidden, beta in CASES:
    data = [dict(np.load(Path(sys.argv[1], name, f"{split}.npz"))) for split in ("val", "test")]
    for draws in (1, 2, 10):
        settings = {"hidden": hidden, "beta": beta, "train_samples": draws}
        found = np.array([measures(*data, **settings, random_state=seed) for seed in SEEDS])
        (nll, ece), (nll_sd, ece_sd) = found.mean(axis=0), found.std(axis=0, ddof=1)
        print(
            f"| {name} | {draws} | {nll:.3f} ± {nll_sd:.3f} | {ece:.2f} ± {ece_sd:.2f} |",
            flush=True,
        )
