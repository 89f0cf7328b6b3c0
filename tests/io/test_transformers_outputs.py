"""The outputs of transformers' pipelines and of `Trainer.predict`, including those for tokens."""

import json
import sys
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from calibayes.data.confidence import Confidence
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.io.usable_rows import UsableRows
from score_files import LABELS, LOGITS, MODEL, NAMES, PROBS, frame, read

# Each of 20 sequences has a special token, 10 labelled tokens and 2 positions of padding.
TOKENS = np.pad(LOGITS.reshape(20, 10, 3), ((0, 0), (1, 2), (0, 0)), constant_values=-100)
TAGS = np.pad(LABELS.reshape(20, 10), ((0, 0), (1, 2)), constant_values=-100)
METRICS = {"test_loss": 0.7, "test_runtime": 1.5}
PredictionOutput = namedtuple(
    "PredictionOutput", "predictions label_ids metrics", module="transformers.trainer_utils"
)


def as_lists(output):
    return {"predictions": output.predictions.tolist(), "label_ids": output.label_ids.tolist()}


def save_object(output, path):
    with pytest.MonkeyPatch.context() as patch:  # Importing transformers takes several seconds.
        for name in ("transformers", "transformers.trainer_utils"):
            patch.setitem(sys.modules, name, SimpleNamespace(PredictionOutput=PredictionOutput))
        torch.save(output, path)


SAVERS = {
    "a.npz": lambda x, path: np.savez(path, **x._asdict()),
    "object.pt": save_object,
    "dict.pt": lambda x, path: torch.save(x._asdict() | {"f1": np.float64(0.5)}, path),
    "tensors.pt": lambda x, path: torch.save(tuple(map(torch.tensor, x[:2])), path),
    "dict.json": lambda x, path: path.write_text(json.dumps(as_lists(x) | {"metrics": METRICS})),
    "tuple.json": lambda x, path: path.write_text(json.dumps([*as_lists(x).values(), METRICS])),
    "a.jsonl": lambda x, path: pd.DataFrame(as_lists(x)).to_json(
        path, orient="records", lines=True
    ),
    "a.parquet": lambda x, path: pd.DataFrame(as_lists(x)).to_parquet(path),
    "a.csv": lambda x, path: pd.DataFrame(as_lists(x)).to_csv(path, index=False),
}


def assert_are_the_rows(data, sequences=None):
    np.testing.assert_allclose(data.scores, LOGITS)
    np.testing.assert_array_equal(data.labels, LABELS)
    groups = np.arange(200) // (200 // (sequences or 200))
    np.testing.assert_array_equal(data.sampling.units, groups)


@pytest.mark.parametrize("name", SAVERS)
def test_the_predictions_of_a_trainer_are_read_with_the_sequence_as_the_group(name, tmp_path):
    SAVERS[name](PredictionOutput(np.asfortranarray(LOGITS), LABELS, METRICS), tmp_path / name)
    assert_are_the_rows(read(tmp_path / name))
    SAVERS[name](PredictionOutput(TOKENS, TAGS, METRICS), tmp_path / name)
    assert_are_the_rows((file := ScoreFile(tmp_path / name)).read(), 20)
    assert "Left out 60 row(s) with the label -100" in file.notes()


@pytest.mark.parametrize("value", [LOGITS.astype(object), (LOGITS, LOGITS), [torch.ones(9, 3)] * 2])
def test_a_torch_file_gives_only_single_arrays_of_plain_values(value, tmp_path):
    torch.save({"predictions": value, "label_ids": LABELS}, path := tmp_path / "a.pt")
    with pytest.raises(ValueError, match="must be one array"):
        read(path)


def test_pixels_and_their_labels_may_be_in_two_files(tmp_path):
    np.save(scores := tmp_path / "scores.npy", TOKENS[:, 1:].reshape(5, 8, 6, 3))
    np.save(labels := tmp_path / "labels.npy", TAGS[:, 1:].reshape(5, 8, 6))
    assert_are_the_rows(read(scores, labels=labels), 5)


