"""Calibration that follows a shift of the inputs, which a batch shows and a single row does not.

`signs` measures a batch against clean rows, `response` learns from shifted rows what to do about
it, and `estimator` is the public class.
"""
