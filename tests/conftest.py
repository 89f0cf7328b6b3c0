import gc
import os
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import calibayes.project  # noqa: F401  (turns telemetry off before any tool is imported)
from calibayes.cli import main
from calibayes.execution.progress import log

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Workers and their children get one thread each: two torches on two cores crawl otherwise."""
    if config.getoption("numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each stage compiles the library anew
    sys.dont_write_bytecode = False
    gc.set_threshold(50_000)


def pytest_ignore_collect(collection_path, config):
    """`make quick` does not import files that hold only slow tests, nor so MLflow and Prefect."""
    if config.getoption("markexpr") == "not slow" and collection_path.suffix == ".py":
        return "\npytestmark = pytest.mark.slow" in collection_path.read_text("utf-8") or None
    return None


def pytest_collection_finish():
    gc.freeze()  # or every collection, and the exit, walks all that the libraries imported


def pytest_collection_modifyitems(items):
    """The files with slow tests go first, so that the workers end together."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="session", autouse=True)
def _no_outside_services(tmp_path_factory):
    """Whatever the developer's shell points at, tests use stores and servers of their own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(
                ("MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "PREFECT_API", "DVC_ROOT", "CALIBAYES")
            ):
                patch.delenv(name)
        for name in ("PREFECT_HOME", "DVC_SITE_CACHE_DIR", "DVC_GLOBAL_CONFIG_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@localhost")
        yield


@pytest.fixture(scope="session", autouse=True)
def _not_activated():
    """Tests find the same programs in an activated environment as under a plain `make test`."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.prefix != sys.base_prefix:
            own = Path(sys.executable).parent
            others = (folder for folder in os.get_exec_path() if Path(folder) != own)
            patch.setenv("PATH", os.pathsep.join(others))
        yield


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Run the command in this process, and check its exit status."""

    def run(line, status=0, main=main):
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ending:  # noqa: PT012
            patch.setattr(sys, "argv", ["calibayes", *line.split()])
            patch.setattr(log, "handlers", [])
            for owner, name in (
                (log, "propagate"),
                (warnings, "showwarning"),
                (sys, "unraisablehook"),
            ):
                patch.setattr(owner, name, getattr(owner, name))  # so that it is put back
            main()
            sys.exit(0)
        out, err = capsys.readouterr()
        assert ending.value.code == status, out + err
        return SimpleNamespace(out=out, err=err, text=" ".join(out.split()))

    return run
