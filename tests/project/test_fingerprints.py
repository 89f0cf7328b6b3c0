"""Which stages an edit to the library reruns."""

import ast
import shutil
import subprocess
import sys

import psutil
import pytest

from calibayes.project import launcher
from calibayes.project.fingerprints import STAGES, hash_code
from projects import REPOSITORY, WORKING_STAGES, run, wait_until

CALIBRATING = {"fit", "select_k", "evaluate", "shift"}


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(REPOSITORY / "src/calibayes", tmp_path / "calibayes", ignore=ignored)


def stale(package):
    return {stage for stage in STAGES if hash_code(stage, package) != hash_code(stage)}


def test_every_stage_that_may_be_skipped_has_a_fingerprint():
    assert set(WORKING_STAGES) == STAGES


@pytest.mark.parametrize(
    ("edited", "stages"),
    [
        ("calibrators/decoupled/training.py", CALIBRATING),
        ("gvi/training.py", CALIBRATING),
        ("metrics/scores.py", CALIBRATING | {"report"}),
        ("metrics/bins.py", CALIBRATING | {"report"}),
        ("vision/backbones.py", {"train", "logits", "corrupt", "report"}),
        ("vision/augmentation.py", {"train"}),
        ("vision/data/folders.py", {"download", "corrupt"}),
        ("vision/corruptions.py", {"corrupt"}),
        ("ensembles/objectives.py", CALIBRATING | {"train"}),
        ("execution/torchrun.py", {"train"}),
        ("data/scores.py", STAGES - {"train"}),
        ("settings.py", STAGES - {"logits"}),
        ("report/study_tables.py", {"report"}),
        ("report/page.html", {"report"}),
        ("io/tables/delimited.py", {"download"}),
        ("project/tracking/runs.py", set()),
        ("monitor/inbox.py", set()),
        ("__init__.py", set()),
    ],
)
def test_an_edit_outdates_only_the_stages_that_import_it(edited, stages, package):
    with (package / edited).open("a") as file:
        file.write("EDITED = True\n")
    assert stale(package) == stages


def test_comments_docstrings_and_layout_outdate_nothing(package):
    for path in package.rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body.insert(0, ast.Expr(ast.Constant("A docstring.")))
        path.write_text(f"# A comment.\n{ast.unparse(tree)}\n", "utf-8", newline="\r\n")
    for path in package.rglob("*.html"):
        path.write_text("{# A comment. #}\n" + path.read_text("utf-8"), "utf-8")
    assert stale(package) == set()


@pytest.mark.parametrize(
    "line",
    ["import calibayes.new", "from calibayes import new", "def f():\n from calibayes.new import A"],
)
def test_a_new_import_is_followed(line, package):
    with (package / "vision/augmentation.py").open("a") as file:
        file.write(f"{line}\n")
    hashes = set()
    for value in (1, 2):
        (package / "new.py").write_text(f"A = {value}")
        hashes.add(hash_code("train", package))
    assert len(hashes) == 2


@pytest.mark.slow
def test_no_stage_imports_mlflow_before_it_logs():
    modules = ", ".join(f"stages.{stage}" for stage in (*WORKING_STAGES, "check"))
    code = f"import sys, calibayes.project.stage, {modules}; print(*sys.modules)"
    imported = run(REPOSITORY, sys.executable, "-c", code).split()
    assert "calibayes.study.fitting" in imported
    assert {"mlflow", "prefect", "torch"}.isdisjoint(imported)


@pytest.mark.parametrize(
    ("flags", "is_forced"),
    [
        ("repro -f", True),
        ("repro -skf", True),
        ("-m ipykernel_launcher -f kernel.json", False),
        ("exp run --force-downstream", True),
        ("exp run -Sfit.a=f -n fast", False),
    ],
)
def test_the_cache_knows_when_dvc_was_told_to_force(flags, is_forced, monkeypatch):
    with subprocess.Popen(["sh", "-c", "read line", *flags.split()], stdin=subprocess.PIPE) as dvc:
        wait_until(psutil.Process(dvc.pid).cmdline)
        monkeypatch.setattr(launcher, "_dvc", lambda: psutil.Process(dvc.pid))
        assert launcher.stage_cache("fit").is_forced == is_forced
