"""`ForecastCalibrator`, and the predictions that every estimator of forecasts offers."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from sklearn.utils import RegressorTags

from calibayes.calibrators.base import Calibrator, Traits
from calibayes.calibrators.estimator import ModelEstimator
from calibayes.calibrators.forecasts.training import fit_steps
from calibayes.data.arrays import Floats
from calibayes.data.containers import ArrayLike
from calibayes.data.forecasts import FORECAST
from calibayes.data.quantiles import LEVELS, at_levels
from calibayes.data.rows import Rows
from calibayes.errors import InputError, explaining
from calibayes.model.forecasts import ToQuantiles
from calibayes.model.policies import Intervals
from calibayes.model.steps import Step
from calibayes.settings import Seed, seed_of

_MIN_ROWS = 10
_MAX_ROWS = 10_000  # More rows would not improve the fit of so few parameters.


class Forecaster(ModelEstimator):
    """An estimator that predicts quantiles and intervals, if it was fitted on forecasts."""

    def predict_quantiles(self, forecast: ArrayLike, levels: ArrayLike) -> Floats:
        """Return calibrated quantiles. A row gets the same answer alone and in any batch.

        Parameters
        ----------
        forecast : Forecast
            Forecasts of the same form as in the fit.
        levels : sequence of floats from 0.0001 to 0.9999
            The probability that the outcome lies below each quantile.

        Returns
        -------
        quantiles : array of shape (n, len(levels))
            A higher level never has a lower quantile.
        """
        with explaining("levels must be numbers", TypeError, ValueError):
            levels = np.asarray(levels, float).ravel()
        if not ((levels > 0) & (levels < 1)).all():
            raise InputError("levels must lie strictly between 0 and 1, such as [0.05, 0.5, 0.95].")
        if not (model := self.model_).task.is_forecast:
            raise InputError("The model was fitted on classes, so it predicts no quantiles.")
        quantiles = model.predict(model.input.logits(forecast))
        return at_levels(quantiles, levels.clip(LEVELS[0], LEVELS[-1]))

    def predict_interval(
        self, forecast: ArrayLike, coverage: float | None = None, *, features: ArrayLike = None
    ) -> Floats:
        """Return central intervals of the calibrated forecasts.

        Parameters
        ----------
        forecast : Forecast
            Forecasts of the same form as in the fit.
        coverage : float between 0 and 1, optional
            The probability that an interval contains its outcome. The default is the coverage that
            `PredictionSets` or `calibayes fit --coverage` guaranteed, or else 0.95. Only intervals
            of that coverage have the conformal guarantee.
        features : data frame or dict of columns, optional
            The column `within`, for a guarantee within segments.

        Returns
        -------
        intervals : array of shape (n, 2)
            The lower and the upper end of each interval, which both belong to it.
        """
        promise = self.model_.policy(Intervals)
        if promise and coverage in (None, promise.coverage):
            ends = self.columns(forecast, features=features)
            return np.column_stack([ends["lower"], ends["upper"]])
        coverage = 0.95 if coverage is None else coverage
        if not isinstance(coverage, float | np.floating) or not 0 < coverage < 1:
            raise InputError(f"coverage must be a share between 0 and 1, not {coverage!r}.")
        return self.predict_quantiles(forecast, [(1 - coverage) / 2, (1 + coverage) / 2])


class ForecastCalibrator(Forecaster, Calibrator, method="anchored"):
    """Correct the location, the spread and the shape of forecasts of a number.

    The correction needs no tuning, and stays near forecasts that are already right. It learns any
    bound of the outcomes, such as 0, and gives intervals to point predictions. `fit` takes a
    `Forecast` and the outcomes. `predict` returns the medians, and `score` is minus the CRPS.

    Parameters
    ----------
    scores, classes
        These exist for all calibrators, and a forecast needs neither.
    random_state : int or None
        The seed of the sample that is fitted if there are more than 10,000 rows.

    Examples
    --------
    >>> import numpy as np
    >>> import calibayes as cb
    >>> outcomes = np.random.default_rng(0).normal(10, 2, size=2000)
    >>> forecast = cb.Forecast(mean=np.full(2000, 9.0), std=1.0)  # too low and too narrow
    >>> calibrator = cb.ForecastCalibrator().fit(forecast, outcomes)
    >>> calibrator.predict_interval(forecast[:1], coverage=0.95).round()
    array([[ 6., 14.]])
    """

    traits = Traits(task=FORECAST)

    def __init__(
        self,
        *,
        scores: Literal["forecast"] = "forecast",
        classes: ArrayLike = None,
        random_state: Seed | None = 0,
    ) -> None:
        super().__init__(scores=scores, classes=classes)
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "regressor", None
        tags.regressor_tags = RegressorTags()
        return tags

    @classmethod
    def _fit(cls, settings: Any, rows: Rows) -> Sequence[Step]:
        if len(rows) < _MIN_ROWS:
            raise InputError(
                f"The calibrator needs at least {_MIN_ROWS} distinct forecasts, besides any that "
                f"are held out for a guarantee, and it has {len(rows)}."
            )
        if len(rows) > _MAX_ROWS:  # The sample follows the weights, so its rows weigh the same.
            total, random = rows.weights.sum(), np.random.default_rng(seed_of(settings))
            places = (np.arange(_MAX_ROWS) + random.random()) * total / _MAX_ROWS
            order = random.permutation(len(rows))
            rows = rows.take(order[rows.weights[order].cumsum().searchsorted(places)])
            rows = rows.with_weights(np.full(_MAX_ROWS, min(1, total / _MAX_ROWS)))
        steps = fit_steps(rows.probabilities, rows.labels, rows.weights)
        return [ToQuantiles(rows.classes.tolist()), *steps]
