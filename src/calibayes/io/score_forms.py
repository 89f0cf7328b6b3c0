"""Converting the forms in which programs write scores into columns that the reader parses."""

from calibayes.data.confidence import Confidence
from calibayes.data.rows import Reference
from calibayes.data.tasks import MULTI_LABEL, Task
from calibayes.io.missing_options import with_masked_options
from calibayes.io.named_columns import with_class_columns
from calibayes.io.options import ReadOptions
from calibayes.io.tables import Table
from calibayes.io.tables.lm_eval import ANSWERS, OPTIONS, in_one_form


def with_score_columns(
    table: Table, options: ReadOptions, like: Reference | None, task: Task | None
) -> Table:
    """Return a table with the same rows, each of which has a score in the same place per class.

    `task` is the task that the rows must have, if it is known.
    """
    if options.scores == "forecast" or (task and task.is_forecast):
        return table
    is_confidence = isinstance(task, Confidence) or options.scores == "confidence"
    is_confidence |= ANSWERS[0] in options.columns
    is_stated = is_confidence or like or OPTIONS[0] in options.columns
    table = in_one_form(table, is_confidence if is_stated else None)
    table = with_class_columns(table, options.columns, is_multi_label=task == MULTI_LABEL)
    if is_confidence or task == MULTI_LABEL:
        return table
    return with_masked_options(table, options, like)
