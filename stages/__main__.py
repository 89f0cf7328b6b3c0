"""The command that DVC runs for every stage: `python3 -m stages NAME [DATASET]`.

DVC takes `python3` from PATH, so `.venv/bin/dvc repro` may start the system's Python. This file
therefore uses only the standard library until it has found a Python that has calibayes.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


def switch_python() -> None:
    """Restart this command in the project's .venv, or in the Python that set the project up."""
    project = Path(os.environ.get("DVC_ROOT", "."))
    recorded = project / ".calibayes" / "python"
    pythons = [str(project / ".venv" / "bin" / "python")]
    pythons += [recorded.read_text(encoding="utf-8")] if recorded.exists() else []
    tried = os.environ.get("CALIBAYES_TRIED", "").split(os.pathsep)
    for python in pythons:
        if python not in tried and Path(python).exists():
            os.environ["CALIBAYES_TRIED"] = os.pathsep.join([*tried, python])
            os.execv(python, [python, "-m", "stages", *sys.argv[1:]])
    sys.exit(f"Error: calibayes is not installed in {sys.executable}. Activate its environment.")


def main() -> None:
    """Run the stage that the command line names."""
    if len(sys.argv) not in (2, 3):
        sys.exit("Usage: python3 -m stages NAME [DATASET]")
    if find_spec("calibayes") is None or find_spec("calibayes.project") is None:
        switch_python()

    from calibayes.project.stage import run_stage

    name = sys.argv[1]
    run_stage(name, lambda *given: import_module(f"stages.{name}").main(*given), *sys.argv[2:])


if __name__ == "__main__":
    main()
