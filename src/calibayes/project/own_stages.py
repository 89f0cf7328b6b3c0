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
from dvc.stage.cache import _can_hash
from networkx import ancestors, descendants, dfs_postorder_nodes

from calibayes.errors import InputError, explaining, quote, suggest
from calibayes.io.source import ScoreSource
from calibayes.project.launcher import has_flag, is_forced
from calibayes.project.params import DataSource
from calibayes.redaction import remember_secrets


@contextmanager
def open_pipeline(folder: Path | None = None) -> Iterator[Repo]:
    """In its `index.graph`, an edge leads from a stage to one that it needs."""
    with explaining("DVC cannot read the pipeline", DvcException), Repo(str(folder or ".")) as repo:
        # DVC and the stages may print these values, alone or as a part of a command.
        for stage in repo.index.stages:
            remember_secrets([stage.cmd, getattr(stage, "tracked_vars", {}), params_of([stage])])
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


def require_model_files(stages: list[Any], declared: Iterable[Path]) -> None:
    """Refuse an entry of `monitor.model_files` that the retrained stages do not write."""
    written = [
        Path(out.fs_path).relative_to(x.repo.root_dir)
        for x in stages
        for out in x.outs
        if out.is_in_repo
    ]
    for path in declared:
        if not any(path.is_relative_to(out) or out.is_relative_to(path) for out in written):
            raise InputError(
                f"monitor.model_files: {quote(path)} is not among the `outs` of the stages that "
                f"are retrained. {suggest(str(path), map(str, written))}"
            )


def refuse_stale_files(stages: list[Any], sources: Mapping[str, DataSource]) -> None:
    """Refuse shifted or training scores that would stay as they are when the model changes."""

    def is_written(path: Path) -> bool:
        real = path.expanduser().resolve()
        return any(real.is_relative_to(out) or out.is_relative_to(real) for out in written)

    written = [path for stage in stages for path in outs(stage)]
    for name, source in sources.items():
        if not isinstance(source, ScoreSource):
            continue
        others = {"scores.train": source.scores.train or ()}
        others |= {f"shifted.{kind}": (path,) for kind, path in source.shifted.items()}
        is_rescored = any(map(is_written, [*source.scores.validation, *source.scores.test]))
        for key, paths in others.items():
            if is_rescored and paths and not any(map(is_written, paths)):
                raise InputError(
                    f"datasets.{name}.{key}: a stage writes this data set's other scores, but no "
                    f"stage writes {paths[0]}, so it would keep an earlier model's scores. Write "
                    "it in that stage and add it to the stage's `outs`, or remove the key."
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
    due = [x for x in stages if x.addressing in later or not x.always_changed]
    repo.scm_context.quiet = True
    for stage in due:
        with explaining("A stage that the scores need has failed", DvcException):
            has_run = repo.reproduce(stage.addressing, single_item=True, allow_missing=True)
        is_uncached = has_run and (has_flag("--no-run-cache") or not _can_hash(stage))
        if stage.addressing in later and (is_uncached or is_forced()):
            raise InputError(
                f"Move {stage.addressing} above `check` in dvc.yaml. DVC follows that order and "
                "cannot take this stage from its cache, so it would write the scores again after "
                "they were evaluated."
            )
