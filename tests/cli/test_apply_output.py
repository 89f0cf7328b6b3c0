"""The output of `apply` keeps the raw scores, and the reader still picks the calibrated ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import calibayes as cb
from calibayes.data.rows import Reference
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.reader import ScoreFile
from synthetic import overconfident, several_labels

LOGITS, LABELS = overconfident(200)
PROBS, NAMES = softmax(LOGITS, axis=1), np.array(["dog", "cat", "bird"])
RISK, EVENT, GUESS = PROBS[:, 1], 1 * (LABELS == 1), 1 * (PROBS[:, 1] > 0.5)
READ = {"csv": pd.read_csv, "parquet": pd.read_parquet, "npz": np.load}
INPUTS = {
    "logits": ({f"logit_{n}": LOGITS[:, i] for i, n in enumerate(NAMES)}, {"label": LABELS}),
    "classes": (dict(zip(NAMES, LOGITS.T, strict=True)), {"label": NAMES[LABELS]}),
    "probabilities": ({f"prob_{i}": PROBS[:, i] for i in range(3)}, {"label": LABELS}),
    "one column": ({"prob_churn": RISK}, {"label": np.array(["no", "yes"])[EVENT]}),
    "confidence": ({"confidence": np.maximum(RISK, 1 - RISK)}, {"y": EVENT, "predicted": GUESS}),
}


@pytest.mark.parametrize("suffix", READ)
@pytest.mark.parametrize("name", INPUTS)
def test_raw_scores_come_last_and_are_not_read_again(name, suffix, cli):
    raw, others = INPUTS[name]
    pd.DataFrame({"id": range(200), **raw, **others}).to_csv("in.csv", index=False)
    cli("fit in.csv -o model --method temperature")
    cli(f"apply model in.csv -o out.{suffix} --min-confidence 0.5")
    out, model = READ[suffix](path := Path(f"out.{suffix}")), cb.load("model")
    for written, (given, values) in zip(list(out)[-len(raw) :], raw.items(), strict=True):
        assert written == (f"input_{given}" if given in list(out)[: -len(raw)] else given)
        np.testing.assert_allclose(out[written], values)

    data = ScoreFile(Path("in.csv")).read()
    calibrated = model.predict_proba(data.scores if model.n_features_in_ > 1 else data.scores[:, 1])
    np.testing.assert_allclose(ScoreFile(path).read().scores, calibrated)
    like = Reference("it", model.classes_, "probabilities")
    batch = read_batch(path, ReadOptions(), like, Plan(is_calibrated=True))
    np.testing.assert_allclose(softmax(batch.logits, axis=1), calibrated)


@pytest.mark.parametrize("suffix", READ)
@pytest.mark.parametrize(("name", "scores"), [("logits", LOGITS), ("probs", PROBS)])
def test_a_matrix_of_raw_scores_is_kept(name, scores, suffix, cli):
    np.savez("in.npz", **{name: scores}, labels=LABELS)
    cli("fit in.npz -o model --method temperature")
    cli(f"apply model in.npz -o out.{suffix}")
    out = READ[suffix](f"out.{suffix}")
    if suffix == "csv":
        kept = out[[f"{name}_{place}" for place in range(3)]]
    else:
        kept = np.stack(out["input_probs" if (name, suffix) == ("probs", "npz") else name])
    np.testing.assert_allclose(kept, scores)
    calibrated = cb.load("model").predict_proba(scores)
    np.testing.assert_allclose(ScoreFile(Path(f"out.{suffix}")).read().scores, calibrated)


def test_applying_twice_loses_no_column(cli):
    pd.DataFrame({"prob_0": 1 - RISK, "prob_1": RISK, "label": EVENT}).to_csv("0.csv", index=False)
    cli("fit 0.csv -o model --method temperature")
    cli("apply model 0.csv -o 1.csv")
    cli("apply model 1.csv -o 2.csv --columns prob_*")
    once, twice = pd.read_csv("1.csv"), pd.read_csv("2.csv")
    np.testing.assert_allclose(twice.input_prob_1, RISK)
    np.testing.assert_allclose(twice.input_input_prob_1, once.prob_1)


def test_classes_may_start_with_a_minus(cli):
    pd.DataFrame({"score": RISK, "label": 2 * EVENT - 1}).to_csv("in.csv", index=False)
    cli("fit in.csv --classes -1,1 -o model --method temperature")
    cli("apply model in.csv -o out.csv")
    assert set(pd.read_csv("out.csv").predicted) == {-1, 1}


def test_the_output_cannot_join_a_folder_of_parts(cli):
    pd.DataFrame({"score": RISK, "label": EVENT}).to_parquet("parts", partition_cols=["label"])
    cli("fit parts -o model --method temperature")
    assert "would become a part" in cli("apply model parts -o parts/out.parquet", 2).err


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_an_array_file_with_another_class_order_keeps_its_labels_aligned(is_multi_label, cli):
    logits, labels = several_labels(400, 3, level=-1)[:2] if is_multi_label else overconfident()
    names, order = np.array(["dog", "cat", "bird"]), np.array([2, 0, 1])
    np.savez("fit.npz", logits=logits, labels=labels, classes=names)
    moved = labels[:, order] if is_multi_label else np.argsort(order)[labels]
    np.savez("moved.npz", logits=logits[:, order], labels=moved, classes=names[order])
    cli("fit fit.npz -o model --method platt")
    for name in ("fit", "moved"):
        cli(f"apply model {name}.npz -o {name}-out.npz")
    np.testing.assert_equal(dict(np.load("moved-out.npz")), dict(np.load("fit-out.npz")))


def test_a_cost_table_with_a_column_per_label_is_refused_with_the_right_layout(cli):
    logits, labels, _ = several_labels(100, 3, level=-1)
    np.savez("fit.npz", logits=logits, labels=labels, classes=["dog", "cat", "bird"])
    Path("costs.csv").write_text("action,dog,cat,bird\npass,1,2,3\nask,1,1,1\n")
    assert "no and yes" in cli("fit fit.npz -o model --costs costs.csv", status=2).err
