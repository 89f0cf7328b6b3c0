"""Grading stored predictions by the true classes or answers that arrive in a later file."""

import json
from collections.abc import Callable

import pyarrow as pa

from calibayes.io.batches import GIVEN_ANSWER, ProductionBatch, grades
from calibayes.monitor.ledger import Ledger

UNGRADED = (
    "The monitor has no predicted class or answer for this id to compare the label with. Send the "
    "label again after its row, or together with the prediction."
)


def with_grades(
    ledger: Ledger, batch: ProductionBatch, key_of: Callable[[int], str | None]
) -> tuple[ProductionBatch, dict[int, str]]:
    """Label each row by whether its stored answer is true. Give reasons to reject the others.

    `key_of` returns the ledger's key for a row of the batch, or None if the row has not arrived.
    """
    rows, given = [row for row, truth in enumerate(batch.truths) if truth is not None], {}
    for row in rows:
        stored = ledger.value("SELECT features FROM rows WHERE id = ?", key_of(row))
        if GIVEN_ANSWER in (values := json.loads(stored or "{}")):
            given[row] = values[GIVEN_ANSWER]
    labels = batch.labels.copy()
    if given:
        truths = [batch.truths[row] for row in given]
        labels[list(given)] = grades(*(pa.array(x, pa.string()) for x in (truths, given.values())))
    return batch._replace(labels=labels), {row: UNGRADED for row in rows if row not in given}
