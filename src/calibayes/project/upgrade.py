"""`calibayes upgrade` in a project: renew the files that `init` copied, and keep all results."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from calibayes.errors import InputError, explaining
from calibayes.migrations import projects as released
from calibayes.project.earlier_networks import cache_output_networks
from calibayes.project.scaffold import (
    RELEASE_FILE,
    Release,
    finish_project,
    hash_script,
    pipeline_files,
)
from calibayes.project.workspace import CACHE, FINGERPRINTS, STATE, only_run_here
from calibayes.project.yaml_file import read_yaml
from calibayes.storage.atomic import write_bytes


def upgrade_project() -> list[str]:
    """Upgrade the project in the working directory, and return the lines to print.

    An interrupted upgrade is completed by running it again.
    """
    here = Path()
    if not (here / "dvc.yaml").exists() or not (here / "stages").is_dir():
        raise InputError(
            f"{Path.cwd()} is not a calibayes project, because it lacks dvc.yaml or stages/. Run "
            "`calibayes upgrade` in a project's folder, or name a pickle file to convert."
        )
    with only_run_here():
        old, new = Release.load(here), Release.installed()
        unedited = {*old.files, *new.files, *released.RELEASED_FILES.split()}
        contents = {}
        for name, template in pipeline_files().items():
            is_edited = (path := Path(name)).exists() and hash_script(path) not in unedited
            if is_edited and hash_script(template) in old.files:
                continue  # This release did not change the file, so the user's version stays.
            contents[path] = template.read_bytes()
            if is_edited and name == "dvc.yaml":
                contents[path] = _merge_stages(path, contents[path])

        last_run = [file.read_text()[:16] for file in FINGERPRINTS.glob("code/train")]
        earlier = [*last_run, *old.training_code, *released.RELEASED_TRAINING_CODE]
        new.training_code = list(dict.fromkeys([*new.training_code, *earlier]))
        replace(old, version="").save(here)  # No stage runs until the upgrade is complete.
        released.move_networks_into_cache(STATE, CACHE)
        cache_output_networks()
        changes = [_renew(path, content, unedited) for path, content in contents.items()]
        finish_project(here, new)
    if old == new and not any(changes):
        return [f"This project is already up to date with calibayes {new.version}."]
    return [
        *filter(None, changes),
        f"Upgraded this project to calibayes {new.version}. Run `dvc repro`, which reuses the "
        f"trained networks. Then commit the changed files and {RELEASE_FILE}.",
    ]


def _renew(path: Path, content: bytes, unedited: set[str]) -> str | None:
    """Write a file, after copying any version that the user edited. Return what was done."""
    if not path.exists():
        write_bytes(path, content)
        return f"Added {path}."
    if (before := path.read_bytes()) == content:
        return None
    note = ""
    if (version := hash_script(path)) not in unedited:
        write_bytes(copy := path.with_name(f"{path.name}.{version}.bak"), before)
        kept = "were kept" if path.name == "dvc.yaml" else "were NOT carried over"
        note = f" Your edits to it {kept}, and your version is saved as {copy}."
    write_bytes(path, content)
    return f"Renewed {path}.{note}"


def _merge_stages(path: Path, template: bytes) -> bytes:
    """Return a user's dvc.yaml with the stages and entries that it lacks from the template.

    The user's own stages, entries and comments are kept.
    """
    yaml, before = YAML(), read_yaml(path)
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(path)
    cause = f"{path} does not hold stages as DVC defines them, so nothing was changed"
    with explaining(cause, TypeError, LookupError, AttributeError):
        stages, position = document["stages"], 0
        for name, wanted in yaml.load(template)["stages"].items():
            if name not in stages:
                stages.insert(position or len(stages), name, wanted)
            elif "-m stages" in str((stage := stages[name].get("do", stages[name]))["cmd"]):
                _merge_entries(name, stage, wanted.get("do", wanted))
            position = list(stages).index(name) + 1
    yaml.dump(document, merged := io.BytesIO())
    return path.read_bytes() if document == before else merged.getvalue()


def _merge_entries(name: str, stage: Any, wanted: Any) -> None:
    """Remove a dvc.yaml stage's obsolete inputs and outputs, and add the `wanted` ones."""

    def path_of(entry: Any) -> Any:
        return entry if isinstance(entry, str) else next(iter(entry))  # A path may have options.

    for key in ("params", "deps", "outs", "metrics", "plots"):
        entries = stage.get(key) or []
        kept = [x for x in entries if (name, key, path_of(x)) not in released.RETIRED_ENTRIES]
        added = [x for x in wanted.get(key, ()) if path_of(x) not in map(path_of, kept)]
        if entries and not kept + added:
            del stage[key]
        elif entries != kept + added:
            stage[key] = kept + added
