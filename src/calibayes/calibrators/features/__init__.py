"""Calibration within the segments that feature columns define."""
