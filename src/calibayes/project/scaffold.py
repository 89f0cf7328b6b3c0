"""Creating a project from the template in this package, and recording which release wrote it."""

import hashlib
import json
import re
import secrets
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import calibayes
from calibayes.errors import InputError, explaining, suggest
from calibayes.execution.terminal import plain_errors
from calibayes.project.fingerprints import hash_code
from calibayes.project.workspace import PREFIX_FILE, STATE
from calibayes.storage.atomic import write_bytes, write_text

RELEASE_FILE = Path(".calibayes-release")

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the template in the package. An editable install uses the files of the checkout.
_TEMPLATE = _PACKAGE / "_template" if (_PACKAGE / "_template").is_dir() else _PACKAGE.parents[1]
_DVC_SETTINGS = (".dvcignore", ".dvc/config", ".dvc/.gitignore")
_IGNORED = b"__pycache__/ /.venv/ /.calibayes/ /outputs/ /dvc_plots/ /mlflow.db* /mlruns/"


@dataclass
class Release:
    """The file, kept in git, that says which calibayes version wrote a project's scripts.

    Attributes
    ----------
    version
        The version of calibayes. It is empty if it is unknown, or if an upgrade is unfinished.
    files
        The hashes of the dvc.yaml and the scripts as they were written, which reveal later edits.
    training_code
        The hash of that release's training code, and then the hashes of earlier training code
        whose networks the project keeps.
    """

    version: str = ""
    files: list[str] = field(default_factory=list)
    training_code: list[str] = field(default_factory=list)

    @classmethod
    def installed(cls) -> Self:
        """Return the version and the script hashes of the installed calibayes."""
        files = sorted(map(hash_script, pipeline_files().values()))
        return cls(calibayes.__version__, files, [hash_code("train")])

    @classmethod
    def load(cls, project: Path) -> Self:
        """Read a project's .calibayes-release file, or return empty values if it has none."""
        if not (file := project / RELEASE_FILE).exists():
            return cls()
        advice = f"{file} is damaged. Restore it from git, or delete it and run `calibayes upgrade`"
        with explaining(advice, ValueError, TypeError):
            return cls(**json.loads(file.read_bytes()))

    def save(self, project: Path) -> None:
        """Write the calibayes version and script hashes to a project's .calibayes-release."""
        write_text(project / RELEASE_FILE, json.dumps(asdict(self), indent=2) + "\n")


def create_project(folder: Path, preset: str) -> bool:
    """Copy the project template into `folder`, and return whether a git commit was made.

    No existing file is replaced.
    """
    presets = {"default": _TEMPLATE / "params.yaml"}
    presets |= {path.stem: path for path in sorted((_TEMPLATE / "presets").glob("*.yaml"))}
    if preset not in presets:
        raise InputError(f"Unknown preset '{preset}'. {suggest(preset, presets)}")
    if shutil.which("git") is None:
        raise InputError("git is not installed, and DVC needs it.")

    sources = pipeline_files() | {name: _TEMPLATE / name for name in _DVC_SETTINGS}
    sources["params.yaml"] = presets[preset]
    if clashes := sorted(name for name in sources if (folder / name).exists()):
        raise InputError(f"{folder} already has {clashes[0]}. Nothing was changed.")

    try:
        for name, source in sources.items():
            write_bytes(folder / name, source.read_bytes())
        if not (folder / PREFIX_FILE).exists():
            words = re.findall("[a-z0-9]+", folder.resolve().name.lower()[:40]) or ["calibayes"]
            write_text(folder / PREFIX_FILE, "-".join([*words, secrets.token_hex(3)]) + "\n")
        finish_project(folder, Release.installed())
    except OSError as error:
        raise InputError(f"Cannot write a project to {folder}: {error.strerror}.") from None
    return _put_under_git(folder, [*sources, ".gitignore", str(PREFIX_FILE), str(RELEASE_FILE)])


def pipeline_files() -> dict[str, Path]:
    """Return the template's dvc.yaml and scripts, keyed by their paths within a project."""
    files = [_TEMPLATE / "dvc.yaml", *_TEMPLATE.glob("stages/*.py"), *_TEMPLATE.glob("flows/*.py")]
    return {path.relative_to(_TEMPLATE).as_posix(): path for path in sorted(files)}


def hash_script(path: Path) -> str:
    """Return a short hash of a text file that is the same with Windows and Unix line endings."""
    text = path.read_bytes().replace(b"\r\n", b"\n")
    return hashlib.sha256(text).hexdigest()[:8]


def finish_project(folder: Path, release: Release) -> None:
    """Extend a project's .gitignore, and record the Python and the release that it runs with."""
    before = path.read_bytes() if (path := folder / ".gitignore").exists() else b""
    if lines := [line for line in _IGNORED.split() if line not in before.splitlines()]:
        gap = b"\n" if before and not before.endswith(b"\n") else b""
        write_bytes(path, before + gap + b"".join(line + b"\n" for line in lines))
    write_text(folder / STATE / "python", sys.executable)  # stages/__main__.py reads this file.
    release.save(folder)


def exit_if_outdated(project: Path) -> None:
    """Exit with the advice to upgrade, if another release wrote the project's scripts."""
    if not (main := project / "stages/__main__.py").exists():
        return
    with plain_errors():
        if (project / RELEASE_FILE).exists():
            is_current = Release.load(project).version == calibayes.__version__
        else:  # The calibayes repository is a project too, and it has no .calibayes-release.
            is_current = hash_script(main) == hash_script(_TEMPLATE / "stages/__main__.py")
        if not is_current:
            raise InputError(
                f"This project's scripts are not those of calibayes {calibayes.__version__}, which "
                "is installed. Run `calibayes upgrade` in the project's folder. It keeps your "
                "params and own stages, the trained networks, MLflow's runs and the monitor's "
                "history."
            )


def _put_under_git(folder: Path, files: list[str]) -> bool:
    """Start a git repository and commit the files, unless a repository already tracks `folder`.

    `dvc exp run` needs at least one commit. Return whether a commit was made.
    """

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)

    # Status 1 means that a repository holds the folder and does not ignore it, as DVC requires.
    if git("check-ignore", "--quiet", "dvc.yaml").returncode == 1:
        return False
    known = git("var", "GIT_AUTHOR_IDENT").returncode == 0
    author = [] if known else ["-c", "user.name=calibayes", "-c", "user.email=calibayes@localhost"]
    commit = [*author, "commit", "--message", "Start a calibayes project"]
    for arguments in (["init"], ["add", "--force", *files], commit):
        if (result := git(*arguments)).returncode != 0:
            raise InputError(f"The files are in {folder}, but git failed: {result.stderr.strip()}")
    return True
