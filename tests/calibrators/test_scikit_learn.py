"""Calibrators inside scikit-learn's scorers, pipelines and cross-validation."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import softmax
from sklearn.metrics import brier_score_loss, get_scorer, log_loss, make_scorer
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder

import calibayes as cb
from synthetic import overconfident

LOGITS, LABELS = overconfident(600, 3)
PETS = np.array(["dog", "cat", "bird"])


def alone(calibrator):
    return calibrator


def piped(calibrator):
    return make_pipeline("passthrough", calibrator)


@pytest.mark.parametrize("wrap", [alone, piped])
@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr", "neg_brier_score"])
@pytest.mark.parametrize("classes", [PETS, PETS[:2], np.array([7, 0, 1]), np.array([1, 0])])
def test_scorers_give_the_right_value_for_unsorted_classes(classes, scoring, wrap):
    logits, labels = overconfident(600, len(classes))
    if scoring == "neg_brier_score" and len(classes) == 2:
        scoring = "roc_auc"  # the Brier score of two names needs a pos_label
    expected = cross_val_score(cb.TemperatureScaling(), logits, labels, scoring=scoring)
    model = wrap(cb.TemperatureScaling(classes=classes))
    found = cross_val_score(model, logits, classes[labels], scoring=scoring, error_score="raise")
    np.testing.assert_allclose(found, expected)


def test_scorers_that_already_follow_the_columns_are_left_alone():
    logits, labels = overconfident(600, 2)
    fitted = cb.TemperatureScaling(classes=PETS[:2]).fit(logits, labels)
    probs = fitted.predict_proba(logits)
    assert get_scorer("neg_log_loss")(fitted, logits, labels) == -log_loss(labels, probs)
    by_name = make_scorer(brier_score_loss, response_method="predict_proba", pos_label="dog")
    assert by_name(fitted, logits, PETS[labels]) == brier_score_loss(labels == 0, probs[:, 0])

    def own(model, scores, names):
        return model.predict_proba(scores)[0, 0]

    assert (
        cross_val_score(fitted, logits, PETS[labels], scoring=own, cv=[(range(600), [0])])
        == probs[0, 0]
    )


def test_a_metric_whose_order_of_classes_is_unknown_is_refused():
    fitted = cb.TemperatureScaling(classes=PETS).fit(LOGITS, PETS[LABELS])
    scorer = make_scorer(lambda y, probs: log_loss(y, probs), response_method="predict_proba")
    with pytest.raises(ValueError, match="assume sorted classes"):
        scorer(fitted, LOGITS, PETS[LABELS])


@pytest.mark.parametrize("wrap", [alone, piped])
@pytest.mark.parametrize(
    ("classes", "scores", "labels"),
    [
        (PETS, LOGITS, PETS[LABELS]),
        ([2, 0, 1], LOGITS, np.array([2, 0, 1])[LABELS]),
        (None, pd.DataFrame(LOGITS, columns=PETS), PETS[LABELS]),
    ],
)
def test_cross_val_predict_refuses_unsorted_classes(classes, scores, labels, wrap):
    model = wrap(cb.TemperatureScaling(classes=classes))
    with pytest.raises(ValueError, match="cross_val_predict"):
        cross_val_predict(model, scores, labels, method="predict_proba")
    assert (cross_val_predict(model, scores, labels) == labels).mean() > 0.5


@pytest.mark.parametrize(
    "use",
    [
        lambda y: cb.PlattScaling(classes=PETS).fit(LOGITS, y),
        lambda y: cb.PlattScaling().fit(pd.DataFrame(LOGITS, columns=PETS).add_prefix("z_"), y),
        lambda y: cb.PlattScaling(classes=PETS).fit(LOGITS, PETS[LABELS]).score(LOGITS, y),
        lambda y: cb.metrics.nll(softmax(LOGITS, axis=1), y, classes=PETS),
    ],
)
def test_labels_that_were_numbered_in_sorted_order_are_refused(use):
    use(LABELS)
    with pytest.raises(ValueError, match="LabelEncoder"):
        use(LabelEncoder().fit_transform(PETS[LABELS]))


def test_a_model_that_favours_a_rare_class_is_no_sign_of_another_numbering():
    rng = np.random.default_rng(0)
    labels = (rng.random(5000) < 0.05).astype(int)
    log_odds = 1 + labels + rng.normal(size=5000)  # most rows are taken for the rare class
    fitted = cb.PlattScaling(classes=["stay", "churn"]).fit(log_odds, labels)
    assert fitted.predict_proba(log_odds)[:, 1].mean() == pytest.approx(labels.mean(), abs=0.002)


@pytest.mark.parametrize(
    ("model", "labels"), [(cb.TemperatureScaling(), LABELS), (cb.MultiLabel(), np.eye(3)[LABELS])]
)
def test_feature_names_are_recorded(model, labels):
    assert model.fit(pd.DataFrame(LOGITS, columns=PETS), labels).feature_names_in_.tolist() == [
        *PETS
    ]
    assert not hasattr(model.fit(LOGITS, labels), "feature_names_in_")


def test_weights_are_routed_to_a_calibrator_in_a_pipeline():
    weights = 1 + 3 * (LABELS == 0)
    expected = cb.VectorScaling().fit(LOGITS, LABELS, weights)
    with sklearn.config_context(enable_metadata_routing=True):
        model = piped(cb.VectorScaling().set_fit_request(sample_weight=True))
        model.fit(LOGITS, LABELS, sample_weight=weights)
        assert model.score(LOGITS, LABELS) == expected.score(LOGITS, LABELS)
