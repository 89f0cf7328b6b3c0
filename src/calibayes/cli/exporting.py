"""`calibayes export`."""

from pathlib import Path

from calibayes.calibrators.export import to_onnx
from calibayes.calibrators.methods import load
from calibayes.cli.inputs import check_output
from calibayes.errors import InputError
from calibayes.execution.terminal import say
from calibayes.storage.atomic import write_bytes


def export(model: Path, output: Path) -> None:
    check_output(output, model)
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: the output's name must end in .onnx.")
    calibrator = load(model)
    content, difference = to_onnx(calibrator)
    write_bytes(output, content)
    whose = f" of {calibrator.classes_[1]}" if (columns := calibrator.n_features_in_) == 1 else ""
    say(f"Wrote {output}. ONNX Runtime agrees with the calibrator to {difference:.1g}.")
    say(f"  input   scores: float32 (rows, {columns}), {calibrator.scores}{whose}")
    say(f"  output  probs: float32 (rows, {len(calibrator.classes_)})")
