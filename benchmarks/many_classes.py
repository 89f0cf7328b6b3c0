"""Compare AnchoredBNN with temperature scaling on 2,000 rows of a vocabulary's logits.

python benchmarks/many_classes.py [zipf | biased | distilgpt2 ...]

zipf has 30,000 simulated classes for which temperature scaling is exactly right, and biased adds a
random bias to each. distilgpt2 downloads that language model, and predicts the next token of the
documentation that comes with Python. Memory is the peak of the fit, beyond the scores themselves.
"""

import sys
import time
import tracemalloc
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import numpy as np
from printing import heading, row
from threadpoolctl import threadpool_limits

import calibayes as cb

ROWS, CLASSES, LENGTH = 2000, 30_000, 50


def zipf(bias=0.0):
    """Yield a fitting and a test set of overconfident logits, and labels with Zipf frequencies."""
    random = np.random.default_rng(0)
    biases = bias * random.standard_normal(CLASSES, np.float32)
    for _ in range(2):
        logits = 2 * random.standard_normal((ROWS, CLASSES), np.float32)
        logits -= 1.1 * np.log(np.arange(1, CLASSES + 1, dtype=np.float32))
        totals = (np.exp(each, dtype=float).cumsum() for each in logits)
        labels = np.array([each.searchsorted(random.random() * each[-1]) for each in totals])
        yield 1.5 * (logits + biases), labels


def distilgpt2():
    """Yield a fitting and a test set of next-token logits and tokens, from different passages."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, text = "distilbert/distilgpt2", " ".join(" ".join(topics.values()).split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(name)(text, verbose=False)["input_ids"])
    passages = tokens.unfold(0, LENGTH + 1, LENGTH + 1)
    model = AutoModelForCausalLM.from_pretrained(name)
    for chosen in np.random.default_rng(0).choice(len(passages), (2, ROWS // LENGTH), False):
        with torch.no_grad():
            logits = model(passages[chosen, :-1]).logits
        yield logits.flatten(0, 1).numpy(), passages[chosen, 1:].flatten().numpy()


def fit(method, logits, labels):
    """Return a fitted calibrator, its CPU-seconds, and its peak memory relative to the scores."""
    tracemalloc.start()
    start = time.process_time()
    calibrator = method().fit(logits, labels)
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return calibrator, seconds, peak / logits.nbytes


def evaluate(calibrator, logits, labels, is_unseen):
    """Return the NLL, the mean probability of the unseen classes, and the seconds to predict."""
    start = time.process_time()
    probs = calibrator.predict_proba(logits)
    seconds = time.process_time() - start
    return -np.log(probs[np.arange(ROWS), labels]).mean(), (probs @ is_unseen).mean(), seconds


SOURCES = {"zipf": zipf, "biased": lambda: zipf(bias=0.5), "distilgpt2": distilgpt2}

heading(
    *("Scores", "Calibrator", "Fit, seconds", "Memory, float32", "Memory, float64", "Test NLL"),
    *("Unseen classes: predicted, observed", "Predict, seconds", "File, MB"),
)
with threadpool_limits(1), TemporaryDirectory() as folder:
    for name in sys.argv[1:] or SOURCES:
        (logits, labels), test = SOURCES[name]()
        is_unseen = np.bincount(labels, minlength=logits.shape[1]) == 0
        for method in (cb.TemperatureScaling, cb.AnchoredBNN):
            calibrator, seconds, of_float32 = fit(method, logits, labels)
            of_float64 = fit(method, logits.astype(np.float64), labels)[2]
            nll, unseen, predicting = evaluate(calibrator, *test, is_unseen)
            calibrator.save(path := Path(folder) / "model")
            row(
                *(name, f"`{method.__name__}`", f"{seconds:.1f}", f"{of_float32:.1f}"),
                *(
                    f"{of_float64:.1f}",
                    f"{nll:.4f}",
                    f"{unseen:.1%}, {is_unseen[test[1]].mean():.1%}",
                ),
                *(f"{predicting:.1f}", f"{path.stat().st_size / 1e6:.1f}"),
            )
