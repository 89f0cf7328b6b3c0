"""The samples that lm-evaluation-harness logs are read with no options."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax

from calibayes.data.confidence import Confidence
from calibayes.data.rows import Reference
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.io.source import ScoreSource
from calibayes.io.usable_rows import UsableRows
from logged_samples import padded, questions, sample, samples, write_samples
from score_files import read

SCORES, LABELS = questions()
TOP = np.array([row.argmax() for row in SCORES])
MODEL = Reference("the model", np.arange(5), "logits")


def assert_are_the_options(data, scores=SCORES, labels=LABELS):
    assert (data.task.name, data.kind) == ("classes", "logits")
    np.testing.assert_array_equal(data.scores, padded(scores, max(map(len, scores))))
    np.testing.assert_array_equal(data.labels, labels)


def assert_are_answers(data, correct, scores=SCORES):
    assert data.task == Confidence("probability")
    np.testing.assert_allclose(data.scores[:, 1], [softmax(row).max() for row in scores])
    np.testing.assert_array_equal(data.labels, correct)


@pytest.mark.parametrize(
    "target", [int, lambda x: "ABCDE"[x], lambda x: f"answer {'vwxyz'[x]}", lambda x: [int(x)]]
)
@pytest.mark.parametrize("has_acc", [True, False])
def test_the_options_log_likelihoods_are_the_scores(target, has_acc, tmp_path):
    records = samples(SCORES, LABELS, target)
    for record in [] if has_acc else records:
        del record["acc"]
    assert_are_the_options(read(write_samples(tmp_path, records)))


@pytest.mark.parametrize("metric", ["acc", "acc_norm"])
@pytest.mark.parametrize("is_text", [True, False])
def test_a_metric_tells_an_index_from_an_option_that_is_a_number(metric, is_text, tmp_path):
    scores, labels = questions(sizes=[4])
    options = ["2", "0", "3", "1"]
    records = samples(scores, labels, options.__getitem__ if is_text else int, options=options)
    for record in records:
        record[metric], record["metrics"] = record.pop("acc"), [metric]
    assert_are_the_options(read(write_samples(tmp_path, records)), scores, labels)


def test_the_responses_for_mutual_information_are_left_out(tmp_path):
    records = []
    for number, (row, label) in enumerate(zip(SCORES, LABELS, strict=True)):
        options, contexts = list("ABCDE"[: len(row)]) * 2, ["Why?"] * len(row) + [""] * len(row)
        metrics = {"acc": float(row.argmax() == label), "acc_mutual_info": 0.0}
        records.append(sample(number, [*row, *row / 9], label, options, None, contexts, **metrics))
    assert_are_the_options(read(write_samples(tmp_path, records)))


def test_options_that_differ_in_their_context_get_their_labels_from_acc(tmp_path):
    scores, labels = questions(sizes=[2])
    given = {"options": ["was too big."] * 2, "contexts": ["The cup", "The box"]}
    records = samples(scores, labels, lambda _: "was too big.", **given)
    assert_are_the_options(read(write_samples(tmp_path, records)), scores, labels)


def test_early_versions_and_parquet_copies_are_read(tmp_path):
    records = samples(SCORES, LABELS)
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "samples.parquet")
    assert_are_the_options(read(tmp_path / "samples.parquet"))
    for record, row in zip(records, SCORES, strict=True):
        record["arguments"] = [list(each.values()) for each in record["arguments"].values()]
        record |= {"filtered_resps": [[x, False] for x in row], "target": int(record["target"])}
        del record["metrics"], record["doc_hash"]
    (path := tmp_path / "pretrained__gpt2_arc.jsonl").write_text(json.dumps(records, indent=2))
    assert_are_the_options(read(path))


def test_a_target_that_contradicts_acc_is_not_used(tmp_path):
    path = write_samples(tmp_path, samples(SCORES, LABELS, lambda label: label + 1))
    assert_are_answers(read(path), TOP == LABELS)


def test_several_right_options_give_the_confidence_in_the_top_option(tmp_path):
    scores, _ = questions(sizes=[4, 5])
    correct = [row.argmax() < 2 for row in scores]
    flagged, listed = [], []
    for number, row in enumerate(scores):
        doc = {"mc2_targets": {"labels": [1, 1, 0, 0, 0][: len(row)]}}
        flagged.append(sample(number, row, 0, doc=doc, acc=softmax(row)[:2].sum()))
        listed.append(sample(number, row, [0, 1], acc=float(correct[number])))
    for records in (flagged, listed):
        assert_are_answers(read(write_samples(tmp_path, records)), correct, scores)


@pytest.mark.parametrize("place", [0, -1])
def test_a_calibrator_cannot_learn_that_the_right_option_is_always_in_one_place(place, tmp_path):
    scores = [np.roll(x, place - y) for x, y in zip(SCORES, LABELS, strict=True)]
    path = write_samples(tmp_path, samples(scores, [place % len(x) for x in scores]), "sciq")
    assert_are_answers((file := ScoreFile(path)).read(), TOP == LABELS)
    assert "in the same place" in file.notes()
    write_samples(tmp_path, samples(*questions(seed=1)))
    assert isinstance(read(tmp_path).task, Confidence)


def test_a_model_or_the_user_decides_between_options_and_confidences(tmp_path):
    path = write_samples(tmp_path, samples(SCORES, LABELS))
    model = Reference("the model", np.arange(2), "probabilities", task=Confidence())
    assert_are_answers(read(path, model), TOP == LABELS)
    assert_are_answers(read(path, scores="confidence"), TOP == LABELS)


def test_a_single_log_likelihood_is_a_confidence(tmp_path):
    random = np.random.default_rng(0)
    scores = np.log(random.random(200))
    correct = random.random(200) < np.exp(scores)
    records = []
    for number, (score, flag) in enumerate(zip(scores, correct, strict=True)):
        records.append(sample(number, [score], " word", perplexity=score, acc=int(flag)))
        records[-1]["filtered_resps"][0][1] = str(flag)
    data = read(write_samples(tmp_path, records))
    assert data.task == Confidence("log-probability")
    np.testing.assert_allclose(data.scores[:, 1], np.exp(scores))
    np.testing.assert_array_equal(data.labels, correct)


def generated(responses=("#### 7",)):
    records = [sample(x, [-1.0], 7, exact_match=float(x % 2)) for x in range(50)]
    return [record | {"filtered_resps": list(responses)} for record in records]


@pytest.mark.parametrize("responses", [["#### 7"], ["-31.5"], [["7", "8"]]])
def test_generated_text_is_refused_and_its_metric_is_no_score(responses, tmp_path):
    with pytest.raises(ValueError, match="generated text or perplexities"):
        read(write_samples(tmp_path, generated(responses)))


def test_a_folder_of_tasks_is_one_table_without_false_groups_or_leaking_features(tmp_path):
    for task, rows in (("a", slice(100)), ("b_c", slice(100, None))):
        write_samples(tmp_path, samples(SCORES[rows], LABELS[rows], doc={"answer": 1}), task)
    write_samples(tmp_path, generated(), "gsm8k")
    (tmp_path / "results_2025.json").write_text("{}")
    file = ScoreFile(tmp_path, by=["task"], features=["*"])
    assert_are_the_options(data := file.read())
    assert data.sampling.is_independent
    assert set(data.features) <= {"task", "subject", "doc_id"}
    assert data.segments["task"].tolist() == ["a"] * 100 + ["b_c"] * 100
    assert "without options to choose from: 'gsm8k'" in file.notes()

    source = ScoreSource(scores={"validation": tmp_path, "test": tmp_path})
    assert len(set(source.files(tmp_path))) == 3  # A project's stages depend on these files.
    write_samples(tmp_path, samples(SCORES, LABELS), "a", "2025-04-01T10-00-00")
    with pytest.raises(ValueError, match="several runs of the task 'a'"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"filtered_resps": [["nan", "False"], ["-1", "False"]]}, "Line 8 is not a sample.*NaN"),
        ({"filtered_resps": None}, "Line 8 is not a sample"),
        ({"filtered_resps": ["text"]}, "Line 8 has no log-likelihood"),
        ({"target": "?", "acc": None}, "label cannot be missing, but line 8"),
    ],
)
def test_an_invalid_sample_is_reported_with_its_line(change, message, tmp_path):
    records = samples(SCORES, LABELS)
    records[7] |= change
    with pytest.raises(ValueError, match=message):
        read(write_samples(tmp_path, records))


def test_batches_of_different_tasks_have_different_ids_and_may_end_in_a_cut_line(tmp_path):
    scores, labels = questions(seed=1, sizes=[3])
    first = write_samples(tmp_path, samples(SCORES, LABELS), "a")
    second = write_samples(tmp_path, samples(scores, labels), "b")
    second.write_text(second.read_text()[:-50])
    whole, cut = (UsableRows(path, ReadOptions(), MODEL, None) for path in (first, second))
    assert len({*whole.batch.ids, *cut.batch.ids}) == 399
    assert (len(cut.rejected), whole.batch.columns.group) == (1, None)
    np.testing.assert_array_equal(cut.batch.logits, padded(scores[:-1]))
    np.testing.assert_array_equal(cut.batch.labels, labels[:-1])
