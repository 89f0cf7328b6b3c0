"""params.yaml, read and validated as a whole."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from calibayes.errors import InputError, first_faults, quote, shorten, suggest
from calibayes.execution.devices import Device
from calibayes.execution.runner import Compute
from calibayes.monitoring.settings import Monitoring, MonitorPaths
from calibayes.project.workspace import home
from calibayes.project.yaml_file import read_yaml
from calibayes.scorefiles.source import ScoreSource
from calibayes.settings import Seed, Settings, validate
from calibayes.study.grid import MOST_DATASETS, Candidate, check_size, expand, read_grid
from calibayes.study.scoring import Evaluation, Selection
from calibayes.vision.corruptions import CorruptionSettings
from calibayes.vision.data.source import ImageSource
from calibayes.vision.recipe import Recipe

DataSource: TypeAlias = ImageSource | ScoreSource

_LONGEST_NAME = 200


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
    faults = _unknown_keys("", given, _BLOCKS)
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
        named = {each.grid: each.datasets or () for each in blocks.get("fit", ())}
        faults += first_faults(
            f"fit.{grid}.datasets: {name!r} is not there. {suggest(name, blocks['datasets'])}"
            for grid, names in sorted(named.items())
            for name in sorted(set(names) - blocks["datasets"].keys())
        )
    if faults:
        raise InputError("\n  ".join([f"{path} cannot be used:", *first_faults(faults)]))
    return Params(**blocks, given=given)


def _read(path: Path) -> dict[str, Any]:
    try:
        given = read_yaml(path)
    except FileNotFoundError:
        raise InputError(
            f"There is no {path} in {Path.cwd()}. `calibayes init DIR` makes a project."
        ) from None
    if not isinstance(given, dict):
        raise InputError(f"{path} must hold the keys {', '.join(_BLOCKS)}.")
    return given


def _unknown_keys(prefix: str, keys: Iterable[object], known: Collection[str]) -> list[str]:
    return first_faults(
        f"{prefix}{shorten(str(key))}: unknown key. {suggest(key, known)}"
        for key in keys
        if key not in known
    )


class _Plain(Settings):
    seed: Seed = 0
    device: Device = "auto"


def _by_name(where: str, block: object, parse: Callable[[str, Any, str], Any]) -> dict[str, Any]:
    """Parse a block whose keys are names that the user chose. They become file names."""
    if not isinstance(block, Mapping) or not block:
        raise InputError(
            f"{where}: must be a block with at least one named entry, not {quote(block)}."
        )
    parsed: dict[str, Any] = {}

    def parse_all() -> Iterator[str]:
        for name, entry in block.items():
            key = f"{where}.{shorten(str(name))}"
            if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
                yield f"{key}: a name starts with a letter, then has letters, digits, _ or -."
            elif len(name) > _LONGEST_NAME:
                yield f"{key}: a name has at most {_LONGEST_NAME} characters."
            else:
                try:
                    parsed[name] = parse(name, entry, key)
                except InputError as error:
                    yield from str(error).splitlines()

    if faults := first_faults(parse_all()):
        raise InputError("\n".join(faults))
    return parsed


def _source(name: str, block: object, where: str) -> DataSource:
    keys = list(block) if isinstance(block, Mapping) else []
    if ("images" in keys) == ("scores" in keys):
        known = [*ImageSource.model_fields, *ScoreSource.model_fields]
        unknown = _unknown_keys(f"{where}.", keys, known)
        raise InputError("\n".join([*unknown, f"{where}: needs either `images` or `scores`."]))
    if "images" in keys:
        return validate(ImageSource, block, where)
    return validate(ScoreSource, block, where)


def _datasets(block: object) -> dict[str, DataSource]:
    if isinstance(block, Mapping) and len(block) > MOST_DATASETS:
        raise InputError(f"datasets: there are {len(block):,}. The limit is {MOST_DATASETS:,}.")
    return _by_name("datasets", block, _source)


def _candidates(block: object) -> list[Candidate]:
    check_size(_by_name("fit", block, read_grid).values())
    return list(chain(*_by_name("fit", block, expand).values()))


_BLOCKS: dict[str, Callable[[object], Any]] = {
    "seed": lambda value: validate(_Plain, {"seed": value}, "").seed,
    "device": lambda value: validate(_Plain, {"device": value}, "").device,
    "datasets": _datasets,
    "train": lambda block: validate(Recipe, block, "train"),
    "fit": _candidates,
    "select_k": lambda block: validate(Selection, block, "select_k"),
    "evaluate": lambda block: validate(Evaluation, block, "evaluate"),
    "shift": lambda x: None if x in (None, False) else validate(CorruptionSettings, x, "shift"),
    "monitor": lambda block: validate(Monitoring, block, "monitor"),
    "compute": lambda block: validate(Compute, block, "compute"),
}
_DEFAULTS = {"seed": "0", "train": "{}", "select_k": "{}", "evaluate": "{}"}
