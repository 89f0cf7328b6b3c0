"""The monitor's settings, from flags or from params.yaml, and the paths of the monitor's files."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, SecretStr

from calibayes.errors import InputError, quote, suggest
from calibayes.io.options import ReadOptions
from calibayes.monitor.step.settings import StepSettings

#: A project lists its alert URLs in this file, which git ignores.
NOTIFY_FILE = Path(".calibayes/notify")

# A Path keeps only one slash of "s3://", and fsspec chains its protocols with "::".
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/:]")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MAX_SECONDS = 100 * 365 * 86_400


def is_url(path: Path) -> bool:
    """Return whether a path that the user gave is really a URL, such as s3://bucket/folder."""
    return bool(_URL.match(path.as_posix()))


def parse_interval(text: str) -> float:
    """Return the value of the flag --interval in seconds."""
    if (seconds := _duration_in_seconds(text)) is None or seconds < 1:
        raise InputError(
            f"--interval takes seconds or a duration such as 15m or 6h, not {quote(text)}."
        )
    return seconds


def _duration_in_seconds(text: str) -> float | None:
    given = re.fullmatch(r"(\d{1,13}(?:\.\d*)?) *([smhdw]?)", text)
    seconds = float(given[1]) * _SECONDS[given[2]] if given else None
    return seconds if seconds is not None and seconds <= _MAX_SECONDS else None


def _as_maturity(given: object) -> float | None:
    """Convert a duration to seconds, or zero to None, so that a flag can clear the setting."""
    if (seconds := _duration_in_seconds("0" if given is None else str(given))) is None:
        raise ValueError("must be a duration such as 12h, 30d or 4w")
    return seconds or None


def _is_local(path: Path) -> Path:
    if is_url(path):
        raise ValueError("must be a local path, not a URL. Mount the store, or copy files from it")
    return path


def _is_for_prometheus(path: Path) -> Path:
    if path.suffix != ".prom":
        raise ValueError("must end in .prom, because node_exporter reads no other files")
    return path


def _is_in_project(path: Path) -> Path:
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("must be a file or folder inside the project, as in a stage's `outs`")
    return path


def _as_list(given: object) -> list[object]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _as_urls(given: object) -> list[str]:
    """Convert a setting to a list of alert URLs. It never raises, as an error would show them."""
    return [str(each) for each in _as_list(given) if each]


_ProjectPath = Annotated[Path, AfterValidator(_is_in_project)]
_LocalPath = Annotated[Path, AfterValidator(_is_local)]


class Monitoring(StepSettings):
    """All settings of a monitor: those of its statistical tests, its input and its alerts."""

    dataset: str | None = None
    inbox: _LocalPath | None = None
    read: ReadOptions = ReadOptions()
    label_maturity: Annotated[float | None, BeforeValidator(_as_maturity)] = None  # In seconds.
    retrain: str | None = None  # The name of the user's DVC stage that trains the classifier.
    model_files: Annotated[tuple[_ProjectPath, ...], BeforeValidator(_as_list)] = ()
    notify: Annotated[tuple[SecretStr, ...], BeforeValidator(_as_urls)] = ()
    prometheus: Annotated[_LocalPath, AfterValidator(_is_for_prometheus)] | None = None

    @property
    def of_step(self) -> StepSettings:
        """The subset of the settings that the monitor's statistical step takes."""
        return StepSettings(**self.model_dump(include=set(StepSettings.model_fields)))

    def paths(self, project: Path, datasets: Collection[str]) -> "MonitorPaths":
        """Return the paths of the monitor of a project that has these data sets."""
        name = self.dataset or next(iter(datasets))
        if name not in datasets or (len(datasets) > 1 and not self.dataset):
            raise InputError(
                f"monitor.dataset: name the data set to watch. {suggest(name, datasets)}"
            )
        return MonitorPaths(project / "monitor" / name, self, project)


class MonitorPaths:
    """The paths of the files of the monitor in the folder `root`.

    `project` is the project's folder, or None for a monitor that `calibayes watch` runs.
    """

    def __init__(self, root: Path, settings: Monitoring, project: Path | None = None) -> None:
        if is_url(root) or root.is_file():
            raise InputError(f"The monitor needs a local folder, but {root} is a file or a URL.")
        self.root, self.in_project, base = root, project is not None, project or Path()
        self.dataset = (root if project else root.resolve()).name
        self.registered_as = ""  # In a project, this is the model's name in MLflow's registry.
        self.inbox = (base / settings.inbox.expanduser()) if settings.inbox else root / "inbox"
        self.metrics = base / (settings.prometheus or root / "metrics.prom").expanduser()
        self.champion, self.timeline = root / "champion.safetensors", root / "timeline.html"
        self.own_model, self.private = root / "model", root / "state"
        self.ledger, self.checkpoint = self.private / "ledger.db", self.private / "checkpoint.json"

        inbox, prefix = self.inbox.resolve(), "monitor." if project else "--"
        reserved = [root / name for name in ("state", "done", "rejected")]
        reserved += [project / "outputs"] if project else []
        is_reserved = any(inbox.is_relative_to(each.resolve()) for each in reserved)
        if is_reserved or root.resolve().is_relative_to(inbox):
            raise InputError(
                f"{prefix}inbox: files are moved out of the inbox, so it cannot be {inbox}."
            )
        if self.metrics.resolve().is_relative_to(inbox):
            raise InputError(f"{prefix}prometheus: the metrics file cannot be inside the inbox.")

    def command(self, words: str) -> str:
        """Return a `calibayes` command line for this monitor, for use in a message."""
        folder = "" if self.in_project else f" --folder {shlex.quote(str(self.root))}"
        return f"`calibayes {words}{folder}`"

    def state(self, entry: int) -> Path:
        """Return the file of the monitor's statistical state after a given history entry."""
        return self.private / "states" / f"{entry}.safetensors"

    def calibrator(self, model: int) -> Path:
        """Return the path of the stored calibrator with this model number."""
        return self.private / "models" / f"{model}.safetensors"

    def first_state(self, model: int) -> Path:
        """Return the file of the monitor's state when a model was first served, for rollbacks."""
        return self.private / "models" / f"{model}-state.safetensors"

    def network(self, key: str) -> Path:
        """Return the folder that keeps the files of the classifier with this hash."""
        return self.private / "networks" / key
