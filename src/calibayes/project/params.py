"""params.yaml, read and validated."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from pydantic import SecretStr

from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError, first_faults, quote, shorten, suggest
from calibayes.execution.devices import Device
from calibayes.io.source import ScoreSource
from calibayes.project.dvc_yaml import keys_in_use
from calibayes.project.workspace import home, model_name
from calibayes.project.yaml_file import read_yaml
from calibayes.settings import Seed, Settings, validate
from calibayes.study.candidate import MOST_DATASETS, Candidate
from calibayes.vision.data.source import ImageSource
from calibayes.vision.recipe import Recipe

if TYPE_CHECKING:
    from calibayes.execution.runner import Compute
    from calibayes.monitor.settings import Monitoring, MonitorPaths
    from calibayes.study.scoring import Evaluation, Selection
    from calibayes.vision.corruptions import CorruptionSettings

DataSource: TypeAlias = ImageSource | ScoreSource

_KEYS = [
    *("seed", "device", "datasets", "train", "fit"),
    *("select_k", "decisions", "evaluate", "shift", "monitor", "compute"),
]
_LONGEST_NAME = 200


class Params:
    """A block is validated when it is first used, so a stage imports only what its own need."""

    def __init__(self, path: Path = Path("params.yaml")) -> None:
        self.given = _read(path)  # the file as it was written

    @cached_property
    def seed(self) -> int:
        return validate(_Plain, {"seed": self._required("seed", "0")}, "").seed

    @cached_property
    def device(self) -> str:
        return validate(_Plain, {"device": self.given.get("device", "auto")}, "").device

    @cached_property
    def datasets(self) -> dict[str, DataSource]:
        if isinstance(block := self._required("datasets"), Mapping) and len(block) > MOST_DATASETS:
            raise InputError(f"datasets: there are {len(block):,}. The limit is {MOST_DATASETS:,}.")
        return _by_name("datasets", block, _source)

    @cached_property
    def train(self) -> Recipe:
        return validate(Recipe, self._required("train", "{}"), "train")

    @cached_property
    def fit(self) -> list[Candidate]:
        from calibayes.study.grid import check_size, expand, read_grid

        check_size(_by_name("fit", self._required("fit"), read_grid).values())
        return list(chain(*_by_name("fit", self.given["fit"], expand).values()))

    @cached_property
    def select_k(self) -> "Selection":
        from calibayes.study.scoring import Selection

        return validate(Selection, self._required("select_k", "{}"), "select_k")

    @cached_property
    def decisions(self) -> DecisionSettings:
        return validate(DecisionSettings, self.given.get("decisions"), "decisions").checked(
            "decisions."
        )

    @cached_property
    def evaluate(self) -> "Evaluation":
        from calibayes.study.scoring import Evaluation

        return validate(Evaluation, self._required("evaluate", "{}"), "evaluate")

    @cached_property
    def shift(self) -> "CorruptionSettings | None":
        if (block := self.given.get("shift")) in (None, False):
            return None
        from calibayes.vision.corruptions import CorruptionSettings

        return validate(CorruptionSettings, block, "shift")

    @cached_property
    def monitor(self) -> "Monitoring":
        from calibayes.monitor.settings import NOTIFY_FILE, Monitoring

        settings = validate(Monitoring, self.given.get("monitor", {}), "monitor")
        if settings.notify:
            raise InputError(
                "monitor.notify: these URLs hold secrets, and params.yaml goes into git. Remove "
                f"the key, and put the URLs in the variable CALIBAYES_NOTIFY or in {NOTIFY_FILE}. "
                "If they were ever committed, replace their tokens."
            )
        file = home() / NOTIFY_FILE
        lines = file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
        urls = tuple(SecretStr(line) for line in lines if not line.lstrip().startswith("#"))
        return settings.model_copy(update={"notify": urls})

    @cached_property
    def compute(self) -> "Compute":
        from calibayes.execution.runner import Compute

        return validate(Compute, self.given.get("compute", {}), "compute")

    @property
    def monitor_paths(self) -> "MonitorPaths":
        paths = self.monitor.paths(home(), self.datasets)
        paths.registered_as = model_name(paths.dataset)
        return paths

    def _required(self, key: str, default: str = "") -> Any:
        """DVC refuses to run a stage whose params are absent, so all that it reads are required."""
        if key not in self.given:
            advice = f" For the defaults, write `{key}: {default}`." if default else ""
            raise InputError(f"{key}: this key is required.{advice}")
        return self.given[key]


def load_params(path: Path = Path("params.yaml")) -> Params:
    """Raises one InputError that lists the faults of all blocks, each under its key."""
    params, blocks = Params(path), {}
    others = [key for key in params.given if key not in _KEYS]
    theirs = keys_in_use(path.with_name("dvc.yaml")) if others else ()
    faults = _unknown_keys("", (key for key in others if key not in theirs), _KEYS)
    for key in _KEYS:
        try:
            blocks[key] = getattr(params, key)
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
    return params


def _read(path: Path) -> dict[str, Any]:
    try:
        given = read_yaml(path)
    except FileNotFoundError:
        raise InputError(
            f"There is no {path} in {Path.cwd()}. `calibayes init DIR` makes a project."
        ) from None
    if not isinstance(given, dict):
        raise InputError(f"{path} must hold the keys {', '.join(_KEYS)}.")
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
