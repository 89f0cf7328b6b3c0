"""The usual names of columns in score files, and what each name says about a column."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from os.path import commonprefix

from calibayes.data.arrays import ScoreKind
from calibayes.data.spellings import folded, without_affixes


def words(text: str) -> frozenset[str]:
    """Return the set of names that a text lists, with spaces between them."""
    return frozenset(text.split())


LABELS = words(
    "label labels label_ids y_true ytrue true_label true_labels true_class target targets "
    "ground_truth groundtruth gt truth actual gold gold_label y_test y_val"
)
#: A column with one of these names holds the labels only if no column has a name in LABELS.
MAYBE_LABELS = words("y class category true outcome class_id label_id class_label")
ONE_HOT = LABELS | {"y", "true"}  # the prefixes of one-hot label columns, as in label_cat
IDS = words("id ids index idx row key uuid file filename path image name sample")
PREDICTED = words(
    "predicted prediction predictions pred preds y_pred pred_label predicted_label pred_class "
    "predicted_class y_hat yhat ypred predict prediction_label prediction_class _pred_class "
    "pred_labels predicted_labels top_class top_label top1 argmax scored_labels"
)
CONFIDENCE = words(
    "confidence confidences conf max_prob top_prob max_probability max_proba top_score "
    "top_probability top1_prob prediction_confidence predicted_confidence pred_conf pred_confidence"
)
#: These usually name the score of the predicted class, as in PyCaret, but sometimes the event's.
OF_THE_PREDICTION: dict[str, ScoreKind | None] = {
    **dict.fromkeys(words("prediction_score pred_score predicted_score")),
    **dict.fromkeys(
        words(
            "prediction_prob prediction_probability predicted_prob predicted_proba "
            "predicted_probability pred_probability scored_probabilities"
        ),
        "probabilities",
    ),
}
#: The columns that `apply` adds besides the predicted class and the confidence.
DERIVED = words("uncertainty epistemic abstained")

#: These words mark a summary of a row's scores, as in logit_max, unless a class has that name.
SUMMARIES = words("max min mean sum std top margin gap diff entropy")

#: The names and prefixes of score columns, each with the kind of scores that it declares.
SCORES: dict[str, ScoreKind | None] = {
    **dict.fromkeys(
        words("log_probs log_prob logprobs logprob logp log_odds logits logit"),
        "logits",
    ),
    **dict.fromkeys(
        words(
            "probabilities probability probas proba probs prob y_prob y_proba y_probs pred_prob "
            "pred_proba pred_probs softmax predict_proba _pred"  # _pred is tidymodels' .pred
        ),
        "probabilities",
    ),
    **dict.fromkeys(words("scores score y_score y_scores outputs output p")),
    **OF_THE_PREDICTION,
}
_SCORE_WORDS = frozenset(SCORES)
#: These words describe a score, as in risk_score, and are not the names of classes.
NO_CLASS = words(
    "risk pred predicted prediction model event raw calibrated final pos positive neg negative "
    "percent pct %"
)
USUAL = LABELS | MAYBE_LABELS | PREDICTED | CONFIDENCE | {"id"}


@lru_cache(maxsize=2**17, typed=True)
def key(name: object) -> str:
    """Return a name in a normalised form: lower case, with underscores between its words."""
    return re.sub(r"[\s_.]+|(?<=\w)-(?=\w)", "_", folded(str(name).strip()))


def is_id(name: str) -> bool:
    """Return whether a column name is a usual one for row ids."""
    return key(name) in IDS or is_index(name) or key(name).endswith(("_id", "_idx", "_index"))


def is_index(name: str) -> bool:
    """Return whether a column name is one that pandas gives to a saved index."""
    return bool(re.fullmatch(r"index|unnamed:_\d+|_index_level.*", key(name)))


def is_predicted(name: str) -> bool:
    """Return whether a column name indicates predictions, as predicted_species does."""
    return bool(re.search(r"(^|_)(pred|predict|predicted|prediction|guess)(_|$)", key(name)))


def prefix_among(name: str, prefixes: frozenset[str] = _SCORE_WORDS) -> str | None:
    """Return the longest given prefix that starts a column's name, such as prob in prob_cat."""
    found = _any_prefix(prefixes).match(key(name))
    return found[1] if found else None


@cache
def _any_prefix(prefixes: frozenset[str]) -> re.Pattern[str]:
    return re.compile(rf"({'|'.join(sorted(prefixes, key=len, reverse=True))})([_:=(\[].|\d)")


def suffix_of(name: str) -> str | None:
    """Return the word for scores that ends a longer name, such as prob in cat_prob."""
    start, _, last = key(name).rpartition("_")
    return last if start and last in SCORES else None


def class_in(column: str) -> str:
    """Return a column's name without a word such as prob or logit: cat for logit_cat."""
    if key(column) in SCORES or key(column).removeprefix("y_pred_") in SCORES:
        return ""
    if prefix := prefix_among(column):
        spelled = r"[\W_]?".join(prefix.split("_"))
        rest = re.sub(rf"^{spelled}[\W_]?", "", column, flags=re.IGNORECASE)
        return rest[:-1] if re.match(rf"{spelled}[(\[]", column, re.IGNORECASE) else rest
    if suffix := suffix_of(column):
        return re.sub(rf"[\W_]?{suffix}$", "", column, flags=re.IGNORECASE)
    return column


def bare_class_in(column: str) -> str:
    """Return the normalised class in a column name without filler words: cat for prob_is_cat."""
    fillers = r"^_?((is|of|class|label|y|pr|pred|predicted|prediction)[_(])+|\)$"
    return re.sub(fillers, "", key(class_in(column)))


def shortest_names(columns: Sequence[str]) -> list[str]:
    """Return the part of each column name that differs: 0 and 1 for z0 and z1, or cat for p_cat."""
    bare = without_affixes(columns)
    stem = commonprefix(bare).rstrip("0123456789-")  # noqa: RUF071  (these are not paths)
    numbers = [name.removeprefix(stem) for name in bare]
    return numbers if all(map(is_whole, numbers)) else bare


def without_label(name: object) -> str:
    """Return a class without the prefix of transformers' LABEL_1 or fastText's __label__a."""
    return re.sub(r"^(LABEL_|__label__)(?=.)", "", str(name))


def is_whole(text: str) -> bool:
    """Return whether the text spells a whole number, such as 3 or -2.0."""
    return bool(re.fullmatch(r"-?\d{1,18}(\.0+)?", text))
