"""The classical calibrators against scikit-learn, netcal and plain loops."""

import numpy as np
import pytest
import torch
from netcal import binning
from scipy.special import expit, gammaln, logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import calibayes as cb
from synthetic import overconfident


def halves(classes, rows=1200):
    logits, labels = overconfident(2 * rows, classes, temperature=1.5)
    logits += np.linspace(0, 1, classes)
    return logits[:rows], labels[:rows], logits[rows:], labels[rows:]


class LogOdds(ClassifierMixin, BaseEstimator):
    def fit(self, logits, labels):
        self.classes_ = np.unique(labels)
        return self

    def predict(self, logits):
        return logits.argmax(axis=1)

    def decision_function(self, logits):
        log_odds = logit(softmax(logits, axis=1))
        return log_odds[:, 1] if len(self.classes_) == 2 else log_odds


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("method", "name"), [(cb.PlattScaling, "sigmoid"), (cb.IsotonicCalibration, "isotonic")]
)
def test_one_against_rest_matches_scikit_learn(method, name, classes):
    logits, labels, new, _ = halves(classes)
    peer = CalibratedClassifierCV(FrozenEstimator(LogOdds().fit(logits, labels)), method=name)
    expected = peer.fit(logits, labels).predict_proba(new)
    probs = method().fit(logits, labels).predict_proba(new)
    np.testing.assert_allclose(probs, expected, atol=2 / len(logits))  # our smoothing


@pytest.mark.parametrize("classes", [2, 4])
def test_histogram_binning_matches_netcal(classes):
    logits, labels, new, _ = halves(classes)
    peer = binning.HistogramBinning(bins=10).fit(softmax(logits, axis=1), labels)
    expected = peer.transform(softmax(new, axis=1))
    probs = cb.HistogramBinning(bins=10).fit(logits, labels).predict_proba(new)
    np.testing.assert_allclose(probs[:, 1] if classes == 2 else probs, expected, atol=2 / 1200)


def test_a_row_whose_bins_are_all_empty_or_zero_gets_a_distribution():
    probs = [[0.35, 0.65, 0], [0, 0.35, 0.65], [0.65, 0, 0.35]]
    fitted = cb.HistogramBinning(scores="probabilities").fit(probs, [1, 2, 0])
    for row in ([0.34, 0.33, 0.33], [0.34, 0.34, 0.32]):
        found = fitted.predict_proba([row])
        assert found.sum() == pytest.approx(1)
        assert found.min() > 0.1
    zeros = cb.HistogramBinning(5, scores="probabilities").fit(probs, [1, 2, 0])
    np.testing.assert_allclose(zeros.predict_proba([[0.34, 0.33, 0.33]]), [[1 / 3] * 3])


def test_bbq_matches_the_paper_s_formula():
    rng = np.random.default_rng(0)
    scores, new = np.sort(rng.normal(size=47)), rng.normal(size=30)  # 47 is a prime
    labels = rng.random(47) < expit(2 * scores)
    evidence, answers = [], []
    for bins in range(1, int(10 * 47 ** (1 / 3)) + 1):
        stops = np.ceil(np.arange(1, bins) * 47 / bins - 0.5).astype(int)
        cuts = (scores[stops - 1] + scores[stops]) / 2
        edges = np.array([0, *expit(cuts), 1])
        middle = (edges[:-1] + edges[1:]) / 2
        a, b = 2 / bins * middle, 2 / bins * (1 - middle)
        m, n = np.array([(part.sum(), (~part).sum()) for part in np.split(labels, stops)]).T
        terms = gammaln([a + b, m + a, n + b]) - gammaln([m + n + a + b, a, b])
        evidence.append(terms.sum())
        answers.append(((m + a) / (m + n + a + b))[np.searchsorted(cuts, new)])
    expected = (47 * softmax(evidence) @ np.array(answers) + 0.5) / 48
    np.testing.assert_allclose(
        cb.BBQ().fit(scores, labels).predict_proba(new)[:, 1], expected, 1e-6
    )


def test_bbq_is_no_worse_than_netcal_s_which_scores_bins_of_equal_width_by_bic():
    logits, labels, new, new_labels = halves(2)
    peer = binning.BBQ().fit(softmax(logits, axis=1), labels).transform(softmax(new, axis=1))
    probs = cb.BBQ().fit(logits, labels).predict_proba(new)
    assert cb.metrics.brier(probs, new_labels) < cb.metrics.brier(peer, new_labels)


@pytest.mark.parametrize("classes", [2, 4])
def test_matrix_scaling_without_a_penalty_is_logistic_regression(classes):
    logits, labels, new, _ = halves(classes)
    logits, new = (each - each.mean(axis=1, keepdims=True) for each in (logits, new))
    expected = LogisticRegression(C=1e12, tol=1e-10).fit(logits, labels).predict_proba(new)
    probs = cb.MatrixScaling(penalty=0).fit(logits, labels).predict_proba(new)
    np.testing.assert_allclose(probs, expected, atol=1e-4)


@pytest.mark.parametrize("method", [cb.VectorScaling, cb.MatrixScaling])
def test_linear_methods_minimise_their_stated_objective(method):
    logits, labels, _, _ = halves(4, rows=200)
    anchor, linear = method(penalty=0.5).fit(logits, labels).model_.steps
    weight, bias = (torch.tensor(x, requires_grad=True) for x in (linear.weight, linear.bias))
    matrix = weight if weight.ndim == 2 else weight.diag()
    x = torch.tensor((logits - logits.mean(axis=1, keepdims=True)) / anchor.temperature)
    nll = torch.nn.functional.cross_entropy(x @ matrix.T + bias, torch.tensor(labels))
    squares = (matrix - torch.eye(4)) ** 2 * (3 - 2 * torch.eye(4))
    (200 * nll + 0.5 * 4 * (squares.sum() + bias @ bias)).backward()
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 0.01
    assert bias.abs().max() > 0.05


@pytest.mark.parametrize("method", [cb.VectorScaling, cb.MatrixScaling])
def test_a_hundred_classes_do_not_collapse(method):
    logits, labels = overconfident(3000, 100)
    ours, plain = (
        each().fit(logits[:1000], labels[:1000]).score(logits[1000:], labels[1000:])
        for each in (method, cb.TemperatureScaling)
    )
    assert ours > plain - 0.05


def test_a_linear_fit_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr("calibayes.calibrators.linear._MAX_ITERATIONS", 2)
    with pytest.raises(cb.DivergedError, match="Raise the penalty"):
        cb.MatrixScaling().fit(*overconfident())
