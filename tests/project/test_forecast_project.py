"""The pipeline and the registered model on files of forecasts."""

import json
from importlib import import_module
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model

import calibayes as cb
from calibayes.errors import InputError
from calibayes.io.requests import Reading
from calibayes.io.source import ScoreSource
from calibayes.project.params import load_params
from calibayes.project.tracking.answering import answer
from projects import ACTIVATED, DVC, logged, mlflow_serving, new_project, run, tracking

SCORES = "scores: {validation: validation.csv, test: test.csv}"


def write_forecasts(folder, count=400):
    """Write forecasts whose spread is half the true one, and return the test rows."""
    for seed, split in enumerate(("validation", "test")):
        random = np.random.default_rng(seed)
        mean, std = random.normal(20, 5, count), random.uniform(1, 2, count)
        rows = pd.DataFrame({"mean": mean, "variance": std**2, "y": random.normal(mean, 2 * std)})
        rows["site"], rows["w"] = random.choice(["a", "b"], count), random.uniform(1, 2, count)
        rows.to_csv(folder / f"{split}.csv", index=False)
    return rows


@pytest.mark.parametrize(
    ("source", "decisions", "cause"),
    [
        (SCORES, "{max_error: 0.1}", "need classes, and these rows are forecasts"),
        (SCORES + ", features: [site]", None, "List 'site' under `by`"),
        (SCORES + ", shifted: {later: test.csv}", None, "the study under shift needs classes"),
        ("scores: {validation: [validation.csv, a], test: [test.csv, b]}", None, "one file for"),
    ],
)
def test_the_first_stage_refuses_what_needs_classes(
    source, decisions, cause, tmp_path, monkeypatch
):
    given = {"datasets": f"{{mine: {{{source}}}}}", "fit": "{anchored: {}}", "decisions": decisions}
    monkeypatch.chdir(new_project(tmp_path, **given))
    write_forecasts(tmp_path)
    with pytest.raises(InputError, match=cause):
        import_module("stages.check").main(load_params())


@pytest.mark.parametrize("form", ["point", "variance", "quantiles", "members"])
def test_a_request_without_names_is_read_as_the_validation_file_was(form, tmp_path):
    numbers = np.sort(np.random.default_rng(0).uniform(1, 9, (200, 3)))
    arrays = {
        "point": {"prediction": numbers[:, 0]},
        "variance": {"mean": numbers[:, 0], "variance": numbers[:, 1]},
        "quantiles": {"quantiles": numbers, "levels": [0.1, 0.5, 0.9]},
        "members": {"members": numbers},
    }[form]
    np.savez(file := tmp_path / "rows.npz", **arrays, y=np.random.default_rng(1).normal(5, 2, 200))
    source = ScoreSource(scores={"validation": file, "test": file})
    rows, reading = source.open(file).read(), Reading.of(source, tmp_path).model_dump(mode="json")
    stated = {"variance": {"mean": numbers[:, 0], "std": numbers[:, 1] ** 0.5}}
    forecast = cb.Forecast(**(stated | {"point": {"mean": numbers[:, 0]}}).get(form, arrays))
    calibrator = cb.ForecastCalibrator().fit(forecast, rows.labels)
    found = answer(calibrator, numbers[:, : len(rows.classes)].tolist(), reading)
    np.testing.assert_allclose(found[["lower", "upper"]], calibrator.predict_interval(forecast))
    like, read = calibrator.model_.reference("the model"), Reading.model_validate(reading)
    names = list(arrays) if form in ("point", "variance") else rows.classes.tolist()
    assert read.forecast_columns(like) == names
    example = read.example(like)
    assert len(answer(calibrator, pd.DataFrame(example), reading)) == 1
    for request, cause in (([[1, 2, 3, 4]], "each row needs"), ([["a"]], "lists of numbers")):
        with pytest.raises(MlflowException, match=cause):
            answer(calibrator, request, reading)


@pytest.mark.slow
def test_dvc_runs_every_stage_and_the_served_model_answers_as_apply_does(tmp_path, run_cli):
    columns = "by: [site], features: [site], read: {weight_column: w}"
    project = new_project(
        tmp_path,
        datasets=f"{{mine: {{{SCORES}, {columns}}}}}",
        fit="{anchored: {}, temperature: {}, decoupled: {}}",
        decisions="{coverage: 0.9, within: site}",
    )
    test = write_forecasts(project)
    assert "Skipping 2 calibrator(s)" in run(project, *DVC, "repro", env=ACTIVATED)
    model = project / "outputs/mine/calibrators/anchored.safetensors"
    run_cli(f"apply {model} {project}/test.csv -o {project}/out.csv")
    applied = pd.read_csv(project / "out.csv").loc[:, "quantile_0.01":"upper"]

    [parent] = logged(project, "pipeline", "FINISHED")
    metrics, errors = parent.data.metrics, abs(test.y - test["mean"])
    expected = {
        "test_coverage": test.y.between(applied.lower, applied.upper),
        "test_coverage_90": test.y.between(applied["quantile_0.05"], applied["quantile_0.95"]),
        "test_mae": abs(test.y - applied["median"]),
        "uncalibrated_coverage_95": errors <= 1.959964 * test.variance**0.5,
        "uncalibrated_mae": errors,
    }
    for name, terms in expected.items():
        assert metrics[name] == pytest.approx(np.average(terms, weights=test.w), rel=1e-4)
    for name in ("crps", "interval_score"):
        assert metrics[f"test_{name}"] < metrics[f"uncalibrated_{name}"]
    assert parent.data.tags["uncalibrated_verdict"] == "miscalibrated"
    assert parent.data.tags["worst_segment"].startswith("site = ")
    [figure] = tracking(project).list_artifacts(parent.info.run_id, "mine/figures")
    assert Path(figure.path).name == "pit.png"

    [file] = project.glob("mlruns/**/mine/model/MLmodel")
    assert Model.load(file).signature.outputs.input_names() == applied.columns.tolist()
    assert Model.load(file).metadata["classes"] == ["mean", "variance"]
    example = (file.parent / "serving_input_example.json").read_text()
    serve = ("models", "serve", "-mmodels:/calibayes-mine@selected", "--env-manager=local")
    env = ACTIVATED | {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}

    def ask(body):
        headers = {"Content-Type": "application/json"}
        request = Request(f"{address}/invocations", body.encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            return pd.DataFrame(json.load(response, parse_constant=pytest.fail)["predictions"])

    with mlflow_serving(project, *serve, env=env) as address:
        rows = test[["site", "variance", "mean"]].to_dict("records")
        np.testing.assert_allclose(ask(json.dumps({"dataframe_records": rows})), applied, rtol=1e-5)
        unseen = ask(example)  # No row of the example's site has set a threshold.
        assert -unseen.lower[0] == unseen.upper[0] == np.finfo(float).max
