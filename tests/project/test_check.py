import numpy as np
import pandas as pd
import pytest

from calibayes.data.arrays import softmax
from calibayes.project.params import load_params
from calibayes.project.steps.check import check
from projects import write_params, write_score_files
from synthetic import overconfident

LOGITS, LABELS = overconfident(50, seed=9)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_params(tmp_path)
    write_score_files(tmp_path)
    return tmp_path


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
        ("test", {"logits": np.tile(LOGITS, 2)}, "test.npz: The file has 6 classes"),
        ("test", {"probs": softmax(LOGITS)}, "same kind of scores.*`read.scores: probabilities`"),
        ("test", {"logits": LOGITS, "labels": LABELS + 1}, "set `read.first_label: 1`"),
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
    assert len(load_params().datasets["mine"].load(folder)[0]) == 2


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
    test = load_params().datasets["mine"].load(folder)[0]["test"]
    np.testing.assert_array_equal(test.scores, LOGITS)
    np.testing.assert_array_equal(test.labels, LABELS)


def test_files_whose_classes_have_other_names_are_refused(folder):
    np.savez("validation.npz", logits=-LOGITS, labels=LABELS, classes=list("abc"))
    np.savez("test.npz", logits=LOGITS, labels=LABELS, classes=list("abd"))
    with pytest.raises(ValueError, match="no class 'c'"):
        check(load_params(), into=folder / "prints")


def test_params_resolve_the_ambiguities_of_a_data_set_in_any_format(folder):
    def paths(name):
        return f"{{validation: {name}0.npy, test: {name}1.npy}}"

    for number, rows in enumerate((slice(25), slice(25, None))):
        np.save(f"z{number}", LOGITS[rows])
        np.save(f"y{number}", LABELS[rows] + 1)
    read = "{first_label: 1, classes: [a, b, c]}"
    write_params(
        folder, datasets=f"{{m: {{scores: {paths('z')}, labels: {paths('y')}, read: {read}}}}}"
    )
    source = load_params().datasets["m"]
    assert source.load(folder)[0]["test"].label_names.tolist() == ["abc"[i] for i in LABELS[25:]]
    assert folder / "y1.npy" in source.files(folder)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ({"datasets": "{a: {images: digit}}"}, "Did you mean 'digits'"),
        ({"datasets": "{a: {images: cifar10, path: nowhere}}"}, "nowhere, is not a folder"),
        ({"train": "{weights: ImageNet}"}, "must be random, imagenet, a name on Hugging Face"),
        ({"shift": "{unfamiliar: letters.npz}"}, "shift.unfamiliar: There is no file"),
        ({"shift": "{unfamiliar: mnsit}"}, "Did you mean 'mnist'"),
        ({"datasets": "{a: {images: digits, train: {mc_dropout: 0.1}}}"}, "set `members`"),
        ({"shift": "{unfamiliar: test.npz}"}, "shift.unfamiliar: .* one array of images"),
        ({"shift": "{unfamiliar: digits}", "datasets": "{a: {images: digits}}"}, "are familiar"),
        ({"device": "cuda:99"}, "cuda:99 is not available"),
    ],
)
def test_a_missing_file_or_device_stops_the_run(folder, blocks, message):
    with pytest.raises(ValueError, match=message):
        check(load_params(write_params(folder, **blocks)), into=folder / "prints")


def test_the_encoding_is_a_param(folder):
    for number, split in enumerate(("validation", "test")):
        rows = slice(number, None, 2)
        table = pd.DataFrame(LOGITS[rows], columns=list("жук")).assign(label=LABELS[rows])
        table.to_csv(f"{split}.csv", index=False, encoding="cp1251")
    scores = "scores: {validation: validation.csv, test: test.csv}"
    params = load_params(
        write_params(folder, datasets=f"{{m: {{{scores}, read: {{encoding: cp1251}}}}}}")
    )
    assert params.datasets["m"].load(folder).splits["test"].classes.tolist() == list("жук")


def test_auto_accept_asks_whether_a_plain_label_grades_answers(folder):
    random = np.random.default_rng(0)
    for split in ("validation", "test"):
        sure = random.random(1000)
        table = pd.DataFrame({"logprob": np.log(sure), "label": random.binomial(1, sure)})
        table.to_csv(f"{split}.csv", index=False)

    def run(read):
        scores = "scores: {validation: validation.csv, test: test.csv}"
        blocks = {"datasets": f"{{m: {{{scores}, read: {read}}}}}", "decisions": "{max_error: 0.3}"}
        check(load_params(write_params(folder, **blocks)), into=folder / "prints")

    with pytest.raises(ValueError, match=r"surely wrong answers, so .*scores: confidence"):
        run("{}")
    run("{scores: confidence}")
    run("{classes: [0, 1]}")
