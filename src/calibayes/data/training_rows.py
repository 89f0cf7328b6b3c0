"""Refusing scores that look like those of the rows that their model was trained on.

A row's margin is the log-odds of its true outcome. On held-out rows the margins thin out gradually
towards 0, so even an excellent model has close calls. A model that has memorised its rows leaves a
gap there, although its probabilities stay moderate. A calibrator would conclude that the model is
never wrong.

Few errors alone prove nothing, because the model may be excellent and underconfident, or its scores
may have an arbitrary scale. So only the three patterns below are refused.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Floats, row_blocks
from calibayes.data.repeats import numbered, row_keys
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.tasks import CLASSES
from calibayes.errors import InputError

_FIRST_ROWS, _MAX_FIRST_ERRORS = 200, 0.1  # A small sample settles the usual case quickly.
_MAX_ROWS, _MAX_NUMBERS = 20_000, 2_000_000
_NUMBERS_AT_ONCE = 2**16
_MIN_MINORITY = 15  # Predicting the most common label must be wrong on this many rows.
_CERTAIN = 16.0  # A probability with larger log-odds is 1 in float32.

_MIN_TREES, _MAX_TREES, _MIN_DISTINCT_VOTES = 10, 500, 8
_MIN_WHOLE_VOTES = 0.75  # A leaf with several labels gives some rows a fraction of a vote.
_MIN_SPREAD = 1.0  # Label smoothing leaves a narrower range between the margins' outer deciles.
#: A forest with 99.9% accuracy on held-out rows has about this many rows at or below each
#: probability of the true class, for each error that it expects.
_CLOSE_CALLS = {0.5: 0.02, 0.55: 0.045, 0.6: 0.1, 0.65: 0.19, 0.7: 0.3}
#: On real held-out rows, a forest makes at least a tenth of the errors that it expects. If it
#: expects this many, it has a chance of 5% to make no error.
_MAX_EXPECTED_WITHOUT_ERROR = 30
_MAX_FACTOR, _MAX_RATE = 4, 0.45  # The rates of a rare class are higher, up to these limits.
_SURELY_WRONG, _MAX_SURELY_WRONG = -0.85, 0.001  # a margin, and a share of the rows
_LEVEL, _MAX_RATIO = 0.01, 1 / 3  # A shortfall must be significant, and large too.

_MIN_FLAWLESS = 1000  # A model with 99.5% accuracy gets so many rows right once in 150 samples.
_MIN_EXPECTED_ERRORS, _MIN_MISSING, _MIN_GAP = 5, 20, 0.1


class _Margins(NamedTuple):
    """The margins of rows, and the number of independent rows that each of them is worth."""

    values: Floats
    counts: Floats

    @property
    def expected_errors(self) -> float:
        return float(self.counts @ _error_chances(self.values))

    @property
    def mean_error_chance(self) -> float:
        return self.expected_errors / float(self.counts.sum())

    def count_up_to(self, limit: float) -> float:
        return float(self.counts @ (self.values <= limit))

    def deciles(self) -> Floats:
        """Return the first decile, the median and the last decile."""
        shares = [0.1, 0.5, 0.9]
        return np.quantile(self.values, shares, weights=self.counts, method="inverted_cdf")


def refuse_training_rows(rows: Rows, held_out: bool = False) -> None:
    """Raise InputError if the scores look like training rows, unless `held_out` denies that."""
    if held_out or not looks_like_training_rows(rows):
        return
    raise InputError(
        "These scores look like those of the model's own training rows: the model is right on "
        "nearly every row, with far fewer close calls than even an excellent model has on new "
        "rows. Probabilities, verdicts and guarantees from such rows would be far too optimistic. "
        "Use held-out rows or out-of-fold scores, such as those of cross_val_predict. If the model "
        "never saw these rows, confirm that with held_out=True, --held-out or read.held_out."
    )


def looks_like_training_rows(rows: Rows) -> bool:
    """Return whether the rows are separated more cleanly than held-out rows would be."""
    if rows.task.is_forecast or not rows.states_probabilities:  # Only log-odds show close calls.
        return False
    rows = replace(rows, segments={}, features={})
    if not len(rows) or np.mean(_margins(_sample(rows, _FIRST_ROWS)) <= 0) > _MAX_FIRST_ERRORS:
        return False
    rows = _sample(rows, int(np.clip(_MAX_NUMBERS // len(rows.classes), 2000, _MAX_ROWS)))
    values = _margins(rows)
    counts = _independent_counts(rows.sampling, values)
    labels = numbered(row_keys(rows.labels))
    is_rare = labels != np.bincount(labels, counts).argmax()
    if rows.declared == "confidence" and rows.labels.all():  # The true classes are not known.
        is_rare = np.ones(len(rows), bool)
    if counts @ is_rare < _MIN_MINORITY:
        return False
    every, rare = _Margins(values, counts), _Margins(values[is_rare], counts[is_rare])
    if _are_votes(every):
        has_confident_errors = every.count_up_to(_SURELY_WRONG) > _MAX_SURELY_WRONG * counts.sum()
        # A forest is biased against a rare class, which therefore has more close calls.
        factor = np.clip((rare.mean_error_chance / every.mean_error_chance) ** 2, 1, _MAX_FACTOR)
        lacks = _lacks_close_calls(every) or (factor > 2 and _lacks_close_calls(rare, factor))
        lacks_errors = values.min() > 0 and every.expected_errors > _MAX_EXPECTED_WITHOUT_ERROR
        return bool(lacks_errors or (lacks and not has_confident_errors))
    has_no_error = values.min() > 0 and round(counts.sum()) >= _MIN_FLAWLESS
    return bool(has_no_error and (_are_hard(rows) or _end_abruptly(every)))


def _sample(rows: Rows, count: int) -> Rows:
    if len(rows) <= count:
        return rows
    return rows.take(np.random.default_rng(0).choice(len(rows), count, replace=False))


def _independent_counts(sampling: Sampling, margins: Floats) -> Floats:
    """Return the number of independent rows that each row is worth.

    Coarse scores that separate the classes look like duplicates, because equal scores always have
    the same label. Rows are therefore taken to have only as many copies as the rarest row has.
    """
    if sampling.unit == "duplicates":
        copies = np.bincount(sampling.units).min()
        rows = replace(sampling, groups=None).size / copies
    else:
        rows = sampling.effective_rows(_error_chances(margins))
    return np.asarray(sampling.weights * rows / sampling.total)


def _margins(rows: Rows) -> Floats:
    """Return each row's log-odds of its true class, or of its worst known label.

    With many classes the margin is that of the top class, and is negative if that class is wrong.
    """
    if not rows.task.is_exclusive:
        signed = rows.logits * (2 * rows.labels - 1)
        margins = np.where(np.isnan(signed), np.inf, signed).min(axis=1)
    else:
        blocks = row_blocks(rows.scores, _NUMBERS_AT_ONCE)
        parts = (rows.task.event(rows.scores[x], rows.kind, rows.labels[x], 1) for x in blocks)
        log_odds, happened = map(np.concatenate, zip(*parts, strict=True))
        is_binary = len(rows.classes) == 2 and rows.task == CLASSES
        margins = np.where(happened, log_odds, -log_odds if is_binary else -np.abs(log_odds))
    return np.asarray(margins.clip(-_CERTAIN, _CERTAIN))


def _error_chances(margins: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(np.abs(margins))))


def _are_votes(margins: _Margins) -> bool:
    """Return whether the probabilities are shares of a forest's votes, whose scale is known."""
    chances = _error_chances(margins.values)
    chances = chances[chances > 0.5 / _MAX_TREES][:_MAX_TREES]
    low, _, high = margins.deciles()
    is_narrow = high - low < _MIN_SPREAD and high < _CERTAIN
    if is_narrow or len(np.unique(chances.round(4))) < _MIN_DISTINCT_VOTES:
        return False
    votes = np.outer(np.arange(_MIN_TREES, _MAX_TREES + 1), chances)
    return bool((np.abs(votes - votes.round()) < 0.02).mean(axis=1).max() > _MIN_WHOLE_VOTES)


