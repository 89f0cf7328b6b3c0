"""The thresholds and costs of a fit, and how a calibrator carries them.

A threshold holds only for the calibrator that it was set for. `rules_of` detects any change to that
calibrator, such as new priors or a setting, and then returns rules that accept no row and rule out
no class. A monitor's repairs are the exception: see `repair_keeping_rules`.
"""

from copy import copy
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from calibayes.calibrators.adapting import with_repairs
from calibayes.calibrators.aware.attaching import PREFIX
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.fitting import C
from calibayes.calibrators.predicting import predict_logits
from calibayes.calibrators.repairs import KEEPS_TOP
from calibayes.data.arrays import Floats, namespace
from calibayes.data.class_names import as_json_lists
from calibayes.decisions import sets
from calibayes.decisions.costs import CostTable
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError, explaining
from calibayes.settings import Number
from calibayes.storage.hashing import content_hash

_RULES = "decisions"  # in a calibrator's state, as the bytes of JSON

_Rows = Annotated[int, Field(ge=0)]


class Rules(BaseModel):
    """The fields are those of a stored format."""

    settings: DecisionSettings  # without the costs
    actions: list[str] = []
    costs: list[list[Number]] = []
    seed: _Rows = 0  # of the split
    made_for: str = ""  # a hash of the calibrator
    rows: _Rows = 0  # that set the thresholds. With none they are withdrawn.
    set_rows: list[_Rows] = [0]  # of those, for all classes together or for each
    least_probs: list[Number] = [0]  # likewise
    least_confidence: Number = sets.NEVER
    rows_needed: _Rows = 0  # in all, if no row can be accepted
    is_out_of_reach: bool = False  # even the most confident rows are expected to err too often
    provable_error: Number | None = None  # if no row is accepted, a higher rate that is proven
    provable_share: Number | None = None  # accepted at that rate; 0 if no rate can be proven
    is_renewed: bool = False  # by a monitor

    @property
    def is_withdrawn(self) -> bool:
        return self.settings.has_thresholds and not self.rows

    @property
    def accepts_none(self) -> bool:
        return self.least_confidence > 1

    @property
    def cost_table(self) -> CostTable:
        return CostTable(self.actions, np.array(self.costs))

    def withdrawn(self) -> Self:
        return type(self)(
            settings=self.settings, actions=self.actions, costs=self.costs, seed=self.seed
        )

    def outputs(self, probs: Floats, unrepaired: Floats | None = None) -> dict[str, Any]:
        """Return the decisions for (n, C) probabilities, using only the array API.

        The costs apply to `probs`. So do the thresholds, unless `unrepaired_probs` has returned
        other probabilities for them.
        """
        found: dict[str, Any] = {}
        plain = probs if unrepaired is None else unrepaired
        if self.settings.coverage is not None:
            found["in_set"] = sets.members(plain, np.array(self.least_probs))
        if self.settings.max_error is not None:
            found["accepted"] = namespace(plain).max(plain, axis=1) >= self.least_confidence
        if self.actions:
            xp, (action, cost) = namespace(probs), self.cost_table.cheapest(probs)
            # An exported graph cannot refuse a row of NaN, so that row gets no valid action.
            found["action"] = xp.where(xp.isnan(cost), len(self.actions), action)
            found["expected_cost"] = cost
        return found

    def columns(
        self, probs: Floats, classes: NDArray[Any], unrepaired: Floats | None
    ) -> dict[str, NDArray[Any]]:
        """Return the `outputs`, each as one column of a table."""
        found, columns = self.outputs(probs, unrepaired), {}
        if (in_set := found.pop("in_set", None)) is not None:
            columns = {
                "prediction_set": as_json_lists(in_set, classes),
                "set_size": in_set.sum(axis=1),
            }
        if self.actions:
            found["action"] = np.array(self.actions, dtype=object)[found["action"]]
        return columns | found


def with_rules(calibrator: C, rules: Rules | None) -> C:
    """A copy that carries these, as made for it, in place of any others."""
    new = copy(calibrator)
    new._state = {name: each for name, each in calibrator._state.items() if name != _RULES}
    if rules:
        text = rules.model_copy(update={"made_for": _fingerprint(new)}).model_dump_json()
        new._state = {**new._state, _RULES: np.frombuffer(text.encode(), np.uint8)}
    return new


def repair_keeping_rules(calibrator: C, table: Floats | None) -> C:
    """Return a copy with a monitor's repairs, whose sets and accepted rows are the same as before.

    The thresholds still apply to the unrepaired probabilities. The copy also records them under
    `KEEPS_TOP`, so that no repair changes the prediction of an accepted row, or moves a prediction
    out of its set.
    """
    new = with_repairs(calibrator, table)
    if table is not None and (rules := rules_of(calibrator)) and rules.settings.has_thresholds:
        thresholds = np.array([rules.least_confidence, *rules.least_probs], np.float64)
        new._state = {**new._state, KEEPS_TOP: thresholds}
    return new


def unrepaired_probs(calibrator: Calibrator, logits: Floats) -> Floats | None:
    """Return the probabilities that the thresholds apply to, or None for the served ones."""
    plain = _before_repairs(calibrator)
    return None if plain is None else predict_logits(plain, logits)


def rules_of(calibrator: Calibrator) -> Rules | None:
    """Return the calibrator's rules, with the thresholds withdrawn if they no longer hold."""
    if (rules := _stored_rules(calibrator)) is None:
        return None
    holds = _before_repairs(calibrator) is not None or rules.made_for == _fingerprint(calibrator)
    return rules if holds else rules.withdrawn()


def _before_repairs(calibrator: Calibrator) -> Calibrator | None:
    """Return the calibrator without a monitor's repairs, if the thresholds were set for that one.

    A user may instead have set new thresholds on the repaired calibrator.
    """
    if not np.ndim(calibrator._state.get(KEEPS_TOP, False)):
        return None
    plain, rules = with_repairs(calibrator, None), _stored_rules(calibrator)
    return plain if rules and rules.made_for == _fingerprint(plain) else None


def _stored_rules(calibrator: Calibrator) -> Rules | None:
    if (stored := calibrator._state.get(_RULES)) is None:
        return None
    with explaining("The model's decisions are damaged", ValueError):
        rules = Rules.model_validate_json(stored.tobytes())
    classes = len(calibrator.classes_)
    fits = len(rules.set_rows) == len(rules.least_probs) in (1, classes)
    if not fits or list(map(len, rules.costs)) != [classes] * len(rules.actions):
        raise InputError(f"The model's decisions do not fit {classes} classes.")
    return rules


def _fingerprint(calibrator: Calibrator) -> str:
    """Of its arrays, and of the settings that can be changed after a fit."""
    state = calibrator._state.items()
    arrays = {name: np.asarray(x) for name, x in state if not name.startswith((_RULES, PREFIX))}
    later = [int(getattr(calibrator, name, 0)) for name in ("samples", "preserve_predictions")]
    return content_hash([arrays, later])
