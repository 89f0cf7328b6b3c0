"""`calibayes export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from calibayes.cli.inputs import check_output
from calibayes.data.confidence import Confidence
from calibayes.data.containers import short_list
from calibayes.errors import InputError, warn
from calibayes.execution.terminal import say
from calibayes.loading import load_model
from calibayes.model.model import Model
from calibayes.model.policies import WITHDRAWN
from calibayes.model.sql import Dialect
from calibayes.storage.atomic import write_bytes


def export(
    model_path: Path,
    output: Path,
    dialect: Any,
    table: str | None,
    columns: Sequence[str],
    keep: Sequence[str],
    scores: str | None,
) -> None:
    """Write a model as an ONNX graph or a SQL query, and print its inputs and outputs."""
    check_output(output, model_path)
    if (suffix := output.suffix.lower()) not in (".onnx", ".sql"):
        raise InputError(f"{output}: the output's name must end in .onnx or .sql.")
    if suffix == ".onnx" and (dialect or table or columns or keep or scores):
        raise InputError("--dialect, --table, --columns, --keep and --scores apply only to SQL.")
    if suffix == ".sql" and not dialect:
        raise InputError(f"Name the engine with --dialect: {', '.join(get_args(Dialect))}.")
    model = load_model(model_path)
    if suffix == ".onnx":
        _export_onnx(model, output)
    else:
        names = ([x.strip() for flag in each for x in flag.split(",")] for each in (columns, keep))
        _export_sql(model, output, dialect, "scores" if table is None else table, *names, scores)
    if model.is_withdrawn:
        warn(WITHDRAWN)


def _export_onnx(model: Model, output: Path) -> None:
    from calibayes.model.onnx import to_onnx

    content, difference, outputs, features = to_onnx(model)
    write_bytes(output, content)
    whose = f" of {model.classes[1]}" if model.input.width < len(model.classes) else ""
    kind = _describe_confidence(model) or model.input.kind + whose
    say(f"Wrote {output}. ONNX Runtime agrees with the calibrator to {difference:.1g}.")
    if model.task.is_forecast:
        kind = f"the forecast's columns {short_list(model.classes.tolist())}"
    dtype = next(iter(outputs.values())).dtype
    say(f"  input   scores: {dtype} (rows, {model.input.width}), {kind}")
    for name, values in features.items():
        say(f"  input   {name}: {'string' if values.dtype == object else values.dtype} (rows,)")
    for name, values in outputs.items():
        shape = f"(rows, {values.shape[1]})" if values.ndim > 1 else "(rows,)"
        meaning = ", an index into the metadata's `actions`" if name == "action" else ""
        if name == "quantiles":
            meaning = ", at the metadata's `levels`"
        if name == "probs" and isinstance(model.task, Confidence):
            meaning = ", the probabilities that the answer is wrong and right"
        say(f"  output  {name}: {values.dtype} {shape}{meaning}")


def _export_sql(model: Model, output: Path, *settings: Any) -> None:
    from calibayes.model.sql.export import to_sql

    text, difference, scores, outputs = to_sql(model, *settings)
    write_bytes(output, content := text.encode())
    size = f"{len(content) / 1000:,.0f} kB"
    say(f"Wrote {output} ({size}). In SQLite, it agrees with the calibrator to {difference:.1g}.")
    read = {x: name for x, name in zip(scores.names, model.classes.tolist(), strict=True) if x}
    kind = "percentages" if scores.are_percentages else model.input.kind
    what = _describe_confidence(model) or f"{kind} of {short_list(list(read.values()))}"
    say(f"  scores    {short_list(list(read))}: {what}")
    if features := model.feature_columns:
        say(f"  features  {short_list(features)}")
    say(f"  adds      {short_list(outputs)}")


def _describe_confidence(model: Model) -> str:
    """Return a phrase for the confidence that a model takes, or "" if it takes class scores."""
    task = model.task
    return f"each answer's confidence, as a {task.scale}" if isinstance(task, Confidence) else ""
