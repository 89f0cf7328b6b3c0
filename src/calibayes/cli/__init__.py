"""The `calibayes` command. Its commands and flags are public; this module is private."""

import shlex
from pathlib import Path

from cyclopts import App, CycloptsError

import calibayes
from calibayes.project.console import BAD_INPUT, plain_errors

app = App(
    name="calibayes",
    help="Make a classifier's confidence trustworthy.",
    version=calibayes.__version__,
)


@app.command
def init(directory: Path, /, *, preset: str = "default") -> None:
    """Make a project that `dvc repro` runs.

    Parameters
    ----------
    directory
        Where to put it. The folder may exist; no file in it is replaced.
    preset
        The params.yaml to start from: default (digits and DenseNet-121) or scores (your own
        score files).
    """
    from calibayes.project.scaffold import create_project

    committed = create_project(directory, preset)
    print(f"Made a project in {directory}. Its settings are in params.yaml. To run it:")
    print(f"  cd {shlex.quote(str(directory))}\n  dvc repro")
    if not committed:
        print("It lies in your git repository. Commit its files before you use `dvc exp run`.")


def main() -> None:
    with plain_errors():
        try:
            app(exit_on_error=False)
        except CycloptsError:
            raise SystemExit(BAD_INPUT) from None
