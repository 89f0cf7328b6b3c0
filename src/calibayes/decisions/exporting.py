"""A calibrator and any decisions as one ONNX graph."""

import json

from calibayes.calibrators import export
from calibayes.calibrators.base import Calibrator
from calibayes.decisions.rules import rules_of, unrepaired_probs


def to_onnx(calibrator: Calibrator) -> tuple[bytes, float]:
    """The file's content, and its largest difference from `predict_proba` on trial rows."""
    if (rules := rules_of(calibrator)) is None:
        return export.to_onnx(calibrator)
    about = {"decisions": rules.settings.model_dump_json(exclude_none=True)}
    if rules.actions:
        about["actions"] = json.dumps(rules.actions)
    return export.to_onnx(
        calibrator,
        lambda probs, logits: rules.outputs(probs, unrepaired_probs(calibrator, logits)),
        about,
    )
