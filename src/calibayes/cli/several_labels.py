"""`calibayes fit` and `apply`, for several labels a row."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from calibayes.cli.flags import Reading
from calibayes.cli.inputs import open_any
from calibayes.data.class_names import as_json_lists
from calibayes.data.rows import Reference, Rows
from calibayes.execution.terminal import say
from calibayes.io.label_pairs import PREDICTED
from calibayes.io.outputs import OutputRows, writer_for
from calibayes.io.several_labels import SeveralLabelsFile
from calibayes.metrics.labels import mean_losses
from calibayes.report.tables import print_sentences, with_interval
from calibayes.report.verdict import describe_outcome
from calibayes.study.procedures import FOLDS
from calibayes.wrappers.multilabel.estimator import MultiLabel, fit_labels


def fit_to_labels(data: Rows, output: Path, seed: int) -> None:
    fit_labels(data).save(output)
    count = len(data.classes)
    say(f"Fitted {count:,} labels on {len(data):,} rows of {data.kind}, and saved it as {output}.")
    is_known = ~np.isnan(data.labels).all(axis=0)
    if unseen := np.count_nonzero(is_known & ~(data.labels == 1).any(axis=0)):
        say(f"{unseen:,} label(s) have no event, and rest on that and on the others.")
    if unknown := np.count_nonzero(~is_known):
        say(f"{unknown:,} label(s) are not known in any row, and rest on the others alone.")
    if len(data) < FOLDS:
        return
    folds, probs = np.random.RandomState(seed).permutation(len(data)) % FOLDS, data.scores.copy()
    for held_out in (folds == fold for fold in range(FOLDS)):
        probs[held_out] = fit_labels(data.take(~held_out)).predict_proba(data.scores[held_out])
    nll = mean_losses(data, data.with_probabilities(probs))
    print_sentences(
        [
            f"On held-out rows, the loss (NLL) of a label is {nll['before'].value:.4f} before and "
            f"{nll['after'].value:.4f} after: {with_interval('nll', nll['change'], '+')}.",
            describe_outcome(nll["change"]),
        ]
    )


def apply_to_labels(
    fitted: MultiLabel, model: Path, path: Path, output: Path, flags: Reading
) -> None:
    count = 0

    def output_rows(file: SeveralLabelsFile) -> Iterator[OutputRows]:
        nonlocal count
        for batch in file.stream():
            count += len(probs := fitted.predict_proba(batch.scores))
            added = {PREDICTED: as_json_lists(probs > 0.5, fitted.classes_)}
            yield OutputRows(batch.others, probs, added, batch.raw)

    with open_any(path, flags, True, Reference(str(model), fitted.classes_, fitted.scores)) as file:
        assert isinstance(file, SeveralLabelsFile)
        writer_for(output)(output_rows(file), fitted.classes_)
    say(f"Wrote {count:,} rows to {output}.")
