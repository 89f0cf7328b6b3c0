import shutil

import numpy as np
import pytest

from calibayes.predictions import softmax
from calibayes.project.fingerprints import STAGE_CODE, hash_code
from calibayes.project.params import load_params
from calibayes.project.steps.check import check
from projects import REPOSITORY, write_params, write_score_files
from synthetic import overconfident

LOGITS, LABELS = overconfident(50, seed=9)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_params(tmp_path)
    write_score_files(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("calibrators/decoupled.py", {"fit", "select_k", "evaluate"}),
        ("gvi/training.py", {"fit", "select_k", "evaluate"}),
        ("metrics/scores.py", {"fit", "select_k", "evaluate"}),
        ("vision/densenet.py", {"train", "logits"}),
        ("report/figures.py", {"report"}),
        ("project/tracking/runs.py", set()),
    ],
)
def test_an_edit_to_the_library_outdates_only_the_stages_that_use_it(edited, stale, tmp_path):
    package = shutil.copytree(REPOSITORY / "src/calibayes", tmp_path / "calibayes")
    with (package / edited).open("a") as file:
        file.write("EDITED = True\n")
    assert {stage for stage in STAGE_CODE if hash_code(stage, package) != hash_code(stage)} == stale


def test_a_changed_score_file_changes_the_fingerprint(folder):
    def fingerprint():
        check(load_params(), into=folder / "prints")
        return (folder / "prints/data/mine").read_text()

    before = fingerprint()
    assert fingerprint() == before
    np.savez(folder / "test.npz", logits=LOGITS, labels=LABELS)
    assert fingerprint() != before


@pytest.mark.parametrize(
    ("split", "arrays", "message"),
    [
        ("test", {"logits": np.tile(LOGITS, 2)}, "test.npz has 6 classes"),
        ("test", {"probs": softmax(LOGITS)}, "same kind of scores"),
        ("test", {"logits": LOGITS, "classes": list("abc")}, "same classes"),
        ("validation", {"logits": LOGITS[:4], "labels": LABELS[:4]}, "has 4 rows"),
    ],
)
def test_splits_that_do_not_fit_together_stop_the_run(folder, split, arrays, message):
    np.savez(folder / f"{split}.npz", **{"labels": LABELS} | arrays)
    with pytest.raises(ValueError, match=f"data set 'mine'.*{message}"):
        check(load_params(), into=folder / "prints")


def test_coarse_scores_may_repeat_across_files(folder):
    for split, seed in (("validation", 0), ("test", 1)):
        logits, labels = overconfident(seed=seed)
        np.savez(folder / f"{split}.npz", logits=2 * np.sign(logits), labels=labels)
    assert len(load_params().datasets["mine"].read()) == 2


@pytest.mark.parametrize("rows", [slice(None), slice(10, 40)])
def test_testing_on_validation_rows_is_refused(folder, rows):
    with np.load(folder / "validation.npz") as arrays:
        np.savez(folder / "test.npz", **{name: array[rows] for name, array in arrays.items()})
    with pytest.raises(ValueError, match="validation and test files hold the same scores"):
        check(load_params(), into=folder / "prints")


def test_columns_are_matched_across_files_by_class_name(folder):
    names, order = np.array(list("abc")), [1, 2, 0]
    np.savez(folder / "validation.npz", logits=-LOGITS, labels=LABELS, classes=names)
    moved = {"logits": LOGITS[:, order], "labels": names[LABELS], "classes": names[order]}
    np.savez(folder / "test.npz", **moved)
    test = load_params().datasets["mine"].read()["test"]
    np.testing.assert_array_equal(test.scores, LOGITS)
    np.testing.assert_array_equal(test.labels, LABELS)
