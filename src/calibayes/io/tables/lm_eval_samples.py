"""Finding the options' log-likelihoods and the right options in lm-evaluation-harness's samples.

The harness logs a task's `target` as text, whether it was an index, an option's text or a list of
those. Some tasks keep the right option elsewhere. So each reading of the target is checked against
the harness's own metric `acc`, which says whether the most likely option was right.
"""

import ast
import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from string import ascii_uppercase
from typing import Any, NamedTuple, Self

from calibayes.io import names

#: These fields of a question are kept. Any other field might reveal the answer to a calibrator.
TOPICS = "subject", "category", "domain", "subdomain", "topic", "level", "difficulty", "language"

_LOGGED = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
_LOGGED |= {"doc_hash", "prompt_hash", "target_hash"}
_MIN_ROWS_OF_A_PATTERN = 10


class Sample(NamedTuple):
    """What is needed of one logged question. The prompts, which are long, are left out."""

    doc_id: str
    doc_hash: str
    fields: dict[str, str | None]  # the question's topics, and any keys that the user has added
    scores: list[float]  # The log-likelihood of each option. Generated text has none.
    options: list[str]
    is_greedy: bool  # whether greedy decoding gives the first option
    targets: list[str]
    flagged: frozenset[int]  # the options that TruthfulQA's MC2 task counts as true
    acc: float | None
    acc_norm: float | None

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        """Parse a logged record. A malformed one raises LookupError, TypeError or ValueError."""
        responses, requests = record["filtered_resps"], _requests(record.get("arguments") or [])
        if not isinstance(responses, list):
            raise TypeError("filtered_resps is not a list")
        are_scored = all(map(_is_scored, responses))
        scores = [float(each[0]) for each in responses] if are_scored else []
        if any(not score < math.inf for score in scores):
            raise ValueError("a log-likelihood is NaN or +inf")
        # For mutual information, each option is scored a second time without the question.
        half = len(scores) // 2
        is_repeated = [("", option) for _, option in requests[:half]] == requests[half:] != []
        if half and (is_repeated or "acc_mutual_info" in record):
            scores = scores[:half]
        doc = doc if isinstance(doc := record.get("doc"), Mapping) else {}
        flags = (doc.get("mc2_targets") or {}).get("labels") or []
        content = json.dumps(doc or requests or responses, default=str).encode()
        return cls(
            str(record.get("doc_id", "")),
            str(record.get("doc_hash") or hashlib.sha256(content).hexdigest()),
            _kept_fields(record, doc),
            scores,
            [option.removeprefix(" ") for _, option in requests[: len(scores)]],
            bool(scores) and str(responses[0][1]) == "True",
            _as_list(record.get("target")),
            frozenset(place for place, flag in enumerate(flags) if flag == 1),
            _as_number(record.get("acc")),
            _as_number(record.get("acc_norm")),
        )

    @property
    def top(self) -> int:
        """The most likely option. A tie goes to the first, as in the harness."""
        return self.scores.index(max(self.scores))

    @property
    def probabilities(self) -> list[float]:
        """The softmax of the options' log-likelihoods."""
        highest = max(self.scores)
        odds = [math.exp(score - highest) for score in self.scores]
        total = sum(odds)
        return [each / total for each in odds]


def right_options(samples: Sequence[Sample]) -> list[frozenset[int]]:
    """Return the right options of each of a task's questions, or empty sets if they are unknown.

    A reading of the targets must reproduce `acc` for every question. Among such readings, the one
    that finds the most right options wins, and then the one that agrees best with `acc_norm`.
    """
    found = [[read(sample) for sample in samples] for read in _READINGS]
    possible = [each for each in found if all(map(_gives_acc, samples, each))]
    return max(
        possible,
        key=lambda each: (sum(map(bool, each)), sum(map(_gives_acc_norm, samples, each))),
        default=[frozenset()] * len(samples),
    )


def is_in_a_fixed_place(samples: Sequence[Sample], right: Sequence[frozenset[int]]) -> bool:
    """Return whether a task always lists the right option in the same place, as SciQ does."""
    pairs = [(min(x), len(y.scores)) for x, y in zip(right, samples, strict=True) if x]
    from_start, from_end = {at for at, _ in pairs}, {count - at for at, count in pairs}
    return len(pairs) >= _MIN_ROWS_OF_A_PATTERN and 1 in (len(from_start), len(from_end))


