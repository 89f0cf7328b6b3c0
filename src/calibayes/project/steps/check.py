from pathlib import Path

from calibayes.errors import InputError, explaining
from calibayes.execution.devices import resolve_device
from calibayes.metrics.segments import rows_by_segment
from calibayes.project.fingerprints import STAGES, hash_code, hash_listing
from calibayes.project.params import DataSource, Params
from calibayes.project.workspace import home
from calibayes.scorefiles.source import ScoreSource
from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash
from calibayes.study.procedures import Splits, candidates_for
from calibayes.vision.data.collection import files_in
from calibayes.vision.data.finding import folder_of
from calibayes.vision.data.unlabelled import files_of, some_images


def check(params: Params, *, into: Path) -> None:
    """Refuse unusable data before any work starts, then write the fingerprints."""
    for name, source in params.datasets.items():
        with explaining(f"The data set '{name}' cannot be used", InputError):
            write_text(into / "data" / name, _check_data(name, source, params))
        write_text(into / "recipe" / name, _own_recipe(source))
    write_text(into / "shift", _check_shift(params))
    if params.device not in ("auto", "cpu"):
        resolve_device(params.device)
    weights = params.train.weights_file(home())
    for stage in STAGES:
        own = content_hash([weights]) if weights and stage == "train" else ""
        write_text(into / "code" / stage, hash_code(stage) + own)


def _own_recipe(source: DataSource) -> str:
    """DVC cannot watch a key that may be absent."""
    if isinstance(source, ScoreSource) or not source.train:
        return "none"
    weights = source.train.weights_file(home())
    return content_hash([source.train.model_dump(exclude_unset=True), weights])


def _check_shift(params: Params) -> str:
    if (settings := params.shift) is None:
        return "none"
    if Path("stages").is_dir() and not Path("stages/shift.py").exists():
        raise InputError(
            "shift: this project has no such stage. Make a new one with `calibayes init`, and copy "
            "its dvc.yaml and stages/ here."
        )
    with explaining("shift.unfamiliar", InputError):
        files = files_of(name, home()) if (name := settings.unfamiliar) else []
        if name and any(getattr(each, "images", "") == name for each in params.datasets.values()):
            raise InputError(f"{name} is trained on, so its images are familiar.")
        if name and (home() / name).exists():
            some_images(name, home(), (8, 8, 1), most=1)
    return content_hash([settings.model_dump(), hash_listing(files)])


def _check_data(name: str, source: DataSource, params: Params) -> str:
    if isinstance(source, ScoreSource):
        splits, _, _, segments = source.load(home())
        list(rows_by_segment(segments))
        Splits(splits.get("train"), splits["validation"], params.seed)
        candidates_for(params.fit, name, has_train="train" in splits)
        return content_hash(source.files(home()))
    candidates_for(params.fit, name, has_train=True)
    source.recipe(params.train).check()
    folder = folder_of(source, home())
    return hash_listing(files_in(folder) if folder else [])
