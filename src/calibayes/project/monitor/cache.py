"""Pruning the pipeline's cache of networks, fits and scores. The monitor keeps its own copies."""

import json
from contextlib import suppress
from pathlib import Path

from calibayes.errors import InputError
from calibayes.execution.processes import has_ended
from calibayes.execution.progress import log
from calibayes.monitor.pruning import Keep, Removed, files_under, remove
from calibayes.project.workspace import STATE, home, only_run_here
from calibayes.vision.summaries import NetworkSummary

_WHAT = f"cached network(s), fit(s) and score(s) in {STATE / 'cache'}"


def prune_cache(keep: Keep) -> Removed:
    """Remove old cache entries, except the current networks, whose training may take days."""
    with suppress(InputError), only_run_here():
        if not any(map(_is_live, (home() / STATE / "running").glob("*.json"))):
            summaries = home().glob(f"outputs/*/network/{NetworkSummary.file_name}")
            used = {m.key for each in summaries for m in NetworkSummary.load(each.parent).members}
            entries = (x for x in (home() / STATE / "cache").glob("*") if x.name not in used)
            old = [each for each in entries if _last_written(each) < keep.since.timestamp()]
            return remove(_WHAT, old, keep)
    log.warning("Warning: a pipeline is running, so its cache was not pruned.")
    return Removed(_WHAT, 0, 0)


def _is_live(marker: Path) -> bool:
    """Return whether the pipeline stage that wrote a marker file is still running.

    The project's lock does not show this, because DVC experiments share the cache but not the lock.
    """
    try:
        return not has_ended(json.loads(marker.read_bytes())["process"])
    except FileNotFoundError:  # The stage has just ended, and the next stage is about to start.
        return True


def _last_written(entry: Path) -> float:
    return max(each.lstat().st_mtime for each in (entry, *files_under(entry)))
