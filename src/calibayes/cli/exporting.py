"""`calibayes export`."""

from pathlib import Path

from calibayes.cli.inputs import check_output
from calibayes.errors import InputError, warn
from calibayes.execution.terminal import say
from calibayes.loading import load_model
from calibayes.model.policies import WITHDRAWN
from calibayes.storage.atomic import write_bytes


def export(model_path: Path, output: Path) -> None:
    """Write a model as an ONNX graph, and print the graph's input and outputs."""
    check_output(output, model_path)
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: the output's name must end in .onnx.")
    model = load_model(model_path)
    from calibayes.model.onnx import to_onnx

    content, difference, outputs = to_onnx(model)
    write_bytes(output, content)
    whose = f" of {model.classes[1]}" if model.input.width < len(model.classes) else ""
    say(f"Wrote {output}. ONNX Runtime agrees with the calibrator to {difference:.1g}.")
    say(f"  input   scores: float32 (rows, {model.input.width}), {model.input.kind}{whose}")
    for name, values in outputs.items():
        shape = f"(rows, {values.shape[1]})" if values.ndim > 1 else "(rows,)"
        meaning = ", an index into the metadata's `actions`" if name == "action" else ""
        say(f"  output  {name}: {values.dtype} {shape}{meaning}")
    if model.is_withdrawn:
        warn(WITHDRAWN)
