"""`calibayes init`: a new project, from the files that this package was built with."""

import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from calibayes.errors import InputError, suggest
from calibayes.project.workspace import PREFIX_FILE, STATE
from calibayes.storage.atomic import write_bytes, write_text

_FILES = ("dvc.yaml", ".dvcignore", ".dvc/config", ".dvc/.gitignore")
_SCRIPTS = ("stages", "flows")
_IGNORED = b"__pycache__/ /.venv/ /.calibayes/ /outputs/ /dvc_plots/ /mlflow.db* /mlruns/"


def create_project(folder: Path, preset: str) -> bool:
    """Copy the pipeline into `folder`, replacing no file. Returns whether it was committed."""
    template = _template()
    presets = {"default": template / "params.yaml"}
    presets |= {path.stem: path for path in sorted((template / "presets").glob("*.yaml"))}
    if preset not in presets:
        raise InputError(f"Unknown preset '{preset}'. {suggest(preset, presets)}")
    if shutil.which("git") is None:
        raise InputError("git is not installed, and DVC needs it.")

    scripts = [path for name in _SCRIPTS for path in (template / name).glob("*.py")]
    sources = {path.relative_to(template): path for path in scripts}
    sources |= {Path(name): template / name for name in _FILES}
    sources[Path("params.yaml")] = presets[preset]
    if clashes := sorted(str(name) for name in sources if (folder / name).exists()):
        raise InputError(f"{folder} already has {clashes[0]}. Nothing was changed.")

    try:
        for name, source in sources.items():
            write_bytes(folder / name, source.read_bytes())
        _extend_gitignore(folder / ".gitignore")
        if not (folder / PREFIX_FILE).exists():
            words = re.findall("[a-z0-9]+", folder.resolve().name.lower()[:40]) or ["calibayes"]
            write_text(folder / PREFIX_FILE, "-".join([*words, secrets.token_hex(3)]) + "\n")
        write_text(folder / STATE / "python", sys.executable)  # read by stages/__main__.py
    except OSError as error:
        raise InputError(f"Cannot write a project to {folder}: {error.strerror}.") from None
    return _put_under_git(folder, [*map(str, sources), ".gitignore", str(PREFIX_FILE)])


def _template() -> Path:
    package = Path(__file__).parents[1]
    packaged = package / "_template"
    return packaged if packaged.is_dir() else package.parents[1]  # an editable install's checkout


def _extend_gitignore(path: Path) -> None:
    before = path.read_bytes() if path.exists() else b""
    lines = [line for line in _IGNORED.split() if line not in before.splitlines()]
    gap = b"\n" if before and not before.endswith(b"\n") else b""
    write_bytes(path, before + gap + b"".join(line + b"\n" for line in lines))


def _put_under_git(folder: Path, files: list[str]) -> bool:
    """Start a repository with one commit, which `dvc exp run` needs, unless one tracks `folder`."""

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)

    # Status 1: in a repository and not ignored. DVC cannot work in a folder that git ignores.
    if git("check-ignore", "--quiet", "dvc.yaml").returncode == 1:
        return False
    known = git("var", "GIT_AUTHOR_IDENT").returncode == 0
    author = [] if known else ["-c", "user.name=calibayes", "-c", "user.email=calibayes@localhost"]
    commit = [*author, "commit", "--message", "Start a calibayes project"]
    for arguments in (["init"], ["add", "--force", *files], commit):
        if (result := git(*arguments)).returncode != 0:
            raise InputError(f"The files are in {folder}, but git failed: {result.stderr.strip()}")
    return True
