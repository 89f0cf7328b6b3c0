"""Which of the ledger's labelled rows are a fair sample, and so may calibrate or judge a model."""

import numpy as np

from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Request
from calibayes.monitor.step.state import Memory
from calibayes.monitor.step.waiting import of_batches


def fair_batches(ledger: Ledger, memory: Memory, request: Request) -> list[int]:
    """Return the checks since the change whose rows' labels, as of the request, are a fair sample.

    That holds if the batch was fully labelled, or if those are the labels that the step has used.
    """
    query = (
        "SELECT arrived, count(*), total(labelled <= ?2) FROM rows"
        " WHERE arrived BETWEEN ?1 AND ?2 GROUP BY arrived"
    )
    found = ledger.database.execute(query, [request.since, request.until]).fetchall()
    checks, rows, labelled = np.array(found, np.int64).reshape(-1, 3).T
    used = rows - of_batches(memory, memory.batches.unused, checks)
    return list(map(int, checks[(labelled == rows) | (labelled == used)]))
