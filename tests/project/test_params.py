import re

import pytest

from calibayes.calibrators.methods import METHODS
from calibayes.project.params import load_params
from calibayes.study.procedures import candidates_for
from projects import REPOSITORY, write_params

SHIPPED = [REPOSITORY / "params.yaml", *sorted((REPOSITORY / "presets").glob("*.yaml"))]


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_params_hold_every_method_and_both_divergences(path):
    kinds = {(each.method, each.settings.get("alpha")) for each in load_params(path).fit}
    assert kinds >= {("decoupled", 1), ("decoupled", 0.5)}
    assert {method for method, _ in kinds} == set(METHODS)


def test_the_thesis_preset_holds_its_study():
    params = load_params(REPOSITORY / "presets/thesis.yaml")
    fits = [candidates_for(params.fit, name, has_train=True) for name in params.datasets]
    assert [sum(each.method == "decoupled" for each in some) for some in fits] == [224, 474, 474]
    cars = params.datasets["cars"].recipe(params.train)
    assert (cars.weights, cars.flip, params.train.weights) == ("imagenet", True, "random")


def test_params_of_the_first_release_still_mean_the_same():
    params = load_params(REPOSITORY / "tests/stored/params-v1.yaml")
    assert (params.seed, params.train.momentum, params.evaluate.large_k) == (3, 0.8, 500)
    assert params.datasets["digits"].validation_share == 0.3
    assert params.datasets["mine"].scores.train[0].name == "train.npz"
    assert params.select_k.criterion == "nll"
    assert [each.name for each in params.fit[:2]] == ["temperature", "wide hidden=none beta=1"]
    assert params.fit[1].settings["sampling"] == "weights"


@pytest.mark.parametrize("text", ["1e-3", "'1e-3'", "1.0e-3", "1E-3", ".001"])
def test_numbers_in_any_spelling(text, tmp_path):
    path = write_params(
        tmp_path,
        train=f"{{learning_rate: {text}, epochs: 1e1}}",
        fit=f"{{decoupled: {{beta: [{text}], epochs: '2e3'}}}}",
    )
    params = load_params(path)
    assert (params.train.learning_rate, params.train.epochs) == (0.001, 10)
    assert (params.fit[0].settings["beta"], params.fit[0].settings["epochs"]) == (0.001, 2000)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ({"sead": 1}, "sead: unknown key. Did you mean 'seed'?"),
        ({"train": None}, "train: this key is required. For the defaults, write `train: {}`"),
        ({"seed": -1}, "seed: must be greater than or equal to 0, not -1. The nearest valid"),
        ({"train": "{epohcs: 3}"}, "train.epohcs: unknown key. Did you mean 'epochs'?"),
        ({"train": "{epochs: ten}"}, "train.epochs: must be a whole number, not 'ten'"),
        ({"train": "{epochs: 2.7}"}, "not 2.7. The nearest valid value is 3."),
        ({"train": "{epochs: true}"}, "train.epochs: must be a number, not True"),
        ({"train": "{learning_rate: 0}"}, "greater than 0, not 0. The default is 0.05."),
        ({"train": "{3: 4}"}, "train.3: unknown key."),
        ({"train": "[1]"}, "train: must be a block"),
        ({"datasets": "{}"}, "datasets: must be a block with at least one"),
        ({"datasets": "{../up: {images: digits}}"}, "datasets.../up: a name starts with a letter"),
        ({"datasets": "{a: {images: mnist, mirror: /data}}"}, "a.mirror: must start with http"),
        ({"fit": "{bbq: {datasets: min}}"}, "fit.bbq.datasets: 'min' is not there. Did you mean"),
        ({"compute": "{worker: 2}"}, "compute.worker: unknown key"),
        ({"device": "gpu"}, "device: must be auto, cpu, mps, cuda"),
        ({"datasets": "{a: {image: digits}}"}, "a.image: unknown key. Did you mean 'images'?"),
        ({"datasets": "{a: {scores: {val: v, test: t}}}"}, "Did you mean 'validation'?"),
        ({"datasets": "{a: {scores: {validation: v}}}"}, "a.scores.test: this key is required"),
        ({"fit": "{decupled: {}}"}, "fit.decupled: unknown method. Did you mean 'decoupled'?"),
        ({"fit": "{a: {method: temp}}"}, "fit.a.method: unknown method. Did you mean 'temper"),
        ({"fit": "{uncalibrated: {}}"}, "fit.uncalibrated: that name is taken"),
        ({"fit": "{decoupled: {betta: [1, 2]}}"}, "betta: unknown key. Did you mean 'beta'?"),
        ({"fit": "{decoupled: {beta: [1, -2]}}"}, "not -2. The nearest valid value is 0."),
        ({"fit": "{decoupled: {beta: []}}"}, "fit.decoupled.beta: the list is empty"),
        ({"fit": "{decoupled: {hidden: big}}"}, "fit.decoupled.hidden: must be a list of layer"),
        ({"fit": "{decoupled: {fit_on: val}}"}, "Did you mean 'validation'?"),
        ({"fit": "{decoupled: {fit_on: both}}"}, "not 'both'. The choices are: train, validation"),
        ({"fit": "{decoupled: {lr: 1}}"}, "Did you mean 'learning_rate'?"),
        ({"fit": "{decoupled: {samples: 0}}"}, "samples: must be greater than or equal to 1"),
        ({"select_k": "{criterion: ECE}"}, "Did you mean 'ece'?"),
        ({"seed": "1\nseed: 2"}, 'duplicate key "seed"'),
        ({"train": "{epochs: 3"}, "is not valid YAML"),
    ],
)
def test_a_fault_is_named_with_its_key_and_a_way_out(blocks, message, tmp_path):
    with pytest.raises(ValueError, match=re.escape(message)):
        load_params(write_params(tmp_path, **blocks))


def test_faults_of_all_blocks_come_at_once(tmp_path):
    path = write_params(tmp_path, seed="x", train="{epochs: 0}", evaluate="{k: 1}")
    with pytest.raises(ValueError, match=r"seed: .*\n  train.epochs: .*\n  evaluate.k: "):
        load_params(path)


def test_encodings(tmp_path):
    path = write_params(tmp_path, seed=5)
    text = path.read_text()
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_params(path).seed == 5
    path.write_text(text, encoding="utf-16")
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        load_params(path)
