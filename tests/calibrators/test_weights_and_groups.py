"""Weights, groups and duplicated rows in the calibrators and in `ShiftAware`."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_validate

import calibayes as cb
from synthetic import faded, overconfident, several_labels

LOGITS, LABELS = overconfident(600, 3)


def repeated(count, *arrays):
    return [each.repeat(count, axis=0) for each in arrays]


@pytest.mark.parametrize("fitted_copies", [1, 10])
@pytest.mark.parametrize("new_copies", [1, 3, 10])
def test_duplicated_rows_are_recognised_as_the_fitted_rows(fitted_copies, new_copies):
    model = cb.TemperatureScaling().fit(*repeated(fitted_copies, LOGITS, LABELS)).model_
    same, other = (LOGITS, LABELS), overconfident(600, 3, seed=1)
    shares = [
        model.share_fitted_on(model.input.rows(*repeated(new_copies, *x))) for x in (same, other)
    ]
    assert shares == [1, 0]


def test_grouped_rows_with_coarse_scores_are_recognised_as_the_fitted_rows():
    coarse = np.sign(LOGITS)
    model = cb.TemperatureScaling().fit(coarse, LABELS, groups=np.arange(600) // 20).model_
    assert model.share_fitted_on(model.input.rows(coarse, LABELS)) == 1


def test_multi_label_rows_that_repeat_within_groups_count_once():
    logits, labels, _ = several_labels(200, 4)
    plain = cb.MultiLabel().fit(logits, labels).predict_proba(logits)
    *rows, groups = repeated(10, logits, labels, np.arange(200))
    found = cb.MultiLabel().fit(*rows, groups=groups).predict_proba(logits)
    np.testing.assert_allclose(found, plain, atol=1e-5)


def test_routed_groups_reach_a_calibrator_without_a_request():
    *rows, groups = repeated(5, LOGITS[:100], LABELS[:100], np.arange(100) // 2)
    options = {"cv": GroupKFold(2), "return_estimator": True, "return_indices": True}
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(cb.VectorScaling(), *rows, params={"groups": groups}, **options)
    train = found["indices"]["train"][0]
    expected = cb.VectorScaling().fit(*(each[train] for each in rows), groups=groups[train])
    probs = found["estimator"][0].predict_proba(LOGITS)
    np.testing.assert_array_equal(probs, expected.predict_proba(LOGITS))


def test_shift_aware_follows_the_weights_of_its_clean_and_shifted_rows():
    def thinned(logits, labels):
        kept = (labels == 0) | (np.arange(len(labels)) % 4 == 0)
        return logits[kept], labels[kept], np.where(labels[kept] == 0, 1, 4)

    clean, shifted, batch = faded(0, rows=4000), faded(0.6, rows=4000), faded(0.5)[0]
    aware = cb.ShiftAware(cb.VectorScaling())
    expected = aware.fit(*clean, [shifted]).adapt(batch).predict_proba(batch)
    logits, labels, weights = thinned(*clean)
    weighted = aware.fit(logits, labels, [thinned(*shifted)], weights).adapt(batch)
    unweighted = aware.fit(logits, labels, [thinned(*shifted)[:2]]).adapt(batch)
    errors = [
        np.abs(each.predict_proba(batch) - expected).mean() for each in (weighted, unweighted)
    ]
    assert errors[0] < errors[1] / 3
