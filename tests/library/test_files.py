import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import calibayes as cb
from calibayes.calibrators.base import CALIBRATOR_FILE
from calibayes.calibrators.methods import METHODS
from calibayes.files.atomic import replacing
from calibayes.files.model_file import Format
from calibayes.files.scores import ScoreFile
from calibayes.files.splits import read_split, write_split
from synthetic import overconfident

STORED = Path(__file__).parents[1] / "stored"
LOGITS, LABELS = overconfident(20)


@pytest.mark.parametrize(
    "name", [*(f"{method}-v1" for method in METHODS), "anchored-v1-wide", "vector-v2-adapted"]
)
def test_stored_calibrators_still_give_their_answers(name):
    expected = json.loads((STORED / "answers.json").read_text())
    calibrator = cb.load(STORED / f"{name}.safetensors")
    assert calibrator.classes_.tolist()[:3] == ["dog", "cat", "bird"]
    logits = np.pad(expected["logits"], ((0, 0), (0, len(calibrator.classes_) - 3)))
    probs = calibrator.predict_proba(logits)[:, :3]
    np.testing.assert_allclose(probs, expected[name], atol=1e-9)


def rewritten(header=(), arrays=(), version=1):
    def write(path):
        old_header, old_arrays = CALIBRATOR_FILE.read(STORED / "decoupled-v1.safetensors")
        new_header = old_header | dict(header) | {"format_version": version}
        CALIBRATOR_FILE.write(path, new_header, old_arrays | dict(arrays))

    return write


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda p: p.write_bytes((STORED / "decoupled-v1.safetensors").read_bytes()[:-9]), "trunc"),
        (lambda p: p.write_bytes(pickle.dumps({"a": 1})), "pickle"),
        (lambda p: p.write_bytes(b""), "truncated"),
        (lambda p: save_file({"weight": np.ones(2)}, p), "no calibayes calibrator"),
        (lambda p: Format("network", 1).write(p, {}, {}), "no calibayes calibrator"),
        (rewritten(version=99), "format version 99.*Upgrade"),
        (rewritten(header={"method": "new"}), "unknown method 'new'"),
        (rewritten(arrays={"mean": np.ones(2)}), "damaged"),
    ],
)
def test_unusable_model_files_are_refused(write, message, tmp_path):
    write(tmp_path / "model")
    with pytest.raises(ValueError, match=message):
        cb.load(tmp_path / "model")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def write_half():
        with replacing(tmp_path / "file") as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_survive_a_round_trip(dtype, tmp_path):
    names = np.array(["c", "a", "b"])
    ids = np.array([object()] * 20)  # pickled, but never opened
    logits = LOGITS.astype(dtype)
    np.savez(tmp_path / "in.npz", logits=logits, labels=names[LABELS], classes=names, ids=ids)
    write_split(tmp_path / "out.npz", ScoreFile(tmp_path / "in.npz").read())
    data = read_split(tmp_path / "out.npz")
    np.testing.assert_array_equal(data.scores, logits)
    np.testing.assert_array_equal(data.labels, LABELS)
    np.testing.assert_array_equal(data.classes, names)
