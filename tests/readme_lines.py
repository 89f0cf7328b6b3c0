"""Run the README's lines for the core, in this folder and with this Python's `calibayes`."""

import os
import re
import subprocess
import sys
from pathlib import Path

os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
page = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
_install, *blocks = re.findall(
    r"```(sh|python)\n(.*?)```", page[: page.index("## Run the pipeline")], re.DOTALL
)
names = {}
for language, lines in blocks:
    if language == "python":
        exec(lines, names)
    else:
        subprocess.run(["bash", "-e", "-c", lines], check=True)
