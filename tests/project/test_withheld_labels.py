"""The test files of a retraining get their labels back, however the user's stage saved them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from calibayes.errors import InputError
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.records import Request
from calibayes.monitor.session import Monitor
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.project.monitor import own_retraining, training_rows
from calibayes.project.params import Params
from monitors import START, fit_a_model, watch

REQUEST, RANDOM = Request(since=1, until=2), np.random.default_rng(0)
SCORES = expit(RANDOM.normal(0, 2, 1400))
LABELS = (RANDOM.random(1400) < SCORES).astype(int)


def as_columns(path, rows, **options):
    """Write scores as the documented script does. Empty cells make pandas' labels floats."""
    table = pd.DataFrame({"p_0.0": 1 - SCORES[rows.index], "p_1.0": SCORES[rows.index]}, rows.index)
    table.assign(label=rows.label).to_csv(path, **options)


def as_european(path, rows):
    as_columns(path, rows, sep=";", decimal=",")


def as_arrays(path, rows):
    probs = np.column_stack([1 - SCORES[rows.index], SCORES[rows.index]])
    np.savez(path, id=rows.index, probs=probs, labels=rows.label)


def as_one_score(path, rows):
    pd.DataFrame({"score": SCORES[rows.index], "label": rows.label}, rows.index).to_parquet(path)


def as_two_files(path, rows):
    pd.DataFrame({"score": SCORES[rows.index]}, rows.index).to_csv(path)
    rows.label.to_csv(f"labels-{path}")


@pytest.fixture
def retrain(run_cli, tmp_path, monkeypatch, request):
    """Imitate a user's training stage, and return the test rows as the pipeline reads them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("calibayes.monitor.driver.write_timeline", lambda *_: None)
    table = pd.DataFrame({"id": np.arange(1400), "score": SCORES, "label": LABELS})
    fit_a_model(run_cli, table[:1000])
    run_cli(START)
    watch(run_cli, table.assign(**getattr(request, "param", {}))[1000:])
    paths = MonitorPaths(Path("m"), Monitoring())
    monkeypatch.setattr(Params, "monitor_paths", paths)

    def run(write, suffix, dropped=0, split="test"):
        files = f"{{validation: validation{suffix}, test: test{suffix}}}"
        labels = f", labels: {files.replace(': ', ': labels-')}" if write is as_two_files else ""
        Path("params.yaml").write_text(f"datasets: {{m: {{scores: {files}{labels}}}}}")
        with open_ledger(paths.ledger) as ledger:
            monitor = Monitor(Monitoring(), paths, ledger)
            training_rows.write_labelled(monitor, REQUEST, [2], own_retraining.LABELLED)
            rows = pd.read_csv(own_retraining.LABELLED, index_col="id")
            write(f"validation{suffix}", rows[rows.split == "validation"])
            write(f"test{suffix}", rows[rows.split == "test"][dropped:][::-1])
            own_retraining.add_test_labels(Params(), monitor, REQUEST, tmp_path)
            ids, _ = training_rows.withheld_rows(monitor, REQUEST, own_retraining.LABELLED, split)
        return list(map(int, ids)), Params().datasets["m"].load(tmp_path).splits[split]

    return run


@pytest.mark.parametrize(
    ("write", "suffix"),
    [
        (as_columns, ".csv"),
        (as_european, ".csv"),
        (as_arrays, ".npz"),
        (as_one_score, ".parquet"),
        (as_two_files, ".csv"),
    ],
)
def test_each_test_row_gets_its_own_label(write, suffix, retrain):
    ids, test = retrain(write, suffix)
    assert (len(ids), test.classes.tolist()) == (100, [0, 1])
    assert test.labels.tolist() == LABELS[ids].tolist()
    np.testing.assert_allclose(expit(np.diff(test.logits)[:, 0]), SCORES[ids], atol=1e-6)


def test_a_test_file_that_lacks_a_row_is_refused(retrain):
    with pytest.raises(InputError, match="lacks 1 of the 100 ids"):
        retrain(as_columns, ".csv", dropped=1)


PATIENTS, WEIGHTS = RANDOM.integers(200, size=1400), np.where(LABELS, 1.0, 2.5)


@pytest.mark.parametrize("split", ["validation", "test"])
@pytest.mark.parametrize(
    "retrain", [{"patient_id": PATIENTS, "sample_weight": WEIGHTS}], indirect=True
)
def test_held_out_rows_keep_their_weights_and_share_no_group_with_other_splits(split, retrain):
    ids, held = retrain(as_one_score, ".parquet", split=split)
    rows = pd.read_csv(own_retraining.LABELLED)
    assert rows.groupby(PATIENTS[rows.id]).split.nunique().max() == 1
    assert rows.groupby("group_id").ngroups == len(set(PATIENTS[1000:]))
    assert (len(rows), 100 <= len(ids) < 110) == (400, True)
    shown = np.where(rows.split == "test", np.nan, WEIGHTS[rows.id])
    np.testing.assert_array_equal(rows.sample_weight, shown)
    np.testing.assert_array_equal(held.weights, WEIGHTS[ids])
    assert held.sampling.units.max() + 1 == len(set(PATIENTS[ids]))
