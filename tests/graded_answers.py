"""Simulated answers of a language model, with a confidence on each scale."""

import numpy as np
import pandas as pd
from scipy.special import expit

#: Each function turns log-odds into the number that the model states.
SCALES = {
    "probability": lambda log_odds: expit(2 * log_odds + 1),
    "percentage": lambda log_odds: 5 * np.round(20 * expit(log_odds + 1)),  # Many are 0 or 100.
    "log-probability": lambda log_odds: np.log(expit(2 * log_odds + 1)),
    "rating": lambda log_odds: np.round(1500 + 20 * log_odds),
}


def answers(seed, scale="probability", rows=1500, inflation=0.0, handicap=0.0):
    """Return graded answers, of which many are surely wrong.

    `inflation` raises the log-odds that the model states. `handicap` lowers the true log-odds in
    the subject "law".
    """
    random = np.random.default_rng([28, seed])
    log_odds, subject = random.normal(0, 2.5, rows), random.choice(["law", "maths"], rows)
    correct = log_odds - handicap * (subject == "law") > random.logistic(size=rows)
    columns = {"confidence": SCALES[scale](log_odds + inflation), "correct": 1 * correct}
    return pd.DataFrame(columns | {"subject": subject, "id": 10_000 * seed + np.arange(rows)})
