"""Fitting the response to shift that suits a model's task."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from calibayes.adapt.answers import AnswerResponse, CleanAnswers, ShiftedAnswers
from calibayes.adapt.response import Response
from calibayes.adapt.training import prepared_sets, summarise_sets
from calibayes.data.confidence import Confidence
from calibayes.data.rows import Rows
from calibayes.model.model import Model

AnyResponse: TypeAlias = Response | AnswerResponse


def response_fitter(
    model: Model, clean: Rows, shifted: Sequence[Rows]
) -> Callable[[Iterable[int]], AnyResponse]:
    """Summarise raw rows once. Return a function that fits on the shifted sets that it numbers."""
    model.require_classes("Learning from shifted rows")
    clean, *shifted = prepared_sets(model, clean, shifted)
    if isinstance(model.task, Confidence):
        usual = CleanAnswers.of(model, clean)
        sets = [ShiftedAnswers.of(usual, model, each) for each in shifted]
        return lambda places: AnswerResponse.of(usual, [sets[at] for at in places])
    summary, batches = summarise_sets(model, clean, shifted)
    return lambda places: Response.of(summary, [x for at in places for x in batches[at]])


def with_response(model: Model, clean: Rows, shifted: Sequence[Rows]) -> Model:
    """Return the model with a shift correction rule, fitted on clean and on shifted rows."""
    return replace(model, adapter=response_fitter(model, clean, shifted)(range(len(shifted))))
