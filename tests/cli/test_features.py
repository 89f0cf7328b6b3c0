"""The commands with --features, on rows whose odds are wrong in one region."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import calibayes as cb
from synthetic import by_region


@pytest.fixture
def files(cli):
    by_region(0).to_csv("fit.csv", index=False)
    (new := by_region(1)).to_parquet("new.parquet")
    return new


def applied(cli, file, flags=""):
    said = cli(f"apply m.safetensors {file} -o out.csv {flags}")
    return pd.read_csv("out.csv"), said


@pytest.mark.parametrize("flags", ["", "--method platt", "--coverage 0.9 --max-error 0.3"])
def test_fit_reports_what_the_features_add_and_apply_reads_them(cli, files, flags):
    said = cli(f"fit fit.csv --features region,weight -o m.safetensors {flags}").text
    assert re.search(r"region = 007: odds x\d", said)
    assert "The features help." in said
    after, alone = map(float, re.search(r"(\S+) after.*alone, the loss is (\S+)\.", said).groups())
    assert after < 0.95 * alone

    model, features = cb.load("m.safetensors"), files[["region", "weight"]]
    output, _ = applied(cli, "new.parquet")
    expected = model.predict_proba(files.prob, features=features)[:, 1]
    np.testing.assert_allclose(output.prob_1, expected)
    found = json.loads(cli("evaluate new.parquet --model m.safetensors --json").out)
    assert found["metrics"]["nll"]["value"] == pytest.approx(log_loss(files.label, expected))


def test_apply_with_priors_lost_zeros_new_categories_and_a_missing_column(cli, files):
    cli("fit fit.csv --features * --weight-column none --columns prob -o m.safetensors")
    plain, said = applied(cli, "new.parquet")
    assert "rare or absent" not in said.err
    shifted = applied(cli, "new.parquet", "--priors 1,9")[0]
    ratios = shifted.prob_1 / shifted.prob_0 / (plain.prob_1 / plain.prob_0)
    assert ratios.min() == pytest.approx(ratios.max())
    assert ratios.min() > 2

    files.assign(region=files.region.astype(int)).to_csv("numbers.csv")
    np.testing.assert_allclose(applied(cli, "numbers.csv")[0].prob_1, plain.prob_1)
    files.assign(region=files.region.replace("007", "seven")).to_csv("renamed.csv")
    note = r"3\d% of the rows have a value of 'region' .* such as 'seven'"
    assert re.search(note, applied(cli, "renamed.csv")[1].err)
    assert re.search(note, cli("evaluate renamed.csv --model m.safetensors").err)
    files.drop(columns="region").to_csv("without.csv")
    error = cli("apply m.safetensors without.csv -o lost.csv", status=2).err
    assert "'region' are missing, and m.safetensors needs them" in error
    assert not Path("lost.csv").exists()


def test_a_useless_feature_is_not_needed_later_and_is_not_taken_for_weights(cli, files):
    by_region(0).assign(weight=70).to_csv("fit.csv", index=False)
    said = cli("fit fit.csv --features weight -o m.safetensors").text
    assert "The features make no significant difference." in said
    assert "No feature shows an effect" in said
    assert "m.safetensors (anchored)" in cli("evaluate new.parquet --model m.safetensors").text
    files[["prob"]].to_csv("scores.csv")
    assert len(applied(cli, "scores.csv")[0]) == len(files)


@pytest.mark.parametrize("command", ["fit fit.csv -o m.safetensors", "compare fit.csv"])
def test_a_feature_that_gives_away_the_label_is_refused(cli, command):
    (rows := by_region(0)).assign(refund=9 * rows.label).to_csv("fit.csv", index=False)
    flags = "--method platt --features weight,refund"
    assert "'refund' gives away the label" in cli(f"{command} {flags}", status=2).err
    assert not Path("m.safetensors").exists()


@pytest.mark.parametrize("features", ["", "--features region", "--features weight"])
def test_within_reads_its_column_and_is_a_feature_only_if_named(cli, files, features):
    flags = f"--coverage 0.9 --within Region --weight-column none --columns prob {features}"
    cli(f"fit fit.csv -o m.safetensors {flags}")
    model = cb.load("m.safetensors")
    assert ("region" in model.model_.input.feature_columns) == ("region" in features)
    expected = model.columns(files.prob, features=files[["region", "weight"]])
    np.testing.assert_array_equal(applied(cli, "new.parquet")[0].set_size, expected["set_size"])
    said = cli("evaluate new.parquet --model m.safetensors").text
    assert "Coverage % where region = 007" in said
    files.drop(columns="region").to_csv("without.csv")
    assert "'region' are missing" in cli("apply m.safetensors without.csv -o x.csv", status=2).err


@pytest.mark.parametrize("has_test_rows", [False, True])
def test_compare_ranks_the_feature_aware_model(cli, files, has_test_rows):
    line = f"compare fit.csv {'new.parquet' * has_test_rows} --features region,weight --json"
    found = json.loads(cli(f"{line} --method platt").out)
    best, *others = found["methods"]
    assert best["method"] == "platt with features"
    assert [each["within_noise"] for each in others] == [False, False]

    rows, columns = by_region(0), ["region", "weight"]
    test = {"test": (files.prob, files.label), "test_features": files[columns]}
    given = {"features": rows[columns], "methods": "platt", "scores": "probabilities"}
    report = cb.compare(rows.prob, rows.label, **given, **(test if has_test_rows else {}))
    nll = report.to_dict()["methods"][0]["metrics"]["nll"]["value"]
    assert nll == pytest.approx(best["metrics"]["nll"]["value"])
    with pytest.raises(ValueError, match="test_features"):
        cb.compare(rows.prob, rows.label, **given, test=test["test"])
