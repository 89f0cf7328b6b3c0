"""Measure the peak memory of tuning a decoupled network's samples and predicting with 20,000.

python benchmarks/large_k.py

The data are 10,000 rows of 100 classes, and the peak is that of the whole process.
"""

import resource

import numpy as np

import calibayes as cb

rng = np.random.default_rng(0)
logits = 3 * rng.standard_normal((10_000, 100))
labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
calibrator = cb.DecoupledBNN(hidden=(128,), epochs=1).fit(logits, labels)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
calibrator.select_samples(logits, labels)
list(calibrator.staged_predict_proba(logits, [calibrator.samples, 20_000]))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
print(
    f"The peak is {peak:.0f} MB, of which {before:.0f} MB were in use before the first prediction"
)
