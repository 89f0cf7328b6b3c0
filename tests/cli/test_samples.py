"""The commands on files whose rows are weighted, duplicated, counted or grouped."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import calibayes as cb
from synthetic import overconfident


def evaluated(cli, frame, flags=""):
    frame.to_csv("scores.csv", index=False)
    return json.loads(cli(f"evaluate scores.csv --json {flags}").out)


def patients(seed, count=100, visits=20, spread=1.5):
    """Return exactly calibrated scores for people whose visits share one outcome."""
    random = np.random.default_rng(seed)
    probs = expit(random.normal(0, spread, count))
    people = {"patient_id": np.arange(count), "prob": probs, "label": random.random(count) < probs}
    frame = pd.DataFrame(people).loc[random.permutation(count * visits) % count]
    return frame.assign(prob=expit(logit(frame["prob"]) + random.normal(0, 0.01, len(frame))))


@pytest.mark.parametrize("has_ids", [True, False])
def test_rows_repeated_by_a_join_give_the_result_of_the_distinct_rows(cli, has_ids):
    logits, labels = overconfident(500)
    frame = pd.DataFrame(logits).add_prefix("logit_").assign(label=labels)
    frame = frame.assign(id=np.arange(500)) if has_ids else frame
    losses, probs = [], []
    for copies in (1, 10):
        frame.loc[frame.index.repeat(copies)].to_csv("scores.csv", index=False)
        said = cli("fit scores.csv -o model.safetensors").text
        losses.append(float(re.search(r"before.*? (\d\.\d+) after", said)[1]))
        probs.append(cb.load("model.safetensors").predict_proba(logits))
    assert "The 5,000 rows count as evidence from 500" in said
    assert losses[1] == pytest.approx(losses[0], rel=0.03)
    assert np.abs(probs[1] - probs[0]).mean() < 0.01


@pytest.mark.parametrize("flags", ["", "--weight-column count"])
def test_real_counts_give_the_result_of_the_single_rows(cli, flags):
    table = pd.DataFrame(
        {"prob": [0.3, 0.3, 0.7, 0.7], "label": [1, 0, 1, 0], "count": [400, 600, 800, 200]}
    )
    rows = table.loc[table.index.repeat(table["count"]), ["prob", "label"]]
    single = evaluated(cli, rows.sample(frac=1, random_state=0))
    counted = evaluated(cli, table, flags)
    assert counted["status"] == single["status"] == "miscalibrated"
    assert counted["risk"]["ratio"] == pytest.approx(single["risk"]["ratio"], rel=0.01)
    said = cli(f"fit scores.csv -o model.safetensors {flags}").text
    assert "on 2,000 rows" in said
    fitted = cb.load("model.safetensors").predict_proba([0.3, 0.7])[:, 1]
    assert fitted == pytest.approx([0.4, 0.8], abs=0.01)


def test_down_sampled_negatives_are_weighted(cli):
    """The model was trained on down-sampled rows too, so it looks calibrated on such rows."""
    random = np.random.default_rng(0)
    log_odds = random.normal(-3.5, 1, 30_000)
    labels = random.random(len(log_odds)) < expit(log_odds)
    frame = pd.DataFrame({"prob": expit(log_odds + np.log(10)), "label": labels.astype(int)})
    truth = labels.sum() / frame["prob"].sum()
    kept = frame.assign(sample_weight=10 - 9 * labels)[labels | (random.random(len(labels)) < 0.1)]
    assert evaluated(cli, kept, "--weight-column none")["status"] == "calibrated"
    found = evaluated(cli, kept)
    assert found["status"] == "miscalibrated"
    assert found["risk"]["ratio"]["low"] < truth < found["risk"]["ratio"]["high"] < 0.2

    kept.rename(columns={"sample_weight": "weight"}).to_csv("scores.csv", index=False)
    refusal = " ".join(cli("fit scores.csv -o model.safetensors", status=2).err.split())
    assert re.search("pass --weight-column weight.*pass --weight-column none", refusal)
    cli("fit scores.csv -o model.safetensors --weight-column weight")
    cli("apply model.safetensors scores.csv -o out.csv")
    out = pd.read_csv("out.csv")
    assert np.average(out["prob_1"], weights=out["weight"]) == pytest.approx(labels.mean(), rel=0.1)
    after = json.loads(cli("evaluate scores.csv --model model.safetensors --json").out)
    assert after["before"]["risk"]["ratio"] == pytest.approx(found["risk"]["ratio"])


@pytest.mark.parametrize("visits", [5, 20])
def test_several_rows_a_person_are_not_called_miscalibrated(cli, visits):
    statuses = [evaluated(cli, patients(seed, 100, visits))["status"] for seed in range(20)]
    assert statuses.count("miscalibrated") <= 2  # This is 5%, with room for sampling error.
    said = cli("evaluate scores.csv")
    assert "Read 'patient_id' as the groups" in " ".join(said.err.split())
    assert "evidence from 100 groups" in said.text


def test_auto_accept_keeps_its_promise_for_new_people(cli):
    probs = expit(np.random.default_rng(99).normal(0, 4, 20_000))
    broken = promised = 0
    for seed in range(20):
        patients(seed, 600, 5, spread=4).to_csv("scores.csv", index=False)
        cli("fit scores.csv -o model.safetensors --method temperature --max-error 0.05")
        pd.DataFrame({"prob": probs}).to_csv("new.csv", index=False)
        cli("apply model.safetensors new.csv -o out.parquet")
        if (accepted := pd.read_parquet("out.parquet")["accepted"]).any():
            promised += 1
            broken += np.minimum(probs, 1 - probs)[accepted].mean() > 0.05
    assert broken <= 2
    assert promised >= 10


def test_compare_keeps_each_person_in_one_file(cli):
    frame = patients(0, 200, 10)
    frame[:1000].to_csv("fit.csv", index=False)
    frame[1000:].to_csv("test.csv", index=False)
    said = cli("compare fit.csv test.csv --method temperature")
    assert "groups of 'patient_id'" in " ".join(said.err.split())
    assert "evidence from 100 groups" in said.text
