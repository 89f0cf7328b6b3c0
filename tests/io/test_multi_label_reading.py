"""Multi-label files go through the same reader in the pipeline, the monitor and a served model."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from calibayes.data.rows import Reference
from calibayes.data.tasks import MULTI_LABEL
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.reader import ScoreFile
from calibayes.io.requests import Reading
from calibayes.io.source import ScoreSource
from calibayes.io.usable_rows import UsableRows
from synthetic import several_labels

NAMES = ["rain", "wind", "fog"]
LOGITS, WHOLE, _ = several_labels(200, 3, level=-1)
PROBS, FLAGS = expit(LOGITS), np.where(np.arange(600).reshape(200, 3) % 7, WHOLE, np.nan)
MODEL = Reference("the model", np.array(NAMES), "probabilities", task=MULTI_LABEL)
SCORES = pd.DataFrame(PROBS, columns=NAMES).add_prefix("prob_").assign(id=range(200))
LABELS = pd.DataFrame(FLAGS, columns=NAMES).assign(id=range(200))
TABLE = SCORES.join(LABELS[NAMES].add_prefix("label_"))


@pytest.fixture
def save(tmp_path):
    def save(table, name="rows.csv"):
        getattr(table, f"to_{name.split('.')[1]}")(tmp_path / name, index=False)
        return tmp_path / name

    return save


@pytest.fixture
def plan(save):
    return Plan.model_validate_json(ScoreFile(save(TABLE)).plan.model_dump_json())


def test_the_task_is_inferred_and_segments_become_features(save):
    rows = ScoreFile(save(TABLE.assign(site=["a", "b"] * 100)), by=["site"]).read()
    assert (rows.task, rows.classes.tolist()) == (MULTI_LABEL, NAMES)
    np.testing.assert_allclose(rows.scores, PROBS)
    np.testing.assert_array_equal(rows.labels, FLAGS)
    assert rows.segments["site"].tolist() == ["a", "b"] * 100


def test_labels_and_segments_may_be_in_another_file_in_another_order(save):
    labels = save(LABELS.assign(site=["a", "b"] * 100).iloc[::-1, ::-1], "labels.csv")
    rows = ScoreFile(save(SCORES), ReadOptions(multi_label=True), labels=labels, by=["site"]).read()
    np.testing.assert_array_equal(rows.labels, FLAGS)
    assert rows.segments["site"].tolist() == ["a", "b"] * 100


def test_the_pipeline_averages_the_probabilities_of_each_label(save, tmp_path):
    paths = {split: [f"{split}{at}.csv" for at in (0, 1)] for split in ("validation", "test")}
    for rows, files in zip((slice(100), slice(100, None)), paths.values(), strict=True):
        for member, name in enumerate(files):
            scores = pd.DataFrame(LOGITS + member, columns=NAMES).add_prefix("logit_")
            save(scores.join(LABELS)[rows].iloc[:, :: -1 if member else 1], name)
    test = ScoreSource(scores=paths).load(tmp_path).splits["test"]
    assert (test.task, test.kind) == (MULTI_LABEL, "logits")
    np.testing.assert_allclose(test.probabilities, (PROBS + expit(LOGITS + 1))[100:] / 2)
    np.testing.assert_array_equal(test.labels, FLAGS[100:])


@pytest.mark.parametrize(
    ("table", "has_scores", "flags"),
    [
        (TABLE.iloc[:, ::-1], True, FLAGS),
        (SCORES, True, np.full_like(FLAGS, np.nan)),
        (LABELS.iloc[:, ::-1], False, FLAGS),
        (LABELS.fillna(-1), False, FLAGS),
        (TABLE[["id", "label_wind"]], False, FLAGS * [np.nan, 1, np.nan]),
        (pd.DataFrame({"id": range(200), "labels": list(FLAGS)}), False, FLAGS),
    ],
)
def test_a_batch_has_scores_or_late_labels_or_both(table, has_scores, flags, plan, save):
    batch = read_batch(save(table, "batch.parquet"), ReadOptions(), MODEL, plan)
    np.testing.assert_array_equal(batch.labels, flags)
    if has_scores:
        np.testing.assert_allclose(batch.logits, logit(PROBS))
    else:
        assert batch.logits is None


def test_a_batch_that_lost_a_score_is_not_read_as_a_file_of_labels(plan, save):
    with pytest.raises(ValueError, match="lacks 'prob_fog'"):
        read_batch(save(TABLE.drop(columns="prob_fog")), ReadOptions(), MODEL, plan)


def test_only_the_invalid_rows_of_a_batch_are_rejected(plan, save):
    table = TABLE.astype(object)
    table.loc[3, "prob_fog"], table.loc[5, "label_rain"], table.loc[9, "prob_rain"] = 1.5, "?", "x"
    found = UsableRows(save(table), ReadOptions(), MODEL, plan)
    assert sorted(row.cells["id"] for row in found.rejected) == ["3", "5", "9"]
    np.testing.assert_array_equal(found.batch.labels, np.delete(FLAGS, [3, 5, 9], axis=0))


def test_a_request_is_matched_to_the_labels_by_name(plan):
    request = dict(SCORES.iloc[:2, ::-1].items())
    np.testing.assert_allclose(Reading(columns=plan).logits(request, MODEL), logit(PROBS[:2]))


def numbered_table(rows, no, yes):
    """Return a table in which most rows have exactly one of two labels, like a top-2 list."""
    flags = np.tile([[1, 0], [0, 1], [1, 0], [0, 1], [1, 1]], (40, 1))[:rows]
    scores = {"score_1": PROBS[:rows, 0], "score_2": PROBS[:rows, 1]}
    words = pd.DataFrame(np.where(flags, yes, no), columns=["label_1", "label_2"])
    return words.assign(**scores), flags


@pytest.mark.parametrize("words", [("no", "yes"), ("N", "Y"), ("negative", "positive")])
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_numbered_yes_and_no_columns_are_not_taken_for_a_ranking(words, name, save):
    table, flags = numbered_table(200, *words)
    rows = ScoreFile(save(table, name)).read()
    assert (rows.task, rows.classes.tolist()) == (MULTI_LABEL, [1, 2])
    np.testing.assert_allclose(rows.scores, PROBS[:, :2])
    np.testing.assert_array_equal(rows.labels, flags)


def test_a_multi_label_model_reads_numbered_flags_that_never_repeat_in_a_row(save):
    table, flags = numbered_table(2, "no", "yes")
    rows = ScoreFile(save(table), like=MODEL._replace(classes=np.array([1, 2]))).read()
    np.testing.assert_allclose(rows.scores, PROBS[:2, :2])
    np.testing.assert_array_equal(rows.labels, flags)


def test_a_ranking_of_the_classes_yes_and_no_is_still_read_by_name(save):
    yes, truth = PROBS[:, 0], np.where(WHOLE[:, 0], "yes", "no")
    first, second = np.where(yes > 0.5, "yes", "no"), np.where(yes > 0.5, "no", "yes")
    top = np.maximum(yes, 1 - yes)
    table = pd.DataFrame({"label_1": first, "score_1": top, "label_2": second, "score_2": 1 - top})
    np.testing.assert_allclose(ScoreFile(save(table.assign(y_true=truth))).read().scores[:, 1], yes)
    table.loc[7, "label_2"] = first[7]
    with pytest.raises(ValueError, match="name each class once, but line 9"):
        ScoreFile(save(table.assign(y_true=truth)))
