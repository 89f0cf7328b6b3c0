"""The names that people give to columns, and what they say."""

import re
from collections.abc import Sequence
from itertools import takewhile

from calibayes.predictions import ScoreKind

LABELS = frozenset(
    [
        "label",
        "labels",
        "y_true",
        "ytrue",
        "true_label",
        "true_labels",
        "true_class",
        "target",
        "targets",
        "ground_truth",
        "groundtruth",
        "gt",
        "truth",
        "actual",
        "gold",
        "gold_label",
        "y_test",
        "y_val",
    ]
)
#: Taken for labels only if none of those is there.
MAYBE_LABELS = frozenset(
    ["y", "class", "category", "true", "outcome", "class_id", "label_id", "class_label"]
)
IDS = frozenset(
    [
        "id",
        "ids",
        "index",
        "idx",
        "row",
        "key",
        "uuid",
        "file",
        "filename",
        "path",
        "image",
        "name",
        "sample",
    ]
)
PREDICTED = frozenset(
    [
        "predicted",
        "prediction",
        "predictions",
        "pred",
        "preds",
        "y_pred",
        "pred_label",
        "predicted_label",
        "pred_class",
        "predicted_class",
        "y_hat",
    ]
)
CONFIDENCE = frozenset(["confidence", "confidences", "conf", "max_prob", "top_prob"])
#: What `apply` adds beside those two.
DERIVED = frozenset(["uncertainty", "epistemic", "abstained"])

#: Names and prefixes of scores, with the kind that they declare.
SCORES: dict[str, ScoreKind | None] = {
    **dict.fromkeys(
        ["log_probs", "log_prob", "logprobs", "logprob", "logp", "log_odds", "logits", "logit"],
        "logits",
    ),
    **dict.fromkeys(
        [
            "probabilities",
            "probability",
            "probas",
            "proba",
            "probs",
            "prob",
            "y_prob",
            "y_proba",
            "y_probs",
            "pred_prob",
            "pred_proba",
            "pred_probs",
            "softmax",
        ],
        "probabilities",
    ),
    **dict.fromkeys(["scores", "score", "y_score", "y_scores", "outputs", "output", "p"]),
}
USUAL = LABELS | MAYBE_LABELS | PREDICTED | CONFIDENCE | {"id"}


def key(name: object) -> str:
    """A name without its letter case and its style of joining words."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name).strip())
    return re.sub(r"[\s_.]+|(?<=\w)-(?=\w)", "_", words).casefold()


def is_id(name: str) -> bool:
    word = key(name)
    return word in IDS or bool(re.fullmatch(r".*_(id|idx|index)|unnamed:_\d+|_index_level.*", word))


def prefix_among(name: str, prefixes: Sequence[str] | frozenset[str]) -> str | None:
    """The longest prefix that starts the name and is followed by more: prob_cat, p(cat), logit2."""
    word = key(name)
    found = [each for each in prefixes if re.match(rf"{each}([_:=(\[].|\d)", word)]
    return max(found, key=len, default=None)


def without_affixes(columns: Sequence[str]) -> list[str]:
    """What is left of each name without the words that all start or end with."""
    if len(columns) == 1:
        prefix = prefix_among(columns[0], list(SCORES)) or ""
        return [re.sub(r"^[\W_]|[)\]]$", "", columns[0][len(prefix) :]) if prefix else columns[0]]
    start = _common_start(columns)
    end = _common_start([name[::-1] for name in columns])[::-1]
    whole_words = re.match(r"(.*[\s_:=(\[]|.*[^\d\W][.-](?!$)|.*[^\d\W][.-]|)", start)
    tail = re.search(r"[\s_)\]].*$|$", end)
    assert whole_words  # both patterns can match nothing
    assert tail
    for prefix in (start.rstrip("0123456789-"), whole_words[0]):
        rest = [name.removeprefix(prefix).removesuffix(tail[0]) for name in columns]
        if all(rest) and (prefix == whole_words[0] or all(map(is_whole, rest))):
            return rest
    return list(columns)


def _common_start(texts: Sequence[str]) -> str:
    same = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in same)


def is_whole(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,18}(\.0+)?", text))
