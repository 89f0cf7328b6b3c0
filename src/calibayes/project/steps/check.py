"""The `check` stage, which validates the inputs and writes hashes that tell DVC what to rerun."""

import json
import os
from pathlib import Path
from typing import Any

from calibayes.adapt.training import MIN_ROWS
from calibayes.data.rows import Rows
from calibayes.errors import InputError, explaining, suggest
from calibayes.execution.devices import resolve_device
from calibayes.execution.progress import log
from calibayes.io.source import ScoreSource
from calibayes.metrics.segments import rows_by_segment
from calibayes.project.earlier_networks import cache_output_networks, earlier_training_code
from calibayes.project.fingerprints import STAGES, hash_code
from calibayes.project.params import DataSource, Params
from calibayes.project.raw_files import (
    hash_files,
    hash_raw_files,
    pulled_copy,
    require_locked_splits,
)
from calibayes.project.workspace import (
    FLOW_VARIABLE,
    HEADLINES,
    OWN_PARAMS,
    folders,
    home,
    model_name,
)
from calibayes.project.yaml_file import has_own_stages
from calibayes.redaction import redact_settings
from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash
from calibayes.storage.splits import DataSummary
from calibayes.study.grid import candidates_for
from calibayes.study.procedures import Splits
from calibayes.vision.data.unlabelled import files_of, some_images
from calibayes.vision.own_code import sources_of


def check(params: Params, *, into: Path) -> None:
    """Refuse unusable data before any work starts, then write the hashes that DVC depends on."""
    own_params = _run_own_stages(params) if has_own_stages() or params.monitor.retrain else {}
    for name, source in params.datasets.items():
        model_name(name)  # An invalid name is refused now, and not by `track` after all the work.
        with explaining(f"The data set '{name}' cannot be used", InputError):
            data = into.parent / name / "data"
            write_text(into / "data" / name, _check_data(name, source, params, data))
        write_text(into / "recipe" / name, _own_recipe(source, params))
    write_text(into / "shift", _check_shift(params))
    write_text(into / OWN_PARAMS.name, json.dumps(redact_settings(own_params), default=str))
    if params.device not in ("auto", "cpu"):
        resolve_device(params.device)
    _write_code_fingerprints(params, into / "code")
    # The leftover files of a removed data set would make dvc.lock differ from a fresh clone's.
    for folder in (into / "data", into / "recipe", into.parent / HEADLINES.name):
        for stale in [x for x in folder.glob("*") if x.stem not in params.datasets]:
            stale.unlink()


def _write_code_fingerprints(params: Params, into: Path) -> None:
    """Write the hash of each stage's code, with the optional inputs that DVC cannot watch."""
    hashes = {stage: hash_code(stage) for stage in STAGES}
    previous = file.read_text() if (file := home() / into / "train").exists() else ""
    if not previous.startswith(hashes["train"]) and earlier_training_code(hashes["train"]):
        cache_output_networks()  # This clone got the upgrade through git.
    if weights := params.train.weights_file(home()):
        hashes["train"] += content_hash([weights])
    if not params.decisions.is_empty:
        hashes["select_k"] += content_hash(json.dumps(params.decisions.model_dump(), default=str))
    for stage, fingerprint in hashes.items():
        write_text(into / stage, fingerprint)


def _run_own_stages(params: Params) -> dict[str, Any]:
    """Run the user's stages that write score files if they are outdated. Return their params."""
    from calibayes.project import own_stages  # Importing DVC takes a second.

    with own_stages.open_pipeline() as repo:
        stages = own_stages.with_upstream(
            repo, own_stages.score_writers(repo, params.datasets.values())
        )
        own_stages.refuse_stale_files(stages, params.datasets)
        if name := params.monitor.retrain:
            source = params.datasets[params.monitor_paths.dataset]
            retrained = own_stages.retrained_stages(repo, name, source)
            own_stages.require_model_files(retrained, params.monitor.model_files)
        if FLOW_VARIABLE not in os.environ:  # A flow has already run each of these stages.
            own_stages.run_first(repo, stages)
        return own_stages.params_of(stages)


