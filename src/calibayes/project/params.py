"""params.yaml, read and validated as a whole."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from calibayes.errors import InputError, suggest
from calibayes.execution.devices import Device
from calibayes.execution.runner import Compute
from calibayes.monitoring.settings import Monitoring, MonitorPaths
from calibayes.project.workspace import home
from calibayes.scorefiles.source import ScoreSource
from calibayes.settings import Seed, Settings, validate
from calibayes.study.grid import Candidate, expand
from calibayes.study.scoring import Evaluation, Selection
from calibayes.vision.corruptions import CorruptionSettings
from calibayes.vision.data.source import ImageSource
from calibayes.vision.recipe import Recipe

DataSource: TypeAlias = ImageSource | ScoreSource


@dataclass(frozen=True)
class Params:
    seed: int
    datasets: dict[str, DataSource]
    train: Recipe
    fit: list[Candidate]
    select_k: Selection
    evaluate: Evaluation
    given: dict[str, Any]  # the file as it was written
    device: str = "auto"
    compute: Compute = Compute()
    shift: CorruptionSettings | None = None
    monitor: Monitoring = Monitoring()

    @property
    def monitor_paths(self) -> MonitorPaths:
        return self.monitor.paths(home(), self.datasets)


def load_params(path: Path = Path("params.yaml")) -> Params:
    """Raises one InputError that lists the faults of all blocks, each under its key."""
    given = _read(path)
    faults = [f"{key}: unknown key. {suggest(key, _BLOCKS)}" for key in given if key not in _BLOCKS]
    # DVC refuses to run a stage whose params are absent, so all that it reads are required.
    faults += [
        f"{key}: this key is required. For the defaults, write `{key}: {default}`."
        if (default := _DEFAULTS.get(key))
        else f"{key}: this key is required."
        for key in _BLOCKS
        if key not in given and key not in ("device", "compute", "shift", "monitor")
    ]
    blocks = {}
    for key in filter(given.__contains__, _BLOCKS):
        try:
            blocks[key] = _BLOCKS[key](given[key])
        except InputError as error:
            faults += str(error).splitlines()
    if "datasets" in blocks:
        named = {
            (each.grid, name) for each in blocks.get("fit", ()) for name in each.datasets or ()
        }
        faults += [
            f"fit.{grid}.datasets: {name!r} is not there. {suggest(name, blocks['datasets'])}"
            for grid, name in sorted(named)
            if name not in blocks["datasets"]
        ]
    if faults:
        raise InputError("\n  ".join([f"{path} cannot be used:", *faults]))
    return Params(**blocks, given=given)


def _read(path: Path) -> dict[str, Any]:
    try:
        # DVC's own parser, so that both read every value alike. In YAML 1.2, 1e-3 is a number.
        given = YAML(typ="safe", pure=True).load(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        raise InputError(
            f"There is no {path} in {Path.cwd()}. `calibayes init DIR` makes a project."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which DVC requires. Save it as UTF-8.") from None
    except YAMLError as error:
        detail = str(error).replace('"<unicode string>"', str(path)).split("\n\nTo suppress")[0]
        raise InputError(f"{path} is not valid YAML: {detail}") from None
    if not isinstance(given, dict):
        raise InputError(f"{path} must hold the keys {', '.join(_BLOCKS)}.")
    return given


class _Plain(Settings):
    seed: Seed = 0
    device: Device = "auto"


def _by_name(where: str, block: object, parse: Callable[[str, Any, str], Any]) -> dict[str, Any]:
    """Parse a block whose keys are names that the user chose. They become file names."""
    if not isinstance(block, Mapping) or not block:
        raise InputError(f"{where}: must be a block with at least one named entry, not {block!r}.")
    parsed: dict[str, Any] = {}
    faults = []
    for name, entry in block.items():
        key = f"{where}.{name}"
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
            faults.append(f"{key}: a name starts with a letter, then has letters, digits, _ or -.")
            continue
        try:
            parsed[name] = parse(name, entry, key)
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    return parsed


def _source(name: str, block: object, where: str) -> DataSource:
    keys = list(block) if isinstance(block, Mapping) else []
    if ("images" in keys) == ("scores" in keys):
        known = [*ImageSource.model_fields, *ScoreSource.model_fields]
        unknown = [f"{where}.{k}: unknown key. {suggest(k, known)}" for k in keys if k not in known]
        raise InputError("\n".join([*unknown, f"{where}: needs either `images` or `scores`."]))
    if "images" in keys:
        return validate(ImageSource, block, where)
    return validate(ScoreSource, block, where)


_BLOCKS: dict[str, Callable[[object], Any]] = {
    "seed": lambda value: validate(_Plain, {"seed": value}, "").seed,
    "device": lambda value: validate(_Plain, {"device": value}, "").device,
    "datasets": lambda block: _by_name("datasets", block, _source),
    "train": lambda block: validate(Recipe, block, "train"),
    "fit": lambda block: list(chain(*_by_name("fit", block, expand).values())),
    "select_k": lambda block: validate(Selection, block, "select_k"),
    "evaluate": lambda block: validate(Evaluation, block, "evaluate"),
    "shift": lambda x: None if x in (None, False) else validate(CorruptionSettings, x, "shift"),
    "monitor": lambda block: validate(Monitoring, block, "monitor"),
    "compute": lambda block: validate(Compute, block, "compute"),
}
_DEFAULTS = {"seed": "0", "train": "{}", "select_k": "{}", "evaluate": "{}"}
