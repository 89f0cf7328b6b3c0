"""A project's monitor for a multi-label model: its checks, its registry and a retraining's rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibayes as cb
from calibayes.monitor.records import Request
from calibayes.monitor.session import open_monitor
from calibayes.project.monitor import own_retraining, training_rows
from calibayes.project.params import Params, load_params
from monitors import FLAGS, UP_TO_SELECTION, drop, multi_label_batch
from project_monitors import ROOT, check, counts, served
from projects import new_project, run_stages

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path, monkeypatch):
    datasets = "{mine: {scores: {validation: validation.csv, test: test.csv}}}"
    monkeypatch.chdir(new_project(tmp_path, datasets=datasets, fit="{temperature: {}}"))
    for number, split in ((20, "validation"), (21, "test")):
        multi_label_batch(number, 1500).to_csv(f"{split}.csv", index=False)
    run_stages(UP_TO_SELECTION)
    return tmp_path


def test_late_labels_lead_to_a_new_champion_which_mlflow_serves(project):
    for number in range(1, 5):
        if number > 1:
            drop("labels.csv", multi_label_batch(number - 1)[["id", *FLAGS]])
        drop("scores.csv", multi_label_batch(number, scale=4).drop(columns=FLAGS))
        assert counts(entry := check()) == (500, 500 if number > 1 else 0)
    assert entry.champion > 1
    scores = multi_label_batch(9, 20).filter(like="logit_")
    expected = cb.load(ROOT / "champion.safetensors").predict_proba(scores)
    np.testing.assert_allclose(served("mine", scores), expected)


def test_a_retraining_gets_a_column_per_label_and_its_test_rows_get_theirs_back(project):
    drop("rows.csv", batch := multi_label_batch(1))
    check()
    params, request, file = load_params(), Request(since=1, until=1), own_retraining.LABELLED
    with open_monitor(params.monitor, params.monitor_paths) as monitor:
        training_rows.write_labelled(monitor, request, [1], file)
        given, batch = pd.read_csv(file, index_col="id"), batch.set_index("id")
        is_test = given.split == "test"
        assert given[FLAGS][is_test].isna().all(axis=None)
        np.testing.assert_array_equal(
            given[FLAGS][~is_test], batch[FLAGS].loc[given.index[~is_test]]
        )

        # This imitates the user's stage, which scores the test rows and copies their empty labels.
        given[FLAGS][is_test].join(batch.filter(like="logit_"))[::-1].to_csv("test.csv")
        own_retraining.add_test_labels(params, monitor, request, project)
        ids, _ = training_rows.withheld_rows(monitor, request, file)
    test, expected = Params().datasets["mine"].load(Path()).splits["test"], batch.loc[map(int, ids)]
    np.testing.assert_array_equal(test.labels, expected[FLAGS])
    np.testing.assert_allclose(test.logits, expected.filter(like="logit_"))
