"""The calibration methods, by the names that commands, params.yaml and saved files use."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeGuard

from pydantic import AfterValidator

# Importing a calibrator's module registers its method.
import calibayes.calibrators.anchored.calibrator
import calibayes.calibrators.bbq
import calibayes.calibrators.forecasts.calibrator
import calibayes.calibrators.histogram
import calibayes.calibrators.isotonic
import calibayes.calibrators.linear
import calibayes.calibrators.multilabel.calibrator
import calibayes.calibrators.platt
import calibayes.calibrators.temperature  # noqa: F401
from calibayes.calibrators.base import CALIBRATORS, Calibrator, calibrator_class, fit_rows
from calibayes.calibrators.decoupled.calibrator import DecoupledBNN
from calibayes.data.rows import Rows
from calibayes.data.tasks import CLASSES
from calibayes.errors import InputError
from calibayes.model.forecasts import ToQuantiles
from calibayes.model.input import Input
from calibayes.model.model import Model
from calibayes.model.steps import PerLabel, Step, Temperature
from calibayes.settings import schema_of


class _Methods(Mapping[str, type[Calibrator]]):
    """A live view of the registered single-label calibrators, in alphabetical order."""

    def __getitem__(self, name: str) -> type[Calibrator]:
        return CALIBRATORS[name, CLASSES]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(name for name, task in CALIBRATORS if task == CLASSES))

    def __len__(self) -> int:
        return len(list(iter(self)))


METHODS = _Methods()


def _is_method(name: str) -> str:
    if name not in METHODS:
        raise ValueError(f"must be one of {', '.join(METHODS)}")
    return name


MethodName = Annotated[str, AfterValidator(_is_method)]


def new_calibrator(
    method: str, rows: Rows, seed: int, settings: Mapping[str, Any], device: str = "cpu"
) -> Calibrator:
    """Return an unfitted calibrator for the rows' problem type, classes and kind of scores."""
    kind, defaults = calibrator_class(method, rows.task), METHODS[method]().get_params()
    given = {"scores": rows.declared, "classes": rows.classes.tolist(), "random_state": seed}
    given |= {"device": device if kind.traits.fits_with_torch else "cpu", **settings}
    accepted = schema_of(kind).model_fields
    for name in settings.keys() - accepted.keys():
        if name not in defaults or settings[name] != defaults[name]:
            raise InputError(f"For {rows.task.name} scores, {method} has no setting {name!r}.")
    return kind(**{name: value for name, value in given.items() if name in accepted})


def fit_model(
    method: str,
    rows: Rows,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    like: Input | None = None,
) -> Model:
    """Fit the named calibration method on the rows. `like` describes the scores it will take."""
    calibrator = new_calibrator(method, rows, seed, settings or {})
    calibrator.scores = like.declared if like else rows.declared
    return fit_rows(calibrator, rows, like).model_


def refit(model: Model, rows: Rows, method: str | None = None) -> Model:
    """Refit a model on new rows, keeping its settings unless another method is requested."""
    settings = model.settings if method in (None, model.method) else {}
    return fit_model(method or model.method, rows, settings=settings, like=model.input)


def identity_model(rows: Rows) -> Model:
    """Return a model that applies no calibration, for the rows' classes and kind of scores."""
    steps: list[Step] = [Temperature()]
    if rows.task.is_forecast:
        steps = [ToQuantiles(rows.classes.tolist())]
        return Model(Input.of(rows).observing(rows), "anchored", {"random_state": 0}, steps)
    model = Model(Input.of(rows).observing(rows), "temperature", {}, steps)
    if rows.task.is_exclusive:
        return model.with_class_mix(rows)
    return Model(model.input, model.method, {}, [PerLabel([steps] * len(rows.classes))])


def selects_samples(calibrator: Calibrator | None) -> TypeGuard[DecoupledBNN]:
    """Return whether the calibrator averages K samples of its weights, so that K can be chosen."""
    return calibrator is not None and calibrator.traits.selects_samples
