"""Watch a calibrator in production, and take the smallest action that repairs it.

`step` is pure: a state and new rows go in, and a new state and a `Check` come out. The caller owns
the loop, the rows and the storage.
"""

from calibayes.monitor.step.monitor import Labelled, start, step
from calibayes.monitor.step.state import Check, State

__all__ = ["Check", "Labelled", "State", "start", "step"]
