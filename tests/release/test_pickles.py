"""`calibayes upgrade FILE`, and the thresholds of released files."""

import gzip
import json
import lzma
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import calibayes as cb
from calibayes.storage.model_file import Format

RELEASE = Path(__file__).parents[1] / "stored/e4c8bce"
NEED_AN_UPGRADE = {"adapted", "monitor", "multi-label", "shift-aware"}


def test_most_pickles_load_as_they_are_and_all_load_after_an_upgrade(release, run_cli, tmp_path):
    for stored in release.folder.glob("*.pickle"):
        path = Path(shutil.copy(stored, tmp_path))
        if stored.stem not in NEED_AN_UPGRADE:
            pickle.loads(stored.read_bytes())
        assert "before-upgrade" in run_cli(f"upgrade {path}").text
        run_cli(f"upgrade {path}")
        assert Path(f"{path}.before-upgrade").read_bytes() == stored.read_bytes()
        upgraded = pickle.loads(path.read_bytes())
        assert type(joblib.load(path)) is type(upgraded)
        recorded = release["estimators"]
        if expected := recorded["answers"].get(stored.stem):
            output = getattr(upgraded, "predict_proba", None) or upgraded.predict
            np.testing.assert_allclose(output(np.array(recorded["inputs"])), expected["output"])


@pytest.mark.parametrize("opener", [open, gzip.open, lzma.open])
def test_a_file_keeps_its_compression_and_all_of_its_objects(opener, run_cli, tmp_path):
    with opener(path := tmp_path / "model.pkl", "wb") as file:
        file.write((RELEASE / "shift-aware.pickle").read_bytes() + pickle.dumps({"threshold": 0.3}))
    run_cli(f"upgrade {path}")
    with opener(path, "rb") as file:
        assert isinstance(pickle.load(file), cb.ShiftAware)
        assert pickle.load(file) == {"threshold": 0.3}


@pytest.mark.parametrize("compress", [0, 3, "gzip"])
def test_a_joblib_file_keeps_its_arrays(compress, run_cli, tmp_path):
    weights = np.random.default_rng(0).normal(size=50_000)
    joblib.dump({"weights": weights}, path := tmp_path / "model.joblib", compress=compress)
    run_cli(f"upgrade {path}")
    np.testing.assert_array_equal(joblib.load(path)["weights"], weights)


@pytest.mark.parametrize(
    ("name", "cause"), [("a.pkl", "cannot be read"), ("a.safetensors", "opens without")]
)
def test_a_file_that_is_no_pickle_is_refused_and_unchanged(name, cause, run_cli, tmp_path):
    path = Path(shutil.copy(RELEASE / "platt.safetensors", tmp_path / name))
    assert cause in " ".join(run_cli(f"upgrade {path}", status=2).err.split())
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [
        (RELEASE / "platt.safetensors").read_bytes()
    ]


@pytest.mark.slow
def test_a_pickle_loads_in_a_process_that_has_imported_nothing(tmp_path):
    aware = cb.load(RELEASE / "shift-aware.safetensors")
    logits = np.random.default_rng(0).normal(size=(500, 4)) + np.array([3, 0, 0, 0])
    gate = cb.AutoAccept(0.5, calibrator=aware).fit(logits, logits.argmax(axis=1))
    (tmp_path / "model").write_bytes(pickle.dumps(gate.calibrator_))
    code = (
        f"import pickle; print(pickle.load(open({str(tmp_path / 'model')!r}, 'rb')).classes_.size)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "4\n"


@pytest.mark.parametrize("name", ["prediction-sets", "auto-accept"])
@pytest.mark.parametrize("change", [{}, {"prior_weights": np.array([2.0, 1, 1, 1])}])
def test_thresholds_that_a_release_had_withdrawn_stay_withdrawn(name, change, tmp_path):
    with safe_open(source := RELEASE / f"{name}.safetensors", "numpy") as file:
        header = json.loads(file.metadata()["calibayes"])
    Format("calibrator", 3).write(tmp_path / "old", header, load_file(source) | change)
    cb.load(tmp_path / "old").save(tmp_path / "new")
    for path in (tmp_path / "old", tmp_path / "new"):
        assert cb.load(path).model_.is_withdrawn == bool(change)
    if change:
        with pytest.warns(UserWarning, match="withdrawn"):
            decided = cb.load(tmp_path / "new").predict(9 * np.eye(4))
        assert decided.all() if name == "prediction-sets" else not decided.any()
