"""Record a release's interface and files, so that tests can check later releases against them.

In an environment that has the release installed:

    PYTHONPATH=tests python -m release.record tests/stored/COMMIT
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import calibayes as cb
from calibayes.calibrators.methods import METHODS
from calibayes.vision.images import Images, writing_images
from calibayes.vision.recipe import Recipe
from calibayes.vision.training import Trainer
from release import surface
from synthetic import of_classes

CLASSES = ["dog", "cat", "bird", "fish"]
RECIPE = {"architecture": "vgg", "epochs": 2, "batch_size": 10}
PARAMS = """\
seed: 0
datasets: {mine: {scores: {validation: validation.csv, test: test.csv}}}
train: {}
fit: {temperature: {}, vector: {}}
select_k: {}
evaluate: {}
shift: {}
monitor: {method: vector}
"""
TRAINED_PARAMS = """\
seed: 0
datasets:
  distinct: {images: distinct, validation_share: 0.25}
  repeated: {images: repeated, validation_share: 0.25}
train: {architecture: vgg, epochs: 1, members: 2}
fit: {temperature: {}}
select_k: {}
evaluate: {}
"""
#: Commands whose JSON is public. They run in the recorded project.
JSON_COMMANDS = (
    "evaluate test.csv --json",
    "evaluate test.csv --json --model monitor/mine/champion.safetensors",
    "compare validation.csv test.csv --json --method temperature",
    "status --json",
)
#: Each `watch` folder's name, and the flags with which its calibrator is fitted.
WATCHED = {"repairing": "", "promising": "--coverage 0.9 --max-error 0.1"}
APPLY = "apply bayesian.safetensors test.csv -o applied.csv --min-confidence 0.5"


def rows(seed, count=300, scale=2):
    logits, labels = of_classes(count, np.random.default_rng(seed))
    return (scale * logits).round(3), labels


def write_batch(path, seed, scale=2, without=()):
    logits, labels = rows(seed, scale=scale)
    table = pd.DataFrame(logits, columns=[f"logit_{name}" for name in CLASSES])
    ids = 1000 * seed + np.arange(len(table))
    path.parent.mkdir(parents=True, exist_ok=True)
    table = table.assign(id=ids, label=np.array(CLASSES)[labels])
    table.drop(columns=list(without)).to_csv(path, index=False)
    os.utime(path, (0, 0))  # A monitor waits for files that have just changed.


def run(line, folder):
    program, *arguments = line.split()
    command = [Path(sys.executable).parent / program, *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout


def tiny_images(path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 4, 4, 1), dtype=np.uint8)
    with writing_images(path, np.arange(20) % 4, np.array(CLASSES), (4, 4, 1)) as write:
        write(pixels)
    return Images(path)


def record_estimators(into):
    """Store each estimator as a model file and as a pickle, and return its predictions."""
    (logits, labels), new = rows(0), rows(1, 3)[0]
    short = {"decoupled": {"hidden": (3,), "epochs": 5, "samples": 20}}
    fitted = {
        name: method(classes=CLASSES, **short.get(name, {})).fit(logits, labels)
        for name, method in METHODS.items()
    }
    fitted["adapted"] = fitted["vector"].adapt_priors(priors=[5, 1, 1, 1])
    small = {"members": 2, "hidden": (3,), "epochs": 2}
    fitted["classifier"] = cb.DeepEnsembleClassifier(**small).fit(logits, labels)
    fitted["regressor"] = cb.DeepEnsembleRegressor(**small).fit(logits, labels)
    answers = {}
    for name, each in fitted.items():
        each.save(into / f"{name}.safetensors")
        (into / f"{name}.pickle").write_bytes(pickle.dumps(each))
        answers[name] = {
            "output": getattr(each, "predict_proba", each.predict)(new).tolist(),
            "attributes": sorted(key for key in vars(each) if not key.startswith("_")),
        }
    return {"inputs": new.tolist(), "answers": answers}


def record_wrappers(into):
    """Store the estimators that hold a calibrator, and return what their methods answer."""
    (logits, labels), new = rows(0, 600), rows(1, 60, scale=1)[0]
    names, several = np.array(CLASSES)[labels], np.eye(4)[labels] + (logits > 8) > 0
    shifted = [(rows(seed)[0] / seed + [seed, 0, 0, 0], rows(seed)[1]) for seed in (2, 3)]
    fitted = {
        "calibrated-classifier": cb.CalibratedClassifier(LogisticRegression()).fit(logits, names),
        "two-class-classifier": cb.CalibratedClassifier(ensemble=False).fit(logits, labels == 0),
        "shift-aware": cb.ShiftAware().fit(logits, labels, shifted),
        "multi-label": cb.MultiLabel().fit(logits, several),
        "prediction-sets": cb.PredictionSets(coverage=0.9).fit(logits, labels),
        "auto-accept": cb.AutoAccept(max_error=0.1).fit(logits, labels),
    }
    answers = {}
    for name, each in fitted.items():
        (into / f"{name}.pickle").write_bytes(pickle.dumps(each))
        if hasattr(each, "save"):
            each.save(into / f"{name}.safetensors")
        methods = [method for method in ("predict", "predict_proba") if hasattr(each, method)]
        answers[name] = {method: getattr(each, method)(new).tolist() for method in methods}
    return {"inputs": new.tolist(), "answers": answers}


def record_watch_folders(into):
    """Store folders of `watch` whose last batch awaits its labels, and return their status."""
    parent, found = Path(tempfile.mkdtemp()), {}
    write_batch(parent / "reference.csv", 1)
    for name, flags in WATCHED.items():
        run(f"calibayes fit reference.csv -o model --method temperature {flags}", parent)
        run(f"calibayes watch {name} --model model --reference reference.csv", parent)
        (unreadable := parent / name / "inbox/unreadable.csv").write_text("This is no table.")
        os.utime(unreadable, (0, 0))
        for seed, without in ((2, []), (3, []), (4, ["label"])):
            write_batch(parent / name / f"inbox/{seed}.csv", seed, 6, without)
            run(f"calibayes watch {name}", parent)
        (parent / name / "timeline.html").unlink()
        champion = cb.load(parent / name / "champion.safetensors")
        found[name] = {
            "status": json.loads(run(f"calibayes status {name} --json", parent)),
            "output": champion.predict_proba(rows(1, 3)[0]).tolist(),
        }
    with tarfile.open(into / "watched.tar.xz", "w:xz") as archive:
        for name in WATCHED:
            archive.add(parent / name, name)
    return found


def record_monitor(into):
    """Store a monitor's state during a trial, and return the result of its next check."""
    logits, labels = rows(0, 200)
    calibrator = cb.TemperatureScaling().fit(logits, labels)
    state = cb.shift.start(calibrator, logits, labels, method="vector")
    state, _ = cb.shift.step(state, rows(1, scale=18)[0], cb.shift.Labelled(*rows(1, scale=18)))
    state.save(into / "monitor.safetensors")
    (into / "monitor.pickle").write_bytes(pickle.dumps(state))
    return vars(next_check(state))


