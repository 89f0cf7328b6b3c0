"""The names that people give to columns, and what they say."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from os.path import commonprefix
from unicodedata import normalize

from calibayes.data.arrays import ScoreKind


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


LABELS = _words(
    "label labels label_ids y_true ytrue true_label true_labels true_class target targets "
    "ground_truth groundtruth gt truth actual gold gold_label y_test y_val"
)
#: Taken for labels only if none of those is there.
MAYBE_LABELS = _words("y class category true outcome class_id label_id class_label")
ONE_HOT = LABELS | {"y", "true"}  # prefixes of such columns
IDS = _words("id ids index idx row key uuid file filename path image name sample")
PREDICTED = _words(
    "predicted prediction predictions pred preds y_pred pred_label predicted_label pred_class "
    "predicted_class y_hat yhat ypred predict prediction_label prediction_class _pred_class "
    "pred_labels predicted_labels top_class top_label top1 argmax scored_labels"
)
CONFIDENCE = _words(
    "confidence confidences conf max_prob top_prob max_probability max_proba top_score "
    "top_probability top1_prob prediction_confidence predicted_confidence pred_conf pred_confidence"
)
#: Most often the predicted class's score, as in PyCaret, but at times the event's.
OF_THE_PREDICTION: dict[str, ScoreKind | None] = {
    **dict.fromkeys(_words("prediction_score pred_score predicted_score")),
    **dict.fromkeys(
        _words(
            "prediction_prob prediction_probability predicted_prob predicted_proba "
            "predicted_probability pred_probability scored_probabilities"
        ),
        "probabilities",
    ),
}
#: What `apply` adds beside those two.
DERIVED = _words("uncertainty epistemic abstained")

#: As in logit_max, these describe a row of scores, unless a class has that name.
SUMMARIES = _words("max min mean sum std top margin gap diff entropy")

#: Names and prefixes of scores, with the kind that they declare.
SCORES: dict[str, ScoreKind | None] = {
    **dict.fromkeys(
        _words("log_probs log_prob logprobs logprob logp log_odds logits logit"),
        "logits",
    ),
    **dict.fromkeys(
        _words(
            "probabilities probability probas proba probs prob y_prob y_proba y_probs pred_prob "
            "pred_proba pred_probs softmax predict_proba _pred"  # _pred is tidymodels' .pred
        ),
        "probabilities",
    ),
    **dict.fromkeys(_words("scores score y_score y_scores outputs output p")),
    **OF_THE_PREDICTION,
}
_SCORE_WORDS = frozenset(SCORES)
#: As in risk_score, these say what kind of score a column holds, and name no class.
NO_CLASS = _words(
    "risk pred predicted prediction model event raw calibrated final pos positive neg negative "
    "percent pct %"
)
USUAL = LABELS | MAYBE_LABELS | PREDICTED | CONFIDENCE | {"id"}


@lru_cache(maxsize=2**17, typed=True)
def key(name: object) -> str:
    """A name without its letter case and its style of joining words."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", normalize("NFC", str(name).strip()))
    return re.sub(r"[\s_.]+|(?<=\w)-(?=\w)", "_", words).casefold()


def is_id(name: str) -> bool:
    return key(name) in IDS or is_index(name) or key(name).endswith(("_id", "_idx", "_index"))


def is_index(name: str) -> bool:
    return bool(re.fullmatch(r"index|unnamed:_\d+|_index_level.*", key(name)))


def is_predicted(name: str) -> bool:
    """Whether a word of the name says so, as in model_prediction or predicted_species."""
    return bool(re.search(r"(^|_)(pred|predict|predicted|prediction|guess)(_|$)", key(name)))


def prefix_among(name: str, prefixes: frozenset[str] = _SCORE_WORDS) -> str | None:
    """The longest prefix that starts the name and is followed by more: prob_cat, p(cat), logit2."""
    found = _any_prefix(prefixes).match(key(name))
    return found[1] if found else None


@cache
def _any_prefix(prefixes: frozenset[str]) -> re.Pattern[str]:
    return re.compile(rf"({'|'.join(sorted(prefixes, key=len, reverse=True))})([_:=(\[].|\d)")


def suffix_of(name: str) -> str | None:
    """The word for scores that ends a longer name, as in cat_prob."""
    start, _, last = key(name).rpartition("_")
    return last if start and last in SCORES else None


def class_in(column: str) -> str:
    """A column's name without its word for scores."""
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
    """The key of that, without the words that may stand before a class: pred_no, prob_is_cat."""
    fillers = r"^_?((is|of|class|label|y|pr|pred|predicted|prediction)[_(])+|\)$"
    return re.sub(fillers, "", key(class_in(column)))


def without_affixes(columns: Sequence[str]) -> list[str]:
    """What is left of each name without the words that all start or end with."""
    start = commonprefix(columns)  # noqa: RUF071  (by character is what is wanted)
    end = commonprefix([name[::-1] for name in columns])[::-1]  # noqa: RUF071
    whole_words = re.match(r"(.*[\s_:=(\[]|.*[^\d\W][.-](?!$)|.*[^\d\W][.-]|)", start)
    tail = re.search(r"[\s_)\]].*$|$", end)
    assert whole_words  # both patterns can match nothing
    assert tail
    for prefix in (start.rstrip("0123456789-"), whole_words[0]):
        rest = [name.removeprefix(prefix).removesuffix(tail[0]) for name in columns]
        if all(rest) and (prefix == whole_words[0] or all(map(is_whole, rest))):
            return rest
    return list(columns)


def without_label(name: object) -> str:
    """Return a class without the prefix of transformers' LABEL_1 or fastText's __label__a."""
    return re.sub(r"^(LABEL_|__label__)(?=.)", "", str(name))


def is_whole(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,18}(\.0+)?", text))
