"""What only the records since release 0.2.0 hold: wrapped calibrators and folders of `watch`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import calibayes as cb
from calibayes.migrations.pickles import read_pickles
from release import record


@pytest.fixture
def release(release):
    if not (release.folder / "wrappers.json").exists():
        pytest.skip("That release had neither.")
    return release


def test_wrappers_give_their_answers_from_pickles_and_files(release):
    recorded = release["wrappers"]
    inputs = np.array(recorded["inputs"])
    for name, answers in recorded["answers"].items():
        stored = [read_pickles(release.folder / f"{name}.pickle")[0]]
        stored += map(cb.load, release.folder.glob(f"{name}.safetensors"))
        for each, method in ((each, method) for each in stored for method in answers):
            expected = np.array(answers[method])
            expected = pytest.approx(expected, abs=1e-9) if expected.dtype == float else expected
            assert np.all(getattr(each, method)(inputs) == expected), (name, method)


def test_a_stored_shift_aware_calibrator_still_adapts(release):
    logits, labels = record.rows(7)
    logits = logits / 3 + [3, 0, 0, 0]
    aware = cb.load(release.folder / "shift-aware.safetensors")
    adapted = aware.adapt(logits)
    assert adapted.adaptation_.applied
    assert adapted.score(logits, labels) > 1.1 * aware.calibrator_.score(logits, labels)


@pytest.mark.parametrize("name", record.WATCHED)
def test_a_watched_folder_keeps_its_history_and_takes_its_late_labels(
    release, name, run_cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(release.folder / "watched.tar.xz", filter="data")
    expected = release["watched"][name]
    status = json.loads(run_cli(f"status {name} --json").out)
    checks = [
        [entry["check"] for entry in each["history"]] for each in (status, expected["status"])
    ]
    unused = {"segments": [], "private_reasons": []}  # No release watched segments.
    assert checks[0] == [each and each | unused for each in checks[1]]
    assert status["champion"] == expected["status"]["champion"]
    served = cb.load(f"{name}/champion.safetensors").predict_proba(record.rows(1, 3)[0])
    np.testing.assert_allclose(served, expected["output"])

    record.write_batch(tmp_path / "late.csv", 4, scale=6)
    pd.read_csv("late.csv")[["id", "label"]].to_csv(f"{name}/inbox/labels.csv", index=False)
    [entry] = json.loads(run_cli(f"watch {name} --json").out)["history"]
    assert (entry["check"]["number"], entry["check"]["evidence"]["labelled_rows"]) == (5, 300)
    assert "loss" in entry["check"]["evidence"]
