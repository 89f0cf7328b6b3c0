"""A model refuses a different kind of scores than it was fitted on."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import calibayes as cb
from synthetic import overconfident

LOGITS, LABELS = overconfident(600, 3)
PROBS, FITTED = softmax(LOGITS, axis=1), cb.TemperatureScaling().fit(LOGITS, LABELS)
PAIR, EVENTS = overconfident(600, 2)
LOG_ODDS = PAIR[:, 1] - PAIR[:, 0]


@pytest.mark.parametrize("probs", [PROBS, PROBS[:1], PROBS[:2].astype(np.float32), PROBS.round(2)])
def test_evident_probabilities_are_refused(probs):
    with pytest.raises(ValueError, match="fitted on logits, but these scores look like prob"):
        FITTED.predict_proba(probs)


def test_percentages_are_refused_unless_the_fit_had_them_too():
    with pytest.raises(ValueError, match="look like percentages"):
        FITTED.predict_proba(100 * PROBS)
    assert cb.VectorScaling().fit(100 * PROBS, LABELS).score(100 * PROBS, LABELS) > -1


def test_a_single_column_of_probabilities_is_refused():
    fitted = cb.TemperatureScaling().fit(LOG_ODDS, EVENTS)
    for probs in (expit(LOG_ODDS), expit(LOG_ODDS).round(1), softmax(PAIR, axis=1)):
        with pytest.raises(ValueError, match="look like probabilities"):
            fitted.predict_proba(probs)
    grid = np.linspace(0, 1, 50)
    found = fitted.predict_proba(np.column_stack([0 * grid, grid]))
    np.testing.assert_allclose(found[:, 1], expit(grid / fitted.temperature_))


def test_logits_are_refused_after_a_fit_on_probabilities():
    with pytest.raises(ValueError, match="Are these logits"):
        cb.TemperatureScaling(scores="probabilities").fit(PROBS, LABELS).predict_proba(LOGITS)


@pytest.mark.parametrize(
    "rows",
    [
        [[0.2, 0.3, 0.5], [0.1, 0.8, 0.1], [1, 0, 0]],
        [[1 / 3] * 3],
        [[0.2, 0.3, 0.5]] * 100,
        [[0.31234, 0.20177, 0.49021]],
    ],
)
def test_a_few_logits_that_resemble_probabilities_are_accepted(rows):
    in_batch = FITTED.predict_proba(np.vstack([rows, LOGITS]))[: len(rows)]
    np.testing.assert_array_equal(FITTED.predict_proba(rows), in_batch)


def test_margins_that_usually_lie_between_0_and_1_are_not_refused():
    margins = 0.5 + LOG_ODDS / np.quantile(np.abs(LOG_ODDS), 0.98) / 2
    fitted, inside = cb.PlattScaling().fit(margins, EVENTS), np.abs(margins - 0.5) < 0.5
    expected = fitted.predict_proba(margins)[inside][:100]
    np.testing.assert_array_equal(fitted.predict_proba(margins[inside][:100]), expected)
