"""The `monitor` block of params.yaml, and where a monitor keeps things."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, SecretStr

from calibayes.errors import InputError, quote, suggest
from calibayes.io.options import ReadOptions
from calibayes.monitor.step.state import Policy

# A path keeps one slash of s3://, and fsspec chains its protocols with ::.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/:]")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MAX_DURATION = 100 * 365 * 86_400  # seconds
NOTIFY_FILE = Path(".calibayes/notify")  # A project's URLs, in a folder that git ignores.
NO_URL = (
    "must be a local path, since the monitor moves and locks its files, and reads no URL "
    "(mount the store, or copy from it)"
)


def is_url(path: Path) -> bool:
    return bool(_URL.match(path.as_posix()))


def parse_interval(text: str) -> float:
    """Return the value of --interval in seconds."""
    if (seconds := _duration_in_seconds(text)) is None or seconds < 1:
        raise InputError(f"--interval takes seconds, or 15m, 6h or 7d, not {quote(text)}.")
    return seconds


def _duration_in_seconds(text: str) -> float | None:
    given = re.fullmatch(r"(\d{1,13}(?:\.\d*)?) *([smhdw]?)", text)
    seconds = float(given[1]) * _SECONDS[given[2]] if given else None
    return seconds if seconds is not None and seconds <= _MAX_DURATION else None


def _as_maturity(given: object) -> float | None:
    """Convert a duration to seconds. Zero gives None, so that a flag can clear a stored value."""
    if given is None:
        return None
    if (seconds := _duration_in_seconds(str(given))) is None:
        raise ValueError("must be a duration such as 12h, 30d or 4w")
    return seconds or None


def _is_local(path: Path) -> Path:
    if is_url(path):
        raise ValueError(NO_URL)
    return path


def _is_for_prometheus(path: Path) -> Path:
    if path.suffix != ".prom":
        raise ValueError("must end in .prom, or node_exporter does not read it")
    return path


def _as_urls(given: object) -> object:
    """Never raises, since a fault's message would quote the secret."""
    return [str(each) for each in (given if isinstance(given, list | tuple) else [given]) if each]


def _as_list(given: object) -> object:
    return given if isinstance(given, list | tuple) else [given]


def _is_in_project(path: Path) -> Path:
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("must be a file or folder inside the project, as in a stage's `outs`")
    return path


_ProjectPath = Annotated[Path, AfterValidator(_is_in_project)]
_LocalPath = Annotated[Path, AfterValidator(_is_local)]


class Monitoring(Policy):
    dataset: str | None = None
    inbox: _LocalPath | None = None
    read: ReadOptions = ReadOptions()
    label_maturity: Annotated[float | None, BeforeValidator(_as_maturity)] = None  # seconds
    retrain: str | None = None  # a stage of the user's
    model_files: Annotated[tuple[_ProjectPath, ...], BeforeValidator(_as_list)] = ()
    notify: Annotated[tuple[SecretStr, ...], BeforeValidator(_as_urls)] = ()
    prometheus: Annotated[_LocalPath, AfterValidator(_is_for_prometheus)] | None = None

    @property
    def policy(self) -> Policy:
        return Policy(**self.model_dump(include=set(Policy.model_fields)))

    def paths(self, project: Path, datasets: Collection[str]) -> "MonitorPaths":
        name = self.dataset or next(iter(datasets))
        if name not in datasets or (len(datasets) > 1 and not self.dataset):
            raise InputError(f"monitor.dataset: name the one to watch. {suggest(name, datasets)}")
        root = project / "monitor" / name
        inbox = (project / self.inbox.expanduser()).resolve() if self.inbox else root / "inbox"
        if root.resolve().is_relative_to(inbox) or inbox.is_relative_to(project / "outputs"):
            raise InputError(f"monitor.inbox: files are moved out of it, so it cannot be {inbox}.")
        metrics = project / self.prometheus.expanduser() if self.prometheus else None
        if metrics and metrics.resolve().is_relative_to(inbox):
            raise InputError("monitor.prometheus: it cannot lie in the inbox.")
        return MonitorPaths(name, root, inbox, metrics)


class MonitorPaths:
    def __init__(
        self,
        dataset: str,
        root: Path,
        inbox: Path,
        metrics: Path | None = None,
        in_project: bool = True,  # if not, `watch` keeps it
    ) -> None:
        self.dataset, self.root, self.inbox, self.in_project = dataset, root, inbox, in_project
        self.registered_as = ""  # in a project, its name in MLflow's registry
        self.metrics = metrics or root / "metrics.prom"
        self.champion, self.timeline = root / "champion.safetensors", root / "timeline.html"
        self.own_model = root / "model"
        self.private = root / "state"
        self.ledger = self.private / "ledger.db"

    def command(self, words: str) -> str:
        """A command for this monitor, as a message names it."""
        folder = "" if self.in_project else f" --folder {shlex.quote(str(self.root))}"
        return f"`calibayes {words}{folder}`"

    def state(self, entry: int) -> Path:
        return self.private / "states" / f"{entry}.safetensors"

    def calibrator(self, model: int) -> Path:
        return self.private / "models" / f"{model}.safetensors"

    def first_state(self, model: int) -> Path:
        """From when it became the champion, for a rollback."""
        return self.private / "models" / f"{model}-state.safetensors"

    def network(self, key: str) -> Path:
        return self.private / "networks" / key