def next_check(state):
    logits, labels = rows(2, scale=18)
    return cb.shift.step(state, logits, cb.shift.Labelled(logits, labels))[1]


def record_network(into):
    """Store a checkpoint after the first of two epochs, and the network after both."""
    images, checkpoint = tiny_images(into / "images.npz"), into / "checkpoint.safetensors"
    trainer = Trainer(images, images, Recipe(**RECIPE), 0, checkpoint, torch.device("cpu"))
    [first, _] = (checkpoint.read_bytes() for _ in trainer.epochs())
    checkpoint.write_bytes(first)
    trainer.network.save(into / "network/vgg.safetensors", images.classes)
    summary = {"members": [{"key": "0", "settings": RECIPE, "history": {}}], "draws": 0}
    (into / "network/summary.json").write_text(json.dumps(summary))
    return trainer.network.logits(images)[:3].tolist()


def record_project(into):
    """Store a project that `init` made, `dvc repro` ran and the monitor checked twice."""
    project = Path(tempfile.mkdtemp()) / "project"
    run("calibayes init project", project.parent)
    library = Path(cb.__file__).parent
    shutil.copytree(library.parents[1] / "presets", project / "presets")
    shutil.copy(project / "params.yaml", project / "presets/default.yaml")
    (project / "params.yaml").write_text(PARAMS)
    shutil.copy(project / "params.yaml", project / "presets/recorded.yaml")
    shutil.copy(library / "project/tracking/served.py", project / "served_pair.py")
    shutil.copy(into / "anchored.safetensors", project / "bayesian.safetensors")
    write_batch(project / "validation.csv", 1)
    write_batch(project / "test.csv", 2)
    run("dvc repro", project)
    for number, scale in ((3, 2), (4, 18)):
        write_batch(project / f"monitor/mine/inbox/{number}.csv", number, scale)
        run("python -m flows.retrain", project)
    run(f"calibayes {APPLY}", project)
    printed = {line: json.loads(run(f"calibayes {line}", project)) for line in JSON_COMMANDS}
    found = {
        "params": {p.name: surface.parsed_params(p) for p in sorted(project.glob("presets/*"))},
        "json": {line: surface.json_shape(each) for line, each in printed.items()},
        "status": printed["status --json"],
    }

    for path in project.glob("mlruns/**/MLmodel"):  # they name the folder that calibayes is in
        path.write_text(path.read_text().replace(str(library), "calibayes"))

    def without_bulk(member):
        """Leave out pictures, caches and each registered model's copy of the library."""
        parts = set(Path(member.name).parts)
        skipped = {".git", ".calibayes", "cache", "tmp", "code", "figures", "done", "__pycache__"}
        return None if parts & skipped or member.name.endswith(".html") else member

    with tarfile.open(into / "project.tar.xz", "w:xz") as archive:
        archive.add(project, ".", filter=without_bulk)
    return found


def record_trained_project(into):
    """Store the images, params, outputs and cache of a project that has trained two ensembles.

    In the data set `repeated`, one image of each class is in both the training and the test split.
    """
    project, random = Path(tempfile.mkdtemp()) / "project", np.random.default_rng(0)
    run("calibayes init project", project.parent)
    (project / "params.yaml").write_text(TRAINED_PARAMS)
    for name, label in product(("distinct", "repeated"), ("cat", "dog")):
        pixels = random.integers(256, size=(16, 4, 4), dtype=np.uint8)
        pixels[-1] = pixels[0 if name == "repeated" else -1]
        for number, image in enumerate(pixels):
            folder = project / name / ("train" if number < 12 else "test") / label
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png")
    run("dvc repro train", project)
    (project / ".calibayes/python").unlink()
    with tarfile.open(into / "trained.tar.xz", "w:xz") as archive:
        for name in ("params.yaml", "distinct", "repeated", "outputs", ".calibayes"):
            archive.add(project / name, name)


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).resolve()).mkdir(parents=True)
    recorded = {
        "python": surface.python_names(),
        "flags": surface.flags(),
        "estimators": record_estimators(folder),
        "wrappers": record_wrappers(folder),
        "watched": record_watch_folders(folder),
        "next check": record_monitor(folder),
        "network": record_network(folder),
        **record_project(folder),
    }
    record_trained_project(folder)
    for key, value in recorded.items():
        text = json.dumps(value, indent=1) if key in ("python", "flags") else json.dumps(value)
        (folder / f"{key.replace(' ', '-')}.json").write_text(text + "\n")
