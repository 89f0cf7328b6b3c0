"""Conversion of monitor states that earlier releases saved to a serialised `MonitorState`.

Versions 1 and 2 store one flat record, which holds calibrators in their old format. Version 2 added
the repairs, the baseline's skill, the waiting labels and the promises. Version 3 nests the parts.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from calibayes.data.arrays import Floats, floored_log, reweight
from calibayes.data.copies import tie_rate
from calibayes.data.repeats import row_keys
from calibayes.migrations.calibrators import calibrator_tree
from calibayes.storage.tree import Tree, node, to_tree

#: Such a function returns the probabilities that the tree of a model gives some logits.
Predict: TypeAlias = Callable[[Tree, Floats], Floats]
#: Such a function returns the tree of the skill of probabilities, for labels sampled from others.
SimulateSkill: TypeAlias = Callable[[Floats, Floats], Tree]

_CANDIDATES = 8  # The number of candidate repairs. The second candidate corrects the priors.
_RENAMED = {
    "Policy": "StepSettings",
    "Normal": "Baseline",
    "Skill": "BaselineSkill",
    "Clean": "CleanRows",
    "Rows": "LabelledRows",
    "Repairs": "RepairTables",
    "Trial": "ChallengerTrial",
}


class _StandIn:
    """An object that receives the fields of a dataclass or a pydantic model from an old pickle."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state.get("__dict__", state))


#: These classes replace those of the module `calibayes.shift.state` while an old pickle is read.
STAND_INS = {
    name: type(name, (_StandIn,), {})
    for name in (*_RENAMED, "Baseline", "LabelledRows", "Memory", "Promises")
}


def pickled_state(attributes: dict[str, Any]) -> tuple[int, Tree]:
    """Return the format version and the serialised data of a pickled `shift.State`."""

    def tree_of(value: Any) -> Tree:
        if isinstance(value, _StandIn):
            return node(type(value).__name__, **{k: tree_of(v) for k, v in vars(value).items()})
        if isinstance(value, list):
            return list(map(tree_of, value))
        return to_tree(getattr(value, "model_", value))

    if old := attributes.get("_memory"):
        return 1 if hasattr(old, "corrections") else 2, tree_of(old)
    version, tree = attributes["_stored"]
    return version, tree


def upgrade_state(tree: Tree, version: int, predict: Predict, simulate: SimulateSkill) -> Tree:
    """Convert a serialised monitor state of any format version to the current format."""
    if version >= 3:
        return tree
    fields = _renamed(tree)["fields"]
    return _from_version_2(fields if version == 2 else _from_version_1(fields, predict, simulate))


def _renamed(tree: Tree) -> Tree:
    """Update the calibrators, class names and field names in an old serialised monitor state."""
    match tree:
        case list():
            return list(map(_renamed, tree))
        case {"calibrator": header, "fields": arrays}:
            return calibrator_tree(header, arrays)
        case {"type": name, "fields": parts} if name != "Model":
            fields = {"baseline" if k == "normal" else k: _renamed(v) for k, v in parts.items()}
            if (name := _RENAMED.get(name, name)) == "Baseline":
                fields["losses"] = np.array([fields.pop("loss")])
                fields["dependence"] = _no_dependence(fields["logits"])
            return node(name, **fields)
    return tree


def _no_dependence(logits: Floats) -> Tree:
    """Describe reference rows as independent, which is what earlier releases assumed."""
    chance = tie_rate(row_keys(logits), np.arange(len(logits)))
    none = {"factors": np.ones(5), "is_serial": np.zeros(5, bool), "has_groups": False}
    return node("UsualDependence", rows=0, tie_rate=chance, **none)


