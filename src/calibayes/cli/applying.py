"""`calibayes apply`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from calibayes.calibrators.adapting import adapt
from calibayes.calibrators.aware import attaching
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.bayesian import predict_with_uncertainty
from calibayes.calibrators.inputs import reference_of
from calibayes.cli.flags import Reading
from calibayes.cli.inputs import check_output, open_scores, refuse_with_several_labels
from calibayes.cli.several_labels import apply_to_labels
from calibayes.data.arrays import Floats, ScoreKind, to_logits
from calibayes.decisions.rules import Rules, rules_of, unrepaired_probs
from calibayes.errors import InputError, warn
from calibayes.execution.progress import Progress, log
from calibayes.execution.terminal import say
from calibayes.io.outputs import OutputRows, writer_for
from calibayes.io.reader import ScoredBatch, ScoreFile
from calibayes.loading import load_for_scores
from calibayes.metrics.decisions import WITHDRAWN
from calibayes.wrappers.multilabel.estimator import MultiLabel

_MAX_ROWS, _MAX_NUMBERS = 50_000, 5_000_000  # to adapt to
_COUNTED = "abstained", "accepted", "set_size"


def apply(
    model: Path,
    path: Path,
    output: Path,
    least: float | None,
    flags: Reading,
    follows_shift: bool,
    adapts: bool,
    priors: str | None,
) -> None:
    check_output(output, path, model)
    write, fitted = writer_for(output), load_for_scores(model)
    if isinstance(fitted, MultiLabel):
        given = {"--adapt": follows_shift, "--adapt-priors": adapts, "--priors": priors}
        refuse_with_several_labels(given | {"--min-confidence": least is not None})
        apply_to_labels(fitted, model, path, output, flags)
        return
    calibrator, response = attaching.detach(fitted)
    if follows_shift and (adapts or priors is not None):
        raise InputError("--adapt leaves a new mix of classes alone. Give it or the priors' flags.")
    if follows_shift and not response:
        raise InputError(
            f"--adapt: {model} holds nothing on shift. Use the file that `fit --shifted` wrote, "
            "or for a new mix of classes, --adapt-priors."
        )
    count, totals = 0, Counter[str]()

    def count_rows(batches: Iterable[OutputRows], progress: Progress) -> Iterator[OutputRows]:
        nonlocal count
        for rows in batches:
            yield rows
            count += len(rows.probs)
            totals.update({x: int(rows.added[x].sum()) for x in _COUNTED if x in rows.added})
            progress.update(count)

    with open_scores(path, flags, reference_of(calibrator, str(model))) as file:
        file.require_raw_scores()
        if follows_shift and response:
            calibrator = attaching.adapt(
                calibrator, response, _sample(file, len(calibrator.classes_))
            )
        elif adapts or priors is not None:
            calibrator = _adapt_priors(calibrator, file, adapts, priors)
        if (rules := rules_of(calibrator)) and rules.is_withdrawn:
            warn(WITHDRAWN)
        kind, batches = file.stream()
        rows = (_output_rows(calibrator, rules, batch, kind, least) for batch in batches)
        write(count_rows(rows, Progress("Row", file.table.rows)), calibrator.classes_)
    say(f"Wrote {count:,} rows to {output}.")
    if follows_shift:
        say(str(calibrator.adaptation_))
    if "set_size" in totals:
        say(f"A set has {totals['set_size'] / count:.2f} classes on average.")
    if "accepted" in totals:
        say(f"{totals['accepted']:,} ({totals['accepted'] / count:.1%}) are accepted.")
    if least is not None:
        share = totals["abstained"] / count
        say(f"{totals['abstained']:,} ({share:.1%}) are under {least:g}, and marked as abstained.")
        say("That proves no error rate for the others: `fit --max-error` does.")


def _adapt_priors(
    calibrator: Calibrator, file: ScoreFile, adapts: bool, priors: str | None
) -> Calibrator:
    if priors is None:
        adapted = adapt(calibrator, _sample(file, len(calibrator.classes_)))
    elif adapts:
        raise InputError("Give --adapt-priors or --priors, not both.")
    else:
        parts = [each.strip().rpartition("=") for each in priors.split(",")]
        named = {name.strip(): share for name, _, share in parts}
        adapted = calibrator.adapt_priors(priors=named if "=" in priors else priors.split(","))
    if not adapted.adaptation_.refused:  # that gave a warning
        log.info(adapted.adaptation_.reason)
    return adapted


def _sample(file: ScoreFile, classes: int) -> Floats:
    """Rows drawn evenly from the whole file, which may be sorted, in constant memory."""
    random, kept, keys = np.random.default_rng(0), np.empty((0, classes)), np.empty(0)
    kind, batches = file.stream()
    for logits in (to_logits(each.scores, kind) for each in batches):
        keys = np.append(keys, random.random(len(logits)))
        lowest = keys.argsort()[: min(_MAX_ROWS, _MAX_NUMBERS // classes)]
        kept, keys = np.concatenate([kept, logits])[lowest], keys[lowest]
    return kept


def _output_rows(
    calibrator: Calibrator,
    rules: Rules | None,
    batch: ScoredBatch,
    kind: ScoreKind,
    least: float | None,
) -> OutputRows:
    logits = to_logits(batch.scores, kind)
    probs, uncertainty = predict_with_uncertainty(calibrator, logits)
    confidence = probs.max(axis=1)
    added = {"predicted": calibrator.classes_[probs.argmax(axis=1)], "confidence": confidence}
    abstained = {} if least is None else {"abstained": confidence < least}
    unrepaired = unrepaired_probs(calibrator, logits)
    decided = rules.columns(probs, calibrator.classes_, unrepaired) if rules else {}
    return OutputRows(batch.others, probs, added | uncertainty | abstained | decided, batch.raw)
