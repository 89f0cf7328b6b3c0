"""The commands on files of forecasts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibayes as cb

RANDOM = np.random.default_rng(0)
MEAN, STD = RANDOM.normal(0, 30, 1600), RANDOM.uniform(1, 3, 1600)
Y, SITE = MEAN + 2 * STD * RANDOM.normal(size=1600), RANDOM.choice(["north", "south"], 1600)
FIT, NEW = slice(600), slice(600, None)
READ = {"csv": pd.read_csv, "parquet": pd.read_parquet, "npz": np.load}


def save(**columns):
    table = pd.DataFrame(columns | {"site": SITE, "y": Y})
    table[FIT].to_csv("fit.csv", index=False)
    table[NEW].to_csv("new.csv", index=False)


@pytest.fixture
def model(cli):
    save(mean=MEAN, std=STD)
    fitted = cb.ForecastCalibrator().fit(cb.Forecast(mean=MEAN, std=STD)[FIT], Y[FIT])
    fitted.save("model")
    return fitted


def metrics(cli, line):
    return json.loads(cli(f"evaluate {line} --json").out)["metrics"]


def test_narrow_forecasts_get_guaranteed_intervals_and_an_export(cli):
    save(mean=MEAN, variance=STD**2)
    found = cli("evaluate new.csv --by site --fail-if coverage_95<0.9", status=1)
    assert "too narrow" in found.text
    assert "square root of 'variance'" in found.err
    cli("fit fit.csv --coverage 0.9 -o model")
    cli("evaluate new.csv --model model --fail-if coverage_95<0.9 --fail-if broken-promise")
    save(mean=MEAN, std=STD)
    assert "guaranteed 90% interval" in cli("apply model new.csv -o out.csv").text
    out = pd.read_csv("out.csv")
    assert out.y.between(out.lower, out.upper).mean() == pytest.approx(0.9, abs=0.05)

    runtime = pytest.importorskip("onnxruntime")
    cli("export model -o model.onnx")
    scores = {"scores": np.c_[MEAN, STD][NEW].astype(np.float32)}
    [upper] = runtime.InferenceSession("model.onnx").run(["upper"], scores)
    np.testing.assert_allclose(upper, out.upper, atol=1e-3)


@pytest.mark.parametrize("suffix", READ)
def test_apply_writes_quantiles_that_are_never_calibrated_twice(cli, model, suffix):
    assert "central 95% interval" in cli(f"apply model new.csv -o out.{suffix}").text
    out, forecast = READ[suffix](f"out.{suffix}"), cb.Forecast(mean=MEAN, std=STD)[NEW]
    quantiles = {x: float(x.split("_")[1]) for x in out if x.startswith("quantile_")}
    assert set(out) == {"site", "y", *quantiles, "median", "lower", "upper", "mean", "std"}
    expected = model.predict_quantiles(forecast, list(quantiles.values()))
    np.testing.assert_allclose(np.transpose([out[x] for x in quantiles]), expected)
    np.testing.assert_allclose(np.c_[out["lower"], out["upper"]], model.predict_interval(forecast))

    cli(f"apply model out.{suffix} -o again.csv")
    np.testing.assert_allclose(pd.read_csv("again.csv").upper, out["upper"])
    after = metrics(cli, "new.csv --model model")["crps"]["value"]
    for line in (f"out.{suffix}", f"out.{suffix} --model model"):
        assert metrics(cli, line)["crps"]["value"] == pytest.approx(after, rel=1e-3)


def test_raw_quantiles_with_the_names_of_outputs_are_told_apart(cli):
    save(**{"quantile_0.1": MEAN - STD, "median": MEAN, "quantile_0.9": MEAN + STD})
    cli("fit fit.csv --coverage 0.8 --within site -o model")
    for source, target in (("new", "once"), ("once", "twice"), ("twice", "thrice")):
        cli(f"apply model {source}.csv -o {target}.csv")
    once, thrice = pd.read_csv("once.csv"), pd.read_csv("thrice.csv")
    np.testing.assert_allclose(thrice["quantile_0.9"], once["quantile_0.9"])
    np.testing.assert_allclose(once["input_median"], MEAN[NEW])
    once.drop(columns=once.filter(like="input_").columns).to_csv("bare.csv", index=False)
    assert "calibrated already" in cli("apply model bare.csv -o out.csv", status=2).err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("apply model new.csv -o out.csv --min-confidence 0.5", "--min-confidence needs a model"),
        ("apply model new.csv -o out.csv --adapt", "--adapt needs a model of classes"),
        ("apply model new.csv -o out.csv --priors 1,2", "--priors needs a model of classes"),
        ("apply model new.csv -o out.csv --scores logits", "has forecasts, and no logits"),
        ("evaluate new.csv --multi-label", "holds forecasts of a number, but --multi-label"),
        ("evaluate new.csv --event 1", "--event names a class"),
        ("evaluate new.csv --classes a,b", "--classes: forecasts have no classes"),
        ("compare new.csv", "nothing to rank"),
        ("fit fit.csv -o out.csv --features site", "--features needs the scores of classes"),
        ("fit fit.csv -o out.csv --shifted new.csv", "--shifted needs the scores of classes"),
        ("fit fit.csv -o out.csv --max-error 0.1", "need classes"),
    ],
)
def test_flags_that_need_classes_are_refused(cli, line, cause):
    save(mean=MEAN, std=STD)
    if " model " in line:
        cb.ForecastCalibrator().fit(cb.Forecast(mean=MEAN, std=STD)[:50], Y[:50]).save("model")
    assert cause in " ".join(cli(line, status=2).err.split())
    assert not Path("out.csv").exists()
