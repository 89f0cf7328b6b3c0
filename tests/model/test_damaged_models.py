"""Model files that are damaged, or that ask for more than any fit would."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import calibayes as cb
from calibayes.errors import InputError
from calibayes.model.model import MODEL_FILE

RELEASED = Path(__file__).parents[1] / "stored/b6323c2"


def header_of(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["calibayes"])


def edited(name, folder, change):
    """A released file with other metadata. `change` gets the header, and returns text or a dict."""
    source = RELEASED / f"{name}.safetensors"
    header = change(header_of(source))
    text = header if isinstance(header, str) else json.dumps(header)
    save_file(load_file(source), folder / "edited", {"calibayes": text})
    return folder / "edited"


def test_any_changed_byte_of_the_arrays_is_found(tmp_path):
    cb.load(RELEASED / "vector.safetensors").save(path := tmp_path / "model")
    whole = path.read_bytes()
    for at in range(8 + int.from_bytes(whole[:8], "little"), len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(InputError, match=r"damaged.*checksum"):
            cb.load(path)


def test_equal_content_gives_equal_bytes(tmp_path):
    cb.load(RELEASED / "anchored.safetensors").save(tmp_path / "first")
    cb.load(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: "[" * 40 + "]" * 40, "more than 32 levels"),
        (lambda: '{"a":' * 100_000 + "1" + "}" * 100_000, "more than 32 levels"),
        (lambda: json.dumps([0] * 1_000_001), "more than 1,000,000 values"),
        (lambda: " " * 20_000_001, "The limit is 20,000,000"),
        (lambda: json.dumps(["a" * 10**5, *"b" * 10**4]), "10,001 names of up to 100,000"),
        (lambda: "9" * 5000, "is damaged"),
    ],
)
@pytest.mark.parametrize("load", [cb.load, cb.shift.State.load])
def test_a_header_past_a_limit_is_refused(text, message, load, tmp_path):
    with pytest.raises(InputError, match=message):
        load(edited("temperature", tmp_path, lambda _: text()))


def test_countless_arrays_are_refused(tmp_path):
    header = json.dumps(header_of(RELEASED / "temperature.safetensors"))
    save_file({str(i): np.ones(1) for i in range(100_001)}, tmp_path / "m", {"calibayes": header})
    with pytest.raises(InputError, match="more arrays than the limit of 100,000"):
        cb.load(tmp_path / "m")


def test_what_could_not_be_read_is_not_written(tmp_path):
    with pytest.raises(InputError, match="1,000,000 values"):
        MODEL_FILE.write(tmp_path / "model", {"classes": [0] * 10**6}, {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "key", "limit"),
    [
        ("decoupled", "samples", 200000),
        ("histogram", "bins", 100000),
        ("regressor", "members", 1000),
    ],
)
def test_a_setting_that_asks_for_endless_work_is_refused(name, key, limit, tmp_path):
    path = edited(name, tmp_path, lambda old: old | {"settings": old["settings"] | {key: 10**12}})
    with pytest.raises(InputError, match=f"{key}: must be less than or equal to {limit},"):
        cb.load(path)


@pytest.mark.slow
@pytest.mark.parametrize("side", [50_000, 10**100])
def test_a_network_is_not_built_larger_than_its_file(side, tmp_path):
    from calibayes.vision.network import Network

    design = {"architecture": "mlp", "shape": [side, side, 3]}
    with pytest.raises(InputError, match="is damaged"):
        Network.load(edited("network/vgg", tmp_path, lambda old: old | design))


@pytest.mark.parametrize(
    "estimator",
    [
        cb.DecoupledBNN(hidden=(100_000,), train_samples=10_000),
        cb.DeepEnsembleClassifier(1000, hidden=(5000, 5000)),
    ],
)
def test_settings_that_are_too_large_together_are_refused(estimator):
    with pytest.raises(InputError, match="the limit is"):
        estimator.fit(np.random.default_rng(0).normal(size=(100, 2)), [0, 1] * 50)
