"""Calibrators whose models are edited, for tests of states that a fit does not produce."""

from dataclasses import replace

from calibayes.adapt.repairs import Repair
from calibayes.calibrators.base import with_model


def edited(calibrator, **fields):
    """Return a copy of the calibrator with other fields in its model."""
    return with_model(calibrator, replace(calibrator.model_, **fields))


def with_last_step(calibrator, **fields):
    *first, last = calibrator.model_.steps
    return edited(calibrator, steps=[*first, replace(last, **fields)])


def with_repairs(calibrator, table):
    correction = None if table is None else Repair(table)
    return with_model(calibrator, calibrator.model_.with_correction(correction))
