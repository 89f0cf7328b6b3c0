"""`calibayes.compare` and its report, which the command `calibayes compare` also prints."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from calibayes.calibrators.methods import MethodName
from calibayes.data.arrays import Declared
from calibayes.data.column_matching import other_names
from calibayes.data.containers import ArrayLike, short_list
from calibayes.data.flattening import flattened
from calibayes.data.multilabel import is_label_matrix
from calibayes.data.rows import Rows
from calibayes.data.tasks import CLASSES, MULTI_LABEL
from calibayes.data.training_rows import refuse_training_rows
from calibayes.errors import InputError
from calibayes.io.ambiguity import check_apart
from calibayes.model.input import Input
from calibayes.report import ranking
from calibayes.report.score_kinds import refuse_probabilities_as_logits
from calibayes.settings import Seed, Settings, validate
from calibayes.storage.atomic import write_text
from calibayes.study import comparison


class _Options(Settings):
    methods: list[MethodName]
    scores: Declared
    random_state: Seed


class ComparisonReport:
    """The result of `calibayes.compare`. A notebook displays it as an HTML page.

    Attributes
    ----------
    best : str
        The name of the method with the lowest NLL, which may be "uncalibrated".
    verdict : str
        Sentences that name the best method and say whether its lead is statistically significant.
    """

    def __init__(self, result: comparison.Comparison, title: str = "Calibrators") -> None:
        self._result, self._title = result, title
        self.best = result.entries[0].method
        self.verdict = " ".join(ranking.as_sentences(result))

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking as the object that `calibayes compare --json` prints.

        Returns
        -------
        dict
            The keys are "rows", "folds", "best", "verdict", "methods", "failures" and "skipped".
        """
        return ranking.as_json(self._result)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write an HTML page with the ranking and the best method's diagrams.

        Parameters
        ----------
        path : str or path-like
            The file to write. The page needs no network access and runs no script.
        """
        write_text(Path(path).expanduser(), self._page(is_whole=True))

    def __repr__(self) -> str:
        table = ranking.as_table(self._result).markdown()
        return "\n".join([*ranking.as_sentences(self._result), "", table])

    def _repr_html_(self) -> str:
        return self._page(is_whole=False)

    def _page(self, is_whole: bool) -> str:
        from calibayes.report.page import Ranking, render_page  # This import loads matplotlib.

        result = self._result
        about = f"The best method, {self.best}, on {ranking.describe_rows(result)}."
        table = Ranking(ranking.as_table(result), ranking.as_sentences(result))
        return render_page(self._title, about, result.effect, table, is_whole=is_whole)


def compare(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    test: tuple[ArrayLike, ...] | None = None,
    features: ArrayLike = None,
    test_features: ArrayLike = None,
    methods: Sequence[str] | None = None,
    scores: Declared = "logits",
    classes: ArrayLike = None,
    random_state: int = 0,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    held_out: bool = False,
) -> ComparisonReport:
    """Rank the calibration methods and the uncalibrated scores by their NLL on held-out rows.

    Parameters
    ----------
    logits : array-like of shape (n, C) or (n,)
        The classifier's scores. A single column holds the scores of the second of two classes. The
        scores of tokens and pixels may have more leading axes, as in a calibrator's `fit`.
    labels : array-like of shape (n,) or (n, C)
        The true classes. For multi-label data, give one column per label with 1, 0 or NaN
        (unknown). The metrics are then computed over all known labels.
    test : tuple of (scores, labels), optional
        The rows on which the methods are ranked. By default, the methods are ranked by five-fold
        cross-validation on `logits` and `labels`. The tuple may continue with the test rows'
        weights, groups and times, of which any may be None.
    features, test_features : data frame or dict of columns, optional
        Other columns of the rows, and the same columns of any test rows. `FeatureAware` around the
        default method, or around each of `methods`, is then ranked as "anchored with features".
    methods : sequence of str, optional
        The methods to compare, such as "anchored" and "temperature". The default is all methods,
        except "decoupled" for multi-label data, and those that are slow with so many classes.
    scores : {"logits", "probabilities", "confidence"}, default="logits"
        The kind of scores that `logits` and `test` hold. With "confidence", they hold each answer's
        confidence, and the labels say whether it was right. Ratings have no "uncalibrated" NLL.
    classes : sequence, optional
        The name of each column of scores. By default, the column names of a data frame.
    random_state : int, default=0
        The seed for the cross-validation folds and for the methods that use randomness.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.
        A fold keeps each group whole, and is later than the rows that its methods are fitted on.
    held_out : bool, default=False
        Confirm that the classifier was not trained on these rows. Otherwise, scores that look
        like those of its training rows are refused.

    Returns
    -------
    ComparisonReport
        A report with the attributes `best` and `verdict`, and the methods `to_dict` and `to_html`.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% confident
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # but only 80% correct
    >>> cb.compare(logits, labels, methods=["temperature"]).best
    'temperature'
    """
    names = [methods] if isinstance(methods, str) else list(methods or ())
    validate(_Options, {"methods": names, "scores": scores, "random_state": random_state}, "")
    flat, others = flattened(logits, labels, classes), None
    task = MULTI_LABEL if is_label_matrix(flat.labels) else CLASSES
    check = partial(Rows.checked, kind=scores, classes=classes, task=task)
    data = flat.sampled(check, sample_weight, groups, times, features=features)
    refuse_probabilities_as_logits(data)
    if (test_features is not None) != (test is not None and bool(data.features)):
        raise InputError("Pass test_features if, and only if, you pass both test and features.")
    refuse_training_rows(data, held_out)
    if test is not None:
        columns = other_names(flat.scores, data.classes.tolist())
        like = replace(Input.of(data).observing(data), columns=columns)
        others = like.flattened(*test[:2]).sampled(like.rows, *test[2:], features=test_features)
        refuse_probabilities_as_logits(others)
        if lacking := [name for name in data.features if name not in others.features]:
            raise InputError(f"test_features lacks the column(s) {short_list(lacking)}.")
        if sample_weight is not None and len(test) < 3:
            raise InputError(
                "The rows have weights, so the test rows need them too. Pass test=(scores, labels, "
                "weights), with None as the weights if the test rows are a plain sample."
            )
        refuse_training_rows(others, held_out)
        check_apart({"fit": data, "test": others})
    return ComparisonReport(comparison.compare(names, data, others, random_state))
