"""Reading the files that lm-evaluation-harness writes with --log_samples.

The table describes each question twice: by the log-likelihoods of its options with the right
option, and by the confidence in the model's answer with whether that answer was right. A reader
keeps one of the two descriptions with `in_one_form`.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from calibayes.data.containers import short_list
from calibayes.errors import InputError, explaining
from calibayes.io import names
from calibayes.io.faults import NoRows
from calibayes.io.limits import Maximum
from calibayes.io.tables.lm_eval_samples import TOPICS, Sample, is_in_a_fixed_place, right_options
from calibayes.io.tables.table import Limit, Table
from calibayes.io.tables.text import MAX_LINE_LENGTH, Text

KEY = "filtered_resps"  # No other program is likely to write a column with this name.
OPTIONS, ANSWERS = ("logits", "label"), ("confidence", "correct")

_FILE_NAME = re.compile(r"samples_(.+)_\d{4}-\d\d-\d\dT[\d.-]+\.jsonl")
_CHARACTERS_IN_A_VALUE = 10
_TYPES = {
    "logits": pa.list_(pa.float64()),
    "label": "int64",
    "confidence": "float64",
    "correct": "int64",
}
_NO_SCORES = (
    "These samples of lm-evaluation-harness hold generated text or perplexities, and no "
    "log-likelihood of an answer. A metric such as `acc` or `exact_match` is an outcome, and not a "
    "confidence. Run a task whose output_type is multiple_choice, or write a file with the columns "
    "confidence and correct."
)
_AS_ANSWERS = "Read the probability of the most likely option as the confidence, because"
_SEVERAL = f"{_AS_ANSWERS} not every question has exactly one known right option."
_FIXED = (
    f"{_AS_ANSWERS} a task always lists the right option in the same place, which a calibrator of "
    "all options would learn."
)
_SINGLE = (
    "Read the log-likelihood of each target as the confidence, and whether greedy decoding gives "
    "that target as the label."
)


class _Part(NamedTuple):
    """The samples of one file."""

    task: str | None
    samples: list[Sample]
    places: list[str]  # the position of each sample, for error messages

    @property
    def most_options(self) -> int:
        return max(len(sample.scores) for sample in self.samples)


def holds_samples(text: Text) -> bool:
    """Return whether JSON text holds logged samples, to which the user has added no confidence."""
    with text.open() as file:
        start = file.read(MAX_LINE_LENGTH)
    if not re.search(rf'"{KEY}"\s*:', start):
        return False
    try:
        first = json.JSONDecoder().raw_decode(start.lstrip().removeprefix("[").lstrip())[0]
    except (ValueError, RecursionError):
        return True  # Reading the samples reports the malformed record.
    return isinstance(first, dict) and are_samples(first)


def are_samples(keys: Iterable[str]) -> bool:
    """Return whether the keys of a record are those of a sample without an added confidence."""
    found = set(map(names.key, keys))
    return KEY in found and not found & names.CONFIDENCE


def open_samples(text: Text, name: str, limit: Limit) -> Table:
    """Open the logged samples of the file with the given name, which may reveal their task."""
    return _table([_part(_records(text, limit), name)], text.notes)


def open_converted_samples(table: Table, name: str) -> Table:
    """Open logged samples that were converted to a table with nested columns, as in Parquet."""
    rows = (row for batch in table.batches() for row in batch.to_pylist())
    records = ((table.place(number), row) for number, row in enumerate(rows))
    return _table([_part(records, name)], table.notes)


def open_sample_files(paths: Sequence[Path], limit: Limit, encoding: str | None) -> Table:
    """Open the files of one run as one table. Tasks without options are left out, if any has."""
    counts = Counter(filter(None, (_task_in(path.name) for path in paths)))
    if repeated := [task for task, count in counts.items() if count > 1]:
        raise InputError(
            f"The folder holds several runs of the task {repeated[0]!r}, which may come from "
            "different models or prompts. Give one file, or a folder with the files of one run."
        )
    parts = {}
    for path in paths:
        with explaining(path.name, InputError):
            part = _part(_records(Text.of_file(path, encoding), limit), path.name)
        parts[path.name] = part._replace(places=[f"{x} of {path.name}" for x in part.places])
    needed = min(2, max(part.most_options for part in parts.values()))
    kept = [part for part in parts.values() if part.most_options >= needed]
    notes = [f"Read the samples of {len(kept):,} task(s) as one table."]
    if others := [x.task or name for name, x in parts.items() if x.most_options < needed]:
        notes.append(f"Left out the tasks without options to choose from: {short_list(others)}.")
    return _table(kept, notes)


def in_one_form(table: Table, as_answers: bool | None) -> Table:
    """Return a table of samples with either its options or its confidences.

    If `as_answers` is None, the options are kept unless the samples are unsuited to that.
    """
    if table.reason_for_answers is None:
        return table
    if as_answers is None and (as_answers := bool(table.reason_for_answers)):
        table.notes.append(table.reason_for_answers)
    kept = [name for name in table.names if name not in (OPTIONS if as_answers else ANSWERS)]
    if not as_answers and OPTIONS[0] not in kept:
        raise InputError("These samples have one log-likelihood each, and no options to compare.")
    return replace(
        table,
        batches=lambda: (batch.select(kept) for batch in table.batches()),
        reason_for_answers=None,
        scores=() if as_answers else OPTIONS[:1],
        has_options=not as_answers,
    )


def _task_in(name: str) -> str | None:
    return found[1] if (found := _FILE_NAME.match(name)) else None


def _records(text: Text, limit: Limit) -> Iterator[tuple[str, Any]]:
    """Yield each record with its position. Early versions wrote one array, as a .jsonl file."""
    with text.open() as file:
        if (start := file.read(MAX_LINE_LENGTH)).lstrip().startswith("["):
            limit.check(text.size / _CHARACTERS_IN_A_VALUE)
            content = start + file.read()
            with explaining("The file must be a JSON array", ValueError, RecursionError):
                records = json.loads(content)
            yield from ((f"row {row} (counting from 0)", x) for row, x in enumerate(records))
            return
    for number, line in enumerate(text.lines(), 1):
        if not line.isspace():
            cause = f"Line {number} must be one whole JSON object"
            with explaining(cause, ValueError, RecursionError):
                record = json.loads(line)
            yield f"line {number}", record


def _part(records: Iterable[tuple[str, Mapping[str, Any]]], name: str) -> _Part:
    part = _Part(_task_in(name), [], [])
    for place, record in records:
        cause = f"{place.capitalize()} is not a sample as lm-evaluation-harness logs it"
        with explaining(cause, LookupError, TypeError, ValueError, AttributeError):
            part.samples.append(Sample.of(record))
        part.places.append(place)
    if not part.samples:
        raise NoRows
    return part


def _table(parts: Sequence[_Part], notes: list[str]) -> Table:
    if not (most := max(part.most_options for part in parts)):
        raise InputError(_NO_SCORES)
    rows, reasons = [], set()
    for part in parts:
        for sample, place in zip(part.samples, part.places, strict=True):
            if max(sample.scores, default=-float("inf")) == -float("inf"):
                raise InputError(f"{place.capitalize()} has no log-likelihood, unlike other rows.")
        for samples in _by_task(part.samples):
            outcomes, reason = _single_answers(samples) if most == 1 else _choices(samples)
            reasons.add(reason)
            for sample, outcome in zip(samples, outcomes, strict=True):
                # `doc_id` starts from 0 in each task, so it does not identify a question.
                ids = {"id": f"{sample.doc_id}-{sample.doc_hash[:12]}", "doc_id": sample.doc_id}
                task = {"task": part.task} if part.task else {}
                rows.append(ids | task | sample.fields | outcome)
    Maximum.COLUMNS.check(len(columns := dict.fromkeys(key for row in rows for key in row)))
    schema = pa.schema({name: _TYPES.get(name, pa.string()) for name in columns})
    with explaining("The samples cannot be read", UnicodeError, pa.ArrowException):
        batch = pa.RecordBatch.from_pylist(rows, schema)
    return Table(
        lambda: iter([batch]),
        len(batch),
        [place for part in parts for place in part.places].__getitem__,
        of_arrays=True,
        categories=("doc_id", *TOPICS),
        reason_for_answers=max(reasons),
        notes=["These are samples of lm-evaluation-harness.", *notes],
    )


def _by_task(samples: list[Sample]) -> Iterator[list[Sample]]:
    """Split a file's samples wherever `doc_id` starts again, as it does in concatenated files."""
    starts = [0, *(row for row, each in enumerate(samples) if row and each.doc_id == "0")]
    return (samples[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True))


def _single_answers(samples: Sequence[Sample]) -> tuple[list[dict[str, Any]], str]:
    """Return the cells of questions that have one log-likelihood each, as in LAMBADA."""
    return [{"confidence": x.scores[0], "correct": int(x.is_greedy)} for x in samples], _SINGLE


def _choices(samples: Sequence[Sample]) -> tuple[list[dict[str, Any]], str]:
    """Return the cells of one task's questions, and any reason not to calibrate all options."""
    found, rows = right_options(samples), []
    for sample, right in zip(samples, found, strict=True):
        verdict = int(sample.acc) if sample.acc in (0, 1) else None
        rows.append(
            {
                "logits": sample.scores,
                "label": min(right) if len(right) == 1 else None,
                "confidence": max(sample.probabilities),
                "correct": int(sample.top in right) if right else verdict,
            }
        )
    if any(row["label"] is None and row["correct"] is not None for row in rows):
        return rows, _SEVERAL
    return rows, _FIXED if is_in_a_fixed_place(samples, found) else ""
