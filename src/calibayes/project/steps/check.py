from pathlib import Path

from calibayes._errors import InputError
from calibayes.files.atomic import write_text
from calibayes.project.fingerprints import STAGE_CODE, hash_code, hash_files
from calibayes.project.params import Params
from calibayes.project.score_files import ScoreSource
from calibayes.study.procedures import Splits, possible


def check(params: Params, *, into: Path) -> None:
    """Refuse unusable data before any work starts, then write the fingerprints."""
    for name, source in params.datasets.items():
        files = []
        if isinstance(source, ScoreSource):
            try:
                splits, _ = source.load()
                Splits(splits.get("train"), splits["validation"], params.seed)
                possible(params.fit, has_train="train" in splits)
            except InputError as error:
                raise InputError(f"The data set '{name}' cannot be used. {error}") from None
            files = source.files
        write_text(into / "data" / name, hash_files(files))
    for stage in STAGE_CODE:
        write_text(into / "code" / stage, hash_code(stage))
