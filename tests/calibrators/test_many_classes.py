"""`AnchoredBNN` with so many classes that it trains on a sample of each row's classes."""

import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, rel_entr, softmax

import calibayes as cb
from calibayes.calibrators.anchor import Anchor
from calibayes.calibrators.anchored.confusion import needs_hidden_layer
from calibayes.calibrators.class_sample import ClassSample
from calibayes.calibrators.temperature import best_temperature
from calibayes.data.rows import Rows
from calibayes.model.class_mix import summary_features
from synthetic import draw_labels

ROWS, CLASSES = 600, 3000


def vocabulary(rows, classes, seed=0):
    """Return calibrated logits of classes with Zipf frequencies, and labels."""
    random = np.random.default_rng(seed)
    logits = 2 * random.standard_normal((rows, classes)) - np.log(np.arange(1, classes + 1))
    return logits, draw_labels(softmax(logits, axis=1), random)


HONEST, LABELS = vocabulary(ROWS, CLASSES)
NEW = vocabulary(200, CLASSES, seed=1)[0]


@pytest.fixture(scope="module")
def fitted():
    with warnings.catch_warnings(action="error"):  # Most classes have no label, by chance.
        return cb.AnchoredBNN().fit(1.5 * HONEST, LABELS)


def excess(calibrator, scores):
    """Return the mean KL divergence from the true probabilities of the new rows."""
    return rel_entr(softmax(NEW, axis=1), calibrator.predict_proba(scores)).sum(axis=1).mean()


def test_a_sample_holds_the_top_classes_the_label_and_one_class_of_each_band():
    logits = HONEST[:50].round(1)  # The rounding makes ties.
    rows, counts, columns = ClassSample.of(Rows.checked(logits, LABELS[:50], kind="logits"))
    ranked, ends = -np.sort(-logits, axis=1), counts.cumsum().astype(int)
    assert ends[-1] == CLASSES
    assert counts[:10].max() == 1
    np.testing.assert_array_equal(rows.scores, np.take_along_axis(logits, columns, axis=1))
    np.testing.assert_array_equal(columns[np.arange(50), rows.labels], LABELS[:50])
    assert (rows.scores <= ranked[:, ends - counts.astype(int)] + 1e-6).all()
    assert (rows.scores >= ranked[:, ends - 1] - 1e-6).all()
    assert all(len(set(each)) == len(counts) for each in columns.tolist())


def test_a_sample_gives_the_sums_and_the_temperature_of_all_classes():
    data = Rows.checked(HONEST, LABELS, kind="logits")
    rows, counts, _ = ClassSample.of(data)
    for temperature in (0.3, 1, 10):
        ratios = np.exp(rows.scores / temperature) @ counts / np.exp(HONEST / temperature).sum(1)
        assert ratios.mean() == pytest.approx(1, abs=0.002)
    assert best_temperature(rows, counts) == pytest.approx(best_temperature(data), rel=0.002)


def test_it_stays_at_temperature_scaling_where_that_is_right(fitted):
    temperature = cb.TemperatureScaling().fit(1.5 * HONEST, LABELS)
    assert fitted.report_.converged
    assert excess(fitted, 1.5 * NEW) < excess(temperature, 1.5 * NEW) + 0.01


def test_classes_without_a_label_keep_their_probability(fitted):
    is_unseen = np.bincount(LABELS, minlength=CLASSES) == 0
    ours, true = (x[:, is_unseen].sum() for x in (fitted.predict_proba(1.5 * NEW), softmax(NEW, 1)))
    assert is_unseen.mean() > 0.8
    assert ours == pytest.approx(true, rel=0.1)


def test_absent_classes_are_warned_of_if_the_others_are_common():
    logits, labels = 3 * np.random.default_rng(0).normal(size=(300, 60)), np.arange(300) % 30
    logits[np.arange(300), labels] += 6
    with pytest.warns(UserWarning, match="30 of 60 classes never appear"):
        cb.AnchoredBNN().fit(logits, labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    "distort",
    [
        lambda z: z + 2 * (-1) ** np.arange(CLASSES) * (np.arange(CLASSES) < 10),
        lambda z: -((-log_softmax(z, axis=1)) ** 0.4),
        lambda z: z + 100 * (np.arange(CLASSES) == 7),
    ],
    ids=["biased", "misshapen", "offset"],
)
def test_it_corrects_what_a_temperature_cannot(distort):
    ours, theirs = (
        excess(method().fit(distort(HONEST), LABELS), distort(NEW))
        for method in (cb.AnchoredBNN, cb.TemperatureScaling)
    )
    assert ours < theirs / 2


@pytest.mark.parametrize(("mixing", "bias"), [(0, 0), (0, 1), (0.05, 0)])
def test_only_confused_classes_need_the_hidden_layer(mixing, bias):
    random = np.random.default_rng(0)
    honest = 3 * random.standard_normal((3000, 60))
    labels = draw_labels(softmax(honest, axis=1), random)
    confusion = mixing * random.normal(size=(60, 3)) @ random.normal(size=(3, 60))
    scores = honest + honest @ confusion + bias * random.normal(size=60)
    data = Rows.checked(scores, labels, kind="logits")
    assert needs_hidden_layer(data, Anchor.of(data)) == bool(mixing)


@pytest.mark.slow
def test_a_row_gets_one_answer_alone_in_a_batch_from_a_file_and_in_exports(fitted, tmp_path):
    import onnxruntime

    scores = NEW[:3].astype(np.float32)
    expected = fitted.predict_proba(scores)
    fitted.save(tmp_path / "model")
    fitted.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for probs in (
        np.vstack([fitted.predict_proba(row[None]) for row in scores]),
        cb.load(tmp_path / "model").predict_proba(scores),
        fitted.to_torch()(torch.tensor(scores)).numpy(),
        session.run(["probs"], {"scores": scores})[0],
    ):
        np.testing.assert_allclose(probs, expected, rtol=1e-5)
    assert (tmp_path / "model").stat().st_size < 150 * CLASSES


def test_the_class_mix_stores_one_row_for_all_classes_without_a_label(fitted):
    mix, values = fitted.model_.class_mix, summary_features(1.5 * HONEST)
    expected = [values[(c == LABELS) | (c not in LABELS)].mean(axis=0) for c in range(500)]
    assert len(mix.means) == len(set(LABELS)) + 1
    np.testing.assert_allclose(mix.class_means[:500], expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*not converged")
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_a_fit_needs_less_than_three_times_the_memory_of_float32_scores(kind):
    scores, labels = vocabulary(2000, 8000)
    scores[:, np.setdiff1d(np.arange(7000, 8000), labels)] = -np.inf
    scores = (softmax(scores, axis=1) if kind == "probabilities" else scores).astype(np.float32)
    classes = [f"token {each}" for each in range(8000)]
    tracemalloc.start()
    cb.AnchoredBNN(epochs=2, scores=kind, classes=classes).fit(scores, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * scores.nbytes
