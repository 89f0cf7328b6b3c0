"""`calibayes export`."""

from pathlib import Path

from calibayes._errors import InputError
from calibayes.calibrators import load
from calibayes.calibrators.export import to_onnx
from calibayes.cli.inputs import check_output
from calibayes.files.atomic import write_bytes


def export(model: Path, output: Path) -> None:
    check_output(output, model)
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: the output's name must end in .onnx.")
    calibrator = load(model)
    content, difference = to_onnx(calibrator)
    write_bytes(output, content)
    kind = calibrator.scores + f" of {calibrator.classes_[1]}" * (calibrator.n_features_in_ == 1)
    print(f"Wrote {output}. ONNX Runtime agrees with the calibrator to {difference:.1g}.")
    print(f"  input   scores: float32 (rows, {calibrator.n_features_in_}), {kind}")
    print(f"  output  probs: float32 (rows, {len(calibrator.classes_)})")
