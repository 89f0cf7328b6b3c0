"""`ShiftAware` as a study measures it: never on a kind of shift that it was fitted on."""

from collections.abc import Sequence
from dataclasses import replace

from calibayes.adapt.response import Finding, Response
from calibayes.adapt.training import summarise_sets
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.model.model import Model


class LeftOut:
    def __init__(self, calibrator: Model, clean: Rows, shifted: Sequence[tuple[str, Rows]]) -> None:
        self._calibrator, self.kinds = calibrator, [kind for kind, _ in shifted]
        self._clean, self._lessons = summarise_sets(calibrator, clean, [x for _, x in shifted])
        self._responses: dict[str | None, Response] = {}

    def fitted_on_all(self) -> Model:
        return replace(self._calibrator, adapter=self._without(None))

    def adapt(self, kind: str, logits: Floats) -> tuple[Model, Finding]:
        response = self._without(kind if kind in self.kinds else None)
        return response.adapt(self._calibrator, logits)

    def _without(self, kind: str | None) -> Response:
        if kind not in self._responses:
            pairs = zip(self.kinds, self._lessons, strict=True)
            lessons = [lesson for name, some in pairs if name != kind for lesson in some]
            self._responses[kind] = Response.of(self._clean, lessons)
        return self._responses[kind]
