import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit

import calibayes as cb
from synthetic import several_labels

NAMES = ["rain", "High wind", "fog"]
LOGITS, WHOLE, _ = several_labels(400, 3, level=-1)
LABELS = np.where(np.arange(1200).reshape(400, 3) % 7, WHOLE, np.nan)
PROBS = expit(LOGITS)
EXPECTED = cb.MultiLabel().fit(LOGITS, LABELS).predict_proba(LOGITS)


def table(of_scores="prob_{}", of_labels="label_{}", scores=PROBS, spell=lambda frame: frame):
    first = pd.DataFrame(scores, columns=list(map(of_scores.format, NAMES)))
    second = spell(pd.DataFrame(LABELS, columns=list(map(of_labels.format, NAMES))))
    return pd.concat([first, second[second.columns[::-1]]], axis=1).assign(id=range(400))


LAYOUTS = {
    "a.csv": lambda path: table().to_csv(path, index=False),
    "b.csv": lambda path: table("{}_logit", "{}", LOGITS).to_csv(path, sep=";", decimal=","),
    "c.csv": lambda path: table("{}", "true_{}", spell=lambda x: x.fillna(-1)).to_csv(path),
    "d.parquet": lambda path: table(
        "y_prob_{}", "y_true_{}", spell=lambda x: x.astype("boolean")
    ).to_parquet(path),
    "e.xlsx": lambda path: table(
        "pred {}", "{} label", spell=lambda x: x.replace({1: "Yes", 0: "no"})
    ).to_excel(path),
    "f.jsonl": lambda path: table().to_json(
        path, orient="records", lines=True, double_precision=15
    ),
    "g.npz": lambda path: np.savez(path, probs=PROBS, labels=LABELS, names=NAMES),
    "h.npz": lambda path: np.savez(path, logits=LOGITS, labels=LABELS, classes=NAMES),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_is_fitted_applied_and_judged_alike(cli, name):
    LAYOUTS[name](name)
    assert "The calibrator helps" in cli(f"fit {name} -o model").text
    cli(f"apply model {name} -o out.csv")
    rows = pd.read_csv("out.csv")
    np.testing.assert_allclose(rows[[f"prob_{each}" for each in NAMES]], EXPECTED, atol=1e-6)
    likely = [np.array(NAMES)[each].tolist() for each in EXPECTED > 0.5]
    assert list(map(json.loads, rows.predicted_labels)) == likely
    found = json.loads(cli(f"evaluate {name} --json --fail-if miscalibrated", status=1).out)
    assert {each["name"]: each["status"] for each in found["labels"]} == dict.fromkeys(
        NAMES, "miscalibrated"
    )


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.npz"])
def test_what_apply_wrote_is_judged_as_the_model_is(cli, output):
    source = "h.npz" if output == "out.npz" else "b.csv"
    LAYOUTS[source](source)
    cli(f"fit {source} -o model")
    cli(f"apply model {source} -o {output}")
    direct = json.loads(cli(f"evaluate {source} --model model --json --html page.html").out)
    written = json.loads(cli(f"evaluate {output} --json").out)
    assert written["nll"]["before"] == pytest.approx(direct["nll"]["after"])
    assert direct["fitted_on"]
    assert "High wind" in Path("page.html").read_text(encoding="utf-8")


def test_columns_are_matched_to_the_model_by_name_and_need_no_labels(cli):
    LAYOUTS["g.npz"]("rows.npz")
    cli("fit rows.npz -o model")
    pd.DataFrame(PROBS, columns=NAMES)[NAMES[::-1]].to_csv("new.csv")
    np.savez("new.npz", probs=PROBS[:, ::-1], names=NAMES[::-1])
    np.save("new.npy", PROBS)
    for name in ("new.csv", "new.npz", "new.npy"):
        cli(f"apply model {name} -o out.npz")
        np.testing.assert_allclose(np.load("out.npz")["probs"], EXPECTED, atol=1e-6)
    np.save("labels.npy", LABELS)
    assert "3 labels" in cli("evaluate new.npy --labels labels.npy --multi-label").out


def test_the_labels_may_be_in_a_file_with_the_same_header(cli):
    pd.DataFrame(PROBS, columns=NAMES).assign(id=range(400)).to_csv("scores.csv", index=False)
    labels = pd.DataFrame(LABELS, columns=NAMES)[NAMES[::-1]].assign(id=range(400))
    labels.to_csv("labels.csv", index=False)
    cli(line := "fit scores.csv -o model --labels labels.csv --multi-label")
    np.testing.assert_allclose(cb.load("model").predict_proba(PROBS), EXPECTED, atol=1e-6)
    labels[::-1].to_csv("labels.csv", index=False)
    cli(line)
    np.testing.assert_allclose(cb.load("model").predict_proba(PROBS), EXPECTED, atol=1e-6)


def test_one_hot_labels_stay_one_label_a_row_unless_that_is_said(cli):
    hot = np.eye(3)[LOGITS.argmax(axis=1)]
    np.savez("hot.npz", logits=LOGITS, labels=hot)
    assert "3 classes" in cli("evaluate hot.npz").out
    assert "3 labels" in cli("evaluate hot.npz --multi-label").out
    hot[:3] = 1
    np.savez("hot.npz", logits=LOGITS, labels=hot)
    assert "--multi-label" in cli("evaluate hot.npz", status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "scores"), [("g.npz", PROBS), ("h.npz", LOGITS)], ids=["probs", "logits"]
)
def test_the_export_gives_the_models_probabilities(cli, name, scores):
    LAYOUTS[name](name)
    cli(f"fit {name} -o model")
    cli("export model -o model.onnx")
    rows = scores.astype(np.float32)
    [probs] = onnxruntime.InferenceSession("model.onnx").run(None, {"scores": rows})
    np.testing.assert_allclose(probs, cb.load("model").predict_proba(rows), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "line", "message"),
    [
        (lambda x: x.drop(columns="label_fog"), "fit", "'prob_fog' has no column of labels"),
        (
            lambda x: x.assign(label_fog=[2, *[0] * 399]),
            "fit",
            "line 2, column 'label_fog', has '2'",
        ),
        (
            lambda x: x.assign(prob_fog=[1.5, *[0] * 399]),
            "fit",
            "line 2, column 'prob_fog', has 1.5",
        ),
        (lambda x: x.join(table("logit_{}").filter(like="logit")), "fit", "Choose with --columns"),
        (lambda x: x.assign(target=1), "fit", "several labels a row, see --multi-label"),
        (lambda x: x, "fit --coverage 0.9", "need one true class per row"),
        (lambda x: x.drop(columns="prob_fog"), "apply", "needs a score for each of 'rain'"),
        (lambda x: table("logit_{}", scores=LOGITS), "apply", "fitted on probabilities"),
    ],
)
def test_a_bad_file_names_its_cause(cli, change, line, message):
    cb.MultiLabel(scores="probabilities", classes=NAMES).fit(PROBS, LABELS).save("model")
    change(table()).to_csv("rows.csv", index=False)
    line = line.replace("apply", "apply model")
    assert message in cli(f"{line} rows.csv -o out.csv", status=2).err


