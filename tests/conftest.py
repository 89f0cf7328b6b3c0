import os
import sys
import warnings
from types import SimpleNamespace

import pytest
from hypothesis import settings

import calibayes.project  # noqa: F401  (turns telemetry off before any tool is imported)
from calibayes._progress import log
from calibayes.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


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


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Run the command in this process, and check its exit status."""

    def run(line, status=0):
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
