"""Compare the test NLL of AnchoredBNN and of smoothed temperature scaling, given few labels.

python benchmarks/few_labels.py FOLDER
"""

import numpy as np
from common import SEEDS, SETS, load, measures, ours, peer
from printing import heading, row

import calibayes as cb

SIZES = (100, 500)


def nlls(rows, test, size, seed):
    few = rows.take(np.random.default_rng(seed).permutation(len(rows))[:size])
    anchored = ours(cb.AnchoredBNN, few, test.scores, random_state=seed)
    smoothed = peer("probmetrics ts-mix", few, test.logits)
    return [measures([probs], test.labels)[2] for probs in (anchored, smoothed)]


heading("Data set", *(f"{size} labels" for size in SIZES))
table = []
for name in SETS:
    data = load(name)
    table.append([np.mean([nlls(*data, size, seed) for seed in SEEDS], axis=0) for size in SIZES])
    row(name, *(f"{anchored / smoothed:.3f}" for anchored, smoothed in table[-1]))
row(
    "Ratio of mean NLLs, first 12 data sets",
    *(f"{each[0] / each[1]:.3f}" for each in np.mean(table[:-1], axis=0)),
)
