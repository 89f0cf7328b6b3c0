"""A data set with features: its splits, the selection of a calibrator, and requests to it."""

from pathlib import Path

import numpy as np
import pytest

from calibayes.data.features import MISSING
from calibayes.data.rows import Reference
from calibayes.decisions.settings import DecisionSettings
from calibayes.execution.runner import Compute
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.requests import Reading
from calibayes.io.source import ScoreSource
from calibayes.project.steps.download import download
from calibayes.project.steps.fit import fit
from calibayes.project.steps.select_k import select_k
from calibayes.project.steps.shift import shift
from calibayes.storage.splits import read_shifted, read_split
from calibayes.study.grid import expand
from calibayes.study.records import Results
from calibayes.study.robustness import AWARE, RobustnessResults
from calibayes.study.scoring import Selection, selected_calibrator
from synthetic import by_region

LOGITS, CALIBRATORS = Path("logits"), Path("calibrators")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(factor=8, method="temperature", decisions=None):
    files = {name: f"{name}.csv" for name in ("train", "validation", "test", "site", "season")}
    for seed, (name, file) in enumerate(files.items()):
        by_region(seed, factor=factor).iloc[:, : 2 if name == "train" else 4].to_csv(file)
    shifted = {name: files.pop(name) for name in ("site", "season")}
    source = ScoreSource(scores=files, shifted=shifted, features=["region", "weight"])
    download(source, seed=0, into=LOGITS)
    shared = {"seed": 0, "logits": LOGITS, "compute": Compute(workers=1)}
    fit(expand(method, {}, "fit"), into=Path("fitted"), **shared)
    asked = DecisionSettings(**decisions or {})
    select_k(Selection(), decisions=asked, fitted=Path("fitted"), into=CALIBRATORS, **shared)
    return Results.load(CALIBRATORS), selected_calibrator(Path())


def test_useful_features_win_and_reach_the_shifted_files():
    results, model = study()
    assert (results.selected.name, results.choice.refit_rows) == ("temperature with features", 1500)
    test = read_split(LOGITS / "test.npz")
    assert test.features["region"].tolist() == by_region(2).region.tolist()
    assert read_shifted(LOGITS)[1][1].features["weight"].tolist() == by_region(4).weight.tolist()
    assert model.calibrate(test).mean_loss() < 0.9 * test.mean_loss()

    shift(logits=LOGITS, corrupted=Path(), calibrators=CALIBRATORS, into=Path("s"), device="cpu")
    subjects = RobustnessResults.load(Path("s")).subjects
    own, aware = (subjects[x].corrupted["site"][1]["nll"] for x in (results.selected.name, AWARE))
    assert aware == pytest.approx(own, rel=0.01)


def test_useless_features_leave_calibrated_scores_unchanged():
    results, model = study(factor=1)
    assert [each.name for each in results.records[1:]] == [
        "temperature",
        "temperature with features",
    ]
    assert (results.selected.name, model.input.front) == ("uncalibrated", None)


def test_the_feature_aware_winner_gets_the_decisions():
    results, model = study(method="platt", decisions={"coverage": 0.9})
    assert (results.selected.name, results.choice.threshold_rows) == (
        "anchored with features",
        1000,
    )
    test = read_split(LOGITS / "test.npz")
    assert model.calibrate(test).mean_loss() < 0.9 * test.mean_loss()
    assert model.thresholds


@pytest.mark.parametrize(
    ("plan", "options", "kind"),
    [
        ({"scores": ["risk"]}, {"columns": "risk", "scores": "percentages"}, "probabilities"),
        ({"scores": ["logit_0", "logit_1"], "has_each_class": True}, {}, "logits"),
        ({"scores": ["probs"], "has_each_class": True, "layout": "arrays"}, {}, "probabilities"),
        ({"scores": ["1", "2"], "has_each_class": True, "layout": "positions"}, {}, "logits"),
        ({"scores": ["confidence"], "predicted": "predicted"}, {}, "probabilities"),
    ],
)
def test_a_request_gives_its_features_and_the_example_is_a_valid_request(plan, options, kind):
    like = Reference("the model", np.arange(2), kind, features={"region": False, "age": True})
    reading = Reading(options=ReadOptions(**options), columns=Plan(**{"predicted": "", **plan}))
    request = {name: 2 * each for name, each in reading.example(like).items()}
    logits, features = reading.rows(request | {"region": ["north", np.nan]}, like)
    np.testing.assert_allclose(logits[:, 0], logits[:, 1])
    assert features["region"].tolist() == ["north", MISSING]
    del request["age"]
    with pytest.raises(ValueError, match=r"lacks the feature.* 'age'"):
        reading.rows(request, like)
