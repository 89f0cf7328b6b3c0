import re

import pytest

from calibayes.calibrators.methods import METHODS
from calibayes.errors import InputError
from calibayes.project.params import load_params
from calibayes.study.grid import candidates_for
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
        (
            {"datasets": "{../up: {images: digits}}"},
            "datasets.../up: a name must start with",
        ),
        ({"datasets": "{a: {images: mnist, mirror: /data}}"}, "a.mirror: must start with http"),
        ({"fit": "{bbq: {datasets: min}}"}, "fit.bbq.datasets: unknown name 'min'. Did you mean"),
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
        ({"seed": "1\ndevice:\xa0cpu"}, "has a no-break space"),
        ({"train": "{epochs: 3"}, "is not valid YAML"),
    ],
)
def test_an_invalid_value_is_reported_with_its_key_and_advice(blocks, message, tmp_path):
    with pytest.raises(ValueError, match=re.escape(message)):
        load_params(write_params(tmp_path, **blocks))


def test_errors_of_all_blocks_are_reported_together(tmp_path):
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


def doubling(template):
    """Thirty anchors, each of which holds the one before it twice."""
    levels = (f"a{i + 1}: &a{i + 1} {template.replace('@', f'*a{i}')}" for i in range(30))
    return f"{{a0: &a0 {{k: v}}, {', '.join(levels)}}}"


def grid(side):
    values = list(range(1, side + 1))
    return f"{{method: decoupled, alpha: {values}, beta: {values}, seed: {values}}}"


PAST_A_LIMIT = [
    ({"seed": "[" * 10**5 + "]" * 10**5}, "deeper than the limit of 50 levels"),
    ({"seed": "\n" + "- " * 5000 + "1"}, "deeper than the limit of 50 levels"),
    ({"seed": "[&a " + "[" * 45 + "]" * 45 + ", [[[[[[*a]]]]]]]"}, "limit of 50 levels"),
    ({"seed": "&a [*a]"}, "deeper than the limit of 50 levels"),
    ({"seed": doubling("[@, @]")}, "aliases expanded, it exceeds the limit of 10,000 values"),
    ({"train": doubling("{<<: [@, @]}")}, "limit of 10,000 values"),
    ({"seed": f"[&a {'x' * 2000}{', *a' * 300}]"}, "500,000 characters"),
    ({"seed": "0\n" + "#" * 500_000}, "larger than the limit of 500,000 bytes"),
    ({"seed": "9" * 5000}, "longer than the limit of 3,000 characters"),
    ({"seed": list(range(2000))}, "seed: must be a whole number, not [0, 1, 2, 3, 4, 5, ...]"),
    ({"train": {f"k{i}": 1 for i in range(500)}}, "Further errors are not shown."),
    ({"fit": f"{{big: {grid(100)}}}"}, "1,000,000 candidates in all, and the limit is 10,000"),
    ({"fit": f"{{a: &a {grid(20)}, b: *a}}"}, "16,000 candidates in all"),
    ({"fit": "{decoupled: {hidden: [1e9]}}"}, "hidden: must be less than or equal to 100000"),
    ({"fit": "{decoupled: {hidden: [5e4, 5e4]}}"}, "at most 100,000,000 weights"),
    ({"fit": f"{{decoupled: {{hidden: {[2] * 101}}}}}"}, "at most 100 layers"),
    ({"fit": "{decoupled: {samples: 1e9}}"}, "samples: must be less than or equal to 200000"),
    ({"fit": "{decoupled: {epochs: 1e9}}"}, "epochs: must be less than or equal to 100000"),
    ({"fit": "{histogram: {bins: 1e9}}"}, "bins: must be less than or equal to 100000"),
    ({"train": "{members: 1e9}"}, "members: must be less than or equal to 1000"),
    ({"datasets": "{a: {images: digits, size: 1e6}}"}, "size: must be less than or equal to 4096"),
    ({"seed": "2024-13-45"}, "is not valid YAML: month must be"),
    ({"seed": "!!bool perhaps"}, "is not valid YAML"),
    ({"seed": "{[[1]]: 2}"}, "is not valid YAML"),
]


@pytest.mark.parametrize(("blocks", "message"), PAST_A_LIMIT, ids=range(len(PAST_A_LIMIT)))
def test_params_past_a_limit_get_a_short_message(blocks, message, tmp_path):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load_params(write_params(tmp_path, **blocks))
    assert len(str(caught.value)) < 20_000


def test_anchors_aliases_and_merge_keys(tmp_path):
    fit = "{a: &a {method: decoupled, beta: &b [1, 2]}, b: {<<: *a, alpha: *b}}"
    settings = [each.settings for each in load_params(write_params(tmp_path, fit=fit)).fit]
    assert sorted((each["alpha"], each["beta"]) for each in settings[2:]) == [
        (alpha, beta) for alpha in (1, 2) for beta in (1, 2)
    ]