def test_sequences_of_different_lengths_are_joined_to_their_labels_by_id(tmp_path):
    ends = 11 + np.arange(20) % 3
    logits, labels = (
        [x[:end].tolist() for x, end in zip(each, ends, strict=True)] for each in (TOKENS, TAGS)
    )
    table = pd.DataFrame({"id": range(50, 70), "logits": logits, "labels": labels, "site": "a"})
    table.drop(columns="labels").to_parquet(scores := tmp_path / "scores.parquet")
    table[["id", "labels"]][::-1].to_json(tags := tmp_path / "a.json", orient="records")
    assert_are_the_rows(data := ScoreFile(scores, labels=tags, by=["site"]).read(), 20)
    assert data.segments["site"].tolist() == ["a"] * 200


def test_flattened_tokens_are_left_out_and_errors_keep_their_lines(write):
    table = frame([f"logit_{x}" for x in range(3)], TOKENS.reshape(-1, 3), label=TAGS.ravel())
    assert_are_the_rows(read(write(table)))
    table.loc[15, "label"] = 7
    with pytest.raises(ValueError, match="line 17, column 'label'"):
        read(write(table))


SHIFTED = np.roll(3 * np.eye(3)[TAGS.clip(0)], -1, axis=1)
SPOILED = np.where(np.arange(260).reshape(20, 13, 1) == 29, np.nan, TOKENS)


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        (np.moveaxis(TOKENS, 2, 1), TAGS, "classes seem to be on axis 1"),
        (TOKENS, TAGS[:, 0], r"the shape \(rows, classes\)"),
        (TOKENS, TAGS[:, :-1], r"need labels of the shape \(20, 13\)"),
        (TOKENS, np.full_like(TAGS, -100), "every label is -100"),
        (SHIFTED, TAGS, "label of the next position"),
        (SPOILED, TAGS, "position 3 of row 2"),
    ],
)
def test_misaligned_or_invalid_tokens_are_refused(logits, labels, message, tmp_path):
    np.savez(path := tmp_path / "a.npz", logits=logits, labels=labels)
    with pytest.raises(ValueError, match=message):
        read(path)


def test_a_batch_of_tokens_has_an_id_for_each_labelled_token(tmp_path):
    np.savez(path := tmp_path / "a.npz", logits=SPOILED, labels=TAGS, id=np.arange(50, 70))
    found = UsableRows(path, ReadOptions(), MODEL, None)
    assert ["position 3 of row 2" in each.reason for each in found.rejected] == [True]
    assert (found.batch.ids[:2], found.batch.origin(10).group) == (["50:1", "50:2"], "51")
    np.testing.assert_array_equal(found.batch.labels, np.delete(LABELS, 22))


def ranked(row):
    return [{"label": str(NAMES[x]), "score": row[x]} for x in np.argsort(-row)]


def zero_shot(row):
    labels, scores = zip(*(each.values() for each in ranked(row)), strict=True)
    return {"sequence": f"A text {row[0]}", "labels": labels, "scores": scores}


@pytest.mark.parametrize("form", [ranked, zero_shot, lambda row: ranked(row)[0]])
def test_a_pipelines_outputs_are_read_as_they_were_dumped(form, write):
    labels = write(pd.DataFrame({"label": NAMES[LABELS]}), "labels.csv")
    data = read(write(json.dumps(list(map(form, PROBS))), "outputs.json"), labels=labels)
    confidence, is_right = data.probabilities.max(axis=1), data.predicted == data.labels
    confidence = data.probabilities[:, 1] if isinstance(data.task, Confidence) else confidence
    np.testing.assert_allclose(confidence, PROBS.max(axis=1))
    np.testing.assert_array_equal(is_right, PROBS.argmax(axis=1) == LABELS)


@pytest.mark.parametrize(
    "others",
    [
        lambda x: {"start": x, "end": x + 5, "answer": f"in {1800 + x}"},
        lambda x: {
            "entity_group": ["PER", "LOC"][x % 2],
            "word": f"w{x}",
            "start": x,
            "end": x + 5,
        },
    ],
)
def test_the_score_of_a_graded_answer_or_entity_is_a_confidence(others, write):
    scores, correct = PROBS.max(axis=1), PROBS.argmax(axis=1) == LABELS
    rows = [{"score": scores[x], **others(x), "correct": bool(correct[x])} for x in range(200)]
    data = read(write(json.dumps(rows), "answers.json"))
    assert data.task == Confidence()
    np.testing.assert_allclose(data.scores[:, 1], scores)
    np.testing.assert_array_equal(data.labels, correct)
