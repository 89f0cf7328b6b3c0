"""The monitor with a calibrator that takes features, and with thresholds within segments."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit

import calibayes as cb
from monitors import START, drop, watch
from synthetic import by_region

FIT = "fit reference.csv -o model.safetensors --method temperature"


def batch(number, rows=600, scale=1):
    frame = by_region(number, rows).rename(columns={"weight": "mass"})
    frame["prob"] = expit(scale * logit(frame.prob))
    return frame.assign(id=10_000 * number + np.arange(rows))


def loss(model, frame):
    probs = model.predict_proba(frame.prob.to_numpy(), features=frame)
    return -np.log(probs[np.arange(len(frame)), frame.label]).mean()


def step(state, frame):
    scores = frame.prob.to_numpy()
    return cb.shift.step(state, scores, cb.shift.Labelled(scores, frame.label), features=frame)


@pytest.fixture(scope="module")
def aware():
    rows = batch(0, 1500)
    model = cb.FeatureAware(cb.TemperatureScaling(scores="probabilities"))
    return model.fit(rows.prob.to_numpy(), rows.label, features=rows[["region"]]), rows


def test_the_features_are_applied_once_and_a_refit_keeps_them(aware):
    model, rows = aware
    state = cb.shift.start(model, rows.prob.to_numpy(), rows.label, features=rows, method="platt")
    state, check = step(state, batch(1))
    assert check.status == "stable"
    assert check.evidence["loss"] == pytest.approx(loss(model, batch(1)), abs=1e-6)
    assert 0 < check.evidence["baseline_loss"] - loss(model, rows) < 0.01  # It is cross-validated.
    challengers = []
    for number in range(2, 9):
        state, check = step(state, batch(number, scale=4))
        challengers += filter(None, [state.challenger])
    later = batch(9, 3000, scale=4)
    for each in (challengers[0], state.champion):
        assert isinstance(each, cb.FeatureAware)
        assert each.model_.input.spread == model.model_.input.spread
        assert loss(each, later) < loss(model, later) - 0.05
    with pytest.raises(ValueError, match="needs the feature 'region'"):
        cb.shift.step(state, later.prob.to_numpy())
    with pytest.raises(ValueError, match="needs the feature 'region'"):
        cb.shift.start(model, rows.prob.to_numpy(), rows.label)


def test_a_corrected_label_finds_its_row(aware):
    model, rows = aware
    state = cb.shift.start(model, rows.prob.to_numpy(), rows.label, features=rows)
    state, _ = step(state, new := batch(1))
    few = new[new.label == 0][:7]
    corrected = cb.shift.Labelled(few.prob.to_numpy(), 1 - few.label, 1, features=few)
    state, _ = cb.shift.step(state, corrected=corrected)
    assert state._memory.labelled.labels.sum() == new.label.sum() + 7


@pytest.mark.filterwarnings("ignore:No row is accepted")
@pytest.mark.parametrize("kind", [cb.PredictionSets, cb.AutoAccept])
def test_only_the_segment_that_breaks_its_guarantee_gets_a_new_threshold(kind):
    rows, inner = batch(0, 6000), cb.TemperatureScaling(scores="probabilities")
    model = kind(0.9 if kind is cb.PredictionSets else 0.25, calibrator=inner, within="region")
    model.fit(rows.prob.to_numpy(), rows.label, features=rows[["region"]])
    state, checks = cb.shift.start(model, rows.prob.to_numpy(), rows.label, features=rows), []
    for number in (1, 2, 3):
        new = batch(number, 1500)
        new.loc[:4, "region"] = "unseen"
        new["label"] ^= (new.region == "010") & (new.index % 3 == 0) & (number > 1)
        state, check = step(state, new)
        checks.append(check)
        if check.segments:
            break
    assert checks[0].status == "stable"
    assert (check.status, check.segments) == ("harmful", ["region = 010"])
    old, new = (each.model_.thresholds[0].table for each in (model, state.champion))
    assert (old != new).ravel().tolist() == [False, True, False, False]


def test_watch_reads_the_features_of_late_labels_and_survives_a_recovery(cli):
    batch(0, 1500).to_csv("reference.csv", index=False)
    cli(f"{FIT} --features region --coverage 0.9 --within region")
    cli(f"{START} --alert-only")
    model, rows = cb.load("model.safetensors"), batch(1)
    assert watch(cli, rows.drop(columns="label")).evidence["new_rows"] == 600
    for path in Path("m/state").glob("ledger.db*"):
        path.unlink()
    shutil.rmtree("m/state/states")
    cli("recover m")
    found = watch(cli, rows[["id", "label", "region", "mass"]])
    assert found.evidence["loss"] == pytest.approx(loss(model, rows), abs=1e-6)
    assert found.evidence["coverage"] == pytest.approx(0.9, abs=0.05)
    assert loss(cb.load("m/champion.safetensors"), rows) == loss(model, rows)

    found = watch(cli, batch(2).drop(columns="region"))
    assert found.status == "unusable input"
    assert "'region' are missing" in found.notes


def test_a_bad_number_rejects_its_row_and_a_rollback_restores_the_features(cli):
    def numbered(number, rows=600):
        frame = batch(number, rows)
        return frame.assign(dose=(frame.region == "007") + frame.mass / 1000)

    numbered(0, 1500).to_csv("reference.csv", index=False)
    cli(f"{FIT} --features dose")
    cli(f"{START} --alert-only")
    model, rows = cb.load("model.safetensors"), numbered(1).astype({"dose": object})
    rows.loc[3, "dose"] = "high"
    found = watch(cli, rows)
    assert found.evidence["labelled_rows"] == 599
    assert "Rejected 1 row(s)" in found.notes

    cli(FIT)
    cli(f"{START} --adopt")
    assert watch(cli, batch(2)).evidence["labelled_rows"] == 600
    cli("rollback --folder m")
    drop("cut.csv", numbered(3).to_csv(index=False).rstrip()[:-3])
    assert watch(cli).evidence["new_rows"] == 599  # The last row waits, and keeps its features.
    assert watch(cli).evidence["new_rows"] == 1
    found = watch(cli, numbered(4))
    assert found.evidence["loss"] == pytest.approx(loss(model, numbered(4)), abs=1e-6)
