"""Finding and running the stages that a user added to write score files.

dvc.yaml cannot make a stage depend on paths that only some data sets have. DVC therefore does not
know that the user's stages must run first, so `check` and the flows enforce that order.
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
    """Open a project's DVC repository. In `index.graph`, edges lead to a stage's dependencies."""
    with explaining("DVC cannot read the pipeline", DvcException), Repo(str(folder or ".")) as repo:
        # DVC and the stages may print these values, alone or as a part of a command.
        for stage in repo.index.stages:
            remember_secrets([stage.cmd, getattr(stage, "tracked_vars", {}), params_of([stage])])
        yield repo


def score_writers(repo: Repo, sources: Iterable[DataSource]) -> list[Any]:
    """Return the DVC stages that write a score file, a folder around one, or a part of one."""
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
    """Return the name by which `dvc repro` finds a stage when it is run in the project's folder."""
    file = stage.path_in_repo
    return str(stage.name) if file == "dvc.yaml" else f"{file}:{getattr(stage, 'name', '')}"


def outs(stage: Any) -> list[Path]:
    """Return the absolute paths of a stage's outputs."""
    return [Path(each.fs_path).resolve() for each in stage.outs]


def with_upstream(repo: Repo, writers: list[Any]) -> list[Any]:
    """Return the DVC stages in `writers` and all that they depend on, dependencies first."""
    needed = set(writers).union(*(descendants(repo.index.graph, each) for each in writers))
    if any(address(stage) == "check" for stage in needed):
        raise InputError(
            "A stage that writes score files depends on the pipeline's outputs, which need those "
            "files first. Give that data set a project of its own."
        )
    ordered = dfs_postorder_nodes(repo.index.graph)
    return [stage for stage in ordered if stage in needed and not stage.is_data_source]


def retrained_stages(repo: Repo, name: str, source: DataSource) -> list[Any]:
    """Return the stage that `monitor.retrain` names, and those between it and the score files."""
    stages = with_upstream(repo, score_writers(repo, [source]))
    if (first := next((each for each in stages if address(each) == name), None)) is None:
        known = list(map(address, stages))
        advice = suggest(name, known) if known else "dvc.yaml has no such stage."
        raise InputError(
            f"monitor.retrain: {name!r} is not a stage that leads to the score files. {advice}"
        )
    later = ancestors(repo.index.graph, first)
    return [each for each in stages if each is first or each in later]


def require_model_files(stages: list[Any], declared: Iterable[Path]) -> None:
    """Raise InputError if a path in `monitor.model_files` is no retraining stage's output."""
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
    """Raise InputError if the user's stages rewrite only some of a data set's score files."""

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
    """Return the stages' params, keyed by the names that `dvc exp run -S` accepts."""
    return {
        key if each.def_path == "params.yaml" else f"{each.def_path}:{key}": value
        for stage in stages
        for each in stage.params
        for key, value in each.read_params().items()
    }


def run_first(repo: Repo, stages: list[Any]) -> None:
    """Run the user's outdated DVC stages from within the pipeline's `check` stage.

    The DVC process that started `check` later restores these stages from its run cache.
    """
    names = [each.addressing for each in repo.index.stages]
    later = set(names[names.index("check") :] if "check" in names else ())
    # A stage above `check` has just run. If it is `always_changed`, it must not run again here.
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
