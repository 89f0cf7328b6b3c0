"""The decoupled Bayesian neural network of the thesis.

torch is imported where it is used: checking params or loading a file should not wait for it.
"""

from calibayes.calibrators.decoupled.calibrator import SAMPLE_GRID, Criterion, DecoupledBNN

__all__ = ["SAMPLE_GRID", "Criterion", "DecoupledBNN"]
