"""A small score file of three classes, and helpers to write and read variants of it."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from calibayes.data.rows import Reference
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from synthetic import overconfident

LOGITS, LABELS = overconfident(200)
LOGITS = LOGITS.round(4)
PROBS = softmax(LOGITS, axis=1)
NAMES = np.array(["dog", "café", "bird"])
BINARY = pd.DataFrame({"score": PROBS[:, 1], "label": 1 * (LABELS == 1)})
MODEL = Reference("the model", NAMES, "logits")


def frame(columns=NAMES, scores=LOGITS, **others):
    return pd.DataFrame(scores, columns=list(columns)).assign(**others or {"label": NAMES[LABELS]})


def csv(table=None, **options):
    return (frame() if table is None else table).to_csv(**{"index": False} | options)


def read(path, like=None, labels=None, **options):
    return ScoreFile(path, ReadOptions(**options), like=like, labels=labels).read()


def assert_is_the_data(data, classes=NAMES, scores=LOGITS, kind="logits"):
    assert (data.kind, data.classes.tolist()) == (kind, list(classes))
    np.testing.assert_allclose(data.scores, scores, rtol=1e-6)
    np.testing.assert_array_equal(data.labels, LABELS)
