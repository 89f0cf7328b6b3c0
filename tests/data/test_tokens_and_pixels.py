"""Scores with leading axes give the results of their labelled positions, grouped by sequence."""

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

import calibayes as cb
from calibayes.data.flattening import flattened


def tokens(shape=(120, 12), classes=4, seed=0):
    """Return overconfident logits with an error that each sequence shares, and padded labels."""
    random = np.random.default_rng(seed)
    truth = 2 * random.normal(size=(*shape, classes))
    shared = random.normal(size=(shape[0], *[1] * (len(shape) - 1), classes))
    labels = (truth + shared + random.gumbel(size=truth.shape)).argmax(axis=-1)
    lengths = random.integers(2, shape[1] + 1, shape[0])
    labels[np.arange(shape[1]) >= lengths[:, None]] = -100
    return 3 * truth, labels


LOGITS, LABELS = tokens()
KEPT = LABELS != -100
SEQUENCES = np.nonzero(KEPT)[0]
ROWS = LOGITS[KEPT], LABELS[KEPT]
NAMES = np.array(["O", "PER", "LOC", "ORG"])
FITTED = cb.TemperatureScaling().fit(*ROWS, groups=SEQUENCES)


def unpadded(values):
    return [each[kept] for each, kept in zip(values, KEPT, strict=True)]


@pytest.mark.parametrize("shape", [(120, 12), (20, 6, 5), (10, 3, 4, 5)])
def test_a_fit_equals_that_of_the_labelled_positions_grouped_by_sequence(shape):
    logits, labels = tokens(shape)
    kept = labels != -100
    probs = cb.AnchoredBNN().fit(logits, labels).predict_proba(logits)
    plain = cb.AnchoredBNN().fit(logits[kept], labels[kept], groups=np.nonzero(kept)[0])
    assert probs.shape == logits.shape
    np.testing.assert_allclose(probs[kept], plain.predict_proba(logits[kept]), atol=1e-12)
    assert cb.metrics.nll(probs, labels) < 0.8 * cb.metrics.nll(softmax(logits, axis=-1), labels)