def _own_recipe(source: DataSource, params: Params) -> str:
    """Hash a data set's optional `train` block and the source of the user's own architecture."""
    if isinstance(source, ScoreSource):
        return "none"
    code = sources_of(source.recipe(params.train).architecture, *folders())
    own = source.train and {x: y for x, y in source.train if x in source.train.model_fields_set}
    weights = source.train and source.train.weights_file(home())
    return content_hash([own, weights, code]) if own or code else "none"


def _check_shift(params: Params) -> str:
    """Validate the out-of-distribution images, and hash them with the `shift` settings."""
    if (settings := params.shift) is None:
        return "none"
    with explaining("shift.unfamiliar", InputError):
        files = files_of(name, home()) if (name := settings.unfamiliar) else []
        if name and any(getattr(each, "images", "") == name for each in params.datasets.values()):
            raise InputError(f"the network is trained on {name}, so those images are familiar.")
        if name and (home() / name).exists():
            some_images(name, home(), (8, 8, 1), most=1)
    return content_hash([settings.model_dump(), hash_files(files)])


def _check_data(name: str, source: DataSource, params: Params, data: Path) -> str:
    """Validate a data set, and return the hash of its raw files."""
    if not isinstance(source, ScoreSource):
        source.recipe(params.train).check()
        if params.decisions.within:
            raise InputError("decisions.within: this key needs score files, and not images.")
    if pulled := pulled_copy(source, params.seed, data):
        summary = DataSummary.load(pulled)
        require_locked_splits(name, summary)
        log.warning(f"Warning: '{name}' has no raw files here, so its splits in {data} are used.")
        candidates_for(params.fit, name, has_train="train" in summary.rows)
        return summary.raw
    has_train, rows = True, None
    if isinstance(source, ScoreSource):
        accepts = params.decisions.max_error is not None
        splits = source.load(*folders(), for_auto_accept=accepts).splits
        list(rows_by_segment(splits["test"].segments))
        if splits["validation"].task.is_forecast:
            _check_forecasts(source, splits["validation"], params.decisions.within)
        for kind, shifted in source.load_shifted(splits, *folders()):
            if min(len(shifted), len(splits["validation"])) < MIN_ROWS:
                raise InputError(
                    f"shifted.{kind}: this file and the validation file each need at least "
                    f"{MIN_ROWS} rows."
                )
        Splits(splits.get("train"), splits["validation"], params.seed)
        has_train, rows = "train" in splits, splits["validation"]
        if not params.decisions.is_empty:
            _try_decisions(params, splits["validation"])
    candidates_for(params.fit, name, has_train, rows)
    return hash_raw_files(source)


def _check_forecasts(source: ScoreSource, validation: Rows, within: str | None) -> None:
    """Raise InputError if a data set of forecasts asks for something that needs classes."""
    if source.shifted:
        raise InputError(
            "shifted: the study under shift needs classes, and these rows are forecasts. To judge "
            "the calibrator on a shifted file, make that file the test file of another data set."
        )
    if others := [name for name in validation.features if name != within]:
        raise InputError(
            "features: a correction by features needs classes, and these rows are forecasts. List "
            f"{others[0]!r} under `by` for a verdict on each segment. Only the column of "
            "`decisions.within` belongs under `features`."
        )


def _try_decisions(params: Params, validation: Rows) -> None:
    """Raise InputError if the `decisions` block cannot be applied to the validation rows."""
    from calibayes.decisions.fitting import initial_policies, split_rows

    with explaining("decisions", InputError):
        if (within := params.decisions.within) and within not in validation.features:
            hint = suggest(within, validation.features) if validation.features else ""
            raise InputError(f"within: add {within!r} to the data set's `features`. {hint}")
        initial_policies(params.decisions, validation, params.seed)
        split_rows(validation, params.decisions, params.seed)
