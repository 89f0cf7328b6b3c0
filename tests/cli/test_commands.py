import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import calibayes as cb
from calibayes.calibrators.methods import METHODS
from calibayes.data.rows import Rows
from calibayes.io.cells import is_number
from calibayes.study.procedures import checked_folds
from synthetic import of_classes, overconfident

NAMES = np.array(["dog", "=cat", "bird"])
FIT, TEST = overconfident(600, seed=1), overconfident(400, seed=2)


def table(logits, labels):
    ids = [f"{number:05}" for number in range(len(labels), 0, -1)]
    return pd.DataFrame(logits, columns=NAMES).assign(label=NAMES[labels], id=ids)


@pytest.fixture(autouse=True)
def _files(cli):
    table(*FIT).to_csv("fit.csv", index=False)
    table(*TEST).to_csv("test.csv", index=False)
    cli("fit fit.csv -o model --method temperature")


def test_fit_gives_what_the_library_gives_and_says_how_it_read(cli):
    result = cli("fit fit.csv -o out/m.safetensors --seed 3 --set preserve-predictions=true")
    assert "as logits of 3 classes" in result.err
    assert "The calibrator helps." in result.out
    expected = cb.AnchoredBNN(random_state=3, preserve_predictions=True).fit(*FIT)
    saved = cb.load("out/m.safetensors")
    assert saved.classes_.tolist() == NAMES.tolist()
    np.testing.assert_allclose(saved.predict_proba(TEST[0]), expected.predict_proba(TEST[0]))


def test_the_kind_and_a_single_column_are_stored_in_the_model(cli):
    pd.DataFrame({"score": softmax(FIT[0], axis=1)[:, 1], "y": FIT[1] == 1}).to_csv("one.csv")
    assert "as probabilities" in cli("fit one.csv -o m --method platt").err
    saved = cb.load("m")
    assert (saved.scores, saved.n_features_in_) == ("probabilities", 1)
    cli("apply m one.csv -o out.npz")
    assert np.load("out.npz")["probs"].shape == (600, 2)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_apply_keeps_ids_and_order_and_adds_its_columns(suffix, cli):
    cli("fit fit.csv -o m")
    table(*TEST).iloc[:, ::-1].drop(columns="label").to_csv("new.csv", index=False)
    result = cli(f"apply m new.csv -o out.{suffix} --min-confidence 0.7")
    calibrator = cb.load("m")
    probs, uncertainty = calibrator.predict_proba(TEST[0]), calibrator.uncertainty(TEST[0])

    read = {"csv": lambda p: pd.read_csv(p, dtype={"id": str}), "parquet": pd.read_parquet}
    out = read.get(suffix, np.load)(f"out.{suffix}")
    written = out["probs"] if suffix == "npz" else out[[f"prob_{name}" for name in NAMES]]
    np.testing.assert_allclose(written, probs, rtol=1e-9)
    assert list(out["id"]) == list(table(*TEST).id)
    assert [each.lstrip("'") for each in out["predicted"]] == calibrator.predict(TEST[0]).tolist()
    np.testing.assert_allclose(out["confidence"], probs.max(axis=1))
    np.testing.assert_allclose(out["uncertainty"], uncertainty.total)
    np.testing.assert_allclose(out["epistemic"], uncertainty.epistemic, atol=1e-12)
    np.testing.assert_array_equal(out["abstained"], probs.max(axis=1) < 0.7)
    assert f"{sum(out['abstained'])} rows (" in result.out


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_applys_output_can_be_evaluated(suffix, cli):
    cli(f"apply model test.csv -o out.{suffix}")
    direct = json.loads(cli("evaluate test.csv --model model --json").out)["metrics"]
    for name, again in json.loads(cli(f"evaluate out.{suffix} --json").out)["metrics"].items():
        assert again == pytest.approx(direct[name])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_apply_joins_its_batches(suffix, cli):
    logits = np.tile(TEST[0], (500, 1))
    ids = ["a"] * 199_999 + ["a longer one"]
    pd.DataFrame(logits, columns=NAMES).assign(id=ids).to_parquet("many.parquet")
    cli(f"apply model many.parquet -o out.{suffix}")
    out = {"csv": pd.read_csv, "parquet": pd.read_parquet, "npz": np.load}[suffix](f"out.{suffix}")
    assert list(out["id"]) == ids
    np.testing.assert_allclose(out["confidence"], cb.load("model").predict_proba(logits).max(1))


def test_no_class_or_id_in_a_csv_is_a_formula(cli):
    table(*TEST).assign(id="-Xy3").to_csv("new.csv", index=False)
    cli("apply model new.csv -o out.csv")
    with Path("out.csv").open() as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert not {cell for cell in cells if cell[0] in "=+-@" and not is_number(cell)}
    assert {"'=cat", "'-Xy3"} <= cells