FORMS = {
    "tensors with gradients": (torch.tensor(LOGITS, requires_grad=True), torch.tensor(LABELS)),
    "nested lists": (LOGITS.tolist(), LABELS.tolist()),
    "NaN at the padding": (np.where(KEPT[..., None], LOGITS, np.nan), LABELS),
    "float labels": (LOGITS, LABELS.astype(float)),
    "labels with a last axis": (LOGITS, LABELS[..., None]),
    "arrays of different lengths": (unpadded(LOGITS), unpadded(LABELS)),
    "tensors of different lengths": (
        [torch.tensor(each, requires_grad=True) for each in unpadded(LOGITS)],
        [each.tolist() for each in unpadded(LABELS)],
    ),
    "an empty sequence": ([[], *unpadded(LOGITS)], [[], *unpadded(LABELS)]),
    "columns of lists": (
        pd.Series([each.tolist() for each in unpadded(LOGITS)]),
        pd.Series(unpadded(LABELS)),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_tokens_gives_the_same_fit(form):
    fitted = cb.TemperatureScaling().fit(*FORMS[form])
    np.testing.assert_allclose(fitted.predict_proba(LOGITS), FITTED.predict_proba(LOGITS))
    assert fitted.score(*FORMS[form]) == pytest.approx(FITTED.score(*ROWS))


def test_plain_rows_may_be_a_list_of_tensors_with_gradients():
    rows = [torch.tensor(each, requires_grad=True) for each in ROWS[0]]
    fitted = cb.TemperatureScaling().fit(rows, list(torch.tensor(ROWS[1])), groups=SEQUENCES)
    np.testing.assert_allclose(fitted.predict_proba(rows), FITTED.predict_proba(ROWS[0]))


def test_bfloat16_is_read():
    logits = torch.tensor(LOGITS).bfloat16()
    probs = cb.TemperatureScaling().fit(logits, LABELS).predict_proba(logits)
    np.testing.assert_allclose(probs, FITTED.predict_proba(LOGITS), atol=0.02)


def test_named_labels_may_be_mixed_with_the_ignored_label():
    labels = [[-100 if x == -100 else NAMES[x] for x in row] for row in LABELS]
    fitted = cb.TemperatureScaling(classes=NAMES).fit(LOGITS, labels)
    np.testing.assert_array_equal(fitted.predict(LOGITS), NAMES[LOGITS.argmax(axis=-1)])


def test_plain_rows_leave_out_the_ignored_label_with_their_weights():
    weights = np.random.default_rng(0).random(LABELS.size)
    frame = pd.DataFrame(LOGITS.reshape(-1, 4), columns=NAMES)
    fitted = cb.TemperatureScaling().fit(frame, LABELS.ravel(), weights)
    plain = cb.TemperatureScaling().fit(*ROWS, weights[KEPT.ravel()])
    np.testing.assert_allclose(fitted.predict_proba(frame), plain.predict_proba(frame.to_numpy()))
    assert list(fitted.feature_names_in_) == list(NAMES)


def test_a_class_that_is_called_minus_100_is_kept():
    classes = np.array([-100, 0, 100, 200])
    probs, labels = softmax(ROWS[0], axis=1), classes[ROWS[1]]
    expected = pytest.approx(cb.metrics.nll(probs, ROWS[1]))
    assert cb.metrics.nll(probs, labels, classes=classes) == expected
    assert cb.metrics.nll(pd.DataFrame(probs, columns=classes), labels) == expected


def test_predictions_keep_the_layout_and_mark_padding():
    padded = np.where(KEPT[..., None], LOGITS, np.nan)
    probs = FITTED.predict_proba(padded)
    np.testing.assert_array_equal(probs[KEPT], FITTED.predict_proba(ROWS[0]))
    assert np.isnan(probs[~KEPT]).all()
    np.testing.assert_array_equal(FITTED.predict(padded), np.where(KEPT, LOGITS.argmax(-1), -100))
    for found, expected in zip(
        FITTED.predict_proba(unpadded(LOGITS)), unpadded(probs), strict=True
    ):
        np.testing.assert_array_equal(found, expected)
    assert FITTED.predict_proba(LOGITS[:0]).shape == (0, 12, 4)
    assert cb.decide(probs, 1 - np.eye(4)).shape == LABELS.shape
    assert cb.AnchoredBNN().fit(LOGITS, LABELS).uncertainty(LOGITS).total.shape == LABELS.shape


def test_one_score_for_each_pixel_is_that_of_the_second_class():
    logits, labels = tokens((30, 6, 5), classes=2)
    log_odds = np.diff(logits)
    fitted = cb.TemperatureScaling().fit(log_odds, labels)
    both = cb.TemperatureScaling().fit(logits, labels)
    np.testing.assert_allclose(
        fitted.predict_proba(log_odds), both.predict_proba(logits), atol=1e-6
    )


def test_multi_label_tokens_are_read():
    random = np.random.default_rng(0)
    flags = np.where(KEPT[..., None], random.logistic(size=LOGITS.shape) < LOGITS / 3, -100)
    fitted = cb.MultiLabel().fit(LOGITS, flags)
    plain = cb.MultiLabel().fit(LOGITS[KEPT], flags[KEPT], groups=SEQUENCES)
    np.testing.assert_allclose(fitted.predict_proba(LOGITS)[KEPT], plain.predict_proba(ROWS[0]))
    assert cb.evaluate(LOGITS, flags, model=fitted).to_dict()["rows"] == KEPT.sum()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("calibrator", [cb.TemperatureScaling(), FITTED])
@pytest.mark.parametrize(("rule", "level"), [(cb.PredictionSets, 0.9), (cb.AutoAccept, 0.3)])
def test_decisions_keep_the_leading_axes(rule, level, calibrator):
    logits, labels = tokens(seed=1)
    kept = labels != -100
    fitted = rule(level, calibrator=calibrator).fit(logits, labels)
    plain = rule(level, calibrator=calibrator)
    plain.fit(logits[kept], labels[kept], groups=np.nonzero(kept)[0])
    decisions = fitted.predict(np.where(KEPT[..., None], LOGITS, np.nan))
    np.testing.assert_array_equal(decisions[KEPT], plain.predict(ROWS[0]))
    assert decisions.any()
    assert not decisions[~KEPT].any()
    assert {each.shape for each in fitted.columns(LOGITS).values()} == {LABELS.shape}


def test_columns_may_describe_sequences_or_tokens():
    random = np.random.default_rng(0)
    source = pd.Series(random.integers(2, size=120), dtype="category")
    weights, authors, length = 1 + random.random(120), np.arange(120) // 2, random.random((120, 12))
    logits = LOGITS + 6 * np.eye(4)[source][:, None]
    features = {"source": source, "length": length}
    of_rows = {"source": source.iloc[SEQUENCES], "length": length[KEPT]}
    fitted = cb.FeatureAware(cb.TemperatureScaling())
    fitted.fit(logits, LABELS, weights, authors.tolist(), features=features)
    plain = cb.FeatureAware(cb.TemperatureScaling())
    plain.fit(logits[KEPT], ROWS[1], weights[SEQUENCES], authors[SEQUENCES], features=of_rows)
    assert "source" in str(fitted.effects_[0])
    expected = plain.predict_proba(logits[KEPT], features=of_rows)
    np.testing.assert_allclose(fitted.predict_proba(logits, features=features)[KEPT], expected)
    ragged = fitted.predict_proba(
        unpadded(logits), features=features | {"length": unpadded(length)}
    )
    np.testing.assert_allclose(np.concatenate(ragged), expected)


def test_reports_metrics_and_plots_count_sequences():
    probs, by = softmax(LOGITS, axis=-1), np.array(["news", "chat"] * 60)
    found = cb.evaluate(probs, LABELS, by={"source": by})
    plain = cb.evaluate(probs[KEPT], ROWS[1], groups=SEQUENCES, by={"source": by[SEQUENCES]})
    assert found.to_dict() == plain.to_dict()
    assert "120 groups" in found.verdict
    rows = probs[KEPT], ROWS[1]
    assert cb.metrics.intervals(probs, LABELS) == cb.metrics.intervals(*rows, groups=SEQUENCES)
    assert cb.metrics.ece(probs, LABELS) == cb.metrics.ece(*rows)
    assert cb.metrics.ece_floor(probs) == cb.metrics.ece_floor(probs.reshape(-1, 4))
    assert cb.metrics.differences(FITTED.predict_proba(LOGITS), probs, LABELS)["nll"].high < 0
    assert cb.plots.reliability(probs, LABELS, ax=Figure().add_subplot()).has_data()
    for test in (None, tokens(seed=1)):
        assert cb.compare(LOGITS, LABELS, test=test, methods=["temperature"]).best == "temperature"


def test_shift_aware_and_priors_take_tokens():
    foggy = [(LOGITS + np.random.default_rng(0).normal(0, x, LOGITS.shape), LABELS) for x in (3, 9)]
    aware = cb.ShiftAware(cb.TemperatureScaling()).fit(LOGITS, LABELS, shifted=foggy)
    assert aware.adapt(foggy[1][0]).adaptation_.applied
    assert not FITTED.adapt_priors(LOGITS, reference=(LOGITS, LABELS)).adaptation_.applied


def test_a_single_sequence_is_not_one_group():
    logits, labels = ROWS[0][None], ROWS[1][None]
    assert flattened(logits, labels).layout.groups() is None
    assert cb.evaluate(logits, labels, scores="logits").status == "miscalibrated"


def images(size, classes):
    """Return smooth logits with the classes first, and their labels."""
    random = np.random.default_rng(0)
    logits = 10 * gaussian_filter(random.normal(size=(6, classes, size, size)), (0, 0, 2, 2))
    return logits, (logits + random.gumbel(size=logits.shape) / 2).argmax(axis=1)


@pytest.mark.parametrize("size", [12, 8])
def test_classes_on_the_first_axis_are_refused_even_if_the_shape_fits(size):
    logits, labels = images(size, classes=8)
    with pytest.raises(ValueError, match=r"np.moveaxis\(scores, 1, -1\)"):
        cb.TemperatureScaling().fit(logits, labels)
    fitted = cb.TemperatureScaling().fit(moved := np.moveaxis(logits, 1, -1), labels)
    assert fitted.predict(moved).shape == labels.shape
    with pytest.raises(ValueError, match=r"np.moveaxis\(scores, 1, -1\)"):
        fitted.predict_proba(logits)


def test_a_causal_models_labels_must_be_shifted():
    random = np.random.default_rng(0)
    ids = random.integers(50, size=(8, 30))
    logits = random.normal(size=(8, 30, 50)) + 2 * np.eye(50)[np.roll(ids, -1, axis=1)]
    with pytest.raises(ValueError, match=r"causal language model.*logits\[:, :-1\]"):
        cb.TemperatureScaling().fit(logits, ids)
    assert cb.evaluate(logits[:, :-1], ids[:, 1:], scores="logits").to_dict()["rows"] == 8 * 29


def test_uninformative_scores_are_not_taken_for_misaligned_ones():
    random = np.random.default_rng(0)
    for _ in range(200):
        flat = flattened(random.normal(size=(30, 3, 3)), random.integers(3, size=(30, 3)))
        assert len(flat.labels) == 90


def changed(values, place, value):
    values = values.copy()
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((changed(LOGITS, (7, 1, 2), np.nan), LABELS), r"position \[7, 1\] has nan"),
        ((LOGITS, changed(LABELS, (9, 0), 4)), r"from 0 to 3, but position \[9, 0\] has 4"),
        ((LOGITS.reshape(-1, 4), changed(LABELS.ravel(), 600, 4)), "but row 600 has 4"),
        ((LOGITS, np.where(KEPT, LABELS, 255).astype(np.uint8)), "255 marks.*replace it by -100"),
        ((LOGITS, np.full_like(LABELS, -100)), "no position has a label other than -100"),
        ((LOGITS, LABELS[:, 1:]), r"need labels of the shape \(120, 12\), not \(120, 11\)"),
        ((LOGITS, unpadded(LABELS)), r"Sequence \d+ has scores of the shape \(12, 4\)"),
        ((unpadded(LOGITS), unpadded(LABELS)[1:]), "120 sequences of scores but 119"),
        ((LOGITS, np.eye(4)[LABELS.clip(0)]), "one-hot"),
        ((LOGITS[..., 0], LABELS), r"scores\[..., None\]"),
        ((LOGITS, LABELS, np.ones(7)), "weights with a value for each of the 120 sequences"),
        ((LOGITS, LABELS, changed(np.ones(120), 3, -1)), r"position \[3, 0\] has -1"),
    ],
)
def test_bad_tokens_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        cb.TemperatureScaling().fit(*arguments)
