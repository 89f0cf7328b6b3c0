"""What the exports to ONNX and SQL share: the spellings of categories, and the trial rows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.features import (
    MISSING,
    MISSING_WORDS,
    Categories,
    Cut,
    Ranges,
    as_text,
    is_numeric,
)
from calibayes.data.forecasts import NORMAL
from calibayes.model.input import Input
from calibayes.model.model import Model

MAX_TIED_SHARE = 0.02  # Rounding may settle a tie between two decisions the other way.

_MIN_TRIAL_ROWS, _MAX_TRIAL_ROWS = 200, 5000
_FLAGS = ["true", "True", "TRUE", "1", "1.0", "false", "False", "FALSE", "0", "0.0"]


def cuts_of(model: Model) -> list[Cut]:
    """Return every cut of a feature column that the model needs."""
    of_front = model.input.front.cuts if model.input.front else []
    return [*of_front, *filter(None, [model.within])]


def spellings(cut: Categories) -> dict[Any, int]:
    """Return the cell of each number, or of each trimmed text, that the cut does not call "other".

    An export cannot run `as_text`, so it looks up the usual spellings of each category instead.
    """
    if is_numeric(cut):
        return {x: cell for cell, x in enumerate(cut.values.tolist()) if not np.isnan(x)}
    texts = [each for value in cut.values.tolist() for each in _variants(value)]
    texts = list(dict.fromkeys([*texts, *_FLAGS, *sorted(MISSING_WORDS)]))
    cells = cut.cells({cut.name: as_text(np.array(texts, object))}).tolist()
    return {text: cell for text, cell in zip(texts, cells, strict=True) if cell < cut.size - 1}


def _variants(category: str) -> Iterator[str]:
    """Yield the texts that a category becomes in a column of integers, floats or timestamps."""
    yield category
    if re.fullmatch(r"-?\d{1,15}(\.\d+)?", category):
        yield from (f"{category}.0", number := str(float(category)), number.removesuffix(".0"))
    elif re.fullmatch(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?", category):
        time = f"{category} 00:00:00"[:19]
        yield from (time, f"{time}+00", iso := time.replace(" ", "T"), f"{iso}Z")


def trial_rows(model: Model) -> tuple[Floats, dict[str, NDArray[Any]]]:
    """Return synthetic scores and features, on which an export must agree with the model.

    The scores include extremes, a tie and a logit of -inf. The features include the categories,
    both sides of the ranges' edges, a missing value and an unseen one.
    """
    random, pools = np.random.default_rng(0), defaultdict[str, list[Any]](list)
    for cut in cuts_of(model):
        if isinstance(cut, Ranges):
            pools[cut.name] += [np.nan, 0.0, *cut.edges, *np.nextafter(cut.edges, -np.inf)]
        else:
            odd = [np.nan, -0.125] if is_numeric(cut) else [MISSING, "never seen"]
            pools[cut.name] += [*odd, *cut.values.tolist()]
    count = min(max([_MIN_TRIAL_ROWS, *map(len, pools.values())]), _MAX_TRIAL_ROWS)
    features = {
        name: random.permutation(np.resize(np.array(x, object if x[0] == MISSING else None), count))
        for name, x in pools.items()
    }
    if model.task.is_forecast:
        return _trial_forecasts(model.input, count, random), features
    logits = np.geomspace(0.01, 300, count)[:, None]
    logits = logits * random.standard_normal((count, len(model.classes)))
    logits[0], logits[1::50, -1] = 0, -np.inf
    scores = logits if model.input.kind == "logits" else model.task.probabilities(logits)
    return model.task.narrowed(scores), features


def _trial_forecasts(like: Input, count: int, random: np.random.Generator) -> Floats:
    """Return forecasts on the scale of the fit, some with no spread or with crossing quantiles."""
    low, high, width = like.span or (0, 1, 1)
    middles = random.uniform(low - width, high + width, (count, 1))
    spreads = width * np.append(0, np.geomspace(0.01, 30, count - 1))[:, None]
    if like.task == NORMAL:
        return np.hstack([middles, spreads])
    return np.asarray(middles + spreads * random.standard_normal((count, like.width)))
