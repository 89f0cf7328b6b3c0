"""Compare four kinds of ensemble, and calibrators with ensembles, on corrupted images.

CALIBAYES_DATA=/usr/share/datasets python benchmarks/ensembles.py PROJECT UNFAMILIAR.npz [FIGURE]

If the folder PROJECT does not exist, the script creates it from the preset `ensembles` and runs its
pipeline. The script then times the training and the prediction of each model.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from printing import heading, row
from sklearn.base import clone

import calibayes as cb
from calibayes.ensembles.pooling import pooled
from calibayes.execution.devices import resolve_device
from calibayes.project.networks import load_ensemble
from calibayes.project.params import load_params
from calibayes.project.scaffold import create_project
from calibayes.report import figures
from calibayes.study.procedures import read_splits
from calibayes.study.records import Results
from calibayes.study.robustness import RobustnessResults
from calibayes.vision.images import Images
from calibayes.vision.training import Trainer

PROJECT, UNFAMILIAR = Path(sys.argv[1]), Path(sys.argv[2]).resolve()
KINDS = ("ensemble", "random-signs", "adversarial", "mc-dropout")
MODELS = {  # Each model's data set, and its entry in the params block `fit`.
    "Single network": ("single", "uncalibrated"),
    "Temperature": ("single", "temperature"),
    "Decoupled": ("single", "decoupled"),
    "Anchored": ("single", "anchored"),
    "Ensemble": ("ensemble", "uncalibrated"),
    "Ensemble, anchored": ("ensemble", "anchored"),
}

if not PROJECT.exists():
    create_project(PROJECT, "ensembles")
    text = (PROJECT / "params.yaml").read_text()
    (PROJECT / "params.yaml").write_text(text.replace("iar: mnist", f"iar: {UNFAMILIAR}"))
    subprocess.run([sys.executable, "-m", "dvc", "repro"], cwd=PROJECT, check=True)
params, outputs = load_params(PROJECT / "params.yaml"), PROJECT / "outputs"
shifts = {name: RobustnessResults.load(outputs / name / "shift") for name in params.datasets}


def seconds(work, *arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def training_seconds(name):
    """Return the training time of a data set's ensemble, extrapolated from one epoch."""
    recipe, data = params.datasets[name].recipe(params.train), outputs / name / "data"
    splits = Images(data / "train.npz"), Images(data / "validation.npz")
    with TemporaryDirectory() as folder:
        trainer = Trainer(*splits, recipe, 0, Path(folder, "last"), resolve_device("cpu"))
        return seconds(trainer.run_epoch, 0) * recipe.epochs * len(recipe.seeds(0))


def cost(name, grid):
    """Return the seconds to train a model and fit a grid, and to predict the test images."""
    ensemble, images = load_ensemble(outputs / name / "network", "cpu"), outputs / name / "data"
    images, results = Images(images / "test.npz"), Results.load(outputs / name / "evaluation")

    def scores():
        return pooled(ensemble.logits(images.batches(), len(images)), "logits")

    if grid == "uncalibrated":
        return trainings[name], seconds(scores)
    files = {r.name: r.file_name for r in results.succeeded if r.grid == grid}
    fitted = {key: cb.load(outputs / name / "calibrators" / file) for key, file in files.items()}
    rows = read_splits(outputs / name / "logits", params.seed).for_fitting("validation")
    fitting = seconds(cb.fit_many, list(map(clone, fitted.values())), rows.scores, rows.labels)
    best = fitted[results.leaders()[grid].name]
    return trainings[name] + fitting, seconds(lambda: best.predict_proba(scores()))


trainings = {name: training_seconds(name) for name in params.datasets}
unit = cost("single", "uncalibrated")
print(f"One network trains in {unit[0]:.0f} s, and scores the test images in {unit[1]:.3f} s.")

heading(
    "NLL by number of members",
    *range(1, 6),
    "Error %",
    "Entropy on clothes",
    "Entropy on letters",
    "AUROC",
    "Training cost",
)
for name in KINDS:
    sizes, found = shifts[name].by_members, shifts[name].subjects["uncalibrated"].unfamiliar
    numbers = (found.known_entropy, found.unknown_entropy, found.auroc)
    cells = [*(f"{x:.4f}" for x in sizes["nll"]), f"{100 * sizes['error'][-1]:.2f}"]
    row(name, *cells, *(f"{x:.3f}" for x in numbers), f"{trainings[name] / unit[0]:.1f}")

heading(
    "NLL / ECE % by severity",
    *range(6),
    "Accuracy % at 0 / 5",
    "AUROC",
    "Training cost",
    "Prediction cost",
)
for title, (name, grid) in MODELS.items():
    leader = Results.load(outputs / name / "evaluation").leaders()[grid].name
    curves = (subject := shifts[name].subjects[leader]).by_severity()
    cells = [f"{a:.3f} / {100 * b:.1f}" for a, b in zip(curves["nll"], curves["ece"], strict=True)]
    accuracy = " / ".join(f"{100 * curves['accuracy'][level]:.1f}" for level in (0, 5))
    ratios = (f"{each:.2f}" for each in np.divide(cost(name, grid), unit))
    row(title, *cells, accuracy, f"{subject.unfamiliar.auroc:.3f}", *ratios)

if sys.argv[3:]:
    figure, (left, right) = figures.panels(2, "The MLP on Fashion-MNIST", size=(4.6, 3.5))
    sizes = {name: shifts[name].by_members for name in KINDS}
    figures.draw_lines(left, "nll", {k: (v["members"], v["nll"]) for k, v in sizes.items()})
    figures.whole_x(left, "Members")
    for name in (*KINDS, "single"):
        bins = shifts[name].subjects["uncalibrated"].unfamiliar.histogram
        colour = "0.3" if name == "single" else f"C{KINDS.index(name)}"
        right.stairs(bins["unknown"], [0, *bins["entropy"]], color=colour, linewidth=1.5)
    left.plot([], [], color="0.3", label="single network")
    right.set(xlabel="Entropy on the unfamiliar letters (nats)", ylabel="Share")
    figures.legend_below(figure)
    Path(sys.argv[3]).write_bytes(figures.as_png(figure))
