"""The core install. `.ci/core` also installs it alone, which needs a package index."""

import sys
import tomllib
import venv
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import calibayes as cb
from projects import REPOSITORY, run
from synthetic import overconfident

WHOLE, CORE = (
    tomllib.loads((REPOSITORY / folder / "pyproject.toml").read_text())["project"]
    for folder in (".", "core")
)


def test_the_core_dependencies_are_a_subset_of_the_full_ones():
    assert set(CORE["dependencies"]) < set(WHOLE["dependencies"])
    extras = CORE["optional-dependencies"]
    assert set(extras["alerts"]) < set(WHOLE["dependencies"])
    assert extras["onnx"] == WHOLE["optional-dependencies"]["onnx"]
    assert all(CORE[key] == WHOLE[key] for key in ("name", "scripts", "requires-python", "license"))


def build_wheel(folder, into, *flags):
    run(REPOSITORY / folder, sys.executable, "-m", "build", "--no-isolation", "-o", into, *flags)
    [wheel] = into.glob("*.whl")
    return wheel


def files_of(wheel):
    return {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    return [build_wheel(x, tmp_path_factory.mktemp("wheel"), "--wheel") for x in ("core", ".")]


@pytest.mark.slow
def test_both_builds_hold_the_same_files(wheels, tmp_path):
    core, whole = wheels
    from_an_sdist = build_wheel("core", tmp_path)
    assert files_of(core) == files_of(from_an_sdist) == files_of(whole)
    assert core.name == from_an_sdist.name == f"calibayes-{cb.__version__}+core-py3-none-any.whl"


@pytest.mark.slow
def test_each_build_replaces_the_other(wheels, tmp_path):
    venv.create(tmp_path, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", tmp_path / "bin/python")
    for wheel in (*wheels, wheels[0]):
        run(tmp_path, *pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)
        [packages] = tmp_path.glob("lib/*/site-packages")
        [installed] = packages.glob("*.dist-info")
        assert installed.stem == wheel.name.removesuffix("-py3-none-any.whl")
        assert (tmp_path / "bin/calibayes").exists()
        assert all((packages / name).exists() for name in files_of(wheel))


@pytest.fixture
def without_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logits, labels = overconfident()
    np.savez("rows.npz", logits=logits, labels=labels)
    cb.DecoupledBNN(epochs=1).fit(logits, labels).save("decoupled")
    (tmp_path / "rows.pt").write_bytes(b"PK")
    (tmp_path / "params.yaml").touch()
    for name in ("torch", "dvc", "apprise"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize(
    "line",
    [
        "fit rows.npz -o model --method decoupled",
        "fit rows.npz -o model --set device=cuda",
        "apply decoupled rows.npz -o out.csv",
        "evaluate rows.pt",
        "init project",
        "status",
        "adopt",
        "check-device",
        "compare-runs",
    ],
)
def test_a_command_with_a_missing_dependency_says_what_to_install(line, without_torch, run_cli):
    assert "`pip install .` in a clone" in run_cli(line, status=2).err


def test_python_that_needs_torch_names_the_install(without_torch):
    rows = overconfident()
    for call in (
        cb.AnchoredBNN().fit(*rows).to_torch,
        lambda: cb.DeepEnsembleClassifier().fit(*rows),
    ):
        with pytest.raises(ImportError, match="needs torch"):
            call()


def test_notifications_name_their_extra(without_torch, run_cli):
    run_cli("fit rows.npz -o model --method temperature")
    line = "watch live --model model --reference rows.npz --notify json://127.0.0.1:9"
    assert "its extra `alerts`" in run_cli(line, status=2).err


def test_compare_ranks_the_methods_that_need_no_torch(without_torch, run_cli):
    text = run_cli("compare rows.npz --method decoupled --method anchored").text
    assert "could not be ranked: DecoupledBNN needs torch" in text
    assert "is anchored (*)" in text


@pytest.mark.slow
def test_nanosecond_timestamps_are_read_without_pandas(tmp_path):
    logits, labels = overconfident()
    columns = {f"logit_{place}": each for place, each in enumerate(logits.T)}
    times = pa.array(np.arange(len(labels)), pa.timestamp("ns"))
    pq.write_table(pa.table({"time": times, **columns, "label": labels}), tmp_path / "rows.parquet")
    (tmp_path / "pandas.py").write_text("raise ModuleNotFoundError(name='pandas')")
    script = "from calibayes.cli import main; main()"  # With -c, the folder's pandas.py is found.
    run(tmp_path, sys.executable, "-c", script, "fit", "rows.parquet", "-o", "model")
    expected = cb.AnchoredBNN(random_state=0).fit(logits, labels).predict_proba(logits)
    assert cb.load(tmp_path / "model").predict_proba(logits) == pytest.approx(expected)