def _by_index(sample: Sample) -> frozenset[int]:
    return _among(list(map(str, range(len(sample.scores)))), sample.targets)


def _by_text(sample: Sample) -> frozenset[int]:
    options = [each.strip() for each in sample.options]
    # In a task such as WinoGrande, the options differ only in the text before the target.
    return _among(options, sample.targets) if len(set(options)) > 1 else frozenset()


def _by_letter(sample: Sample) -> frozenset[int]:
    letters = list(ascii_uppercase[: len(sample.scores)])
    return _among(letters, [each.strip("().") for each in sample.targets])


def _by_flags(sample: Sample) -> frozenset[int]:
    is_known = sample.acc is not None and max(sample.flagged, default=0) < len(sample.scores)
    return sample.flagged if is_known else frozenset()


def _by_elimination(sample: Sample) -> frozenset[int]:
    """Find the right one of two options from whether the more likely one was right."""
    if len(sample.scores) != 2 or sample.acc not in (0, 1):
        return frozenset()
    return frozenset([sample.top if sample.acc else 1 - sample.top])


_READINGS: tuple[Callable[[Sample], frozenset[int]], ...]
_READINGS = _by_index, _by_text, _by_letter, _by_flags, _by_elimination


def _among(options: list[str], targets: Sequence[str]) -> frozenset[int]:
    return frozenset(options.index(each) for each in targets if each in options)


def _gives_acc(sample: Sample, right: frozenset[int]) -> bool:
    """Return whether the right options reproduce `acc`, which in MC2 is their total probability."""
    if sample.acc is None or sample.acc == (sample.top in right):
        return True
    probabilities = sample.probabilities
    total = sum(probabilities[each] for each in right)
    return right == sample.flagged and abs(total - sample.acc) < 1e-4


def _gives_acc_norm(sample: Sample, right: frozenset[int]) -> bool:
    """Return whether the right options reproduce `acc_norm`, which ranks them per character."""
    if sample.acc_norm is None or len(sample.options) != len(sample.scores):
        return True
    scaled = [x / max(len(y), 1) for x, y in zip(sample.scores, sample.options, strict=True)]
    return sample.acc_norm == (scaled.index(max(scaled)) in right)


def _requests(arguments: Any) -> list[tuple[str, str]]:
    """Return the context and the continuation of each request. Early versions logged lists."""
    if isinstance(arguments, Mapping):
        given = (arguments.get(f"gen_args_{number}") for number in range(len(arguments)))
        return [(str(each["arg_0"]), str(each.get("arg_1"))) for each in given if each]
    return [(str(each[0]), str(each[-1])) for each in arguments]


def _is_scored(response: Any) -> bool:
    """Return whether a response is a log-likelihood with the flag for greedy decoding."""
    is_pair = isinstance(response, list) and len(response) == 2
    return is_pair and str(response[1]) in ("True", "False")


def _as_list(target: Any) -> list[str]:
    """Return a target, or each of a list of targets that may be written as text, as text."""
    written = [target]
    if isinstance(target, str) and target.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            written += list(ast.literal_eval(target))
    return [str(each).strip() for each in (target if isinstance(target, list) else written)]


def _as_number(metric: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return None if math.isnan(number := float(metric)) else number
    return None


def _kept_fields(record: Mapping[str, Any], doc: Mapping[str, Any]) -> dict[str, str | None]:
    """Return a question's topics, and the record's own keys if they are known to be no metrics."""
    found = {names.key(key): value for key, value in doc.items() if names.key(key) in TOPICS}
    if isinstance(metrics := record.get("metrics"), list):
        found |= {key: record[key] for key in record if key not in _LOGGED and key not in metrics}
    else:
        found |= {key: record[key] for key in (*TOPICS, "task", "model") if key in record}
    plain = {key: value for key, value in found.items() if not isinstance(value, list | dict)}
    return {key: None if value is None else str(value) for key, value in plain.items()}
