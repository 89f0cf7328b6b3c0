"""Ensembles and shift through the stage scripts, in this process."""

import logging
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import calibayes as cb
from calibayes.monitor.step.state import load_state
from calibayes.project.monitor import checking
from calibayes.project.params import load_params
from calibayes.project.tracking.comparing import compare_runs
from projects import (
    SCORES,
    WORKING_STAGES,
    logged,
    new_project,
    registered,
    run_stages,
    tracking,
    write_params,
)
from synthetic import faded, overconfident

MEMBERS = "{scores: {validation: [v0.npz, v1.npz], test: [t0.npz, t1.npz]}}"


def work(stages=WORKING_STAGES):
    params = load_params()
    import_module("stages.check").main(params)
    for name in params.datasets:
        shutil.rmtree(Path("outputs", name), ignore_errors=True)  # as DVC does
    run_stages(stages)


def write_members(folder):
    for seed, split in enumerate("vt"):
        logits, labels = overconfident(100, seed=seed)
        for member in (0, 1):
            noise = np.random.default_rng(member).normal(size=logits.shape)
            np.savez(folder / f"{split}{member}.npz", logits=logits + noise, labels=labels)


@pytest.mark.slow
def test_more_members_train_only_the_new_ones(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(new_project(tmp_path))
    caplog.set_level(logging.INFO, "calibayes")
    files = []
    for members in (3, 5):
        caplog.clear()
        train = f"{{architecture: mlp, epochs: 1, members: {members}}}"
        write_params(tmp_path, datasets="{d: {images: digits}}", train=train)
        work(("download", "train"))
        files.append({each.read_bytes() for each in Path("outputs/d/network").glob("mlp*")})
    assert caplog.text.count("Epoch 1/1") == 2
    assert files[0] < files[1]
    assert list(map(len, files)) == [3, 5]


@pytest.mark.slow
def test_shift_reaches_the_tables_the_pages_and_mlflow(tmp_path, monkeypatch):
    monkeypatch.chdir(new_project(tmp_path))
    write_members(tmp_path)
    np.save("static.npy", np.random.default_rng(0).integers(256, size=(50, 9, 9), dtype=np.uint8))
    dropout = "{images: digits, train: {mc_dropout: 0.1}}"
    write_params(
        tmp_path,
        datasets=f"{{nets: {{images: digits}}, masks: {dropout}, files: {MEMBERS}}}",
        train="{architecture: mlp, epochs: 2, members: 2}",
        fit="{temperature: {}}",
        shift="{corruptions: [noise, rotation], unfamiliar: static.npy}",
    )
    work()
    import_module("stages.track").main(load_params())

    for name in ("nets", "masks"):
        report = Path("outputs", name, "report")
        results = pd.read_csv(report / "results.csv").set_index("name")
        shifted = pd.read_csv(report / "shift/corruptions.csv")
        nll = shifted.groupby(["name", "severity"]).nll.mean()
        assert [nll[each, 0] for each in results.index] == pytest.approx(
            list(results.test_nll), rel=1e-4
        )
        assert nll["single member"].is_monotonic_increasing
        assert nll["single member", 0] != nll["uncalibrated", 0]
        assert (pd.read_csv(report / "shift/unfamiliar.csv").auroc > 0.7).all()
        assert {each.stem for each in report.glob("figures/*")} > {"shift", "entropy", "members"}
    for page in (report / "report.html", Path("outputs/comparison.html")):
        assert all(each in page.read_text() for each in ("Under shift", "AUROC", "Top-5"))

    members = [np.load(f"t{member}.npz") for member in (0, 1)]
    mean = np.mean([softmax(each["logits"], axis=1) for each in members], axis=0)
    [run] = (each for each in logged(tmp_path, "ensemble") if each.data.tags["dataset"] == "files")
    for name in ("test_nll", "by_members_nll"):
        assert run.data.metrics[name] == pytest.approx(cb.metrics.nll(mean, members[0]["labels"]))

    [parent] = logged(tmp_path, "pipeline")
    name, metrics = parent.info.run_name, parent.data.metrics
    [found] = compare_runs([f"{name}/nets", f"{name}/masks"]).datasets.values()
    gap = metrics["masks/test_nll"] - metrics["nets/test_nll"]
    assert found.differences["nll"].value == pytest.approx(gap, abs=1e-6)

    assert len(logged(tmp_path, "network", "FINISHED")) == 3
    run = [each for each in logged(tmp_path, "calibrator") if each.data.tags["dataset"] == "masks"][
        -1
    ]
    curve = tracking(tmp_path).get_metric_history(run.info.run_id, "shift_nll")
    assert {each.step: each.value for each in curve} == pytest.approx(dict(nll["temperature"]))
    assert run.data.metrics["unfamiliar_auroc"] > 0.7


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("t1.npz", "t0.npz", "hold the same scores. Name each member once"),
        ("t1.npz", "v1.npz", "validation and test files hold the same"),
        ("t1.npz", "moved.npz", "same rows, in the same order"),
        (", t1.npz", "", "a file for each member"),
    ],
)
def test_files_that_are_no_ensemble_are_refused(old, new, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_members(tmp_path)
    np.savez("moved.npz", **{name: array[::-1] for name, array in np.load("t1.npz").items()})
    write_params(tmp_path, datasets=f"{{a: {MEMBERS.replace(old, new)}}}")
    with pytest.raises(ValueError, match=message):
        load_params().datasets["a"].load(tmp_path)


@pytest.mark.slow
def test_shifted_files_give_a_shift_aware_model_that_is_measured_and_registered(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(new_project(tmp_path))
    for name, fog, kind in (("validation", 0, 0), ("test", 0, 1), ("a", 0.6, 2), ("b", 0.8, 3)):
        logits, labels = faded(fog, kind)
        np.savez(name, logits=logits, labels=labels)
    datasets = SCORES.replace("}}}", "}, shifted: {winter: a.npz, site: b.npz}}}")
    write_params(tmp_path, datasets=datasets, fit="{temperature: {}}")
    work()
    import_module("stages.track").main(load_params())

    nll = (
        pd.read_csv("outputs/mine/report/shift/corruptions.csv")
        .set_index(["name", "corruption"])
        .nll
    )
    assert nll["selected, shift-aware", "site"] < 0.85 * nll["temperature", "site"]
    assert nll["selected, shift-aware", "none"] == nll["temperature", "none"]
    assert "Without labels" in Path("outputs/mine/report/report.html").read_text(encoding="utf-8")
    assert len(logged(tmp_path, "shift-aware", "FINISHED")) == 1

    aware = cb.load("outputs/mine/shift/shift-aware.safetensors")
    expected = aware.adapt(logits).predict_proba(logits)
    np.testing.assert_allclose(registered(tmp_path, "shift-aware", logits), expected)
    checking.check(load_params())
    assert load_state(next(Path("monitor/mine/state/states").iterdir())).baseline.response

    write_params(tmp_path, fit="{temperature: {}}")
    work()
    import_module("stages.track").main(load_params())
    assert "shift-aware" not in tracking(tmp_path).get_registered_model("calibayes-mine").aliases

    write_params(tmp_path, datasets=datasets.replace("b.npz", "test.npz"))
    with pytest.raises(ValueError, match=r"shifted\.site and test files hold the same"):
        work()
