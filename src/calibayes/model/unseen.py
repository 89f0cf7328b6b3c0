"""Counting the new rows whose categories a feature-aware model does not know."""

from collections import Counter

import numpy as np

from calibayes.data.features import Categories, Features, as_text
from calibayes.errors import quote
from calibayes.model.features import FeatureTables
from calibayes.model.model import Model

#: A note needs this many rows with unknown values, and a share this far above that of the fit.
_MIN_ROWS, _MIN_RISE = 5, 0.1


class UnseenCategories:
    """A tally, over batches of rows, of the values that are not among a model's categories."""

    def __init__(self, model: Model) -> None:
        tables = front if isinstance(front := model.input.front, FeatureTables) else None
        #: Each feature's categories, and the share of the fitted rows that were in none of them.
        self._known = _known_categories(tables) if tables else {}
        if model.within:
            self._known.setdefault(model.within.name, (model.within, 0))
        self._rows, self._unseen = Counter[str](), Counter[str]()
        self._examples: dict[str, str] = {}

    def add(self, features: Features) -> "UnseenCategories":
        """Count one batch of rows, and return this tally."""
        for name, (cut, _) in self._known.items():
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
            f"rare or absent in the fit, such as {quote(self._examples[name])}. The model knows "
            "nothing about those values. Check their spelling, or fit again on newer rows."
            for name, count in self._unseen.items()
            if count >= max(_MIN_ROWS, (self._known[name][1] + _MIN_RISE) * self._rows[name])
        ]


def _known_categories(tables: FeatureTables) -> dict[str, tuple[Categories, float]]:
    # A column of numbers that also has ranges gets a correction for every value.
    ranged = {cut.name for cut in tables.cuts if not isinstance(cut, Categories)}
    known = {}
    for term in tables.terms:
        cuts = [tables.cuts[place] for place in term.cuts]
        shares = np.zeros(len(term.values)) if term.shares is None else term.shares
        for axis, cut in enumerate(cuts):
            if isinstance(cut, Categories) and cut.name not in ranged:
                rare = shares.reshape([each.size for each in cuts]).take(-1, axis).sum()
                known[cut.name] = cut, float(rare)
    return known
