"""Reading and validating params.yaml."""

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
from calibayes.project.workspace import home, model_name
from calibayes.project.yaml_file import keys_in_use, read_yaml
from calibayes.settings import Seed, Settings, validate
from calibayes.study.candidate import MAX_DATASETS, Candidate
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
_MAX_NAME_LENGTH = 200


class Params:
    """The settings in params.yaml, with one attribute for each top-level key.

    Each block is validated when it is first used, so a stage imports only the code that its own
    blocks need. The attribute `given` holds the file's content as it was written.
    """

    def __init__(self, path: Path = Path("params.yaml")) -> None:
        if not path.exists():
            raise InputError(
                f"There is no {path} in {Path.cwd()}. `calibayes init DIR` creates a project."
            )
        if not isinstance(given := read_yaml(path), dict):
            raise InputError(f"{path} must hold the keys {', '.join(_KEYS)}.")
        self.given: dict[str, Any] = given

    @cached_property
    def seed(self) -> int:
        """The seed of every random choice in the pipeline."""
        return validate(_Plain, {"seed": self._required("seed", "0")}, "").seed

    @cached_property
    def device(self) -> str:
        """The device that trains networks, such as `auto` or `cuda:1`."""
        return validate(_Plain, {"device": self.given.get("device", "auto")}, "").device

    @cached_property
    def datasets(self) -> dict[str, DataSource]:
        """The source of each data set, keyed by the data set's name."""
        if isinstance(block := self._required("datasets"), Mapping) and len(block) > MAX_DATASETS:
            raise InputError(
                f"datasets: {len(block):,} entries exceed the limit of {MAX_DATASETS:,}."
            )
        return _by_name("datasets", block, _source)

    @cached_property
    def train(self) -> Recipe:
        """The settings for training the networks, from the `train` block of params.yaml."""
        return validate(Recipe, self._required("train", "{}"), "train")

    @cached_property
    def fit(self) -> list[Candidate]:
        """Every calibrator to fit, with each grid expanded into its combinations of settings."""
        from calibayes.study.grid import check_size, expand, read_grid

        check_size(_by_name("fit", self._required("fit"), read_grid).values())
        return list(chain(*_by_name("fit", self.given["fit"], expand).values()))

    @cached_property
    def select_k(self) -> "Selection":
        """The settings for choosing the number of samples (K*) and the best calibrator."""
        from calibayes.study.scoring import Selection

        return validate(Selection, self._required("select_k", "{}"), "select_k")

    @cached_property
    def decisions(self) -> DecisionSettings:
        """The prediction sets, auto-accept threshold and costs for the selected calibrator."""
        return validate(DecisionSettings, self.given.get("decisions"), "decisions").checked(
            "decisions."
        )

    @cached_property
    def evaluate(self) -> "Evaluation":
        """The settings for measuring the calibrators on the test split."""
        from calibayes.study.scoring import Evaluation

        return validate(Evaluation, self._required("evaluate", "{}"), "evaluate")

    @cached_property
    def shift(self) -> "CorruptionSettings | None":
        """The settings for corrupting images, or None if the `shift` block is absent."""
        if (block := self.given.get("shift")) in (None, False):
            return None
        from calibayes.vision.corruptions import CorruptionSettings

        return validate(CorruptionSettings, block, "shift")

    @cached_property
    def monitor(self) -> "Monitoring":
        """The monitor's settings, with the notification URLs from the project's private file."""
        from calibayes.monitor.settings import NOTIFY_FILE, Monitoring

        settings = validate(Monitoring, self.given.get("monitor", {}), "monitor")
        if settings.notify:
            raise InputError(
                "monitor.notify: these URLs hold secrets, and params.yaml goes into git. Remove "
                f"the key, and put the URLs in the variable CALIBAYES_NOTIFY or in {NOTIFY_FILE}. "
                "If the URLs were ever committed, replace their tokens."
            )
        file = home() / NOTIFY_FILE
        lines = file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
        urls = tuple(SecretStr(line) for line in lines if not line.lstrip().startswith("#"))
        return settings.model_copy(update={"notify": urls})

    @cached_property
    def compute(self) -> "Compute":
        """The settings of the local workers or the Dask cluster that fit the calibrators."""
        from calibayes.execution.runner import Compute

        return validate(Compute, self.given.get("compute", {}), "compute")

    @property
    def monitor_paths(self) -> "MonitorPaths":
        """The paths of the files of this project's monitor."""
        paths = self.monitor.paths(home(), self.datasets)
        paths.registered_as = model_name(paths.dataset)
        return paths

    def _required(self, key: str, default: str = "") -> Any:
        """Return a block of params.yaml, or raise if it is missing, since DVC requires it."""
        if key not in self.given:
            advice = f" For the defaults, write `{key}: {default}`." if default else ""
            raise InputError(f"{key}: this key is required.{advice}")
        return self.given[key]


def load_params(path: Path = Path("params.yaml")) -> Params:
    """Read and validate all of params.yaml. Raise one InputError that lists every invalid key."""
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
            f"fit.{grid}.datasets: unknown name {name!r}. {suggest(name, blocks['datasets'])}"
            for grid, names in sorted(named.items())
            for name in sorted(set(names) - blocks["datasets"].keys())
        )
    if faults:
        raise InputError("\n  ".join([f"{path} cannot be used:", *first_faults(faults)]))
    return params


def _unknown_keys(prefix: str, keys: Iterable[object], known: Collection[str]) -> list[str]:
    return first_faults(
        f"{prefix}{shorten(str(key))}: unknown key. {suggest(key, known)}"
        for key in keys
        if key not in known
    )


class _Plain(Settings):
    """The top-level keys of params.yaml that hold a single value."""

    seed: Seed = 0
    device: Device = "auto"


def _by_name(where: str, block: object, parse: Callable[[str, Any, str], Any]) -> dict[str, Any]:
    """Parse each entry of a block whose keys are user-chosen names, which become file names."""
    if not isinstance(block, Mapping) or not block:
        raise InputError(
            f"{where}: must be a block with at least one named entry, not {quote(block)}."
        )
    parsed: dict[str, Any] = {}

    def parse_all() -> Iterator[str]:
        for name, entry in block.items():
            key = f"{where}.{shorten(str(name))}"
            if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
                yield f"{key}: a name must start with a letter and use letters, digits, _ or -."
            elif len(name) > _MAX_NAME_LENGTH:
                yield f"{key}: a name may have at most {_MAX_NAME_LENGTH} characters."
            else:
                try:
                    parsed[name] = parse(name, entry, key)
                except InputError as error:
                    yield from str(error).splitlines()

    if faults := first_faults(parse_all()):
        raise InputError("\n".join(faults))
    return parsed


def _source(name: str, block: object, where: str) -> DataSource:
    """Validate one entry of `datasets` as either images or score files."""
    keys = list(block) if isinstance(block, Mapping) else []
    if ("images" in keys) == ("scores" in keys):
        known = [*ImageSource.model_fields, *ScoreSource.model_fields]
        unknown = _unknown_keys(f"{where}.", keys, known)
        raise InputError("\n".join([*unknown, f"{where}: needs either `images` or `scores`."]))
    if "images" in keys:
        return validate(ImageSource, block, where)
    return validate(ScoreSource, block, where)
