import re

import pytest

from calibayes import metrics
from calibayes.calibrators.methods import METHODS
from calibayes.project.params import load_params
from calibayes.project.score_files import ScorePaths, ScoreSource
from calibayes.study.grid import _schema
from calibayes.study.scoring import Evaluation, Selection
from calibayes.vision.datasets import ImageSource
from calibayes.vision.recipe import Recipe
from projects import REPOSITORY, write_params

PARAMS_PAGE = (REPOSITORY / "docs/params.md").read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_python_examples_run_and_calibrate(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = blocks((REPOSITORY / page).read_text(encoding="utf-8"), "python")
    assert examples
    for example in examples:
        exec(example, names := {})
        labels = names.get("y_held", names["labels"][2000:])
        assert metrics.ece(names["probs"], labels) < 0.08  # uncalibrated, it is about 0.2


@pytest.mark.parametrize("example", blocks(PARAMS_PAGE, "yaml"))
def test_params_examples_are_valid(example, tmp_path):
    key, block = example.split(":", 1)
    assert len(getattr(load_params(write_params(tmp_path, **{key: block})), key)) > 1


@pytest.mark.parametrize(
    "schema",
    [ImageSource, ScoreSource, ScorePaths, Recipe, Selection, Evaluation, *map(_schema, METHODS)],
)
def test_every_param_is_documented_with_its_default(schema):
    for key, field in schema.model_fields.items():
        plain = isinstance(field.default, int | float | str) and key not in ("method", "samples")
        default = f"{str(field.default).lower()} |" if plain else ""
        assert f"| `{key}` | {default}".strip() in PARAMS_PAGE
