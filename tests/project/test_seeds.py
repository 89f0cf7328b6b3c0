"""Which changes to a project count as another seed and nothing else."""

import json
from pathlib import Path

import pytest

from calibayes.project.tracking.seeds import seed_digests

STAGES = {"learn": {"cmd": "python3 learn.py ${model.seed}"}, "score": {"cmd": "python3 score.py"}}


def setup_of(seed, trees=5, script="one", file="scores/test.csv", raw=None):
    """Write dvc.lock as a stage that trains and one that scores would leave it."""
    model = {"path": "model.txt", "md5": f"{seed} {trees} {script}"}
    learn = {"cmd": f"python3 learn.py {seed}", "deps": [{"path": "learn.py", "md5": script}]}
    locked = {
        "score": {"deps": [model], "outs": [{"path": "scores"}]},
        "learn": learn | {"outs": [model]},
    }
    for name, stages in (("dvc.yaml", STAGES), ("dvc.lock", locked)):
        Path(name).write_text(json.dumps({"stages": stages}))
    params = {"model.seed": str(seed), "model.trees": str(trees)}
    return seed_digests(params, raw or model["md5"], [Path(file)])["setup"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_scores_from_a_seeded_stage_have_one_setup_until_a_param_or_a_script_changes():
    assert setup_of(0) == setup_of(1)
    assert setup_of(0) not in (setup_of(1, trees=600), setup_of(1, script="two"))


def test_scores_that_no_seeded_stage_writes_must_be_the_same_files():
    assert setup_of(0, file="mine.csv", raw="a") == setup_of(1, file="mine.csv", raw="a")
    assert setup_of(0, file="mine.csv", raw="a") != setup_of(1, file="mine.csv", raw="b")
