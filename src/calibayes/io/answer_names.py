"""The usual names of columns in a file of answers, and the direction in which each one counts."""

import re

from calibayes.io import names

OUTPUT = "prob_correct"  # `apply` writes the calibrated probability of being right under this name.

#: The columns of true answers and of given answers, the most explicit names first. A column called
#: answer holds the true answer in some data sets, and the model's answer in others.
TRUE_ANSWERS = (
    names.LABELS
    | names.words("gold_answer true_answer correct_answer expected_answer reference_answer")
    | names.words("answer_key correct_option correct_choice correct_label expected reference"),
    names.words("correct"),
    names.words("answer"),
    names.MAYBE_LABELS - {"category"},
)
GIVEN_ANSWERS = (
    names.PREDICTED | names.words("model_answer predicted_answer pred_answer llm_answer"),
    names.words("extracted_answer parsed_answer final_answer generated_answer"),
    names.words("answer"),
    names.words("response model_response output model_output completion generation choice guess"),
)

# The patterns match a normalised name, or whole words within it.
_RIGHT = re.compile(
    r"(?!(not|p|prob|probability|conf|confidence|pred|predicted|score)_)(.+_)?(is_?)?correct(ness)?"
    r"|(is_|was_)?(right|accurate)|acc|accuracy|exact_match|em"
)
_MAYBE_RIGHT = re.compile(r"(is_)?(pass(ed)?|success(ful)?|solved|match(es|ed)?)")
_WRONG = re.compile(
    r"(is_|was_|has_)?(wrong|incorrect|not_correct|error|mistake|hallucinat(ed|ion)|misclassified)"
)
_SURE = "conf|confidences?|certainty|log_?probs?|logp|log_?likelihood|judge|rating|negentropy"
_UNSURE = "uncertainty|perplexity|ppl|entropy|nll|surprisal"
_OF_BEING_WRONG = "wrong|incorrect|error|hallucinat(ed|ion)"
_NEGATED = "neg|negative|negated|minus|inv|inverse|not"
_OF_GRADING = "f1|rouge.?|bleu|bertscore|acc|em|exact_match|loss"


def says_right(name: str) -> bool:
    """Return whether a column's name says that 1 marks a right answer, as is_correct does."""
    return bool(_RIGHT.fullmatch(names.key(name))) and not says_wrong(name)


def says_wrong(name: str) -> bool:
    """Return whether a column's name says that 1 marks a wrong answer, as hallucinated does."""
    return bool(_WRONG.fullmatch(names.key(name)))


def may_grade(name: str) -> bool:
    """Return whether a name such as passed or is_error may grade an answer, or be a plain event."""
    return says_wrong(name) or bool(_MAYBE_RIGHT.fullmatch(names.key(name)))


def needs_the_truth(name: str) -> bool:
    """Return whether a column's name says that it is known only once an answer is graded."""
    is_true_answer = names.key(name) in TRUE_ANSWERS[0]
    return is_true_answer or says_right(name) or may_grade(name) or _has(name, _OF_GRADING)


def says_how_sure(name: str) -> bool:
    """Return whether a name such as avg_logprob or entropy is usual only for a confidence."""
    return names.key(name) in names.CONFIDENCE | {OUTPUT} or _has(name, f"{_SURE}|{_UNSURE}")


def is_reversed(name: str) -> bool:
    """Return whether a name such as perplexity or neg_logprob says that higher means less sure."""
    return _has(name, f"{_UNSURE}|{_OF_BEING_WRONG}") != _has(name, _NEGATED)


def _has(name: str, words: str) -> bool:
    return bool(re.search(rf"(^|_)({words})(_|$)", names.key(name)))
