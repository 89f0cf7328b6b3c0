"""Files that users stored with an earlier release open without any loss."""

import shutil

import numpy as np
import pytest
import torch
from sklearn.base import clone

import calibayes as cb
from calibayes.migrations.pickles import read_pickles
from calibayes.vision.images import Images
from calibayes.vision.network import Network
from calibayes.vision.recipe import Recipe
from calibayes.vision.training import Trainer
from release import record


def unpickle(path):
    return read_pickles(path)[0]


@pytest.mark.parametrize(("suffix", "read"), [("safetensors", cb.load), ("pickle", unpickle)])
def test_estimators_give_their_answers_and_can_be_saved_again(release, suffix, read, tmp_path):
    recorded = release["estimators"]
    inputs = np.array(recorded["inputs"])
    for name, expected in recorded["answers"].items():
        stored = read(release.folder / f"{name}.{suffix}")
        stored.save(tmp_path / "again")
        for each in (stored, cb.load(tmp_path / "again")):
            output = getattr(each, "predict_proba", each.predict)(inputs)
            np.testing.assert_allclose(output, expected["output"], rtol=0, atol=1e-9, err_msg=name)
        lost = {key for key in expected["attributes"] if not hasattr(stored, key)}
        assert lost <= ({"adaptation_"} if suffix == "safetensors" else set())
        assert repr(clone(stored)) == repr(stored)


@pytest.mark.parametrize(
    ("suffix", "read"), [("safetensors", cb.shift.State.load), ("pickle", unpickle)]
)
def test_a_monitors_state_continues_its_trial(release, suffix, read, tmp_path):
    read(release.folder / f"monitor.{suffix}").save(tmp_path / "again")
    check, expected = (
        record.next_check(cb.shift.State.load(tmp_path / "again")),
        release["next-check"],
    )
    assert (check.number, check.status, check.challenger) == (2, "harmful", expected["challenger"])
    for name, value in expected["evidence"].items():
        # More tests share the budget of false alarms, which moves each one's threshold a little.
        room = 0.1 if name.endswith(("_alarm", "_limit")) else 1e-4
        assert check.evidence[name] == pytest.approx(value, rel=room), name


def test_a_network_gives_its_logits_and_a_checkpoint_resumes_to_them(release, tmp_path):
    images = Images(release.folder / "images.npz")
    checkpoint = shutil.copy(release.folder / "checkpoint.safetensors", tmp_path / "checkpoint")
    trainer = Trainer(images, images, Recipe(**record.RECIPE), 0, checkpoint, torch.device("cpu"))
    assert len(list(trainer.epochs())) == 1
    for network in (trainer.network, Network.load(release.folder / "network/vgg.safetensors")):
        np.testing.assert_allclose(network.logits(images)[:3], release["network"], atol=1e-4)
