"""A batch must have the reference's score columns and classes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibayes as cb
from calibayes.data.rows import Reference
from calibayes.errors import InputError
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from monitors import START, drop, fit_a_model, watch
from synthetic import of_classes


def table(columns, number=0, rows=200):
    """Return a labelled batch. A single score column holds the second class's probability."""
    random = np.random.default_rng(number)
    logits, labels = of_classes(rows, random, [1] * max(2, len(columns)))
    scores = logits if columns[1:] else expit((logits[:, 1:] - logits[:, :1]) / 4)
    frame = pd.DataFrame(scores, columns=columns)
    return frame.assign(id=1000 * number + np.arange(rows), label=labels)


def spoilt(rows, columns):
    """Yield copies of a batch in which a score column is missing, added or replaced."""
    *_, last = columns
    noise = np.random.default_rng(0).random(len(rows))
    yield rows.rename(columns={last: "amount"})
    yield rows.rename(columns={last: f"{last[:-1]}9"})
    yield rows.assign(**{last: None})
    yield rows.assign(**{last: "error"})
    if columns[1:]:
        yield rows.drop(columns=last)
        yield rows.drop(columns=columns[:-1])
        yield rows.assign(**{f"{last[:-1]}9": noise})


@pytest.mark.parametrize(
    "columns",
    [
        ["logit_0", "logit_1", "logit_2"],
        ["logit_0", "logit_1"],
        ["a", "b", "c"],
        ["a", "b"],
        ["prob_1"],
    ],
    ids=" ".join,
)
def test_a_batch_with_other_columns_is_rejected(columns, cli):
    fit_a_model(cli, table(columns))
    cli(START)
    for number, rows in enumerate(spoilt(table(columns, 1), columns)):
        drop(f"unlabelled {number}.csv", rows.drop(columns="label"))
        drop(f"labelled {number}.csv", rows)
    dropped = len(list(Path("m/inbox").iterdir()))
    assert watch(cli).evidence["new_rows"] == 0
    assert [each.name for each in Path("m").glob("done/*/*")] == []
    reasons = [each.read_text() for each in Path("m").glob("rejected/*/*.reason.txt")]
    assert len(reasons) == dropped
    assert not any("monitor.read" in each for each in reasons)

    rows = table(columns, 2)
    drop("scores.csv", rows.drop(columns="label").iloc[:, ::-1].assign(region="north"))
    drop("labels.csv", rows[["label", "id"]].assign(cost=np.linspace(1, 2, 200)))
    evidence = watch(cli).evidence
    assert (evidence["new_rows"], evidence["labelled_rows"]) == (200, 200)
    assert evidence["accuracy"] > 0.8


def test_reordered_columns_follow_the_reference_when_the_classes_are_only_numbers(cli):
    rows = table(columns := ["dog", "cat", "bird"])
    rows.to_csv("reference.csv", index=False)
    cb.TemperatureScaling().fit(rows[columns].to_numpy(), rows.label).save("model.safetensors")
    cli(START)
    assert watch(cli, table(columns, 1).iloc[:, ::-1]).evidence["accuracy"] > 0.8


def test_a_batch_that_lost_its_score_column_is_not_taken_for_a_label_file(cli):
    reference, rows = (table(["score"], number).assign(age=40.5) for number in (0, 1))
    fit_a_model(cli, reference)
    cli(START)
    assert "but no scores" in watch(cli, rows.drop(columns="score")).notes
    watch(cli, rows.drop(columns="label"))
    assert watch(cli, rows.drop(columns="score")).evidence["labelled_rows"] == 200


@pytest.mark.parametrize(
    ("columns", "classes", "fault"),
    [
        (["logit_0", "logit_1", "logit_2"], 3, None),
        (["logit_dog", "logit_cat", "logit_bird"], 3, None),
        (["logit_0", "logit_1", "logit_3"], 3, "seem to be for"),
        (["logit_1", "logit_2", "logit_3"], 3, "seem to be for"),
        (["dog", "cat", "amount"], 3, "seem to be for"),
        (["logit_1"], 2, "one for each"),
    ],
)
def test_batches_must_match_the_classes_of_a_reference_of_arrays(columns, classes, fault, tmp_path):
    table(columns).to_csv(path := tmp_path / "batch.csv", index=False)
    like = Reference("the champion", np.arange(classes), "logits")
    arguments = path, ReadOptions(), like, Plan(has_each_class=True)
    if fault:
        with pytest.raises(InputError, match=fault):
            read_batch(*arguments)
    else:
        assert read_batch(*arguments).logits.shape == (200, classes)
