"""Scores that name their classes are matched by name, and not by position."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier

import calibayes as cb
from calibayes.data.column_matching import match_columns
from synthetic import overconfident, several_labels

LOGITS, LABELS = overconfident(600, 3)
PROBS, NAMES = softmax(LOGITS, axis=1), np.array(["dog", "cat", "bird"])
PAIR, EVENTS = overconfident(600, 2)
PAIR, CHURN = softmax(PAIR, axis=1), np.array(["stay", "churn"])


def columns(matrix, names, pattern="{}"):
    """Return a dict of columns, in reverse order."""
    return {pattern.format(name): matrix[:, at] for at, name in reversed(list(enumerate(names)))}


def pipeline(matrix, names, top_k=None):
    """Return what the text-classification pipeline of transformers does."""
    return [
        [{"label": str(names[at]), "score": float(row[at])} for at in np.argsort(-row)[:top_k]]
        for row in matrix
    ]


def zero_shot(matrix, names):
    return [
        {
            "sequence": "a text",
            "labels": [x["label"] for x in row],
            "scores": [x["score"] for x in row],
        }
        for row in pipeline(matrix, names)
    ]


LAYOUTS = {
    "pandas": lambda *a: pd.DataFrame(columns(*a, "prob_{}")),
    "polars": lambda *a: pl.DataFrame(columns(*a, "{}_score")),
    "arrow": lambda *a: pa.table(columns(*a, "P({})")),
    "dict": columns,
    "records": lambda *a: pd.DataFrame(columns(*a)).to_dict("records"),
    "structured": lambda *a: pd.DataFrame(columns(*a)).to_records(index=False),
    "polars struct": lambda *a: pl.DataFrame(columns(*a)).to_struct(),
    "pipeline": pipeline,
    "pipeline in pandas": lambda *a: pd.Series(pipeline(*a), index=range(7, 7 + len(a[0]))),
    "pipeline in polars": lambda *a: pl.DataFrame({"output": pipeline(*a)}),
    "pipeline in arrow": lambda *a: pa.array(pipeline(*a)),
    "zero-shot": zero_shot,
    "zero-shot in pandas": lambda *a: pd.DataFrame(zero_shot(*a)),
    "zero-shot in polars": lambda *a: pl.DataFrame(zero_shot(*a)),
}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


def temperature(**settings):
    return cb.TemperatureScaling(scores="probabilities", **settings)


def test_metrics_read_every_layout_by_name(layout):
    scores, expected = layout(PROBS, NAMES), pytest.approx(cb.metrics.nll(PROBS, LABELS))
    assert cb.metrics.nll(scores, NAMES[LABELS]) == expected
    assert cb.metrics.nll(scores, pl.Series(NAMES[LABELS]), classes=NAMES) == expected
    assert cb.metrics.nll(scores, LABELS, classes=NAMES) == expected


def test_a_baseline_is_matched_to_the_columns_that_it_is_compared_with(layout):
    frame, baseline = pd.DataFrame(PROBS, columns=NAMES), layout(PROBS, NAMES)
    assert cb.metrics.differences(frame, baseline, LABELS, resamples=100)["nll"].value == 0
    assert cb.metrics.ece_floor(baseline) == pytest.approx(cb.metrics.ece_floor(PROBS))


def test_segments_come_from_any_table():
    regions = ["north", "south"] * 300
    expected = cb.evaluate(PAIR, EVENTS, by={"region": regions}).to_dict()["segments"]
    for by in (pa.table({"region": regions}), pl.Series("region", regions)):
        assert cb.evaluate(PAIR, EVENTS, by=by).to_dict()["segments"] == expected


def test_a_calibrator_reads_every_layout_by_name(layout):
    expected = temperature().fit(PROBS, LABELS).predict_proba(PROBS)
    for fitted_on in (PROBS, layout(PROBS, NAMES)):
        fitted = temperature(classes=NAMES).fit(fitted_on, NAMES[LABELS])
        np.testing.assert_allclose(fitted.predict_proba(layout(PROBS, NAMES)), expected)
        np.testing.assert_allclose(fitted.predict_proba(layout(PROBS[:1], NAMES)), expected[:1])


def test_several_labels_read_every_layout_by_name(layout):
    logits, flags, _ = several_labels(300, 3)
    probs, model = expit(logits), cb.MultiLabel(scores="probabilities", classes=NAMES)
    expected = model.fit(probs, flags).predict_proba(probs)
    model.fit(layout(probs, NAMES), pl.DataFrame(columns(flags, NAMES, "is_{}")))
    np.testing.assert_allclose(model.predict_proba(layout(probs, NAMES)), expected)


def monitored(scores):
    fitted = temperature(classes=NAMES).fit(PROBS, LABELS)
    state = cb.shift.start(fitted, scores, NAMES[LABELS])
    check = cb.shift.step(state, scores, cb.shift.Labelled(scores, NAMES[LABELS]))[1]
    return check.status, check.evidence["labelled_rows"], check.evidence["loss"]


def compared(scores):
    found = cb.compare(
        pd.DataFrame(
            PROBS[::-1] ** 2 / (PROBS[::-1] ** 2).sum(axis=1, keepdims=True), columns=NAMES
        ),
        LABELS[::-1],
        test=(scores, LABELS),
        scores="probabilities",
        methods=["temperature"],
    )
    return found.verdict


ENTRY_POINTS = {
    "evaluate": lambda s: cb.evaluate(s, NAMES[LABELS], classes=NAMES).verdict,
    "evaluate a model": lambda s: (
        cb.evaluate(s, NAMES[LABELS], model=temperature(classes=NAMES).fit(PROBS, LABELS)).verdict
    ),
    "compare": compared,
    "sets": lambda s: (
        cb.PredictionSets(0.9, calibrator=temperature(classes=NAMES))
        .fit(s, NAMES[LABELS])
        .columns(s)["prediction_set"]
        .tolist()
    ),
    "monitor": monitored,
}


@pytest.mark.parametrize("use", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.parametrize("name", ["arrow", "dict", "pipeline"])
def test_other_entry_points_read_by_name(use, name):
    assert use(LAYOUTS[name](PROBS, NAMES)) == use(PROBS)


def test_a_fit_on_logit_columns_predicts_from_score_columns_in_any_order(tmp_path):
    logits, labels = overconfident(600, 10)
    frame = pd.DataFrame(logits, columns=list("abcdefghij"))
    cb.VectorScaling().fit(frame.add_prefix("logit_"), labels).save(tmp_path / "model")
    fitted, others = cb.load(tmp_path / "model"), frame.add_prefix("score_").iloc[:, ::-1]
    np.testing.assert_allclose(fitted.predict_proba(others), fitted.predict_proba(logits))
    for wrong in (
        others.rename(columns={"score_j": "score_k"}),
        others.set_axis([*"klmnopqrst"], axis=1),
    ):
        with pytest.raises(ValueError, match="There is no column for"):
            fitted.predict_proba(wrong)


@pytest.mark.parametrize(
    ("given", "wanted", "order"),
    [
        (["prob_churn", "prob_stay"], ["stay", "churn"], [1, 0]),
        (["probChurn", "Stay prob"], ["stay", "churn"], [1, 0]),
        (["p_spam", "p_not_spam"], ["not spam", "spam"], [1, 0]),
        (["prob_>50K", "prob_<=50K"], ["<=50K", ">50K"], [1, 0]),
        (["p_1", "p_-1", "p_0"], [-1.0, 0.0, 1.0], [1, 2, 0]),
        (["p_A-", "p_A+", "p_A"], ["A", "A+", "A-"], [2, 1, 0]),
        (["prob_yes", "prob_no"], [False, True], [1, 0]),
        (["POS", "NEG"], ["negative", "positive"], [1, 0]),
        (["logit_0", "logit_1"], ["yes", "no"], None),
        (["p_cat", "p_cow"], ["cat", "dog"], None),
    ],
)
def test_names_are_matched_without_the_words_around_them(given, wanted, order):
    assert match_columns(given, wanted) == order


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ([False, True], EVENTS == 1),
        (["prob_no", "prob_yes"], EVENTS),
        (["not_fraud", "fraud"], EVENTS),
        (["prob_1", "prob_2"], EVENTS + 1),
        (["LABEL_0", "LABEL_1"], EVENTS),
    ],
)
def test_numbers_and_flags_as_labels_find_their_columns(names, labels):
    expected = cb.metrics.nll(PAIR, EVENTS)
    assert cb.metrics.nll(pd.DataFrame(PAIR, columns=names).iloc[:, ::-1], labels) == expected
    assert cb.metrics.nll(pipeline(PAIR, names), labels) == expected


def test_stated_classes_are_assigned_in_order_to_columns_with_unrelated_names():
    frame, expected = pd.DataFrame(PAIR, columns=["left", "right"]), cb.metrics.nll(PAIR, EVENTS)
    fitted = temperature(classes=CHURN).fit(frame, CHURN[EVENTS])
    assert cb.metrics.nll(frame, CHURN[EVENTS], classes=CHURN) == expected
    assert fitted.score(frame.iloc[:, ::-1], CHURN[EVENTS]) == fitted.score(PAIR, EVENTS)
    with pytest.raises(ValueError, match="no column for 'stay'"):
        cb.metrics.nll(frame.set_axis(["p_churn", "p_other"], axis=1), EVENTS, classes=CHURN)


@pytest.mark.parametrize(
    "series", [lambda name, x: pd.Series(x, name=name), pl.Series, lambda name, x: {name: x}]
)
def test_a_single_column_scores_the_class_that_it_is_named_after(series):
    expected = pytest.approx(cb.metrics.nll(PAIR, EVENTS))
    assert cb.metrics.nll(series("prob_churn", PAIR[:, 1]), CHURN[EVENTS]) == expected
    fitted = temperature().fit(series("prob_churn", PAIR[:, 1]), CHURN[EVENTS])
    with pytest.raises(ValueError, match="seems to be that of 'stay'"):
        fitted.predict_proba(series("prob_stay", PAIR[:, 0]))
    with pytest.raises(ValueError, match="seems to be that of 'stay'"):
        cb.metrics.nll(series("prob_stay", PAIR[:, 0]), CHURN[EVENTS], classes=CHURN)


@pytest.mark.parametrize(
    "convert", [pd.Series, pl.Series, pa.array, lambda x: pl.DataFrame({"z": x})]
)
def test_a_column_of_lists_is_a_matrix(convert):
    assert cb.metrics.nll(convert(PROBS.tolist()), LABELS) == cb.metrics.nll(PROBS, LABELS)


def test_rows_that_lack_one_class_are_completed():
    top = [row[0] for row in pipeline(PAIR, CHURN, top_k=1)]
    fitted = temperature(classes=CHURN).fit(top, CHURN[EVENTS])
    np.testing.assert_allclose(fitted.predict_proba(top), fitted.predict_proba(PAIR), atol=1e-6)
    np.testing.assert_allclose(fitted.predict_proba(top[:1]), fitted.predict_proba(top)[:1])
    found = cb.metrics.brier(pipeline(PROBS, NAMES, top_k=2), NAMES[LABELS])
    assert found == pytest.approx(cb.metrics.brier(PROBS, LABELS))


def test_a_zero_shot_answer_for_one_text_is_one_row():
    fitted = temperature(classes=NAMES).fit(PROBS, LABELS)
    assert (
        fitted.predict_proba(zero_shot(PROBS, NAMES)[0]) == fitted.predict_proba(PROBS[:1])
    ).all()


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        (pipeline(PROBS, NAMES, top_k=1), NAMES[LABELS], "top_k=None"),
        ([{"label": "LABEL_0", "score": 0.9}] * 600, EVENTS, "top_k=None"),
        (pipeline(PROBS, NAMES), LABELS, "in its own order"),
        ([*pipeline(PROBS[1:], NAMES), None], NAMES[LABELS], "row 599 is empty"),
    ],
)
def test_rows_that_cannot_be_read_by_name_are_refused(scores, labels, message):
    with pytest.raises(ValueError, match=message):
        cb.metrics.nll(scores, labels)


@pytest.mark.parametrize("classes", [None, CHURN])
@pytest.mark.parametrize("scores", [PAIR, PAIR[:, 1], columns(PAIR, CHURN, "prob_{}")])
def test_the_error_quotes_a_misspelled_label(scores, classes):
    with pytest.raises(ValueError, match="row 599 has 'Stya'"):
        temperature(classes=classes).fit(scores, [*CHURN[EVENTS[:-1]], "Stya"])


def test_a_multi_output_classifiers_list_of_arrays_is_read():
    features, flags, _ = several_labels(300, 3)
    outputs = (
        MultiOutputClassifier(LogisticRegression()).fit(features, flags).predict_proba(features)
    )
    matrix = np.column_stack([each[:, 1] for each in outputs])
    expected = cb.MultiLabel(scores="probabilities").fit(matrix, flags).predict_proba(matrix)
    for kind, scores in (("probabilities", outputs), ("logits", list(map(np.log, outputs)))):
        probs = cb.MultiLabel(scores=kind).fit(scores, flags).predict_proba(scores)
        np.testing.assert_allclose(probs, expected, atol=1e-6)
    with pytest.raises(ValueError, match="look like probabilities"):
        cb.MultiLabel().fit(outputs, flags)
