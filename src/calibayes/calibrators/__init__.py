"""The calibration methods. Each fits a chain of steps, behind a scikit-learn estimator.

To add a method, subclass `base.Calibrator` in a new file, and import that file in `methods`.
"""
