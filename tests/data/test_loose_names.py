"""Column names that clearly refer to classes are never ignored in favour of positions."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.model_selection import TunedThresholdClassifierCV

import calibayes as cb
from calibayes.io.costs import read_costs
from calibayes.redaction import redact, redact_settings


def scores_of(classes, rows=200):
    random = np.random.default_rng(0)
    labels = random.integers(len(classes), size=rows)
    logits = random.normal(size=(rows, len(classes))) + 3 * np.eye(len(classes))[labels]
    return pd.DataFrame(softmax(logits, axis=1), columns=classes), np.array(classes)[labels]


def quick():
    return cb.TemperatureScaling(scores="probabilities")


@pytest.mark.parametrize(
    ("columns", "classes"),
    [
        (["probstay", "probchurn"], ["stay", "churn"]),
        (["p_stayed", "p_churned"], ["stay", "churn"]),
        (["p_neg", "p_neu", "p_pos"], ["negative", "neutral", "positive"]),
        (["prob_not_spam", "prob_spam"], ["ham", "spam"]),
        (["males", "females"], ["male", "female"]),
        (["p_newyork", "p_cafe"], ["New York", "café"]),
        (["猫概率", "狗概率"], ["猫", "狗"]),
        (["insect", "elephants"], ["ant", "elephant"]),
    ],
)
def test_columns_that_resemble_the_classes_are_taken_only_in_their_order(columns, classes):
    probs, labels = scores_of(classes)
    probs.columns = columns
    assert cb.metrics.accuracy(probs, labels, classes=classes) > 0.9
    if "ant" not in classes:
        with pytest.raises(ValueError, match="Name the columns after"):
            cb.metrics.accuracy(probs[columns[::-1]], labels, classes=classes)


def records(row):
    return [{"Name": name, "Score": score} for name, score in row.items()]


@pytest.mark.parametrize(
    "as_rows",
    [
        lambda frame: [row for _, row in frame.iterrows()],
        lambda frame: list(frame.itertuples(index=False)),
        lambda frame: [{"File": "a", "Classes": records(row)} for _, row in frame.iterrows()],
    ],
)
def test_rows_are_matched_by_their_own_names(as_rows):
    probs, labels = scores_of(["dog", "cat", "bird"])
    fitted = quick().fit(probs, labels)
    found = fitted.predict_proba(as_rows(probs[["bird", "dog", "cat"]]))
    np.testing.assert_allclose(found, fitted.predict_proba(probs))


def test_records_are_one_row_only_if_they_list_the_classes_of_one_text():
    probs, labels = scores_of(["stay", "churn"])
    fitted = quick().fit(probs, labels)
    assert fitted.predict(records({"churn": 0.9, "stay": 0.1})).tolist() == ["churn"]
    assert fitted.predict(records({"churn": 0.9, "stay": 0.8})).tolist() == ["churn", "stay"]


def test_a_threshold_is_tuned_on_the_right_one_of_unsorted_classes():
    probs, labels = scores_of(["stay", "churn"])
    assert TunedThresholdClassifierCV(quick(), cv=2).fit(probs, labels).score(probs, labels) > 0.9


@pytest.mark.parametrize("kind", [cb.PredictionSets, cb.AutoAccept])
def test_decisions_have_the_feature_names_of_their_fit(kind):
    probs, labels = scores_of(["dog", "cat", "bird"], rows=600)
    model = kind(0.5, calibrator=quick()).fit(probs, labels)
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (list(probs), 3)
    assert not hasattr(
        model.fit(probs.to_numpy(), probs.columns.get_indexer(labels)), "feature_names_in_"
    )


def test_shift_aware_has_the_feature_names_of_its_fit():
    probs, labels = scores_of(["dog", "cat", "bird"])
    aware = cb.ShiftAware(quick())
    assert not hasattr(aware, "feature_names_in_")
    aware.fit(probs, labels, [(probs, np.roll(labels, 1))])
    assert (aware.feature_names_in_.tolist(), aware.n_features_in_) == (list(probs), 3)


@pytest.mark.parametrize(
    ("table", "action"),
    [
        (",pred_stay,pred_churn\ntrue_stay,0,1\ntrue_churn,100,0", "pred_churn"),
        (",pred_stay,pred_churn\nstay,0,1\nchurn,100,0", "pred_churn"),
        ("label,stay,churn\nstay,0,1\nchurn,100,0", "churn"),
        (",true_stay,true_churn\npred_stay,0,100\npred_churn,1,0", "pred_churn"),
        ("label,stay,churn\nwait,0,100\ncall,1,0", "call"),
        (",pred_stay,pred_churn\nwait,0,100\ncall,1,0", "call"),
    ],
)
def test_a_cost_tables_headings_say_which_axis_is_true(tmp_path, table, action):
    (path := tmp_path / "costs.csv").write_text(table)
    for costs in (pd.read_csv(path, index_col=0), read_costs(path, ["stay", "churn"], None)):
        assert cb.decide([0.1], costs, classes=["stay", "churn"]).tolist() == [action]


def test_stated_priors_restore_a_class_that_was_absent_from_the_fit():
    probs, labels = scores_of(["a", "b", "c"], rows=900)
    probs[:] = softmax(
        np.log(probs.to_numpy()) + np.random.default_rng(1).normal(0, 2, (900, 3)), 1
    )
    with pytest.warns(UserWarning, match="almost no probability.*adapt_priors"):
        fitted = cb.AnchoredBNN(scores="probabilities").fit(
            probs[labels != "a"], labels[labels != "a"]
        )
    restored = fitted.adapt_priors(priors=[1, 1, 1])
    assert restored.score(probs, labels) > fitted.score(probs, labels) + 0.2


def test_a_random_value_is_a_secret_under_any_name_that_ends_in_key():
    secret = "9f8e7d6c5b4a39281706f5e4"
    settings = {"wandb_key": secret, "sort_key": "customer_number_2024", "s3_key": "2024/a.csv"}
    assert redact_settings(settings) == settings | {"wandb_key": "***"}
    assert redact(f"OPENAI_KEY={secret} run --comet-key {secret}").count("***") == 2
    assert redact("login eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9.c2ln") == "login ***"
