"""The report of a multi-label evaluation."""

from calibayes.metrics.effect import Effect
from calibayes.report import evaluation_tables as tables
from calibayes.report.evaluation_json import effect_as_json
from calibayes.report.findings import Report
from calibayes.report.tables import print_sentences
from calibayes.report.verdict import verdict


class LabelsReport(Report):
    """The result of `calibayes.evaluate` for multi-label rows."""

    def __init__(self, effect: Effect, model: str | None, title: str = "Calibration") -> None:
        super().__init__(effect.status, verdict(effect))
        how = f"before and after {model}" if model else "without a calibrator"
        self._effect, self._title = effect, title
        self._about = f"{effect.rows:,} rows of {effect.classes:,} labels, {how}."

    def to_dict(self) -> dict[str, object]:
        """Return the object that `calibayes evaluate --json` prints."""
        return effect_as_json(self._effect)

    def _print(self) -> None:
        print_sentences([*self._sentences, "", self._about])
        tables.measures_table(self._effect).print()
        tables.segments_table(self._effect.labels[:20]).print()

    def _page(self, is_whole: bool) -> str:
        from calibayes.report.page import render_page  # matplotlib is slow to import

        return render_page(self._title, self._about, self._effect, is_whole=is_whole)
