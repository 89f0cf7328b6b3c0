"""Measure a varying number of options on real answers, and the cost of millions of pixels.

python benchmarks/tokens.py options DATA
python benchmarks/tokens.py pixels
"""

import sys
import time
import tracemalloc
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

import calibayes as cb

DRAWS = 10


def options(data):
    """Print the test NLL with masked options, with zeros as padding, and with no calibrator."""
    given = np.load(Path(data, "answers/varying_options_llama70b.npz"))
    padded, labels = given["probs"], given["labels"]
    ragged = [row[:count] for row, count in zip(padded, given["n_options"], strict=True)]
    is_missing = np.arange(padded.shape[1]) >= given["n_options"][:, None]
    for size in (100, 300, 2000):
        found = defaultdict(list)
        for seed in range(DRAWS):
            fit, test = np.split(np.random.default_rng(seed).permutation(len(labels)), [size])
            probs = {"uncalibrated": padded[test]}
            for method in (cb.TemperatureScaling, cb.AnchoredBNN):
                for form, rows in {"zeros": padded, "masked": ragged}.items():
                    fitted = method(scores="probabilities").fit([rows[x] for x in fit], labels[fit])
                    probs[f"{method.__name__}, {form}"] = fitted.predict_proba(rows)[test]
            for name, each in probs.items():
                lost = np.mean((each * is_missing[test]).sum(axis=1))
                found[name].append((cb.metrics.nll(each, labels[test]), lost))
        for name, results in found.items():
            nll, lost = np.mean(results, axis=0)
            print(f"{size} rows, {name}: NLL {nll:.4f}, {lost:.2%} on missing options")


def pixels(images=32, size=256, classes=21):
    """Print the CPU time and the extra memory of each call on synthetic segmentation logits."""
    random = np.random.default_rng(0)
    logits = 6 * random.standard_normal((images, size, size, classes), np.float32)
    labels = np.array([(x / 3 + random.gumbel(size=x.shape)).argmax(axis=-1) for x in logits])
    labels[:, : size // 20] = -100
    print(f"{labels.size:,} pixels, {logits.nbytes / 1e6:.0f} MB of logits")
    model = cb.AnchoredBNN()
    calls = {
        "TemperatureScaling.fit": lambda: cb.TemperatureScaling().fit(logits, labels),
        "AnchoredBNN.fit": lambda: model.fit(logits, labels),
        "AnchoredBNN.predict_proba": lambda: model.predict_proba(logits),
        "evaluate": lambda: cb.evaluate(logits, labels, scores="logits"),
    }
    for name, call in calls.items():
        tracemalloc.start()
        start = time.process_time()
        call()
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{name}: {seconds:.1f} CPU-seconds, {peak / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"options": options, "pixels": pixels}[sys.argv[1]](*sys.argv[2:])
