"""The calibrator of forecasts of a number."""
