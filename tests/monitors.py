"""Projects whose monitor has something to watch."""

import os
import time
from importlib import import_module

import numpy as np
import pandas as pd

from calibayes.project.params import load_params
from calibayes.project.tracking import runs
from projects import new_project
from synthetic import of_classes

CLASSES = ["dog", "cat", "bird", "fish"]


def run_stages(stages=("download", "train", "logits", "fit", "select_k")):
    params = load_params()
    for stage in stages:
        with runs.working_on(stage):
            import_module(f"stages.{stage}").main(params, params.places.dataset)


def score_project(folder):
    """Call `run_stages` in it."""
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
    (path := load_params().places.inbox / name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(frame, str):
        path.write_text(frame)
    else:
        frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    settle(path)
    return path
