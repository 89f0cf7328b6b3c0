"""Conversion of calibrators that earlier releases saved to the serialised form of a `Model`.

Format versions 1 to 3, and the pickles of the same releases, hold one flat dict of named arrays.
Version 2 added the mix of classes and `adapt_priors`. Version 3 added the two-class curve, offsets,
masks, row hashes, repairs, decisions and the response to shift. Multi-label calibrators had a
format of their own. Version 4 is the tree of a `Model`, for every task.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from calibayes.errors import InputError, quote
from calibayes.storage.hashing import content_hash
from calibayes.storage.model_file import Arrays, Format, reporting_damage
from calibayes.storage.tree import Tree, node, with_arrays

_MULTI_LABEL_FILE = Format("multi-label calibrator", version=1)
_CLEAN_ROWS = "waves", "priors", "counts", "means", "variances", "quantiles", "collisions"
_METHODS_BY_CLASS = {
    "AnchoredBNN": "anchored",
    "BBQ": "bbq",
    "DecoupledBNN": "decoupled",
    "HistogramBinning": "histogram",
    "IsotonicCalibration": "isotonic",
    "MatrixScaling": "matrix",
    "PlattScaling": "platt",
    "TemperatureScaling": "temperature",
    "VectorScaling": "vector",
}


def read_model_tree(path: Path, model_file: Format) -> Tree:
    """Read a calibrator file of any format version, and return its model as nested dicts."""
    is_multi_label = _MULTI_LABEL_FILE.holds(path)
    header, arrays = (_MULTI_LABEL_FILE if is_multi_label else model_file).read(path)
    with reporting_damage(path):
        if is_multi_label:
            return _multi_label_tree(header, arrays)
        is_flat = header["format_version"] < 4
        return calibrator_tree(header, arrays) if is_flat else with_arrays(header["model"], arrays)


def upgrade_attributes(state: Mapping[str, Any], class_name: str) -> dict[str, Any]:
    """Convert an estimator's pickled attributes from any calibayes version to today's layout."""
    if "_stored" in state or not state.keys() & {"_state", "_curves"}:
        return {"_stored": (4, {}), **state}
    late = {x: state[x] for x in ("samples", "preserve_predictions") if x in state}
    header = {
        "method": _METHODS_BY_CLASS.get(class_name),
        "settings": {"scores": state["scores"], **late},
        "classes": state["classes_"],
        "classes_given": state["classes"] is not None,
        "features": state["n_features_in_"],
        "columns": state.get("_columns"),
    }
    if "_state" in state:
        tree = calibrator_tree(header, state["_state"])
    else:
        header |= {"scales": state["scales_"], "rows": state["_rows_hash"]}
        tree = _multi_label_tree(header, state["_curves"]._asdict())
    kept = {"failure_", "adaptation_", "selection_"}
    own = {k: v for k, v in state.items() if k in kept or "_" not in (k[0], k[-1])}
    return own | {"_stored": (4, {"_model": tree})}


def calibrator_tree(header: Mapping[str, Any], arrays: Arrays) -> Tree:
    """Convert the header and arrays of a calibrator file of format 1 to 3 to nested dicts."""
    parts = {"changed_share": float(arrays.get("changed", 0))}
    described: dict[str, Any] = {"trusts_masks": bool(arrays.get("trusts_masks", False))}
    if "source_priors" in arrays:
        mix = {name: arrays[f"source_{name}"] for name in ("priors", "counts", "means")}
        parts["class_mix"] = node("ClassMix", **mix)
        described["spread"] = float(mix["means"][:, -1].max())
    if "rows_sum" in arrays:
        hashes = {"total": int(arrays["rows_sum"]), "repeated": float(arrays["rows_repeated"])}
        parts["row_hashes"] = node("RowHashes", sample=arrays["rows_sample"], **hashes)
    if "prior_weights" in arrays:
        parts["correction"] = node("NewPriors", weights=arrays["prior_weights"])
    if "repairs" in arrays:
        keeps_top = "repairs_keep_top" in arrays
        parts["correction"] = node("Repair", table=arrays["repairs"], keeps_top=keeps_top)
    if "shift_weights" in arrays:
        clean = node("CleanRows", **{name: arrays[f"shift_{name}"] for name in _CLEAN_ROWS})
        own = {name: arrays[f"shift_{name}"] for name in ("weights", "seen", "error")}
        parts["adapter"] = node("Response", clean=clean, **own)
    steps, policies = _steps(header, arrays), _policies(header["settings"], arrays)
    return _model(header, "classes", described, steps=steps, policies=policies, **parts)


def _multi_label_tree(header: Mapping[str, Any], arrays: Arrays) -> Tree:
    scales = np.array([header["scales"]["bias"], header["scales"]["slope"]])
    curves = node("LabelCurves", scales=scales, **arrays)
    # Only the hash of all rows together was stored, so a partial overlap cannot be detected.
    total, no_sample = int(header["rows"], 16), np.empty(0, np.int64)
    hashes = node("RowHashes", total=total, sample=no_sample, repeated=1.0)
    header = {**header, "method": "anchored", "features": len(header["classes"])}
    return _model(header, "multi-label", {}, steps=[curves], row_hashes=hashes)


def _model(header: Mapping[str, Any], task: str, described: Tree, **parts: Tree) -> Tree:
    settings = dict(header["settings"])
    described = node(
        "Input",
        task_name=task,
        kind=settings.pop("scores"),
        classes=np.array(header["classes"]),
        width=header["features"],
        columns=header.get("columns"),
        has_given_classes=header["classes_given"],
        **described,
    )
    method = header["method"]
    return node("Model", input=described, method=method, settings={"json": settings}, **parts)


def _steps(header: Mapping[str, Any], arrays: Arrays) -> list[Tree]:
    method, settings, classes = header["method"], header["settings"], len(header["classes"])

    def take(*names: str) -> dict[str, Tree]:
        """Return those named arrays that the old calibrator has, with scalars as numbers."""
        return {x: arrays[x] if arrays[x].ndim else arrays[x].item() for x in names if x in arrays}

    steps = [node("LiftZeros", share=share) for share in take("pseudo_share").values()]
    anchor = node("Anchor", **take("temperature", "slope", "knee", "offsets"))
    rescale = [node("Rescale", **take("offsets"))] if "offsets" in arrays else []
    history = take("history_nll", "history_divergence")
    posterior = take("mean", "log_variance", "seed") | {"samples": int(settings.get("samples", 0))}
    match method:
        case "temperature":
            return [*steps, node("Temperature", **take("temperature"))]
        case "vector" | "matrix":
            return [*steps, anchor, node("Linear", **take("weight", "bias"))]
        case "decoupled":
            return [*rescale, node("DecoupledNetwork", **take("widths"), **posterior, **history)]
        case "anchored":
            shared = history | take("converged")
            shared["preserve_predictions"] = bool(settings["preserve_predictions"])
            if "knots" in arrays:
                curve = take("knots", "reach", "heights", "epistemic", "temperature", "scales")
                return [node("Curve", **curve, **shared)]
            moments = take("class_means", "spread", "summary_means", "summary_spreads")
            shared["standardiser"] = node("Standardiser", anchor=anchor, **moments)
            return [
                node("AnchoredNetwork", **posterior, **take("smoothing", "mean_scale"), **shared)
            ]
        case "platt":
            curves = node("Sigmoids", lines=arrays["tables"])
        case "histogram" | "isotonic" | "bbq":
            tables, lengths = arrays["tables"].copy(), arrays["lengths"]
            if method == "histogram":  # The edges of the bins were probabilities.
                tables[:, 0] = logit(tables[:, 0])
            curves = node(
                "Lookup", tables=tables, lengths=lengths, interpolates=method == "isotonic"
            )
        case _:
            raise InputError(f"the model uses the unknown method {quote(method)}.")
    normalise = node("Normalise", classes=classes, **take("smoothing"))
    return [*steps, *rescale, node("LogOdds", classes=classes), curves, normalise]


def _policies(settings: Mapping[str, Any], arrays: Arrays) -> list[Tree]:
    """Convert the JSON decision rules in an old calibrator file to the current stored format.

    The JSON holds a hash of the calibrator that the rules were set for. If that hash differs from
    the stored calibrator's, the thresholds are withdrawn.
    """
    if "decisions" not in arrays:
        return []
    rules: dict[str, Any] = {"seed": 0, "is_renewed": False, "is_out_of_reach": False}
    rules |= json.loads(arrays["decisions"].tobytes())
    hashed = {
        k: np.asarray(v) for k, v in arrays.items() if not k.startswith(("decisions", "shift_"))
    }
    late = [int(settings.get(name, 0)) for name in ("samples", "preserve_predictions")]
    holds = rules["made_for"] == content_hash([hashed, late])
    shared = {x: rules[x] for x in (("seed", "rows", "is_renewed") if holds else ("seed",))}
    asked, policies = rules["settings"], []
    if asked["coverage"] is not None:
        found = {
            "thresholds": np.array(rules["least_probs"], float),
            "counts": np.array(rules["set_rows"]),
        }
        promise = {name: asked[name] for name in ("coverage", "per_class")}
        policies.append(node("Sets", **promise, **shared, **found if holds else {}))
    if asked["max_error"] is not None:
        found = {name: rules[name] for name in ("rows_needed", "is_out_of_reach")}
        found["threshold"] = rules["least_confidence"]
        promise = {name: asked[name] for name in ("max_error", "confidence")}
        policies.append(node("Acceptance", **promise, **shared, **found if holds else {}))
    if rules["actions"]:
        policies.append(
            node("Costs", actions=rules["actions"], costs=np.array(rules["costs"], float))
        )
    return policies
