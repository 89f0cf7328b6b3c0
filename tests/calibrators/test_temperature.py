import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from calibayes import TemperatureScaling
from synthetic import overconfident

pytestmark = pytest.mark.filterwarnings("ignore:.*never appear as a label")


@given(st.integers(0, 10_000), st.floats(0.2, 8))
def test_matches_direct_minimisation_and_keeps_the_top_class(seed, temperature):
    logits, labels = overconfident(100, 4, temperature, seed)

    def nll(t):
        return -log_softmax(logits / t, axis=1)[np.arange(100), labels].mean()

    best = minimize_scalar(nll, bounds=(0.01, 100), method="bounded", options={"xatol": 1e-9}).x
    fitted = TemperatureScaling().fit(logits, labels)
    assert fitted.temperature_ == pytest.approx(best, rel=1e-5)
    assert (fitted.predict(logits) == logits.argmax(axis=1)).all()


@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1e6, 1e30])
def test_any_scale_of_logits(scale):
    logits, labels = overconfident()
    plain, scaled = (TemperatureScaling().fit(logits * each, labels) for each in (1, scale))
    assert scaled.temperature_ == pytest.approx(plain.temperature_ * scale, rel=1e-9, abs=0)


def test_runs_to_convergence():
    fitted = TemperatureScaling().fit([[1, 0]] * 10, [0] * 9 + [1])
    assert fitted.temperature_ == pytest.approx(1 / np.log(9), rel=1e-10)


def test_scores_worse_than_chance_give_a_uniform_output():
    with pytest.warns(UserWarning, match="no better than chance"):
        fitted = TemperatureScaling().fit([[2, 0]] * 4, [1, 1, 1, 0])
    assert fitted.temperature_ > 0
    np.testing.assert_allclose(fitted.predict_proba([[2, 0]]), [[0.5, 0.5]], atol=1e-5)


def test_separable_rows_do_not_give_certainty():
    with pytest.warns(UserWarning, match="Every row is classified correctly"):
        fitted = TemperatureScaling().fit([[3, 0], [0, 3]] * 4, [0, 1] * 4)
    np.testing.assert_allclose(fitted.predict_proba([[3, 0]]), [[0.9 + 2 / 45, 1 / 18]])


def test_constant_rows_are_left_alone():
    assert TemperatureScaling().fit(np.full((4, 2), 3.0), [0, 1, 0, 0]).temperature_ == 1


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 5e-3), (torch.bfloat16, 2e-2)]
)
def test_the_dtype_does_not_change_the_result(dtype, tolerance):
    probs = torch.tensor([[0.9, 0.05, 0.05]] * 4, dtype=dtype)
    fitted = TemperatureScaling(scores="probabilities").fit(probs, [0, 0, 1, 2])
    assert fitted.temperature_ == pytest.approx(4.170, abs=tolerance)
    np.testing.assert_allclose(fitted.predict_proba(probs)[0], [0.5, 0.25, 0.25])


@pytest.mark.parametrize("shape", [(8,), (8, 1)])
def test_one_column_of_logits(shape):
    logits = np.repeat([3.0, -3.0], 4).reshape(shape)
    fitted = TemperatureScaling().fit(logits, [1, 1, 1, 0, 0, 0, 0, 1])
    assert fitted.temperature_ == pytest.approx(2.731, abs=1e-3)
    np.testing.assert_allclose(fitted.predict_proba(logits)[[0, -1], 1], [0.75, 0.25])


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_exact_zeros_and_ones(kind):
    scores = np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]
    scores = scores if kind == "probabilities" else np.where(scores, 0, -np.inf)
    fitted = TemperatureScaling(scores=kind).fit(scores, [0, 1, 2, 1])
    np.testing.assert_allclose(fitted.predict_proba(scores)[0], [0.75, 0.125, 0.125])


def test_a_class_masked_by_a_huge_negative_logit():
    logits, labels = overconfident()
    masked = np.column_stack([logits, np.full(len(logits), np.finfo(np.float32).min)])
    plain = TemperatureScaling().fit(logits, labels).temperature_
    assert TemperatureScaling().fit(masked, labels).temperature_ == pytest.approx(plain)


def test_a_class_without_labels_keeps_its_column():
    fitted = TemperatureScaling().fit([[2, 0, 0]] * 3 + [[0, 0, 2]] * 2, [0, 0, 2, 2, 2])
    np.testing.assert_allclose(fitted.predict_proba([[0, 2, 0]]), [[0.1, 0.8, 0.1]])


def test_labels_as_a_list_of_names():
    fitted = TemperatureScaling(classes=["cat", "dog"]).fit([[2, 0]] * 4, ["cat"] * 3 + ["dog"])
    np.testing.assert_allclose(fitted.predict_proba([[2, 0]]), [[0.75, 0.25]])


def test_weights_count_rows():
    logits, labels = overconfident()
    weights = np.arange(len(labels)) % 3
    weighted = TemperatureScaling().fit(logits, labels, sample_weight=weights)
    repeated = TemperatureScaling().fit(logits.repeat(weights, axis=0), labels.repeat(weights))
    assert weighted.temperature_ == pytest.approx(repeated.temperature_)
