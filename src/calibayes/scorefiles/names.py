"""The names that people give to columns, and what they say."""

import re
from collections.abc import Sequence
from os.path import commonprefix
from unicodedata import normalize

from calibayes.predictions import ScoreKind


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


LABELS = _words(
    "label labels label_ids y_true ytrue true_label true_labels true_class target targets "
    "ground_truth groundtruth gt truth actual gold gold_label y_test y_val"
)
#: Taken for labels only if none of those is there.
MAYBE_LABELS = _words("y class category true outcome class_id label_id class_label")
IDS = _words("id ids index idx row key uuid file filename path image name sample")
PREDICTED = _words(
    "predicted prediction predictions pred preds y_pred pred_label predicted_label pred_class "
    "predicted_class y_hat"
)
CONFIDENCE = _words("confidence confidences conf max_prob top_prob")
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
            "pred_proba pred_probs softmax"
        ),
        "probabilities",
    ),
    **dict.fromkeys(_words("scores score y_score y_scores outputs output p")),
}
USUAL = LABELS | MAYBE_LABELS | PREDICTED | CONFIDENCE | {"id"}


def key(name: object) -> str:
    """A name without its letter case and its style of joining words."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", normalize("NFC", str(name).strip()))
    return re.sub(r"[\s_.]+|(?<=\w)-(?=\w)", "_", words).casefold()


def is_id(name: str) -> bool:
    return key(name) in IDS or is_index(name) or key(name).endswith(("_id", "_idx", "_index"))


def is_index(name: str) -> bool:
    return bool(re.fullmatch(r"index|unnamed:_\d+|_index_level.*", key(name)))


def prefix_among(name: str, prefixes: Sequence[str] | frozenset[str]) -> str | None:
    """The longest prefix that starts the name and is followed by more: prob_cat, p(cat), logit2."""
    word = key(name)
    found = [each for each in prefixes if re.match(rf"{each}([_:=(\[].|\d)", word)]
    return max(found, key=len, default=None)


def suffix_of(name: str) -> str | None:
    """The word for scores that ends a longer name, as in cat_prob."""
    start, _, last = key(name).rpartition("_")
    return last if start and last in SCORES else None


def class_in(column: str) -> str:
    """A column's name without its word for scores."""
    if key(column) in SCORES or key(column).removeprefix("y_pred_") in SCORES:
        return ""
    if prefix := prefix_among(column, list(SCORES)):
        spelled = r"[\W_]?".join(prefix.split("_"))
        rest = re.sub(rf"^{spelled}[\W_]?", "", column, flags=re.IGNORECASE)
        return rest[:-1] if re.match(rf"{spelled}[(\[]", column, re.IGNORECASE) else rest
    if suffix := suffix_of(column):
        return re.sub(rf"[\W_]?{suffix}$", "", column, flags=re.IGNORECASE)
    return column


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


def is_whole(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,18}(\.0+)?", text))
