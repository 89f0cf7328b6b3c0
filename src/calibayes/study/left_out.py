"""`ShiftAware` as a study measures it: never on a kind of shift that it was fitted on."""

from collections.abc import Sequence

from calibayes.calibrators.aware import attaching
from calibayes.calibrators.aware.response import Response
from calibayes.calibrators.base import Calibrator
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows


class LeftOut:
    def __init__(
        self, calibrator: Calibrator, clean: Rows, shifted: Sequence[tuple[str, Rows]]
    ) -> None:
        self._calibrator, self.kinds = calibrator, [kind for kind, _ in shifted]
        self._clean, self._lessons = attaching.learn(calibrator, clean, [x for _, x in shifted])
        self._responses: dict[str | None, Response] = {}

    def fitted_on_all(self) -> Calibrator:
        return attaching.attach(self._calibrator, self._without(None))

    def adapt(self, kind: str, logits: Floats) -> Calibrator:
        response = self._without(kind if kind in self.kinds else None)
        return attaching.adapt(self._calibrator, response, logits)

    def _without(self, kind: str | None) -> Response:
        if kind not in self._responses:
            pairs = zip(self.kinds, self._lessons, strict=True)
            lessons = [lesson for name, some in pairs if name != kind for lesson in some]
            self._responses[kind] = Response.of(self._clean, lessons)
        return self._responses[kind]
