"""A project whose score files have weights, groups and times."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from calibayes.io.reader import ScoreFile
from calibayes.io.source import ScoreSource
from calibayes.metrics.row_losses import RowLosses
from calibayes.project.params import load_params
from calibayes.storage.splits import DataSummary, read_shifted, read_split
from calibayes.study.procedures import read_splits
from calibayes.study.records import Results
from projects import logged, new_project, run_stages
from synthetic import overconfident


def visits(seed, people=300, member=0):
    """Return four visits of each patient. Some rows have the weight 0, and errors weigh more."""
    logits, labels = (each.repeat(4, axis=0) for each in overconfident(people, seed=seed))
    rows = np.arange(len(labels))
    logits = logits + np.random.default_rng(member).normal(0, 0.1, logits.shape)
    scores = pd.DataFrame(logits).add_prefix("logit_").assign(label=labels)
    if member:
        return scores
    return scores.assign(
        w=(rows % 7 > 0) * (1.5 + 2 * (logits.argmax(axis=1) != labels)),
        patient_id=[f"secret-{row // 4}" for row in rows],
        date=pd.Timestamp("2024-01-01") + pd.to_timedelta((rows % 4 * people - rows // 4), "h"),
    )


def test_members_stay_aligned_when_rows_are_left_out(tmp_path):
    for member in range(2):
        visits(0, member=member)[::2].to_csv(tmp_path / f"v{member}.csv", index=False)
        visits(0, member=member)[1::2].to_csv(tmp_path / f"t{member}.csv", index=False)
    paths = {"validation": ["v0.csv", "v1.csv"], "test": ["t0.csv", "t1.csv"]}
    found = ScoreSource(scores=paths, read={"weight_column": "w"}).load(tmp_path)
    assert "share 300 groups of 'patient_id'" in found.notes[-1]
    assert [each.sampling.name for each in found.splits.values()] == ["150 groups"] * 2
    assert [len(set(each)) for each in found.ids] == [150]
    assert len(found.ids[0]) == len(found.splits["test"])
    assert np.abs(found.members[0] - found.members[1]).max() < 1
    pooled = softmax(found.members, axis=2).mean(axis=0)
    np.testing.assert_allclose(found.splits["test"].probabilities, pooled, atol=1e-9)


@pytest.mark.slow
def test_the_pipeline_follows_weights_groups_and_times(tmp_path, monkeypatch):
    files = "scores: {validation: 0.csv, test: 1.csv}, shifted: {site: 2.csv}"
    monkeypatch.chdir(
        new_project(tmp_path, datasets=f"{{d: {{{files}, read: {{weight_column: w}}}}}}")
    )
    for seed in range(3):
        visits(seed).to_csv(f"{seed}.csv", index=False)
    import_module("stages.check").main(load_params())
    run_stages()
    import_module("stages.track").main(load_params())

    folder, test = Path("outputs/d"), visits(1).query("w > 0")
    stored = read_split(folder / "logits/test.npz").sampling
    assert (stored.name, stored.are_counts) == ("300 groups", False)
    np.testing.assert_array_equal(stored.times, test["date"])
    assert ScoreFile(folder / "logits/test.npz").read().sampling.name == "300 groups"
    assert read_shifted(folder / "logits")[0][1].sampling.name == "300 groups"
    assert DataSummary.load(folder / "data").reading["columns"]["group_column"] == "patient_id"
    assert not any("secret" in str(x) for x in np.load(folder / "data/test.npz").values())

    splits = read_splits(folder / "logits", 0)
    late, early = splits.holdout.sampling, splits.for_fitting("validation").sampling
    assert late.times.min() > early.times.min()
    assert not set(late.groups) & set(early.groups)
    raw, holdout = Results.load(folder / "evaluation").records[0], splits.holdout
    assert raw.holdout["nll"] == pytest.approx(holdout.mean_loss())
    assert raw.errors <= 240  # Cross-validation in time holds out four fifths of the groups.
    probs = softmax(test.filter(like="logit_").to_numpy(), axis=1)
    assert raw.test["nll"] == pytest.approx(log_loss(test.label, probs, sample_weight=test.w))
    verdict = json.loads((folder / "evaluation/verdict.json").read_text())
    assert "evidence from 300 groups" in verdict["verdict"]
    [parent] = logged(tmp_path, "pipeline", "FINISHED")
    assert parent.data.metrics["test_nll"] == pytest.approx(verdict["metrics"]["nll"]["value"])
    [kept] = tmp_path.glob("mlruns/**/test_rows")
    assert not any(b"secret" in x.read_bytes().replace(b"\0", b"") for x in kept.iterdir())
    losses = RowLosses.load(kept / "losses.npz")
    assert losses.sampling.name == "300 groups"
    assert losses.mean("nll") == pytest.approx(parent.data.metrics["test_nll"])
