"""What a model learned from its features, as an evaluation reports it."""

from dataclasses import replace
from typing import Any

from calibayes.metrics.effect import Effect
from calibayes.model.feature_effects import ranked_effects
from calibayes.model.features import FeatureTables
from calibayes.model.model import Model


def add_learned(effect: Effect, model: Model, column: int) -> None:
    """Record a model's features and their effects, for the event in the given `column`."""
    if isinstance(tables := model.input.front, FeatureTables):
        effect.features = model.input.feature_columns
        # With two classes the odds are those of the second, which may not be the event.
        named: dict[str, Any] = {} if column else {"outcome": str(model.classes[1])}
        learned = (replace(each, **named) for each in ranked_effects(tables))
        effect.learned = [(each.segment, each.change) for each in learned]
