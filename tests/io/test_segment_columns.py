"""Columns that divide the rows of a score file into segments."""

import numpy as np
import pandas as pd
import pytest

from calibayes.io.reader import ScoreFile
from calibayes.io.source import ScoreSource
from synthetic import overconfident

LOGITS, LABELS = overconfident(120)
SCORES = pd.DataFrame(LOGITS, columns=["dog", "cat", "bird"]).assign(id=range(120))
GROUPS = pd.DataFrame({"Region": [" north", "south ", None] * 40, "class": [7.0, 2.5, None] * 40})
SEGMENTS = {
    "Region": ["north", "south", "(missing)"] * 40,
    "class": ["7", "2.5", "(missing)"] * 40,
}


def segments_of(path, **given):
    file = ScoreFile(path, **given)
    data = file.read()
    np.testing.assert_allclose(data.scores, LOGITS)
    np.testing.assert_array_equal(data.labels, LABELS)
    assert all(values.dtype == object for values in file.segments.values())
    return {name: values.tolist() for name, values in file.segments.items()}


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_segments_are_neither_scores_nor_labels(kind, tmp_path):
    getattr(SCORES.join(GROUPS).assign(y=LABELS), f"to_{kind}")(path := tmp_path / f"a.{kind}")
    assert segments_of(path, by=["region", "class"]) == SEGMENTS
    with pytest.raises(ValueError, match=r"`by`: there is no column 'regio'. Did you mean"):
        ScoreFile(path, by=["regio"])


def test_an_array_of_segments_may_start_with_by(tmp_path):
    np.savez(path := tmp_path / "a.npz", logits=LOGITS, labels=LABELS, by_sex=["f", "m"] * 60)
    assert segments_of(path, by=["sex"]) == {"sex": ["f", "m"] * 60}


def test_segments_may_be_in_the_label_file(tmp_path):
    SCORES.to_csv(scores := tmp_path / "a.csv")
    GROUPS.assign(id=range(120), y=LABELS)[::-1].to_csv(labels := tmp_path / "b.csv")
    assert segments_of(scores, labels=labels, by=["region", "class"]) == SEGMENTS


def test_only_the_pipelines_test_file_needs_the_segments(tmp_path):
    for number, split in enumerate(("test", "train", "validation")):
        table = (SCORES + number).assign(y=LABELS)
        (table if split == "train" else table.join(GROUPS)).to_csv(tmp_path / f"{split}.csv")
    paths = {split: f"{split}.csv" for split in ("test", "train", "validation")}
    found = ScoreSource(scores=paths, by=["region", "class"]).load(tmp_path)
    assert {
        name: values.tolist() for name, values in found.splits["test"].segments.items()
    } == SEGMENTS
    with pytest.raises(ValueError, match="no column 'region'"):
        ScoreSource(scores=paths | {"test": "train.csv"}, by="region").load(tmp_path)
