"""Counting the new rows whose categories a feature-aware model does not know."""

from collections import Counter

import numpy as np

from calibayes.data.features import Categories, Features, as_text
from calibayes.errors import quote
from calibayes.model.input import Input

_MIN_SHARE, _MIN_ROWS = 0.1, 5  # Fewer rows with unknown categories are normal, and get no note.


class UnseenCategories:
    """A tally, over batches of rows, of the values that are not among a model's categories."""

    def __init__(self, described: Input) -> None:
        cuts = described.front.cuts if described.front else ()
        # A column of numbers that also has ranges gets a correction for every value.
        ranged = {cut.name for cut in cuts if not isinstance(cut, Categories)}
        by_size = sorted(cuts, key=lambda cut: cut.size)
        self._cuts = {cut.name: cut for cut in by_size if cut.name not in ranged}
        self._rows, self._unseen = Counter[str](), Counter[str]()
        self._examples: dict[str, str] = {}

    def add(self, features: Features) -> "UnseenCategories":
        """Count one batch of rows, and return this tally."""
        for name, cut in self._cuts.items():
            unseen = np.flatnonzero(cut.cells(features) == cut.size - 1)
            self._rows[name] += len(features[name])
            self._unseen[name] += len(unseen)
            if len(unseen):
                self._examples.setdefault(name, as_text(features[name][unseen[:1]])[0])
        return self

    def describe(self) -> list[str]:
        """Return a note for each feature whose value is unknown in many of the rows."""
        return [
            f"{count / self._rows[name]:.0%} of the rows have a value of {quote(name)} that was "
            f"rare or absent in the fit, such as {quote(self._examples[name])}. Those values get "
            "no correction of their own. Check their spelling, or fit again on newer rows."
            for name, count in self._unseen.items()
            if count >= max(_MIN_ROWS, _MIN_SHARE * self._rows[name])
        ]
