"""The decoupled Bayesian neural network of the thesis.

torch is imported where it is used: checking params or loading a file should not wait for it.
"""
