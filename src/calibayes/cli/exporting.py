"""`calibayes export`."""

from pathlib import Path

import numpy as np

from calibayes.cli.inputs import check_output
from calibayes.decisions.exporting import to_onnx
from calibayes.decisions.rules import rules_of
from calibayes.errors import InputError, warn
from calibayes.execution.terminal import say
from calibayes.loading import load_for_scores
from calibayes.metrics.decisions import WITHDRAWN
from calibayes.storage.atomic import write_bytes
from calibayes.wrappers.multilabel import estimator as multilabel

_OUTPUTS = {
    "in_set": "bool (rows, {})",
    "accepted": "bool (rows,)",
    "action": "int64 (rows,), a place in the metadata's `actions`",
    "expected_cost": "float32 (rows,)",
}


def export(model: Path, output: Path) -> None:
    check_output(output, model)
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: the output's name must end in .onnx.")
    fitted = load_for_scores(model)
    if isinstance(fitted, multilabel.MultiLabel):
        (content, difference), rules, whose = multilabel.to_onnx(fitted), None, ""
    else:
        (content, difference), rules = to_onnx(fitted), rules_of(fitted)
        whose = f" of {fitted.classes_[1]}" if fitted.n_features_in_ == 1 else ""
    write_bytes(output, content)
    classes = len(fitted.classes_)
    say(f"Wrote {output}. ONNX Runtime agrees with the calibrator to {difference:.1g}.")
    say(f"  input   scores: float32 (rows, {fitted.n_features_in_}), {fitted.scores}{whose}")
    say(f"  output  probs: float32 (rows, {classes})")
    for name in rules.outputs(np.empty((0, classes))) if rules else ():
        say(f"  output  {name}: {_OUTPUTS[name].format(classes)}")
    if rules and rules.is_withdrawn:
        warn(WITHDRAWN)
