"""The decoupled Bayesian neural network of the thesis.

torch is imported only where it is used, so validating params or loading a file does not load it.
"""
