"""The commands on logged samples, on a varying number of options and on tokens."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibayes as cb
from logged_samples import padded, questions, samples, write_samples
from synthetic import of_classes, overconfident

PROBS = [f"prob_{place}" for place in range(5)]


def test_every_command_takes_logged_samples(cli):
    write_samples(Path("run"), samples(*questions(300)), "arc")
    write_samples(Path("run"), samples(*questions(300, 1, [4])), "mmlu")
    scores, labels = questions(300, 2, [2, 3])
    new = write_samples(Path("new"), samples(scores, labels))
    found = json.loads(cli(f"evaluate {new} --json").out)
    accuracy = np.mean([row.argmax() for row in scores] == labels)
    assert found["metrics"]["accuracy"]["value"] == pytest.approx(accuracy)
    assert "temperature" in cli(f"compare run {new} --method temperature").out.lower()

    cli("fit run --method temperature -o m.safetensors")
    cli(f"apply m.safetensors {new} -o out.csv")
    output = pd.read_csv("out.csv")
    assert output.doc_id.tolist() == list(range(300))
    np.testing.assert_allclose(output[PROBS], cb.load("m.safetensors").predict_proba(scores))
    np.testing.assert_array_equal(output[PROBS] == 0, padded(scores) == -np.inf)


@pytest.mark.parametrize("word", ["logit", "p"])
def test_missing_options_get_zero_in_a_file_with_fewer_options_than_the_fit(word, cli):
    for name, width, sizes in (("fit.csv", 5, [2, 4, 5]), ("new.csv", 3, [2, 3])):
        scores, labels = questions(300, width, sizes)
        scores = scores if word == "logit" else [np.exp(x) / np.exp(x).sum() for x in scores]
        table = pd.DataFrame(padded(scores, width, np.nan)).add_prefix(f"{word}_")
        table.assign(label=labels).to_csv(name, index=False)
    cli("fit fit.csv -o m.safetensors")
    cli("apply m.safetensors new.csv -o out.csv")
    output = pd.read_csv("out.csv")
    np.testing.assert_array_equal(output[PROBS] == 0, padded(scores) == -np.inf)
    np.testing.assert_allclose(output[PROBS].sum(axis=1), 1)
    np.testing.assert_allclose(output[table.columns].replace(-np.inf, np.nan), table)
    cli("evaluate new.csv --model m.safetensors")
    cli("compare fit.csv new.csv --method temperature")


def test_apply_writes_a_row_for_each_token_or_arrays_of_the_same_shape(cli):
    logits, labels = overconfident(600)
    logits, labels = logits.reshape(40, 15, 3), labels.reshape(40, 15)
    labels[:, 12:] = -100
    np.savez("tokens.npz", predictions=logits, label_ids=labels)
    cli("fit tokens.npz --method temperature -o m.safetensors")
    expected = cb.TemperatureScaling().fit(logits, labels).predict_proba(logits)
    cli("apply m.safetensors tokens.npz -o out.npz")
    np.testing.assert_allclose(np.load("out.npz")["probs"], expected, atol=1e-6)
    cli("apply m.safetensors tokens.npz -o out.csv")
    output = pd.read_csv("out.csv")
    np.testing.assert_allclose(
        output[PROBS[:3]], expected[output.sequence, output.position], atol=1e-6
    )

    direct = json.loads(cli("evaluate tokens.npz --model m.safetensors --json").out)["metrics"]
    for name in ("out.npz", "out.csv"):
        said = cli(f"evaluate {name} --json")
        assert json.loads(said.out)["metrics"]["nll"] == pytest.approx(direct["nll"])
        assert "'sequence' as the groups" in said.err


def test_padding_does_not_change_the_estimated_class_frequencies(cli):
    logits, labels = of_classes(2000, random := np.random.default_rng(0), [1] * 6)
    np.savez("fit.npz", logits=logits, labels=labels)
    cli("fit fit.npz --method temperature -o m.safetensors")
    logits = of_classes(1200, random, [6, 1, 1, 1, 1, 1])[0].reshape(60, 20, 6)
    np.savez("plain.npz", predictions=logits)
    np.savez(
        "padded.npz", predictions=np.pad(logits, ((0, 0), (0, 20), (0, 0)), constant_values=-100)
    )
    for name in ("plain", "padded"):
        said = cli(f"apply m.safetensors {name}.npz --adapt-priors -o {name}_out.npz")
        assert "Warning" not in said.err
    expected = np.load("plain_out.npz")["probs"]
    assert not np.allclose(expected, cb.load("m.safetensors").predict_proba(logits), atol=0.01)
    np.testing.assert_allclose(np.load("padded_out.npz")["probs"][:, :20], expected, atol=1e-6)
