"""Image data sets through the stage scripts, in this process."""

import os
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import calibayes as cb
import layouts
from calibayes.project.params import load_params
from layouts import LAYOUTS
from projects import new_project, run_stages, write_params

RECIPES = {
    "class folders": "{epochs: 1, stem: 7x7, crop: 2}",
    "Parquet": "{architecture: mlp, epochs: 1, processes: 2}",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return new_project(tmp_path_factory.mktemp("images"))


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_goes_through_the_pipeline(layout, project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("CALIBAYES_DATA", str(tmp_path))
    name, write = LAYOUTS[layout]
    classes, entry = write(tmp_path / name, monkeypatch), f"set{list(LAYOUTS).index(layout)}"
    write_params(
        project,
        datasets=f"{{{entry}: {{images: {name}, validation_share: 0.5}}}}",
        train=RECIPES.get(layout, "{architecture: mlp, epochs: 1, crop: 2}"),
        fit="{temperature: {}}",
    )
    params = load_params()
    import_module("stages.check").main(params)
    run_stages()
    import_module("stages.track").main(params)

    outputs = Path("outputs", entry)
    calibrator = cb.load(outputs / "calibrators/temperature.safetensors")
    assert set(classes) <= set(calibrator.classes_)
    logits = np.load(outputs / "logits/test.npz")["logits"]
    assert (logits.dtype, logits.shape) == (np.float32, (9, len(calibrator.classes_)))
    assert "9 test rows" in (outputs / "report/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        (lambda: None, set()),
        (lambda: Path("mine/train/.DS_Store").touch(), set()),
        (lambda: Path("mine/train/Zeta/0.png").write_bytes(b"other"), {"data/mine"}),
        (lambda: os.renames("mine/train/Zeta/0.png", "mine/train/acura/0.png"), {"data/mine"}),
        (lambda: Path("mine/test/Zeta/0.png").unlink(), {"data/mine"}),
        (lambda: Path("start.pt").write_bytes(b"other"), {"code/train"}),
        (lambda: Path("own.pt").write_bytes(b"other"), {"recipe/mine"}),
    ],
)
def test_a_changed_file_outdates_the_stage_that_reads_it(change, stale, tmp_path, monkeypatch):
    def fingerprints():
        import_module("stages.check").main(load_params())
        folder = Path("outputs/.fingerprints")
        return {(str(each.relative_to(folder)), each.read_text()) for each in folder.glob("*/*")}

    monkeypatch.chdir(tmp_path)
    layouts.class_folders(tmp_path / "mine")
    Path("start.pt").touch()
    Path("own.pt").touch()
    datasets = "{mine: {images: mine, train: {weights: own.pt}}}"
    write_params(tmp_path, datasets=datasets, train="{weights: start.pt}")
    before = fingerprints()
    change()
    assert {name for name, _ in fingerprints() - before} == stale
