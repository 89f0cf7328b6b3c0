"""The served calibrator's performance on reference data, and the inputs of the monitor's tests."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import entr, ndtri

from calibayes.adapt.fitting import AnyResponse
from calibayes.calibrators import methods
from calibayes.calibrators.features.calibrator import with_features
from calibayes.data.arrays import Floats
from calibayes.data.confidence import Confidence
from calibayes.data.quantiles import crps
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.splitting import folds_of
from calibayes.errors import InputError
from calibayes.model.features import FeatureTables
from calibayes.model.model import Model
from calibayes.monitor.step.columns import combined_logits
from calibayes.monitor.step.forecasts import MISS_RATE, as_events
from calibayes.monitor.step.history import UsualDependence
from calibayes.monitor.step.labelled import (
    MIN_ROWS,
    LabelledRows,
    Labels,
    count_events,
    count_known,
    label_losses,
    row_losses,
    subsample,
)
from calibayes.monitor.step.segments import Segments
from calibayes.monitor.step.settings import DEFAULT_TOLERANCE, StepSettings
from calibayes.monitor.step.skill import BaselineSkill
from calibayes.storage.tree import Stored

FOLDS = 5


@dataclass(frozen=True)
class Baseline(Stored):
    """A classifier's scores, loss and AUCs on reference data from a period without problems."""

    logits: Floats  # An equally weighted sample of the reference rows.
    losses: Floats  # (1,) the mean loss, or for a multi-label model (L,) each label's mean loss.
    error: float  # The standard error of `loss`.
    skill: BaselineSkill
    dependence: UsualDependence
    effect: float = 1.0  # The number of rows of `logits` that equal one independent row.
    response: AnyResponse | None = None  # The fitted response of a `ShiftAware` calibrator.
    segments: Segments | None = None  # The watched segments, as the reference data shows them.
    crps: float | None = None  # The mean CRPS, if the rows are forecasts.

    @classmethod
    def of(cls, calibrator: Model, reference: Rows) -> Self:
        """Measure a calibrator on the raw reference rows, and on their `segments` if they have any.

        The calibrator may have been fitted on these rows. The baseline loss is therefore the larger
        of the calibrator's own loss and the loss in a five-fold cross-validation.
        """
        logits = calibrator.input.floored(
            combined_logits(calibrator, reference.logits, reference.features)
        )
        sampling = reference.sampling
        probs = calibrator.predict(logits)
        dependence, effect = UsualDependence.of(reference, logits, probs)
        sample, effect = subsample(logits, sampling.weights, effect)
        sampling = dependence.completing(sampling)
        skill = BaselineSkill.of(*as_events(probs, reference.labels), sampling)
        own = _mean_losses(label_losses(probs, reference.labels), sampling)

        # Every fold must be held out once, so blocks of time are split like groups.
        rows = as_rows(calibrator, logits, reference.labels)
        if front := _front_fitted_on(calibrator, reference):
            features = {name: reference.features[name] for name in calibrator.input.feature_columns}
            rows = replace(reference, features=features)
        rows, folds = folds_of(replace(rows, sampling=replace(sampling, times=None)), FOLDS, 0)
        crossed = np.empty((len(rows), len(own[0])))
        for fitted, held in (each for each in folds if each.held.any()):
            if front:
                model = _refit_front(calibrator, front, rows.take(fitted))
            else:
                model = _refit(calibrator, calibrator.method, rows.take(fitted))
            tested = model.input.prepared(rows.take(held)) if front else rows.take(held)
            crossed[held] = label_losses(model.predict(tested.logits), tested.labels)
        losses, error = max(own, _mean_losses(crossed, rows.sampling), key=lambda x: x[0].mean())
        segments = segments_of(calibrator, replace(reference, sampling=sampling))
        usual = sampling.mean(crps(probs, reference.labels)) if reference.task.is_forecast else None
        return cls(sample, losses, error, skill, dependence, effect, segments=segments, crps=usual)

    @property
    def loss(self) -> float:
        """The mean loss of a row of the reference data."""
        return float(self.losses.mean())

    def row_losses(self, probs: Floats, labels: Labels) -> Floats:
        """Return each row's loss, using the reference data's mean loss for an unknown label."""
        return row_losses(probs, labels, if_unknown=self.losses)


