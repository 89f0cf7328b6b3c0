"""`Plan`: what each column of a score file holds."""

from typing import Any, Literal

from pydantic import BaseModel

from calibayes.data.arrays import ScoreKind
from calibayes.data.tasks import CLASSES


class Plan(BaseModel, defer_build=True, frozen=True):
    """The task of a score file and the role of each column, inferred before its rows are read.

    Fitted models and monitors store a plan as JSON, so that later files are read in the same way.
    Every field therefore needs a default, and no field may be renamed.
    """

    task: str = CLASSES.name
    scores: list[str] = []
    #: Whether the scores are in named columns, in arrays or lists, or in a file without a header.
    layout: Literal["columns", "arrays", "positions"] = "columns"
    declared: ScoreKind | None = None  # the kind of scores, if the column names state it
    labels: list[str] = []  # The label columns. One-hot and multi-label files have several.
    label_names: list[str] = []  # for a multi-label task, the label of each score column
    form: list[str] = []  # for forecasts, the task's own name for each value, such as mean and std
    #: The column of predicted classes whose confidence the only score column holds. It is "" if
    #: there is none, and None if that is unknown. For the task "confidence" it holds the answers,
    #: and is set only if they are compared with true answers in the label column.
    predicted: str | None = None
    ids: list[str] = []
    others: list[str] = []  # the columns that hold neither scores, labels nor ids
    #: Those of the `others`, or of a label file's columns, that gave the weights, groups and times.
    #: A value is "none" if the user said that no column has the role.
    weight_column: str | None = None
    group_column: str | None = None
    time_column: str | None = None
    #: The columns that were read as features, including any that a fit then found no use for.
    features: list[str] = []
    has_each_class: bool = False  # False if one score column describes both of two classes.
    #: After the rows are read: the position of each class among the scores, where a single score
    #: has the position 1, and whether the scores were percentages. An export to SQL needs both.
    score_order: list[int] = []
    in_percent: bool = False
    is_guessed: bool = False  # the score columns were chosen only because they hold numbers
    is_calibrated: bool = False  # the scores are the probabilities that `apply` wrote

    def as_json(self) -> dict[str, Any]:
        """Return a file's column roles as a JSON-compatible dict, which `Plan(**dict)` restores."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def without_groups(self) -> "Plan":
        """Return the same column roles, but with the column of groups left to be inferred."""
        return self.model_copy(update={"group_column": None})

    @property
    def is_pair(self) -> bool:
        """Whether a predicted class and its confidence give the probabilities of two classes."""
        return bool(self.predicted) and self.task == CLASSES.name

    @property
    def named_scores(self) -> list[str]:
        """The names of the score columns, if the file has a header and one score per column."""
        return self.scores if self.layout == "columns" else []

    @property
    def label_column(self) -> str | None:
        """The name of the label column, if there is exactly one and the file has a header."""
        return self.labels[0] if len(self.labels) == 1 and self.layout != "positions" else None
