"""The usual names of columns in a file of forecasts, and the levels that such names state."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.io import names

OUTCOMES = names.LABELS | names.words(
    "y true outcome outcomes observed obs observation observations actuals measured y_obs "
    "y_observed y_actual true_value observed_value actual_value target_value"
)
#: A column with such a name says which quantile or member a row of a long table holds.
LONG = names.words("output_type_id quantile quantile_level percentile member realization draw")
MAYBE_LONG = names.words("level q tau alpha sample sample_id")

_PREDICTED = names.words("pred preds predicted prediction predictions forecast hat yhat ypred")
_FILLERS = _PREDICTED | names.words("y input predictive posterior model ensemble ens total value")
_CENTRES = names.words("mean means mu median point")
_DEVIATIONS = names.words("std stds sd sigma stddev stdev ystd deviation uncertainty unc")
_VARIANCES = names.words("var vars variance variances sigma2")
#: These words suggest a spread, but do not say that it is the outcome's standard deviation.
_UNCLEAR = names.words("se sem stderr standard scale ci iqr moe aleatoric epistemic quantiles")
_SIDE = r"lo|low|lower|lwr|lb|lcl|hi|high|upper|upr|ub|ucl"
_LEVEL = re.compile(
    rf"(?:(.*_)?(q|p|quantile|percentile|pct|{_SIDE}|{'|'.join(_PREDICTED)})_?)?"
    r"(\d+(?:[_,]\d+)?(?:e_\d+)?)(?:_?(%)|th)?(?:_(?:percentile|quantile))?"
)
_ROUND = re.compile(r"\d[05]|01|98|99+|2\.5|97\.5|99\.[59]9*")
_MEMBERS = re.compile(r"((?:.*_)?(?:members?|ens|ensemble|samples?|draws?|realizations?))_?(\d*)")
_MAX_QUANTILES = 1100


def own_words(name: str, fillers: Collection[str] = ()) -> set[str]:
    """Return the words of a name, without the `fillers` and without words such as predicted."""
    return set(names.key(name).split("_")) - {"", *_FILLERS, *fillers}


def is_centre(name: str, fillers: Collection[str] = ()) -> bool:
    """Return whether a name such as mean or y_pred is usual for a point prediction."""
    is_named = not (_CENTRES | _PREDICTED).isdisjoint(names.key(name).split("_"))
    return is_named and own_words(name, fillers) <= _CENTRES


def spread_in(name: str) -> Literal["deviation", "variance"] | None:
    """Return the measure of spread that a name mentions, as price_std and log_var do."""
    words = {re.sub("^(log|ln)", "", each) for each in own_words(name)}
    if words & _VARIANCES or (words & _DEVIATIONS and words & {"sq", "squared"}):
        return "variance"
    return "deviation" if words & _DEVIATIONS else None


def suggests_spread(name: str) -> bool:
    """Return whether a name such as se, log_scale or aleatoric_std suggests any kind of spread."""
    return bool(spread_in(name) or own_words(name) & _UNCLEAR)


def is_logarithm(name: str) -> bool:
    """Return whether a spread's name says that the column holds its logarithm, as logvar does."""
    spreads = "|".join(_DEVIATIONS | _VARIANCES | {"scale"})
    return bool(re.search(rf"(^|_)(log|ln)_?({spreads})(_|$)", names.key(name)))


def is_spread(name: str, fillers: Collection[str] = ()) -> bool:
    """Return whether a name such as y_std is usual for a forecast's spread, unlike price_std."""
    words = own_words(name, [*fillers, "log", "ln", "standard", "dev", "sq", "squared"])
    return len(words) == 1 and bool(spread_in(name)) and own_words(name) != {"deviation"}


def is_bound(name: str) -> bool:
    """Return whether a name such as yhat_lower or lwr mentions an end of an interval."""
    return bool(re.search(rf"(?<![a-z])({_SIDE})(?![a-z])", names.key(name)))


