"""Files whose rows differ in their number of options."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from calibayes.data.rows import Reference
from calibayes.io.options import ReadOptions
from calibayes.io.usable_rows import UsableRows
from logged_samples import padded, questions
from score_files import read

SCORES, LABELS = questions()
PROBS = [softmax(row) for row in SCORES]
LOGITS = padded(SCORES)
NUMBERED = [f"logit_{place}" for place in range(5)]
MODEL = Reference("the model", np.arange(5), "logits", has_varying_options=True)
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "jsonl": lambda table, path: table.to_json(
        path, orient="records", lines=True, double_precision=15
    ),
}


def wide(rows=SCORES, columns=NUMBERED, labels=LABELS):
    return pd.DataFrame(padded(rows, len(columns), np.nan), columns=columns).assign(label=labels)


def ragged(rows=SCORES, labels=LABELS):
    return pd.DataFrame({"scores": [list(map(float, row)) for row in rows], "label": labels})


def saved(table, folder, suffix="csv"):
    WRITERS[suffix](table, path := folder / f"rows.{suffix}")
    return path


def assert_is_masked(data, kind="logits"):
    assert data.kind == kind
    np.testing.assert_array_equal(data.logits == -np.inf, -np.inf == LOGITS)
    np.testing.assert_allclose(softmax(data.logits, axis=1), softmax(LOGITS, axis=1), atol=1e-9)
    np.testing.assert_array_equal(data.labels, LABELS)


@pytest.mark.parametrize("suffix", WRITERS)
def test_short_lists_and_empty_trailing_cells_are_masked(suffix, tmp_path):
    with_nulls = ragged().assign(
        scores=[[*row, *[None] * (5 - len(row))] for row in ragged().scores]
    )
    for table in (wide(), ragged(), with_nulls):
        assert_is_masked(read(saved(table, tmp_path, suffix)))
    for table in (wide(PROBS, [f"p{place}" for place in range(5)]), ragged(PROBS)):
        assert_is_masked(read(saved(table, tmp_path, suffix)), "probabilities")


@pytest.mark.parametrize("form", ["{}", "prob_{}", "{}_score", "option_{}_prob"])
def test_options_may_have_letters(form, tmp_path):
    table = wide(PROBS, list(map(form.format, "ABCDE")), np.array(list("ABCDE"))[LABELS])
    assert_is_masked(data := read(saved(table, tmp_path)), "probabilities")
    assert data.classes.tolist() == list("ABCDE")


def test_percentages_keep_their_masks(tmp_path):
    path = saved(ragged([100 * row for row in PROBS]), tmp_path)
    assert_is_masked(read(path, scores="percentages"), "probabilities")


@pytest.mark.parametrize(
    ("arrays", "kind"),
    [
        ({"logits": padded(SCORES, 5, np.nan)}, "logits"),
        ({"logits": padded(SCORES, 5, 0), "num_choices": list(map(len, SCORES))}, "logits"),
        ({"probs": padded(PROBS, 5, 0), "n_options": list(map(len, SCORES))}, "probabilities"),
    ],
)
def test_arrays_are_padded_with_nan_or_have_a_count(arrays, kind, tmp_path):
    np.savez(path := tmp_path / "rows.npz", labels=LABELS, **arrays)
    assert_is_masked(read(path), kind)


def test_a_lost_score_is_still_refused(tmp_path):
    scores, labels = questions(sizes=[5])
    for rows in ([7], [7, 30, 90]):
        short = [row[:-1] if number in rows else row for number, row in enumerate(scores)]
        for table in (wide(short, labels=labels), ragged(short, labels)):
            with pytest.raises(ValueError, match="line 9"):
                read(saved(table, tmp_path))
    with pytest.raises(ValueError, match="must be a number"):  # Named classes are not options.
        read(
            saved(
                wide(columns=[f"logit_{x}" for x in ("ant", "bee", "cat", "dog", "eel")]), tmp_path
            )
        )
    (table := wide()).loc[7, "logit_0"] = np.nan
    with pytest.raises(ValueError, match="line 9, column 'logit_0'"):
        read(saved(table, tmp_path))


def test_a_label_must_be_one_of_its_rows_options(tmp_path):
    row = list(map(len, SCORES)).index(2)
    (table := wide()).loc[row, "label"] = 3
    with pytest.raises(ValueError, match=f"one of its row's options, but line {row + 2}"):
        read(saved(table, tmp_path))


def test_numbered_features_with_empty_cells_are_not_options(tmp_path):
    table = wide(columns=[f"visit_{place}" for place in range(5)])
    table = table.assign(label=LABELS % 2, prob=0.2 + 0.3 * (LABELS % 2) + np.arange(200) / 999)
    with pytest.raises(ValueError, match="Both 'prob' and 'visit_0'"):
        read(path := saved(table, tmp_path))
    assert read(path, columns=["prob"]).scores.shape == (200, 2)


def test_the_log_probabilities_of_an_answers_tokens_are_not_options(tmp_path):
    table = ragged().rename(columns={"scores": "logprobs"}).drop(columns="label")
    table["confidence"] = [row.max() for row in PROBS]
    table["correct"] = [row.argmax() for row in PROBS] == LABELS
    data = read(saved(table, tmp_path, "jsonl"))
    np.testing.assert_allclose(data.scores[:, 1], table.confidence)


def test_only_a_model_of_varying_options_takes_fewer_columns(tmp_path):
    scores, labels = questions(sizes=[3])
    for table in (wide(scores, NUMBERED[:3], labels), ragged(scores, labels)):
        path = saved(table, tmp_path)
        np.testing.assert_allclose(read(path, MODEL).scores, padded(scores))
        with pytest.raises(ValueError, match="has 3 classes"):
            read(path, MODEL._replace(has_varying_options=False))
    with pytest.raises(ValueError, match=r"at most 4 scores.*read.classes"):
        read(saved(ragged(), tmp_path), MODEL._replace(classes=np.arange(4)))


@pytest.mark.parametrize("form", [wide, ragged])
def test_a_batch_keeps_its_short_rows_and_rejects_those_with_a_gap(form, tmp_path):
    scores = [np.array([np.nan, *row[1:]]) if x == 7 else row for x, row in enumerate(SCORES)]
    path = saved(form(scores).assign(id=range(200)), tmp_path)
    found = UsableRows(path, ReadOptions(), MODEL, None)
    assert ["line 9" in each.reason for each in found.rejected] == [True]
    np.testing.assert_allclose(found.batch.logits, np.delete(LOGITS, 7, axis=0))
