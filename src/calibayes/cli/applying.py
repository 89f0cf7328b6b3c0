"""`calibayes apply`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path

import numpy as np

from calibayes.adapt.priors import adapt_priors
from calibayes.cli.flags import Reading
from calibayes.cli.inputs import check_output, open_scores
from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.confidence import Confidence
from calibayes.errors import InputError, warn
from calibayes.execution.progress import Progress, log
from calibayes.execution.terminal import say
from calibayes.io.answer_names import OUTPUT
from calibayes.io.ignored_rows import is_padding
from calibayes.io.outputs import OutputRows, writer_for
from calibayes.io.reader import ScoredBatch, ScoreFile
from calibayes.loading import load_model
from calibayes.model.model import Model
from calibayes.model.policies import WITHDRAWN, Intervals
from calibayes.model.unseen import UnseenCategories

_MAX_ROWS, _MAX_NUMBERS = 50_000, 5_000_000  # The size of the sample that a model adapts to.
_COUNTED = "abstained", "accepted", "set_size"


def apply(
    model_path: Path,
    path: Path,
    output: Path,
    min_confidence: float | None,
    flags: Reading,
    follows_shift: bool,
    adapts: bool,
    priors: str | None,
) -> None:
    """Write the rows of a file with their calibrated probabilities and their decisions."""
    check_output(output, path, model_path)
    write, model = writer_for(output), load_model(model_path)
    if follows_shift + adapts + (priors is not None) > 1:
        raise InputError("Give only one of --adapt, --adapt-priors and --priors.")
    given = follows_shift, adapts, priors is not None, min_confidence is not None
    for flag in compress(("--adapt", "--adapt-priors", "--priors", "--min-confidence"), given):
        model.require_classes(flag)
    if follows_shift and not model.adapter:
        raise InputError(
            f"--adapt: {model_path} was not fitted on shifted rows. Use a file that "
            "`fit --shifted` wrote, or use --adapt-priors for a new mix of classes."
        )
    if min_confidence is not None and not model.task.is_exclusive:
        raise InputError("--min-confidence needs one class per row, and the model is multi-label.")
    count, totals, finding = 0, Counter[str](), None
    has_answers = isinstance(model.task, Confidence)

    def count_rows(batches: Iterable[OutputRows], progress: Progress) -> Iterator[OutputRows]:
        nonlocal count
        for rows in batches:
            yield rows
            count += len(rows.probs)
            totals.update({x: int(rows.added[x].sum()) for x in _COUNTED if x in rows.added})
            progress.update(count)

    with open_scores(path, flags, model.reference(str(model_path))) as file:
        file.require_raw_scores()
        if follows_shift and model.adapter:
            model, finding = model.adapter.adapt(model, _sample(file, model))
        elif adapts or priors is not None:
            model = _adapt_priors(model, file, priors)
        if model.is_withdrawn:
            warn(WITHDRAWN)
        rows = _output_rows(model, file, min_confidence)
        classes = model.classes[:0] if has_answers or model.task.is_forecast else model.classes
        write(count_rows(rows, Progress("Row", file.table.rows)), classes)
    say(f"Wrote {count:,} rows to {output}.")
    if has_answers:
        say(f"The column {OUTPUT} holds the probability that each answer is right.")
    if intervals := model.policy(Intervals):
        share = f"{100 * intervals.coverage:g}%"
        kind = "withdrawn" if intervals.is_withdrawn else "guaranteed"
        say(f"The columns lower and upper hold the {kind} {share} interval.")
    elif model.task.is_forecast:
        say("The columns lower and upper hold the central 95% interval.")
        say("This interval has no guarantee. For one, use `fit --coverage`.")
    if finding:
        say(str(finding))
    if "set_size" in totals:
        say(f"A prediction set has {totals['set_size'] / count:.2f} classes on average.")
    if "accepted" in totals:
        say(f"{totals['accepted']:,} rows ({totals['accepted'] / count:.1%}) are accepted.")
    if min_confidence is not None:
        abstained = f"{totals['abstained']:,} rows ({totals['abstained'] / count:.1%})"
        say(f"{abstained} have a confidence under {min_confidence:g}, and are marked as abstained.")
        say("This guarantees no error rate for the other rows. For that, use `fit --max-error`.")


def _adapt_priors(model: Model, file: ScoreFile, priors: str | None) -> Model:
    if priors is None:
        model, found = adapt_priors(model, _sample(file, model))
    else:
        parts = [each.strip().rpartition("=") for each in priors.split(",")]
        named = {name.strip(): share for name, _, share in parts}
        model, found = adapt_priors(model, None, named if "=" in priors else priors.split(","))
    if not found.refused:  # A refusal has already given a warning.
        log.info(found.reason)
    return model


def _logits(model: Model, kind: ScoreKind, batch: ScoredBatch) -> Floats:
    """Return the logits that the model's steps take, which include the effect of any features."""
    return model.input.combined(model.task.logits(batch.scores, kind), batch.features)


def _sample(file: ScoreFile, model: Model) -> Floats:
    """Return the logits of a uniform random sample of the file's rows, in constant memory."""
    classes = len(model.classes)
    random, kept, keys = np.random.default_rng(0), np.empty((0, classes)), np.empty(0)
    kind, batches = file.stream()
    for batch in batches:
        logits = _logits(model, kind, batch)
        logits = logits[~is_padding(batch.scores, batch.others, file.plan.labels, model.classes)]
        keys = np.append(keys, random.random(len(logits)))
        lowest = keys.argsort()[: min(_MAX_ROWS, _MAX_NUMBERS // classes)]
        kept, keys = np.concatenate([kept, logits])[lowest], keys[lowest]
    return kept


def _output_rows(
    model: Model, file: ScoreFile, min_confidence: float | None
) -> Iterator[OutputRows]:
    kind, batches = file.stream()
    unseen = UnseenCategories(model)
    for batch in batches:
        logits = _logits(model, kind, batch)
        unseen.add(batch.features)
        probs, uncertainty = model.predict_for_table(logits)
        added = model.task.predictions(probs, model.classes) | uncertainty
        if min_confidence is not None:
            added["abstained"] = model.task.confidence(probs) < min_confidence
        added |= model.decision_columns(probs, logits, model.segments(batch.features))
        if model.input.declared in ("confidence", "forecast"):  # These tasks have no classes.
            probs, added = (
                probs[:, :0],
                model.task.probability_columns(probs, model.classes) | added,
            )
        yield OutputRows(batch.others, probs, added, batch.raw, file.table.axes)
    file.table.notes += unseen.describe()
