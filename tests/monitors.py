"""Projects whose monitor has something to watch."""

import os
import time

import numpy as np
import pandas as pd

from calibayes.project.params import load_params
from projects import new_project
from synthetic import of_classes

CLASSES = ["dog", "cat", "bird", "fish"]
UP_TO_SELECTION = ("download", "train", "logits", "fit", "select_k")


def score_project(folder):
    """Call `run_stages(UP_TO_SELECTION)` in it."""
    new_project(folder, fit="{temperature: {}}", monitor="{method: vector}")
    for seed, split in enumerate(("validation", "test")):
        logits, labels = of_classes(1000, np.random.default_rng(seed))
        np.savez(folder / f"{split}.npz", logits=2 * logits, labels=labels, classes=CLASSES)
    return folder


def batch(number, rows=400, scale=1, mix=(1, 1, 1, 1)):
    logits, labels = of_classes(rows, np.random.default_rng([7, number]), mix)
    frame = pd.DataFrame(2 * scale * logits, columns=[f"logit_{name}" for name in CLASSES])
    return frame.assign(id=1000 * number + np.arange(rows), label=np.array(CLASSES)[labels])


def settle(path):
    os.utime(path, (time.time() - 60,) * 2)


def drop(name, frame):
    (path := load_params().monitor_paths.inbox / name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(frame, str):
        path.write_text(frame)
    else:
        frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    settle(path)
    return path
