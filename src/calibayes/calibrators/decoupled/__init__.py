"""The decoupled Bayesian neural network, from the thesis of Álvarez Balanya.

torch is imported only where it is used, so validating params or loading a file does not load it.
"""
