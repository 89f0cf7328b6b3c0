"""`calibayes.compare`, whose report the command prints too."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from calibayes.calibrators.methods import METHODS, MethodName
from calibayes.data.arrays import ScoreKind
from calibayes.data.column_matching import other_names
from calibayes.data.containers import ArrayLike, as_table
from calibayes.data.rows import Rows
from calibayes.data.scores import scores_as_fitted
from calibayes.io.ambiguity import check_apart
from calibayes.report import ranking
from calibayes.report.score_kinds import refuse_probabilities_as_logits
from calibayes.settings import Seed, Settings, validate
from calibayes.storage.atomic import write_text
from calibayes.study import comparison


class _Options(Settings):
    methods: list[MethodName]
    scores: ScoreKind
    random_state: Seed


class ComparisonReport:
    """What `calibayes.compare` found. A notebook shows it as a page.

    Attributes
    ----------
    best : str
        The method with the lowest NLL, which may be "uncalibrated".
    verdict : str
        How sure that is.
    """

    def __init__(self, result: comparison.Comparison, title: str = "Calibrators") -> None:
        self._result, self._title = result, title
        self.best = result.entries[0].method
        self.verdict = " ".join(ranking.as_sentences(result))

    def to_dict(self) -> dict[str, Any]:
        """What `calibayes compare --json` prints."""
        return ranking.as_json(self._result)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write one page with the ranking and the winner's diagrams."""
        write_text(Path(path).expanduser(), self._page(is_whole=True))

    def __repr__(self) -> str:
        table = ranking.as_table(self._result).markdown()
        return "\n".join([*ranking.as_sentences(self._result), "", table])

    def _repr_html_(self) -> str:
        return self._page(is_whole=False)

    def _page(self, is_whole: bool) -> str:
        from calibayes.report.page import Ranking, render_page  # matplotlib is slow to import

        result = self._result
        about = f"The best method, {self.best}, on {ranking.describe_rows(result)}."
        table = Ranking(ranking.as_table(result), ranking.as_sentences(result))
        return render_page(self._title, about, result.effect, table, is_whole=is_whole)


def compare(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    methods: Sequence[str] | None = None,
    scores: ScoreKind = "logits",
    classes: ArrayLike = None,
    random_state: int = 0,
) -> ComparisonReport:
    """Rank the calibrators, and the scores as they are, on rows that they were not fitted on.

    Parameters
    ----------
    logits : array of shape (n, C), or (n,) for the second of two classes
    labels : array of shape (n,)
    test : (scores, labels), optional
        The rows to rank on. Without them, the others are cross-validated in five folds.
    methods : sequence of str, optional
        Such as "anchored" and "temperature". By default all.
    scores : "logits" or "probabilities"
        What the input is.
    classes : sequence, optional
        The names of the columns, in order.
    random_state : int
        For the folds, and the methods that are random.

    Returns
    -------
    report
        It has `best`, `verdict`, `to_dict()` and `to_html(path)`.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> cb.compare(logits, labels, methods=["temperature"]).best
    'temperature'
    """
    names = [methods] if isinstance(methods, str) else list(methods or METHODS)
    validate(_Options, {"methods": names, "scores": scores, "random_state": random_state}, "")
    logits = as_table(logits)
    data, others = Rows.checked(logits, labels, kind=scores, classes=classes), None
    refuse_probabilities_as_logits(data)
    if test is not None:
        columns = other_names(logits, data.classes.tolist())
        matrix = scores_as_fitted(test[0], scores, data.classes, columns)
        others = Rows.checked(matrix, test[1], kind=scores, classes=data.classes)
        refuse_probabilities_as_logits(others)
        check_apart({"fit": data, "test": others})
    return ComparisonReport(comparison.compare(names, data, others, random_state))
