"""A user's stages that write score files.

dvc.yaml cannot make a stage depend on paths that only some data sets have. So DVC does not know
that those stages come first, and `check` and the flows see to that.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from networkx import ancestors, descendants, dfs_postorder_nodes

from calibayes.errors import InputError, explaining, suggest
from calibayes.execution.progress import log
from calibayes.project.launcher import is_forced
from calibayes.project.params import DataSource
from calibayes.scorefiles.source import ScoreSource


@contextmanager
def open_pipeline(folder: Path | None = None) -> Iterator[Repo]:
    """In its `index.graph`, an edge leads from a stage to one that it needs."""
    with explaining("DVC cannot read the pipeline", DvcException), Repo(str(folder or ".")) as repo:
        yield repo


def score_writers(repo: Repo, sources: Iterable[DataSource]) -> list[Any]:
    """The stages whose outputs are a score file, hold one, or are parts of one."""
    scored = (each for each in sources if isinstance(each, ScoreSource))
    paths = [path.resolve() for each in scored for path in each.paths(Path(repo.root_dir))]
    return [
        stage
        for stage in repo.index.stages
        if stage.cmd
        and not stage.is_data_source
        and any(a.is_relative_to(b) or b.is_relative_to(a) for a in outs(stage) for b in paths)
    ]


def address(stage: Any) -> str:
    """As `dvc repro` takes it in the project's folder, wherever this process is."""
    file = stage.path_in_repo
    return str(stage.name) if file == "dvc.yaml" else f"{file}:{getattr(stage, 'name', '')}"


def outs(stage: Any) -> list[Path]:
    return [Path(each.fs_path).resolve() for each in stage.outs]


def with_upstream(repo: Repo, writers: list[Any]) -> list[Any]:
    """Those stages and all that they need, each after those that it needs."""
    needed = set(writers).union(*(descendants(repo.index.graph, each) for each in writers))
    if any(address(stage) == "check" for stage in needed):
        raise InputError(
            "A stage that writes score files depends on the pipeline's outputs, which need those "
            "files first. Give that data set a project of its own."
        )
    ordered = dfs_postorder_nodes(repo.index.graph)
    return [stage for stage in ordered if stage in needed and not stage.is_data_source]


def retrained_stages(repo: Repo, name: str, source: DataSource) -> list[Any]:
    """The stage that `monitor.retrain` names, and those from it to the score files, in order."""
    stages = with_upstream(repo, score_writers(repo, [source]))
    if (first := next((each for each in stages if address(each) == name), None)) is None:
        known = list(map(address, stages))
        advice = suggest(name, known) if known else "dvc.yaml has none."
        raise InputError(
            f"monitor.retrain: {name!r} is no stage that the score files come from. {advice}"
        )
    later = ancestors(repo.index.graph, first)
    return [each for each in stages if each is first or each in later]


def warn_of_stale_files(stages: list[Any], sources: Mapping[str, DataSource]) -> None:
    """Shifted scores that no stage writes stay those of an earlier model."""

    def is_written(path: Path) -> bool:
        return any(map(path.resolve().is_relative_to, written))

    written = [path for stage in stages for path in outs(stage)]
    for name, source in sources.items():
        if isinstance(source, ScoreSource) and any(map(is_written, source.scores.test)):
            for kind in (kind for kind, path in source.shifted.items() if not is_written(path)):
                log.warning(
                    f"Warning: datasets.{name}.shifted.{kind}: no stage writes it, so it may hold "
                    "an earlier model's scores."
                )


def params_of(stages: Iterable[Any]) -> dict[str, Any]:
    """By the names that `dvc exp run -S` takes."""
    return {
        key if each.def_path == "params.yaml" else f"{each.def_path}:{key}": value
        for stage in stages
        for each in stage.params
        for key, value in each.read_params().items()
    }


def run_first(repo: Repo, stages: list[Any]) -> None:
    """Bring them up to date from within `check`. The DVC around it then finds them in its cache."""
    names = [each.addressing for each in repo.index.stages]
    later = set(names[names.index("check") :] if "check" in names else ())
    # One above `check` has just run, and if it is `always_changed`, it would run again.
    due = [x.addressing for x in stages if x.addressing in later or not x.always_changed]
    repo.scm_context.quiet = True
    with explaining("A stage that the scores need has failed", DvcException):
        ran = [
            each.addressing
            for name in due
            for each in repo.reproduce(name, single_item=True, allow_missing=True)
        ]
    if again := sorted(later & set(due if is_forced() else ran)):
        log.warning(
            f"Warning: move {', '.join(again)} above `check` in dvc.yaml. DVC goes by that order, "
            "and if it cannot use its cache, it writes the scores again after they were evaluated."
        )
