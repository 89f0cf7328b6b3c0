"""Draw the README's reliability diagrams of test rows before and after `AnchoredBNN`.

python benchmarks/readme_figure.py FOLDER/cifar10_resnet50 docs/figures/before-after.png
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import softmax

import calibayes as cb

fit, test = (np.load(Path(sys.argv[1], f"{split}.npz")) for split in ("val", "test"))
calibrator = cb.AnchoredBNN().fit(fit["logits"], fit["labels"])
sides = {
    "Before": (softmax(test["logits"].astype(float), axis=1), "#c2571a"),
    "After": (calibrator.predict_proba(test["logits"]), "#1f6fb2"),
}
figure = Figure(figsize=(8, 3.6), layout="constrained")
for ax, (name, (probs, color)) in zip(figure.subplots(1, 2), sides.items(), strict=True):
    cb.plots.reliability(probs, test["labels"], ax=ax, color=color)
    ax.set_title(f"{name}: ECE {cb.metrics.ece(probs, test['labels']):.1%}")
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[2], dpi=110)
