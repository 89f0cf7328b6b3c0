"""The data sets and the other libraries' calibrators that the calibrator benchmarks share."""

import logging
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from netcal import scaling
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

import calibayes as cb
from calibayes.io.reader import ScoreFile

warnings.simplefilter("ignore")  # With 100 labelled rows, many of 100 classes have no label.
logging.disable(logging.WARNING)

SEEDS = (0, 1, 2)
SETS = (
    "agnews_gpt2",
    "cifar100_densenet121",
    "cifar100_densenet_bc",
    "cifar100_repvgg",
    "cifar100_resnet20",
    "cifar10_densenet121",
    "cifar10_resnet20",
    "cifar10_resnet50",
    "cifar10_vgg19",
    "iemocap_wav2vec",
    "pathmnist_resnet50",
    "pneumonia_resnet50",
    "newsgroups20",  # This set is left out of means, since its exact zeros hurt other libraries.
)


def load(name):
    """Return a data set's validation and test rows, from the folder on the command line."""
    folder = Path(sys.argv[1]) / name
    return [ScoreFile(folder / f"{split}.npz").read() for split in ("val", "test")]


def ours(method, rows, scores, **settings):
    return method(scores=rows.kind, **settings).fit(rows.scores, rows.labels).predict_proba(scores)


class _Scores(ClassifierMixin, BaseEstimator):
    """A classifier that passes its input to scikit-learn's calibration as log-probabilities."""

    def fit(self, probs, labels):
        self.classes_ = np.arange(probs.shape[1])
        return self

    def decision_function(self, probs):
        logits = np.log(np.maximum(probs, 1e-300))
        return logits[:, 1] - logits[:, 0] if probs.shape[1] == 2 else logits

    def predict(self, probs):
        return probs.argmax(axis=1)


def _probmetrics(name, probs, labels):
    from probmetrics.calibrators import get_calibrator  # Not every benchmark needs this library.

    return get_calibrator(name).fit(probs, labels).predict_proba


def _sklearn(name, probs, labels):
    frozen = FrozenEstimator(_Scores().fit(probs, labels))
    return CalibratedClassifierCV(frozen, method=name).fit(probs, labels).predict_proba


def _netcal(method, probs, labels):
    fitted = method().fit(probs, labels)
    if probs.shape[1] > 2:
        return fitted.transform
    return lambda new: np.column_stack([1 - (second := fitted.transform(new)), second])


#: Other libraries' calibrators. Each takes probabilities and labels, and returns a predictor.
PEERS = {
    "probmetrics SMS": partial(_probmetrics, "sms"),
    "probmetrics ts-mix": partial(_probmetrics, "ts-mix"),
    "netcal temperature": partial(_netcal, scaling.TemperatureScaling),
    "netcal logistic": partial(_netcal, scaling.LogisticCalibration),
    "scikit-learn temperature": partial(_sklearn, "temperature"),
    "scikit-learn sigmoid": partial(_sklearn, "sigmoid"),
    "scikit-learn isotonic": partial(_sklearn, "isotonic"),
}


def _forms(logits):
    """Yield functions that convert logits to probabilities for another library's calibrator."""
    log_probs = log_softmax(logits, axis=1)
    yield partial(softmax, axis=1)
    if (depth := -log_probs.min() / 15) > 1:  # Flatten the logits, so that no library clips them.
        yield lambda each: softmax(each / depth, axis=1)
        yield lambda each: softmax(np.maximum(log_softmax(each, axis=1), -15), axis=1)


def peer(name, rows, logits):
    """Return another library's calibrated probabilities, using its best input form on `rows`."""
    fits = []
    for form in _forms(rows.logits):
        fitted = PEERS[name](form(rows.logits), rows.labels)
        loss = cb.metrics.nll(fitted(form(rows.logits)), rows.labels)
        fits.append((loss, fitted(form(logits))))
    return min(fits, key=lambda fit: fit[0])[1]


def measures(predictions, labels):
    """Return the accuracy in percent, ECE in percent and NLL, averaged over the predictions."""
    scaled = ((cb.metrics.accuracy, 100), (cb.metrics.ece, 100), (cb.metrics.nll, 1))
    return np.mean([[scale * f(each, labels) for f, scale in scaled] for each in predictions], 0)


def geometric_mean(values):
    return np.exp(np.log(values).mean(axis=0))
