"""`compare` takes logits and `evaluate` probabilities by default. Neither misreads the other."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import calibayes as cb
from synthetic import overconfident

LOGITS, LABELS = overconfident(300, 4)
PROBS, LOG_ODDS = softmax(LOGITS, axis=1), LOGITS[:, 1] - LOGITS[:, 0]


@pytest.mark.parametrize(
    ("scores", "looks"),
    [
        (PROBS, "probabilities"),
        (np.eye(4)[PROBS.argmax(axis=1)], "probabilities"),
        (1.0 * (LOG_ODDS > 0), "probabilities"),
        (expit(LOG_ODDS[:20]), "probabilities"),
        (PROBS.round(1), "rounded probabilities"),
        (100 * PROBS, "percentages"),
        (100 * expit(LOG_ODDS), "percentages"),
    ],
)
def test_compare_refuses_probabilities_in_any_form(scores, looks):
    labels = LABELS[: len(scores)] % (4 if scores.ndim == 2 else 2)
    with pytest.raises(ValueError, match=f"look like {looks}.*scores='probabilities'"):
        cb.compare(scores, labels, methods=["temperature"])


def test_compare_checks_the_test_rows_too():
    with pytest.raises(ValueError, match="look like percentages"):
        cb.compare(LOGITS[:150], LABELS[:150], test=(100 * PROBS[150:], LABELS[150:]))


@pytest.mark.parametrize("scores", [LOGITS - LOGITS.min(), 0.25 + LOGITS / 500])
def test_compare_takes_positive_logits_and_similarities(scores):
    assert cb.compare(scores, LABELS, methods=["temperature"]).best == "temperature"


@pytest.mark.parametrize("scores", [LOGITS, np.log(PROBS), 100 * PROBS, expit(LOGITS), LOG_ODDS])
def test_evaluate_refuses_what_is_not_probabilities(scores):
    with pytest.raises(ValueError, match="Are these logits"):
        cb.evaluate(scores, LABELS % 2)