def test_labels_that_are_each_too_rare_to_judge_are_judged_together(cli):
    rng = np.random.default_rng(0)
    logits = rng.normal(-7, 1.6, (300, 60))
    labels = rng.random(logits.shape) < expit(logits)
    np.savez("right.npz", logits=logits, labels=labels)
    np.savez("high.npz", logits=logits + 1.3, labels=labels)
    cli("evaluate right.npz --fail-if miscalibrated")
    found = json.loads(cli("evaluate high.npz --json --fail-if miscalibrated", status=1).out)
    assert {each["status"] for each in found["labels"]} == {"hard to judge"}
    assert (found["status"], found["observed"]) == ("miscalibrated", labels.sum())
    assert found["expected"] == pytest.approx(expit(logits + 1.3).sum())
    assert found["verdict"].startswith("The model is miscalibrated: summed over all labels")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate rows.csv --model one", "has several labels a row, but one takes one"),
    ],
)
def test_what_takes_one_label_a_row_says_so(cli, line, message):
    table().to_csv("rows.csv", index=False)
    cb.MultiLabel().fit(LOGITS, LABELS).save("several")
    cb.TemperatureScaling(classes=NAMES).fit(LOGITS, LOGITS.argmax(axis=1)).save("one")
    assert message in cli(line, status=2).err
