"""The pipeline on real logits, over a grid of beta.

python benchmarks/beta_sweep.py FOLDER PROJECT

FOLDER holds train.npz, val.npz and test.npz. PROJECT is made, run and left to look at.
"""

import json
import subprocess
import sys
from pathlib import Path

from calibayes.project.scaffold import create_project

folder, project = (Path(argument).resolve() for argument in sys.argv[1:3])
files = {"train": "train.npz", "validation": "val.npz", "test": "test.npz"}
params = {
    "seed": 0,
    "datasets": {
        folder.name: {"scores": {split: str(folder / name) for split, name in files.items()}}
    },
    "train": {},
    "fit": {
        "temperature": {},
        "decoupled": {
            "hidden": [32],
            "alpha": 1.0,
            "beta": [450, 1000, 2000, 4000, 10_000, 45_000],
            "epochs": 30,
            "samples": 500,
            "fit_on": "train",
        },
    },
    "select_k": {},
    "evaluate": {},
}
create_project(project, "scores")
(project / "params.yaml").write_text(json.dumps(params, indent=2))  # JSON is YAML too
subprocess.run([sys.executable, "-m", "dvc", "repro"], cwd=project, check=True)
