import sys
import warnings
from types import SimpleNamespace

import pytest

from calibayes._progress import log
from calibayes.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run the command in this process, in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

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
