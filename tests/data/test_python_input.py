"""The containers, labels and argument names that Python users pass."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import expit, softmax

import calibayes as cb
from editing import edited
from synthetic import overconfident

WIDE, WIDE_LABELS = overconfident(600, 12)
LOGITS, LABELS = overconfident(classes=2)
COLUMN = LOGITS[:, 1] - LOGITS[:, 0]
PETS = np.array(["dog", "cat"])


def in_text_order(matrix, pattern, first=0):
    names = [pattern.format(first + column) for column in range(matrix.shape[1])]
    return pd.DataFrame(matrix, columns=names)[sorted(names)]


@pytest.mark.parametrize(("pattern", "first"), [("logit_{}", 0), ("c{}", 1), ("fold2_{}_score", 0)])
@pytest.mark.parametrize("classes", [None, list("abcdefghijkl")])
def test_numbered_columns_are_read_by_their_numbers(pattern, first, classes):
    frame = in_text_order(WIDE, pattern, first)
    expected = cb.VectorScaling().fit(WIDE, WIDE_LABELS).predict_proba(WIDE)
    for fitted_on in (frame, WIDE):
        fitted = cb.VectorScaling(classes=classes).fit(fitted_on, WIDE_LABELS)
        for scores in (frame, WIDE, in_text_order(WIDE, "other{}")):
            np.testing.assert_allclose(fitted.predict_proba(scores), expected, atol=1e-6)
    probs = in_text_order(expected, pattern, first)
    assert cb.metrics.nll(probs, WIDE_LABELS) == cb.metrics.nll(expected, WIDE_LABELS)


def test_a_model_that_stored_its_columns_in_text_order_keeps_them():
    frame = in_text_order(WIDE, "logit_{}")
    fitted = cb.VectorScaling().fit(frame.to_numpy(), WIDE_LABELS)
    fitted = edited(fitted, input=replace(fitted.model_.input, columns=list(frame.columns)))
    np.testing.assert_allclose(fitted.predict_proba(frame), fitted.predict_proba(frame.to_numpy()))


@pytest.mark.parametrize(
    "convert", [sparse.csr_matrix, sparse.dok_array, lambda a: torch.tensor(a).to_sparse()]
)
def test_a_sparse_matrix_is_read(convert):
    probs = softmax(LOGITS, axis=1).round(1)
    dense, other = (
        cb.PlattScaling(scores="probabilities").fit(each, LABELS).predict_proba(each)
        for each in (probs, convert(probs))
    )
    np.testing.assert_allclose(other, dense)


def test_a_huge_sparse_matrix_is_refused():
    with pytest.raises(ValueError, match="sparse matrix"):
        cb.PlattScaling().fit(sparse.csr_array((300, 10**7)), LABELS)


@pytest.mark.parametrize(
    "pair", [(-1, 1), (-1.0, 1.0), ("no", "yes"), ("False", "True"), ("N", "Y"), ("0", "1")]
)
@pytest.mark.parametrize(
    "scores",
    [COLUMN, LOGITS, pd.DataFrame(LOGITS, columns=["logit_0", "logit_1"])],
    ids=["one", "two", "numbered"],
)
def test_labels_such_as_no_and_yes_identify_the_event(pair, scores):
    labels = pd.Series(np.array(pair)[LABELS])
    fitted = cb.PlattScaling().fit(scores, labels)
    assert fitted.classes_.tolist() == list(pair)
    expected = cb.PlattScaling().fit(scores, LABELS).score(scores, LABELS)
    assert fitted.score(scores, labels) == expected
    assert cb.metrics.nll(expit(COLUMN), labels) == cb.metrics.nll(expit(COLUMN), LABELS)


@pytest.mark.parametrize("pair", [("no", "yes"), (-1, 1), ("0", "1")])
def test_columns_that_are_named_for_two_labels_come_in_any_order(pair):
    frame = pd.DataFrame(softmax(LOGITS, axis=1), columns=pair)
    expected = cb.metrics.nll(frame.to_numpy(), LABELS)
    assert cb.metrics.nll(frame.iloc[:, ::-1], np.array(pair)[LABELS]) == expected


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        (COLUMN, PETS[LABELS], "class names in column order"),
        (COLUMN, LABELS + 1, "class names in column order"),
        (COLUMN, np.array(["no", "Yes"])[LABELS], "class names in column order"),
        (COLUMN, np.append(-1, LABELS[1:]), "row 0 has -1"),
        (pd.Series(COLUMN, name="logit_no"), np.array(["no", "yes"])[LABELS], "that of 'no'"),
    ],
)
def test_two_labels_without_a_clear_event_are_refused(scores, labels, message):
    with pytest.raises(ValueError, match=message):
        cb.PlattScaling().fit(scores, labels)


def test_the_argument_names_of_scikit_learn_are_accepted():
    ours = cb.PlattScaling().fit(scores=LOGITS, labels=LABELS)
    theirs = cb.PlattScaling().fit(X=LOGITS, y=LABELS)
    np.testing.assert_array_equal(theirs.predict_proba(X=LOGITS), ours.predict_proba(scores=LOGITS))
    np.testing.assert_array_equal(theirs.predict(X=LOGITS), ours.predict(scores=LOGITS))
    assert theirs.score(LOGITS, y=LABELS) == ours.score(scores=LOGITS, labels=LABELS)
    with pytest.raises(TypeError, match="not both"):
        ours.predict(X=LOGITS, scores=LOGITS)