@dataclass(frozen=True)
class Context(Stored):
    """The fields of the monitor's state that every drift test and recalibration may read."""

    settings: StepSettings
    calibrator: Model  # The champion without its repairs.
    baseline: Baseline
    labelled: LabelledRows  # The latest rows whose labels are in use.
    checks: int  # The number of checks so far, including a check that is running.

    @property
    def tolerance(self) -> float:
        """The harmless rise of the loss in nats, which by default is lower for a weak model."""
        if (given := self.settings.tolerance) > DEFAULT_TOLERANCE or self.has_forecasts:
            return given
        skill = self._base_loss(self.baseline.skill.shares) - self.baseline.loss
        return float(np.clip(self.settings.tolerated_skill_loss * skill, given / 50, given))

    @property
    def base_loss_growth(self) -> float:
        """The factor, at least 1, by which the loss of predicting the base rates has grown."""
        if self.has_forecasts:
            return 1
        rows, old = self.labelled, self.baseline.skill.shares
        shares = count_events(rows.labels, len(old), rows.weights)
        shares /= count_known(rows.labels, rows.weights).clip(1e-300)
        new = np.where(count_known(rows.labels) < MIN_ROWS, old, shares)
        return max(1, self._base_loss(new) / max(self._base_loss(old), 1e-3))

    @property
    def loss_limit(self) -> float:
        """The loss above which drift is harmful: a bound on the reference loss plus tolerance.

        More events raise the loss of any model, so the bound is multiplied by `base_loss_growth`.
        The limit for forecasts is a bound on a miss rate of at least 5%, without any tolerance.
        """
        baseline, deviations = self.baseline, -ndtri(self.settings.level)
        if self.has_forecasts:  # A small rate is closer to normal on the log scale.
            rate = max(baseline.loss, MISS_RATE)
            error = max(baseline.error, np.sqrt(rate * (1 - rate) / len(baseline.logits)))
            return float(min(1, rate * np.exp(deviations * error / rate)))
        bound = baseline.loss + deviations * baseline.error
        return float(bound * self.base_loss_growth + self.tolerance)

    @property
    def low_limit_warning(self) -> str:
        """A warning if the reference data's low coverage has lowered the limit, or else ""."""
        baseline = self.baseline
        if not self.has_forecasts or baseline.loss - 3 * baseline.error <= MISS_RATE:
            return ""
        return (
            f"The central 95% intervals cover only {1 - baseline.loss:.1%} of the reference data, "
            f"so their alarm needs a coverage below {1 - self.loss_limit:.1%}. For a stricter "
            "limit, fit the calibrator on rows like the reference data, and start with that one."
        )

    @property
    def has_two_classes(self) -> bool:
        """Whether each row belongs to exactly one of two classes."""
        return self.calibrator.task.is_exclusive and len(self.calibrator.classes) == 2

    @property
    def has_answers(self) -> bool:
        """Whether each row is an answer that is right or wrong, and has a confidence."""
        return isinstance(self.calibrator.task, Confidence)

    @property
    def has_forecasts(self) -> bool:
        """Whether each row forecasts a number."""
        return self.calibrator.task.is_forecast

    def name_of(self, column: int | np.intp) -> str:
        """Return a phrase for messages, such as "the class 'cat'" or "a wrong answer"."""
        if self.has_answers:
            return "a right answer" if column else "a wrong answer"
        if self.has_forecasts:
            return f"an outcome {'outside' if column else 'inside'} the central 95% interval"
        noun = "class" if self.calibrator.task.is_exclusive else "label"
        return f"the {noun} {self.calibrator.classes.tolist()[column]!r}"

    def _base_loss(self, shares: Floats) -> float:
        """Return the loss of a model that predicts the given base rates for every row."""
        return float(entr(self.calibrator.task.distributions(shares[None])).sum(axis=-1).mean())


def segments_of(calibrator: Model, reference: Rows) -> Segments | None:
    """Start the test of the raw reference rows' segments, or return None if they have none."""
    if not reference.segments:
        return None
    fitted = calibrator.input.feature_columns if _front_fitted_on(calibrator, reference) else []
    return Segments.of(reference, calibrator.calibrate(reference).scores, fitted)


def as_rows(model: Model, logits: Floats, labels: Labels, counts: Floats | None = None) -> Rows:
    """Return validated logits, labels and effective counts as `Rows` for the model's task."""
    sampling = Sampling.independent(len(labels)) if counts is None else Sampling(counts)
    return Rows(logits, "logits", labels, model.classes, sampling, model.task)


def refit(
    like: Model, method: str, logits: Floats, labels: Labels, counts: Floats | None = None
) -> Model:
    """Fit a model for the same input as `like`, with its settings if the method is the same."""
    return _refit(like, method, as_rows(like, logits, labels, counts))


def _refit(like: Model, method: str, rows: Rows) -> Model:
    with warnings.catch_warnings(action="ignore"):  # For example, a class may have no rows.
        model = methods.refit(like, rows, method)
    # The rows have passed the front, so they say nothing about the raw scores that the model takes.
    return replace(model, input=like.input) if like.input.front else model


def _front_fitted_on(model: Model, rows: Rows) -> FeatureTables | None:
    """Return the model's feature tables if they were fitted on the raw rows, and otherwise None."""
    front = model.input.front
    return front if isinstance(front, FeatureTables) and model.share_fitted_on(rows) else None


def _refit_front(model: Model, front: FeatureTables, rows: Rows) -> Model:
    """Fit a model's feature tables again on raw rows, or return the model if that is refused."""
    with warnings.catch_warnings(action="ignore"), suppress(InputError):
        return with_features(front.calibrator, rows)
    return model


def _mean_losses(losses: Floats, sampling: Sampling) -> tuple[Floats, float]:
    """Return the weighted mean of each column's known losses, and their mean's standard error."""
    known = count_known(losses, sampling.weights)
    means = sampling.weights @ np.nan_to_num(losses) / known
    by_row = (np.nan_to_num(losses - means) / known).mean(axis=1)
    return means, float(np.sqrt(sampling.variance(by_row) * sampling.widening))