def test_evaluate_prints_the_librarys_figures_as_json(cli):
    found = json.loads(cli("evaluate test.csv --model model --json --bins 10").out)
    before, after = softmax(TEST[0], axis=1), cb.load("model").predict_proba(TEST[0])
    assert found["rows"] == 400
    for printed, expected in (
        (found["metrics"], cb.metrics.intervals(after, TEST[1], bins=10)),
        (found["before"]["metrics"], cb.metrics.intervals(before, TEST[1], bins=10)),
        (found["change"], cb.metrics.differences(after, before, TEST[1], bins=10)),
    ):
        assert printed == {name: pytest.approx(each._asdict()) for name, each in expected.items()}


@pytest.mark.parametrize(
    ("temperature", "rows", "words"),
    [
        (3, 2000, "The model is overconfident."),
        (0.4, 2000, "The model is underconfident."),
        (1, 2000, "The model is calibrated, as far as 2,000 rows can show."),
        (1, 20, "The model is hard to judge on 20 rows"),
    ],
)
def test_the_verdict_comes_first(temperature, rows, words, cli):
    table(*overconfident(rows, temperature=temperature)).to_csv("some.csv")
    assert cli("evaluate some.csv").text.startswith(words)


def test_the_verdict_says_whether_a_calibrator_helps(cli):
    assert cli("evaluate test.csv --model model").text.startswith("The calibrator helps.")
    table(*overconfident(1000, temperature=1)).to_csv("honest.csv")
    assert "makes the probabilities worse" in cli("evaluate honest.csv --model model").text


def test_top_classes_give_the_ece_of_the_full_scores(cli):
    probs = softmax(TEST[0], axis=1)
    top = {"true_label": TEST[1], "pred_label": probs.argmax(1), "confidence": probs.max(1)}
    pd.DataFrame(top).to_csv("top.csv", index=False)
    report = json.loads(cli("evaluate top.csv --json --html top.html").out)
    assert report["classes"] == probs.shape[1]
    found = report["metrics"]
    assert found["accuracy"]["value"] == pytest.approx(np.mean(probs.argmax(1) == TEST[1]))
    assert found["ece"]["value"] == pytest.approx(cb.metrics.ece(probs, TEST[1]))
    assert "scores of all classes" in cli("evaluate top.csv --model model", status=2).err


def test_compare_ranks_every_method_on_the_test_file(cli, monkeypatch):
    monkeypatch.setattr("calibayes.calibrators.decoupled.costs._TRIAL_STEPS", 60)
    found = json.loads(cli("compare fit.csv test.csv --json --html out.html").out)
    entries = {each["method"]: each for each in found["methods"]}
    assert set(entries) == {*METHODS, "uncalibrated"}
    losses = [each["metrics"]["nll"]["value"] for each in found["methods"]]
    assert losses == sorted(losses)
    probs = cb.load("model").predict_proba(TEST[0])
    assert entries["temperature"]["metrics"]["nll"]["value"] == pytest.approx(
        cb.metrics.nll(probs, TEST[1])
    )
    raw = entries["uncalibrated"]
    assert raw["behind"]["nll"]["value"] == pytest.approx(
        raw["metrics"]["nll"]["value"] - losses[0]
    )
    assert not raw["within_noise"]
    assert entries["anchored"]["fit_seconds"] > entries["temperature"]["fit_seconds"] > 0


def test_compare_cross_validates_one_file(cli):
    (logits, labels), probs = FIT, np.empty((600, 3))
    for _, held in checked_folds(Rows.checked(logits, labels, kind="logits"), seed=0)[1]:
        fitted = cb.IsotonicCalibration().fit(logits[~held], labels[~held])
        probs[held] = fitted.predict_proba(logits[held])
    text = cli("compare fit.csv --method isotonic").text
    assert f"isotonic * {cb.metrics.nll(probs, labels):.4f}" in text