def _from_version_2(old: dict[str, Tree]) -> Tree:
    """Convert a monitor state from the flat fields of format version 2 to nested parts.

    Version 2 counted each batch's unused rows, but kept no score sums.
    """

    def take(*same_names: str, **old_names: str) -> dict[str, Tree]:
        names = {name: name for name in same_names} | old_names
        return {new_name: old[name] for new_name, name in names.items() if name in old}

    unused, features = old["unlabelled"].clip(0), old["recent"].shape[1] + 1
    positions = old["early"]["fields"]["arrived"] - old["checks"] - 1 + len(unused)
    waiting = np.bincount(positions[positions >= 0], minlength=len(unused))
    sums = np.full((len(unused), 2, features), np.nan)
    counts = {"rows": unused, "unused": unused, "waiting": waiting}
    counts |= dict.fromkeys(("weights", "unused_weights"), 1.0 * unused)
    batches = node("Batches", last=old["checks"], sums=sums, **counts)
    evidence = {name: f"{name}_evidence" for name in ("loss", "shadow", "skill", "events")}
    outputs = take("recent", "changed_at", "is_shifted", pending="waiting")
    outputs["pending_weights"] = np.ones(len(old["waiting"]))
    repairs = take("records", "recorded_at", "priors_gain", history="repairs")
    return node(
        "MonitorState",
        **take("calibrator", "baseline", "labelled", "checks", "promises", settings="policy"),
        **take("trial", "attempts", "refit_rows", "repaired_at", "is_held"),
        outputs=node("OutputDetector", **outputs),
        repairs=node("Repairs", counts=np.ones(len(old["records"])), **repairs),
        waiting=node(
            "WaitingLabels", rows=old["early"], batches=batches, used=np.zeros((8, features))
        ),
        alarms=node("HarmDetector", **take("is_miscounted", **evidence)),
        harm=node("Harm", **take("judged_after", since="harmed_at", checks="harmful_checks")),
    )


def _from_version_1(old: dict[str, Tree], predict: Predict, simulate: SimulateSkill) -> Tree:
    """Convert a monitor state from format version 1 to 2, adding the fields that it lacks.

    Each correction of the class priors becomes a table of repairs.
    """
    for owner in [old, *([old["trial"]["fields"]] if old["trial"] else [])]:
        if owner["baseline"]:
            _add_skill(owner["baseline"]["fields"], owner["calibrator"], predict, simulate)
    rows = old["labelled"]["fields"]
    rows["plain"] = predict(old["calibrator"], rows["logits"])
    repairs = []
    for check, weights in [(0, None), *old["corrections"]]:
        # A table's columns are the share, the input scale, the scale, and a bias for each class.
        table = np.zeros((_CANDIDATES, 3 + old["recent"].shape[1]))
        uses_priors = weights is not None
        table[:, 1:3], table[int(uses_priors), 0] = 1, 1
        table[1, 3:] = 0 if weights is None else floored_log(weights)
        tables = {"candidates": table, "served": table[[1]] if uses_priors else None}
        repairs.append(node("RepairTables", check=check, uses_priors=uses_priors, **tables))
    early = node("LabelledRows", **{k: v[:0] for k, v in rows.items()})
    no_checks = rows["arrived"][:0]
    records = {"records": np.empty((0, _CANDIDATES)), "recorded_at": no_checks}
    return old | records | {"repairs": repairs, "early": early, "unlabelled": no_checks}


def _add_skill(baseline: Tree, model: Tree, predict: Predict, simulate: SimulateSkill) -> None:
    """Add the reference AUCs to a monitor baseline of format version 1, which has no labels.

    The calibrator knows how many rows each class had. Labels are simulated from its probabilities
    after adjusting those to these counts, and the standard errors are doubled.
    """
    probs = adjusted = predict(model, baseline["logits"])
    counts = model["fields"]["class_mix"]["fields"]["counts"] + 0.5
    for _ in range(100):
        adjusted = reweight(adjusted, counts / counts.sum() / adjusted.mean(axis=0))
    baseline["skill"] = skill = simulate(probs, adjusted)
    skill["fields"] |= {name: 2 * skill["fields"][name] for name in ("offset_errors", "auc_errors")}
