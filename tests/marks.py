import pytest


def slow_if_bayesian(methods):
    """The methods as parameters. A whole fit of either network takes a second or more."""
    networks = ("anchored", "decoupled")
    return [pytest.param(x, marks=pytest.mark.slow) if x in networks else x for x in methods]