def test_npy_files_take_their_labels_from_flags(cli):
    for name, array in zip(("a", "b", "c", "d"), (*FIT, *TEST), strict=True):
        np.save(name, array)
    text = cli("compare a.npy c.npy --labels b.npy --labels d.npy --method temperature").text
    assert "400 test rows" in text
    cli("fit a.npy --labels b.npy --classes x,y,z -o m --method vector")
    assert cb.load("m").classes_.tolist() == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit missing.csv -o old.csv", "no such file"),
        ("fit bad.csv -o old.csv", "line 402, column '=cat'"),
        ("apply model bad.csv -o old.csv", "line 402, column '=cat'"),
        ("apply missing test.csv -o old.csv", "missing: No such file"),
        ("apply test.csv model -o old.csv", "not a complete calibayes calibrator"),
        ("apply model old.csv -o old.csv", "is an input too"),
        ("apply model test.csv -o out.xlsx", "must end in .csv"),
        ("apply model test.csv -o old.csv --min-confidence 80", "<= 1"),
        ("fit fit.csv -o .", "is a folder"),
        ("fit fit.csv -o old.csv/model", "cannot be written"),
        ("fit fit.csv -o old.csv --set epoch=3", "Did you mean 'epochs'"),
        ("fit fit.csv -o old.csv --set epochs", "KEY=VALUE"),
        ("fit fit.csv -o old.csv --method temprature", "temperature"),
        ("fit fit.csv -o old.csv --max-values 100", "raise --max-values"),
        ("fit fit.csv -o old.csv --encoding latin-99", "must name a text encoding"),
        ("fit fit.csv -o old.csv --encoding utf-32", "Give its encoding with --encoding."),
        ("fit fit.csv -o old.csv --id-column di", "--id-column: there is no column 'di'"),
        ("fit fit.csv -o old.csv --label-column=--scores", "no column '--scores'"),
        ("evaluate bad.csv --html old.csv", "line 402"),
        ("compare fit.csv fit.csv", "hold the same scores"),
        ("compare fit.csv test.csv --labels fit.csv", "once for each"),
        ("export model -o old.csv", "must end in .onnx"),
    ],
)
def test_bad_input_ends_with_status_2_and_touches_nothing(line, message, cli):
    Path("old.csv").write_text("old")
    Path("bad.csv").write_text(Path("test.csv").read_text() + "1,?,2,dog,0\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(line, status=2)
    assert message in result.err
    assert result.out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "unused"),
    [
        ("--help", "numpy pydantic pyarrow"),
        ("fit --help", "numpy pydantic pyarrow"),
        ("evaluate test.csv", "sklearn torch matplotlib mlflow"),
        ("apply model test.csv -o out.csv", "torch matplotlib mlflow"),
    ],
)
def test_a_command_imports_only_what_it_needs(line, unused):
    command = [sys.executable, "-X", "importtime", "-c", "import calibayes.cli as c; c.main()"]
    log = subprocess.run([*command, *line.split()], capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in log.stderr.splitlines()}
    assert "cyclopts" in imported
    assert imported.isdisjoint(unused.split())


def test_apply_corrects_for_the_files_own_mix_or_a_stated_one(cli):
    random = np.random.default_rng(0)
    fitted = cb.TemperatureScaling(classes=NAMES).fit(*of_classes(2000, random, [1, 1, 1]))
    fitted.save("model")
    logits, labels = of_classes(2000, random, [8, 1, 1])
    table(logits, labels).to_csv("moved.csv", index=False)
    table(logits + np.array([0, 3, 0]), labels).to_csv("biased.csv", index=False)

    def applied(arguments):
        said = cli(f"apply model {arguments} -o out.npz").err
        return np.load("out.npz")["probs"], said

    probs, said = applied("moved.csv --adapt-priors")
    np.testing.assert_allclose(probs, fitted.predict_proba(logits))
    assert "state the priors" in said  # Three classes cannot tell a new mix from other drift.
    expected = fitted.adapt_priors(priors=[8, 1, 1]).predict_proba(logits)
    for priors in ("0.8,0.1,0.1", "bird=1,dog=8,=cat=1"):
        np.testing.assert_allclose(applied(f"moved.csv --priors {priors}")[0], expected)
    probs, said = applied("biased.csv --adapt-priors")
    np.testing.assert_array_equal(probs, applied("biased.csv")[0])
    assert "left unchanged" in said
    assert "3 classes, but 2" in cli("apply model moved.csv --priors 1,1 -o out.npz", 2).err

    (fitted := cb.TemperatureScaling().fit(*of_classes(2000, random, [1] * 8))).save("model")
    np.savez("moved.npz", logits=(logits := of_classes(2000, random, [8] + [1] * 7)[0]))
    probs, said = applied("moved.npz --adapt-priors")
    np.testing.assert_allclose(probs, fitted.adapt_priors(logits).predict_proba(logits))
    assert "was corrected" in said


def test_a_fault_is_worded_as_the_flag_that_settles_it(cli):
    table(*FIT).assign(label=FIT[1] + 1).to_csv("from1.csv", index=False)
    assert "If so, pass --first-label 1." in cli("evaluate from1.csv", status=2).err
    cli("evaluate from1.csv --first-label 1")


def test_a_file_in_another_encoding_keeps_its_names(cli):
    Path("russian.csv").write_text(Path("fit.csv").read_text().replace("dog", "пёс"), "cp1251")
    cli("fit russian.csv -o m --method temperature --encoding cp1251")
    cli("apply m russian.csv -o out.csv --encoding cp1251")
    assert set(pd.read_csv("out.csv").predicted) == {"пёс", "'=cat", "bird"}


@pytest.mark.parametrize("command", ["fit a.csv -o m", "compare a.csv --method bbq", "watch a"])
def test_an_unknown_method_is_refused_with_the_names_of_all_methods(command, run_cli):
    panel = run_cli(f"{command} --method isotnic", status=2).err
    message = " ".join(panel.replace("│", "").split())
    assert f"Did you mean 'isotonic'? The choices are: {', '.join(METHODS)}." in message
