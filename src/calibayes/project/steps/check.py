from pathlib import Path

from calibayes._devices import resolve
from calibayes._errors import InputError
from calibayes.files.atomic import write_text
from calibayes.project.fingerprints import (
    STAGE_CODE,
    hash_code,
    hash_files,
    hash_listing,
    hash_values,
)
from calibayes.project.params import Params, Source
from calibayes.project.score_files import ScoreSource
from calibayes.project.workspace import home
from calibayes.study.procedures import Splits, possible
from calibayes.vision.data.collection import files_in
from calibayes.vision.data.unlabelled import files_of, some_images


def check(params: Params, *, into: Path) -> None:
    """Refuse unusable data before any work starts, then write the fingerprints."""
    for name, source in params.datasets.items():
        try:
            write_text(into / "data" / name, _checked_data(name, source, params))
        except InputError as error:
            raise InputError(f"The data set '{name}' cannot be used. {error}") from None
        write_text(into / "recipe" / name, _own_recipe(source))
    write_text(into / "shift", _checked_shift(params))
    if params.device not in ("auto", "cpu"):
        resolve(params.device)
    weights = params.train.weights_file(home())
    for stage in STAGE_CODE:
        own = hash_files([weights]) if weights and stage == "train" else ""
        write_text(into / "code" / stage, hash_code(stage) + own)


def _own_recipe(source: Source) -> str:
    """DVC cannot watch a key that may be absent."""
    if isinstance(source, ScoreSource) or not source.train:
        return "none"
    weights = hash_files(filter(None, [source.train.weights_file(home())]))
    return hash_values([source.train.model_dump(exclude_unset=True), weights])


def _checked_shift(params: Params) -> str:
    if (settings := params.shift) is None:
        return "none"
    if Path("stages").is_dir() and not Path("stages/shift.py").exists():
        raise InputError(
            "shift: this project has no such stage. Make a new one with `calibayes init`, and copy "
            "its dvc.yaml and stages/ here."
        )
    try:
        files = files_of(name, home()) if (name := settings.unfamiliar) else []
        if name and any(getattr(each, "images", "") == name for each in params.datasets.values()):
            raise InputError(f"{name} is trained on, so its images are familiar.")
        if name and (home() / name).exists():
            some_images(name, home(), (8, 8, 1), most=1)
    except InputError as error:
        raise InputError(f"shift.unfamiliar: {error}") from None
    return hash_values([settings.model_dump(), hash_listing(files)])


def _checked_data(name: str, source: Source, params: Params) -> str:
    if isinstance(source, ScoreSource):
        splits = source.load().splits
        Splits(splits.get("train"), splits["validation"], params.seed)
        possible(params.fit, name, has_train="train" in splits)
        return hash_files(source.files)
    possible(params.fit, name, has_train=True)
    source.recipe(params.train).check()
    folder = source.folder(home())
    return hash_listing(files_in(folder) if folder else [])
