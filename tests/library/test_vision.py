import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from calibayes.vision.datasets import ImageSource, load_images
from safetensors.numpy import save_file

from calibayes import DivergedError
from calibayes.vision.recipe import Recipe

STORED = Path(__file__).parents[1] / "stored"


def digits(seed=0):
    return load_images(ImageSource(images="digits", validation_share=0.4), seed)


def first(images, count):
    return replace(images, pixels=images.pixels[:count], labels=images.labels[:count])


@pytest.fixture
def trainer(tmp_path):
    from calibayes.vision.training import Trainer

    train, validation = first(digits()["train"], 33), first(digits()["validation"], 8)

    def build(name, **settings):
        return Trainer(train, validation, Recipe(batch_size=16, **settings), 0, tmp_path / name)

    return build


def test_splits_are_disjoint_and_the_test_split_ignores_the_seed():
    splits, others = digits(0), digits(1)
    images = [{image.tobytes() for image in split.pixels} for split in splits.values()]
    assert sum(map(len, images)) == len(set.union(*images)) == 1797
    np.testing.assert_array_equal(splits["test"].pixels, others["test"].pixels)
    assert not np.array_equal(splits["validation"].pixels, others["validation"].pixels)


def test_the_learning_rate_rises_and_then_falls_to_zero():
    rates = [Recipe(learning_rate=1).learning_rate_at(done) for done in (0, 0.1, 0.2, 0.6, 1)]
    assert rates == pytest.approx([0, 0.5, 1, 0.5, 0])


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_network(trainer, tmp_path):
    whole = trainer("whole", epochs=2)
    list(whole.epochs())
    next(trainer("cut", epochs=2).epochs())
    resumed = trainer("cut", epochs=2)
    assert len(list(resumed.epochs())) == 1
    assert resumed.history == whole.history

    images = first(digits()["test"], 5)
    resumed.network.save(tmp_path / "network", images.classes)
    loaded = type(resumed.network).load(tmp_path / "network")
    assert torch.equal(loaded.logits(images), whole.network.logits(images))
    torch.testing.assert_close(loaded.logits(first(images, 1)), loaded.logits(images)[:1])


@pytest.mark.slow
def test_diverged_training_is_an_error_and_leaves_no_checkpoint(trainer, tmp_path):
    with pytest.raises(DivergedError, match=r"learning_rate=1e\+30"):
        list(trainer("last", learning_rate=1e30).epochs())
    assert not (tmp_path / "last").exists()


@pytest.mark.slow
def test_stored_networks_and_checkpoints_still_open(trainer, tmp_path):
    """Real ones are 28 and 56 MB, so they are rebuilt from their stored headers and shapes."""
    stored = json.loads(gzip.decompress((STORED / "densenet-v1.json.gz").read_bytes()))
    for name, file in stored.items():
        arrays = {key: np.full(shape, 7, dtype) for key, (shape, dtype) in file["arrays"].items()}
        save_file(arrays, tmp_path / name, file["metadata"])

    resumed = trainer("checkpoint")
    assert len(resumed.history) == 1
    assert len(resumed._optimiser.state) == len(list(resumed.network.parameters()))
    for network in (resumed.network, type(resumed.network).load(tmp_path / "network")):
        assert all((array == 7).all() for array in network.arrays().values())
