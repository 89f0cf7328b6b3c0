"""Run the README's example in the working directory, with this Python's `calibayes` command."""

import os
import re
import subprocess
import sys
from pathlib import Path

os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
page = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
example = page.split("\n## Example\n")[1].split("\n## ")[0]
names = {}
for language, lines in re.findall(r"```(sh|python)\n(.*?)```", example, re.DOTALL):
    if language == "python":
        exec(lines, names)
    else:
        subprocess.run(["bash", "-e", "-c", lines], check=True)
