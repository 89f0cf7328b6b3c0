"""The examples of the README and the commands' page, on the score files of the default project."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import calibayes as cb
from calibayes.project.scaffold import create_project
from projects import DVC, blocks, run

pytestmark = pytest.mark.slow


def test_the_examples_run_on_the_default_projects_scores(tmp_path, monkeypatch):
    create_project(tmp_path, "default")
    run(tmp_path, *DVC, "repro", "logits@digits")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    [script] = (each for each in blocks("README.md", "sh") if "calibayes fit" in each)
    output = run(tmp_path, "bash", "-e", "-c", script)
    assert "The model is" in output
    assert "<h2>Reliability" in Path("report.html").read_text(encoding="utf-8")
    test = np.load("outputs/digits/logits/test.npz")
    expected = cb.load("model.safetensors").predict_proba(test["logits"])
    assert cb.metrics.accuracy(expected, test["labels"]) > 0.9

    for page in ("README.md", "docs/commands.md"):
        [example] = blocks(page, "python")
        exec(example, names := {})
        np.testing.assert_allclose(names["probs"], expected, rtol=0, atol=1e-5)
