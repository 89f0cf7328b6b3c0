"""Files that could be misread are read by their names, or refused with the cause and the remedy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import calibayes as cb
from calibayes.data.rows import Reference
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from synthetic import overconfident

LOGITS, LABELS = overconfident(400)
NAMES = np.array(["dog", "cat", "bird"])
RISK, EVENT = softmax(LOGITS / 3, axis=1)[:, 1], 1 * (LABELS == 1)
OUTCOMES = np.array(["stay", "churn"])[EVENT]


def save(columns, name="in.csv", **options):
    pd.DataFrame(columns).to_csv(name, index=False, **options)
    return Path(name)


def named(prefix="logit_"):
    return {f"{prefix}{name}": LOGITS[:, place] for place, name in enumerate(NAMES)}


@pytest.mark.parametrize(
    ("columns", "labels", "classes", "expected"),
    [
        ({"prob_churn": RISK, "prob_stay": 1 - RISK}, OUTCOMES, ["stay", "churn"], RISK),
        ({"churn_risk": RISK, "p_stay": 1 - RISK}, OUTCOMES, ["stay", "churn"], RISK),
        ({"churn_risk": RISK}, OUTCOMES, ["churn", "stay"], 1 - RISK),
        ({"prob_0": 1 - RISK, "prob_1": RISK}, EVENT, ["1", "0"], 1 - RISK),
        ({"prob_2": RISK}, EVENT + 1, ["2", "1"], 1 - RISK),
        ({"prob_yes": RISK, "prob_no": 1 - RISK}, EVENT, ["0", "1"], RISK),
    ],
)
def test_classes_are_matched_to_chosen_columns_by_name(columns, labels, classes, expected, cli):
    options = ReadOptions(columns=list(columns), classes=classes)
    data = ScoreFile(save(columns | {"label": labels}), options).read()
    assert list(map(str, data.classes)) == classes
    np.testing.assert_allclose(data.scores[:, 1], expected)
    np.testing.assert_array_equal(data.label_names, labels)


def test_numbered_columns_in_another_order_than_the_classes_are_refused(cli):
    save({"p0": 1 - RISK, "p1": RISK, "label": OUTCOMES})
    assert "as 'p0', 'p1'" in cli("evaluate in.csv --columns p1,p0 --classes churn,stay", 2).err
    cli("evaluate in.csv --columns p0,p1 --classes stay,churn")


def test_several_labels_are_matched_to_classes_by_name(cli):
    flags = np.random.default_rng(0).random(LOGITS.shape) < expit(LOGITS + np.array([-3, 0, 3]))
    save(named() | {f"label_{name}": 1 * flags[:, place] for place, name in enumerate(NAMES)})
    cli("fit in.csv -o plain")
    cli("fit in.csv -o turned --classes bird,cat,dog")
    expected = cb.load("plain").predict_proba(LOGITS)
    found = cb.load("turned").predict_proba(LOGITS[:, ::-1])[:, ::-1]
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert "same classes as --classes" in cli("fit in.csv -o m --classes cat,dog,fox", 2).err
    cli("apply plain in.csv -o out.csv")
    assert "calibrated already" in cli("apply plain out.csv -o twice.csv", 2).err
    cli("apply plain out.csv -o again.csv --columns logit_*")
    np.testing.assert_allclose(pd.read_csv("again.csv").prob_dog, expected[:, 0])


def test_a_file_is_matched_to_the_columns_that_a_model_was_fitted_on(cli):
    model = cb.VectorScaling().fit(pd.DataFrame(named()), LABELS)
    model.save("model")
    save(dict(reversed(named("score_").items())))
    cli("apply model in.csv -o out.csv")
    found = pd.read_csv("out.csv")[["prob_0", "prob_1", "prob_2"]]
    np.testing.assert_allclose(found, model.predict_proba(LOGITS))
    save(dict(reversed(named().items())) | {"label": LABELS})
    nll = json.loads(cli("evaluate in.csv --model model --json").out)["metrics"]["nll"]["value"]
    assert nll == pytest.approx(cb.metrics.nll(model.predict_proba(LOGITS), LABELS))


def test_yes_and_no_are_matched_to_a_models_one_and_zero(cli):
    like = Reference("the model", np.arange(2), "probabilities")
    batch = read_batch(
        save({"id": range(400), "prob_yes": RISK, "prob_no": 1 - RISK}), ReadOptions(), like
    )
    np.testing.assert_allclose(softmax(batch.logits, axis=1)[:, 1], RISK)


def test_misordered_numeric_labels_are_refused_but_a_bad_model_is_evaluated(cli):
    save(named() | {"label": np.array([0, 2, 1])[LABELS]})
    assert "far better in another order" in cli("evaluate in.csv", 2).err
    cli("evaluate in.csv --classes dog,cat,bird")
    save(named() | {"label": np.random.default_rng(0).permutation(LABELS)})
    cli("evaluate in.csv")


def test_predictions_that_are_numbered_differently_are_refused(cli):
    probs = softmax(LOGITS, axis=1)
    top = {"label": LABELS, "confidence": probs.max(axis=1)}
    save(top | {"predicted": probs.argmax(axis=1) + 1})
    assert "name the classes differently" in cli("evaluate in.csv", 2).err
    cli("evaluate in.csv --classes 0,1,2,3")
    save(top | {"predicted": np.random.default_rng(0).integers(3, size=400)})
    assert json.loads(cli("evaluate in.csv --json").out)["metrics"]["accuracy"]["value"] < 0.4


@pytest.mark.parametrize("is_confidence", [False, True])
def test_the_single_score_of_a_small_batch_is_read_as_in_the_reference(is_confidence, cli):
    score = np.maximum(RISK, 1 - RISK) if is_confidence else RISK
    reference = save(
        {"pred": 1 * ((0.5 if is_confidence else 0.7) < RISK), "score": score, "label": EVENT}
    )
    expected = ScoreFile(reference).plan
    path = save({"id": [1, 2], "pred": 0, "score": [0.6, 0.65]}, "batch.csv")
    like = Reference("the model", np.arange(2), "probabilities")
    risks = softmax(read_batch(path, ReadOptions(), like, expected).logits, axis=1)[:, 1]
    np.testing.assert_allclose(risks, [0.4, 0.35] if is_confidence else [0.6, 0.65])
    with pytest.raises(ValueError, match="rename it to confidence"):
        ScoreFile(path, like=like)


@pytest.mark.parametrize("columns", [{"prob_0": 1 - RISK, "prob_1": RISK}, {"prob_0": 1 - RISK}])
def test_the_output_of_apply_is_not_calibrated_twice(columns, cli):
    path = save({"id": range(400), **columns, "label": EVENT})
    cli("fit in.csv -o model --method platt")
    cli("apply model in.csv -o out.csv")
    for line in ("apply model out.csv -o twice.csv", "evaluate out.csv --model model"):
        assert "'input_prob*'" in cli(line, 2).err
    cli("apply model out.csv -o again.csv --columns input_prob*")
    np.testing.assert_allclose(pd.read_csv("again.csv").prob_1, pd.read_csv("out.csv").prob_1)
    like = Reference("the model", np.arange(2), "probabilities")
    expected = ScoreFile(path).plan
    batch = read_batch(Path("out.csv"), ReadOptions(), like, expected)
    np.testing.assert_allclose(softmax(batch.logits, axis=1)[:, 1], RISK)


def test_probabilities_under_the_name_of_logits_are_refused(cli):
    cb.TemperatureScaling().fit(LOGITS, LABELS).save("model")
    np.savez("in.npz", logits=softmax(LOGITS, axis=1))
    assert "look like probabilities" in cli("apply model in.npz -o out.csv", 2).err
    cli("apply model in.npz -o out.csv --scores probabilities")
    np.testing.assert_allclose(
        pd.read_csv("out.csv").prob_0, cb.load("model").predict_proba(LOGITS)[:, 0]
    )


@pytest.mark.parametrize("mark", ".,")
def test_point_scores_with_a_thousands_separator_are_refused(mark, cli):
    points = [f"{round(500 + 1000 * each):,}".replace(",", mark) for each in RISK]
    save({"score": points, "label": EVENT}, sep=";")
    assert "thousands or decimals" in cli("fit in.csv -o model", 2).err
    save(
        {"logit": [f"{9 * x:.3f}".replace(".", mark) for x in LOGITS[:, 1]], "label": EVENT},
        sep=";",
    )
    np.testing.assert_allclose(
        ScoreFile(Path("in.csv")).read().scores[:, 1], 9 * LOGITS[:, 1], atol=1e-3
    )


@pytest.mark.parametrize(
    "given", ["lake/table", "lake/table/data", "lake/table/data/day=1", "lake"]
)
@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("metadata/00001-ab.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_delta_log/0.json", "Delta"),
    ],
)
def test_a_table_format_with_old_files_is_refused(marker, name, given, cli):
    Path("lake/table/data/day=1").mkdir(parents=True)
    pd.DataFrame({"score": RISK, "label": EVENT}).to_parquet("lake/table/data/day=1/a.parquet")
    assert len(ScoreFile(Path(given)).read()) == 400
    (path := Path("lake/table") / marker).parent.mkdir()
    path.write_text("{}")
    assert f"{name} table, whose parts may be out of date" in cli(f"evaluate {given}", 2).err


@pytest.mark.parametrize(
    "columns",
    [
        {"score": RISK},
        {"prob_churn": RISK},
        {"p0": 1 - RISK, "p1": RISK},
        {"prob_stay": 1 - RISK, "prob_churn": RISK},
        {
            "predicted": np.where(RISK > 0.5, "churn", "stay"),
            "confidence": np.maximum(RISK, 1 - RISK),
        },
    ],
)
def test_the_error_quotes_a_misspelled_label(columns, cli):
    save(columns | {"label": [*OUTCOMES[:-1], "Stya"]})
    message = cli("fit in.csv -o model", 2).err
    assert "'Stya'" in message
    assert "whole numbers" not in message


def test_the_likely_label_columns_are_named(cli):
    features = {
        f"feature {letter}": np.arange(400) % (5 + at) for at, letter in enumerate("abcdefghijkl")
    }
    save(features | {"prob": RISK, "churned": EVENT})
    assert "The likely columns are 'churned'." in cli("evaluate in.csv", 2).err
    pd.read_csv("in.csv").assign(image=[{"path": "a.png"}] * 400).to_parquet("in.parquet")
    assert "The likely columns are 'churned'." in cli("evaluate in.parquet", 2).err
