"""Print the verdict of the default project, which `make run` runs, for several seeds.

python benchmarks/default_project.py FOLDER [SEED ...]

FOLDER becomes a project, whose cache a second call reuses. The stages that decide the verdict run
in this process.
"""

import os
import shutil
import sys
from importlib import import_module
from pathlib import Path

from printing import heading, row

from calibayes.project.params import Params
from calibayes.project.scaffold import create_project
from calibayes.report.tables import with_interval
from calibayes.study.records import Results

STAGES = ("download", "train", "logits", "fit", "select_k", "evaluate")


def results_of(seed):
    params = Params()
    # The results at the large number of samples are slow to compute, and no verdict uses them.
    params.given |= {"seed": seed, "evaluate": {"large_k": 10}, "compute": {"workers": 1}}
    shutil.rmtree("outputs", ignore_errors=True)
    for stage in STAGES:
        import_module(f"stages.{stage}").main(params, "digits")
    return Results.load(Path("outputs/digits/evaluation"))


project, seeds = Path(sys.argv[1]).resolve(), list(map(int, sys.argv[2:])) or range(5)
if not (marker := project / ".benchmark").exists():  # The outputs of a real project must stay.
    create_project(project, "default")
    marker.touch()
os.chdir(project)
sys.path.insert(0, str(project))

heading(
    *("Seed", "Raw errors", "Raw verdict", "Selected", "Verdict after"),
    *("Accuracy %", "ECE %", "NLL", "Change in NLL"),
)
for seed in seeds:
    results = results_of(seed)
    effect, raw, after = results.effect, results.uncalibrated.test, results.selected.test
    row(
        seed,
        round(results.test_rows * (1 - raw["accuracy"])),
        effect.before.diagnosis.status,
        results.selected.name,
        effect.final.diagnosis.status,
        *(f"{100 * raw[name]:.1f} to {100 * after[name]:.1f}" for name in ("accuracy", "ece")),
        f"{raw['nll']:.2f} to {after['nll']:.2f}",
        with_interval("nll", effect.change["nll"]) if effect.change else "none",
    )
