"""A limit on what the repairs may lose, for streams whose errors are serially dependent.

In such a stream a miscalibration can last for many windows and then reverse. The repair that fitted
it then loses on every window until the new labels arrive. The repairs may therefore risk only what
they have gained so far, plus a small share of the total loss. The idea is that of Wu, Shariff,
Lattimore and Szepesvári, "Conservative Bandits".
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibayes.data.arrays import Floats, floored_log
from calibayes.monitor.step.labelled import LabelledRows, row_losses
from calibayes.storage.tree import Stored

_MAX_RELATIVE_LOSS = 0.004  # The repairs may lose this share of the unrepaired loss.
_REVERSAL = 0.5  # The labels may turn against a repair by so many standard deviations per row.
_STEPS = 0.8 ** np.arange(30)


@dataclass(frozen=True)
class RepairBudget(Stored):
    """The total loss of all labelled rows without repairs, and how much the repairs have gained."""

    weight: float = 0
    loss: float = 0
    gain: float = 0
    first: int = 0  # The first and the last check whose rows have labels.
    last: int = 0

    def updated(self, rows: LabelledRows) -> Self:
        """Add newly labelled rows."""
        if not len(rows):
            return self
        plain, served = (row_losses(each, rows.labels) for each in (rows.plain, rows.served))
        return type(self)(
            self.weight + float(rows.weights.sum()),
            self.loss + float(rows.weights @ plain),
            self.gain + float(rows.weights @ (plain - served)),
            self.first or int(rows.arrived.min()),
            max(self.last, int(rows.arrived.max())),
        )

    def affordable_share(self, check: int, default: Floats, repaired: Floats) -> float:
        """Return how far the served probabilities may move from `default` towards `repaired`.

        Both arrays hold distributions along their last axis. A repair is at risk on the next window
        and on all windows that still wait for their labels.
        """
        labelled, exposed = self.last - self.first + 1, check - self.last + 1
        total = _MAX_RELATIVE_LOSS * self.loss * (labelled + exposed) + self.gain * labelled
        allowed = total / self.weight / exposed
        for share in _STEPS:
            losses = floored_log(default) - floored_log(default + share * (repaired - default))
            means = np.vecdot(default, losses)
            variance = (np.vecdot(default, losses**2) - means**2).clip(0).mean()
            if means.mean() + _REVERSAL * np.sqrt(variance) <= allowed:
                return float(share)
        return 0.0
