"""The estimator `calibayes.MultiLabel`, for rows that can have several labels."""

from collections.abc import Sequence
from typing import Any, cast

from calibayes.calibrators.base import Calibrator, Traits
from calibayes.calibrators.multilabel.curves import LabelCurves
from calibayes.calibrators.multilabel.training import fit_curves
from calibayes.data.arrays import ScoreKind
from calibayes.data.containers import ArrayLike
from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.model.steps import Step
from calibayes.settings import Seed


class MultiLabel(Calibrator, method="anchored"):
    """The recommended calibrator for rows that can each have any number of L labels.

    Each label gets an increasing curve of its own score. The curves are shrunk towards a shared
    curve as far as the labels turn out to be alike, so a label with few or no positive rows is
    calibrated by the other labels.

    Scores and labels both have the shape (n, L). Scores may also be a list of L arrays of shape
    (n, 2), as `MultiOutputClassifier` returns. A label is 1 or 0, and an unknown label is NaN,
    None, masked, or -1 if other labels are 0. `predict` returns (n, L) flags.

    Parameters
    ----------
    scores : "logits" or "probabilities"
        Whether the input holds each label's log-odds or each label's probability.
    classes : sequence, optional
        The names of the labels, in column order. By default they are a data frame's column names.
    random_state : int or None
        This has no effect, because the fit uses no random numbers.

    Attributes
    ----------
    classes_ : array of shape (L,)
        The names of the labels.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 4.0]] * 50 + [[-4.0, -4.0]] * 50  # 98% sure
    >>> first = [1] * 40 + [0] * 10 + [0] * 40 + [1] * 10  # and 80% right
    >>> labels = [[each, None] for each in first]  # the second was never labelled
    >>> cb.MultiLabel().fit(logits, labels).predict_proba([[4.0, 4.0]]).round(1)
    array([[0.8, 0.8]])
    """

    traits = Traits(task=MULTI_LABEL)

    def __init__(
        self,
        *,
        scores: ScoreKind = "logits",
        classes: ArrayLike = None,
        random_state: Seed | None = 0,
    ) -> None:
        super().__init__(scores=scores, classes=classes)
        self.random_state = random_state

    @property
    def scales_(self) -> dict[str, float]:
        """The learned spread of the labels' "bias" and "slope" around their shared curve.

        Both values are standard deviations.
        """
        scales = cast(LabelCurves, self.model_.steps[-1]).scales.tolist()
        return dict(zip(("bias", "slope"), scales, strict=True))

    def __sklearn_tags__(self) -> Any:
        # scikit-learn's scorers would take a classifier with two labels for one with two classes.
        tags = super().__sklearn_tags__()
        tags.estimator_type = tags.classifier_tags = None
        return tags

    @classmethod
    def _fit(cls, settings: Any, rows: Rows) -> Sequence[Step]:
        return fit_curves(rows)
