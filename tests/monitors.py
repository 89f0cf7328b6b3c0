"""Projects and folders whose monitor has something to watch, and a webhook for its alerts."""

import json
import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from synthetic import of_classes

CLASSES = ["dog", "cat", "bird", "fish"]
FLAGS = ["label_fog", "label_rain", "label_wind"]
UP_TO_SELECTION = ("download", "train", "logits", "fit", "select_k")
START = "watch m --model model.safetensors --reference reference.csv"


def score_project(folder):
    """Create a project of score files. The caller must run `run_stages(UP_TO_SELECTION)` in it."""
    from projects import new_project  # This imports MLflow, which `watch` does not need.

    new_project(folder, fit="{temperature: {}}", monitor="{method: vector, priors: always}")
    for seed, split in enumerate(("validation", "test")):
        logits, labels = of_classes(1000, np.random.default_rng(seed))
        np.savez(folder / f"{split}.npz", logits=2 * logits, labels=labels, classes=CLASSES)
    return folder


def batch(number, rows=400, scale=1, mix=(1, 1, 1, 1)):
    logits, labels = of_classes(rows, np.random.default_rng([7, number]), mix)
    frame = pd.DataFrame(2 * scale * logits, columns=[f"logit_{name}" for name in CLASSES])
    return frame.assign(id=1000 * number + np.arange(rows), label=np.array(CLASSES)[labels])


def multi_label_batch(number, rows=500, scale=1):
    """Return rows with three labels, whose log-odds are `2 * scale` times too large."""
    random = np.random.default_rng([8, number])
    honest = random.normal([-2, -1, -1.5], 1.5, (rows, 3))
    scores = pd.DataFrame(2 * scale * honest, columns=[x.replace("label", "logit") for x in FLAGS])
    flags = pd.DataFrame(1 * (honest > random.logistic(size=honest.shape)), columns=FLAGS)
    return scores.join(flags).assign(id=10_000 * number + np.arange(rows))


def forecast_batch(number, rows=400, errors=1):
    """Return forecasts whose outcomes have `2 * errors` times the stated deviation."""
    random = np.random.default_rng([9, number])
    mean, std = random.normal(10, 5, rows), random.uniform(0.5, 1.5, rows)
    frame = pd.DataFrame({"mean": mean, "std": std, "y": random.normal(mean, 2 * errors * std)})
    return frame.round(4).assign(id=10_000 * number + np.arange(rows))


def without_skill(number):
    rows = batch(number)
    return rows.assign(label=np.roll(rows.label, 1))


def settle(path):
    os.utime(path, (time.time() - 60,) * 2)


def drop(name, frame):
    """Write a batch into the inbox of the current project, or else of the folder m."""
    inbox = Path("m/inbox")
    if Path("params.yaml").exists():
        from calibayes.project.params import load_params

        inbox = load_params().monitor_paths.inbox
    (path := inbox / name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(frame, str):
        path.write_text(frame)
    else:
        frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    settle(path)
    return path


def fit_a_model(cli, reference=None, flags=""):
    """Write the model and the reference file that the command START names."""
    (batch(0, 1000) if reference is None else reference).to_csv("reference.csv", index=False)
    cli(f"fit reference.csv -o model.safetensors --method temperature {flags}")


def watch(cli, frame=None, flags="", status=0):
    """Run one check of the folder m, and return its JSON output merged with the check's keys."""
    if frame is not None:
        drop("batch.csv", frame)
    ran = cli(f"watch m --json {flags}", status)
    found = json.loads(ran.out)
    [entry] = found["history"]
    return SimpleNamespace(**entry["check"] | found, notes=" ".join(entry["notes"]), err=ran.err)


@contextmanager
def webhook():
    """Run a webhook server on loopback, which stores each message unless `is_down` is set."""
    hook = SimpleNamespace(messages=[], is_down=False)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not hook.is_down:
                hook.messages.append(message)
            self.send_response(500 if hook.is_down else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        hook.url = f"json://127.0.0.1:{server.server_port}/s3cr3t"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hook
        finally:
            server.shutdown()
