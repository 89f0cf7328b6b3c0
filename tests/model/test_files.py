import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import calibayes as cb
from calibayes.calibrators.methods import METHODS
from calibayes.io.reader import ScoreFile
from calibayes.model.model import MODEL_FILE
from calibayes.storage.atomic import replacing, write_bytes
from calibayes.storage.cache import Cache
from calibayes.storage.hashing import content_hash
from calibayes.storage.model_file import Format
from calibayes.storage.splits import read_split, write_splits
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


def test_stored_decisions_and_labels_still_give_their_answers():
    expected = json.loads((STORED / "decisions.json").read_text())
    found = cb.load(STORED / "decisions-v3.safetensors").columns(expected["logits"])
    for name in ("prediction_set", "accepted", "action"):
        assert found[name].tolist() == expected[name]
    probs = cb.load(STORED / "multi-label-v1.safetensors").predict_proba(expected["logits"])
    np.testing.assert_allclose(probs, expected["multi-label"], atol=1e-9)


def rewritten(header=(), arrays=(), version=1):
    def write(path):
        old_header, old_arrays = MODEL_FILE.read(STORED / "decoupled-v1.safetensors")
        new_header = old_header | dict(header) | {"format_version": version}
        MODEL_FILE.write(path, new_header, old_arrays | dict(arrays))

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
    write_splits(tmp_path, {"test": ScoreFile(tmp_path / "in.npz").read()})
    data = read_split(tmp_path / "test.npz")
    np.testing.assert_array_equal(data.scores, logits)
    np.testing.assert_array_equal(data.labels, LABELS)
    np.testing.assert_array_equal(data.classes, names)


def test_hashes_are_those_that_ledgers_and_mlflow_hold(tmp_path):
    def sha256(content):
        return hashlib.sha256(content).hexdigest()

    (path := tmp_path / "file").write_bytes(b"abc")
    assert content_hash(np.array([97, 98, 99], np.uint8), 24) == sha256(b"abc")[:24]
    assert content_hash([path]) == sha256(json.dumps([sha256(b"abc")]).encode())[:16]
    assert content_hash({"b": 1, "a": None}) == sha256(b'{"a": null, "b": 1}')[:16]


def test_the_cache_answers_only_for_whole_entries_of_the_same_work(tmp_path):
    cache = Cache(tmp_path, "code")
    entry = cache.entry("fit", 1)
    assert cache.needs_work(entry)
    write_bytes(entry.model, b"weights")
    assert cache.needs_work(entry)
    entry.write({"loss": 2})
    assert (cache.needs_work(entry), cache.entry("fit", 1).read()) == (False, {"loss": 2})
    assert entry not in (cache.entry("fit", 2), Cache(tmp_path, "edited").entry("fit", 1))
    assert Cache(tmp_path, "code", is_forced=True).needs_work(entry)
    entry.model.unlink()
    assert cache.needs_work(entry)