def is_level(name: str) -> bool:
    """Return whether a name such as q1 or pred_p90 suggests a quantile, whatever its level."""
    found = _LEVEL.fullmatch(names.key(name))
    return bool(found and own_words(found[2] or "") and not own_words(found[1] or ""))


def members_stem(name: str) -> str | None:
    """Return the part of a name such as member_3 or samples that all members share."""
    return found[1] if (found := _MEMBERS.fullmatch(names.key(name))) else None


def quantile_groups(columns: Sequence[str]) -> list[tuple[str, dict[str, float]]]:
    """Return the prefix and the levels of each group of names, such as sales_q05, that is clear.

    The number in lo-90 is an interval's coverage if hi-90 exists too, and is otherwise a level.
    """
    groups: dict[tuple[str, str], dict[str, tuple[str, str]]] = defaultdict(dict)
    for name in columns:
        key = re.sub(r"(?<![a-z])(ci|pi|bound|interval)(?![a-z])_?", "", names.key(name))
        key = re.sub(rf"(?<![a-z\d])(\d[\d_]*%?)_({_SIDE})$", r"\2_\1", key.rstrip("_"))
        if found := _LEVEL.fullmatch(key):
            prefix, word, digits, percent = found.groups("")
            number = digits.replace("e_", "e-").replace("_", ".").replace(",", ".")
            groups[prefix, "side" if is_bound(word) else word][name] = word, number + percent
    result = []
    for (prefix, word), group in groups.items():
        sides, numbers = zip(*group.values(), strict=True)
        levels, is_clear = _as_levels(numbers, says_quantile=bool(own_words(word, ["side"])))
        if word == "side" and all(numbers.count(each) == 2 for each in numbers):
            is_clear = levels.max() >= 0.5  # The number in lower_5 may be an error rate.
            levels = 0.5 + levels * [-0.5 if each.startswith("l") else 0.5 for each in sides]
        if is_clear and len(set(levels)) == len(levels) and 0 < levels.min() <= levels.max() < 1:
            result.append((prefix, dict(zip(group, levels.tolist(), strict=True))))
    return result


def _as_levels(numbers: Sequence[str], says_quantile: bool) -> tuple[Floats, bool]:
    """Return numbers such as 0.05, 5%, 5 or 025 as shares, and whether that reading is clear.

    Only 0.05 and 5% state their scale. Other numbers may be deciles, horizons or seeds, so they
    must be symmetric about the median, or else be round percentages after a word such as q.
    """
    values: Floats = np.array([each.rstrip("%") for each in numbers], float)
    if (is_percent := numbers[0].endswith("%")) or values.max() < 1:
        return values / (100 if is_percent else 1), True
    levels = values / [10.0 ** min(max(len(x), 2), 9) if x.isdigit() else 100 for x in numbers]
    is_round = says_quantile and all(map(_ROUND.fullmatch, numbers)) and levels.max() >= 0.1
    return levels, is_round or np.allclose(np.sort(levels) + np.sort(levels)[::-1], 1)


def is_header(cells: Sequence[str], is_first: bool) -> bool:
    """Return whether a row of a text file names forecasts, even by levels such as 0.025."""
    groups = quantile_groups(cells) if len(cells) <= _MAX_QUANTILES else []
    bare = [[*group.values()] for _, group in groups if next(iter(group))[0].isdigit()]
    if not any(cell.lstrip("+-.")[:1].isdigit() for cell in cells):
        named = sum(is_centre(x) or is_spread(x) or bool(members_stem(x)) for x in cells)
        return named + sum(len(group) for _, group in groups) > 1
    if not bare or len(levels := np.array(bare[0])) < 2 or (np.diff(levels) < 0).any():
        return False
    if any(names.key(cell) in OUTCOMES | names.USUAL for cell in cells):
        return bool(np.allclose(200 * levels, (200 * levels).round()) or len(levels) > 3)
    return is_first and len(levels) > 2 and np.allclose(levels + levels[::-1], 1, atol=1e-9)
