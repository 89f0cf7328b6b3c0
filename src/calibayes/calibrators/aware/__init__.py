"""Calibration that follows a shift of the inputs, which a batch shows and a single row does not.

`signs` measures a batch against clean rows, `training` learns from shifted rows how far to soften,
`response` chooses a batch's correction, `hedging` limits the harm of that correction, and
`estimator` is the public class.
"""
