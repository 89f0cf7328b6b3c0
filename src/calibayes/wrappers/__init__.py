"""Estimators that wrap a calibrator: `CalibratedClassifier` and `ShiftAware`."""