def _lacks_close_calls(margins: _Margins, factor: float = 1) -> bool:
    """Return whether a forest has significantly fewer close calls than an excellent forest.

    A row is in the bootstrap sample of about 63% of the trees, which all vote for its label.
    """
    from scipy.special import gammaincc  # SciPy takes a while to import.

    found = np.array([margins.count_up_to(np.log(p / (1 - p)) + 1e-4) for p in _CLOSE_CALLS])
    rates = np.minimum(factor * np.array(list(_CLOSE_CALLS.values())), _MAX_RATE)
    least = rates * margins.expected_errors
    p_values = gammaincc(found + 1, least)  # the Poisson distribution function
    return bool(np.any((p_values < _LEVEL) & (found < _MAX_RATIO * least)))


def _are_hard(rows: Rows) -> bool:
    """Return whether all probabilities are 0 or 1, as a fully grown tree's are on its own rows."""
    return rows.kind == "probabilities" and bool((rows.scores == rows.scores.round()).all())


def _end_abruptly(margins: _Margins) -> bool:
    """Return whether moderate margins stop well above 0, where a normal tail would continue.

    Boosting and networks push their hardest training rows just past a common margin.
    """
    from scipy.special import ndtr, ndtri

    (low, median, high), least = margins.deciles(), margins.values.min()
    spread = min((high - low) / 2, 2 * (median - low)) / ndtri(0.9)
    if margins.expected_errors < _MIN_EXPECTED_ERRORS or least < _MIN_GAP * median or least == low:
        return False
    return bool(margins.counts.sum() * ndtr((least - median) / spread) >= _MIN_MISSING)
