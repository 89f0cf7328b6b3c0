import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import calibayes as cb
from calibayes.io.costs import read_costs
from synthetic import overconfident

NAMES = np.array(["cat", "dog, big", "=fox"])
COSTS = 'action,CAT,=fox,"dog, big"\nfeed,0,9,1\n=run,4,0,4\nask a person,1.2,1.2,1.2\n'
TABLE = {"feed": [0, 1, 9], "=run": [4, 4, 0], "ask a person": 1.2}
FIT = "fit fit.csv -o model --method vector --coverage 0.9 --max-error 0.1 --costs costs.csv"
LOGITS, LABELS = overconfident(4000)


@pytest.fixture
def cli(cli):
    frame = pd.DataFrame(LOGITS, columns=NAMES).add_prefix("logit_").assign(label=NAMES[LABELS])
    frame[:2000].to_csv("fit.csv", index=False)
    frame[2000:].to_csv("test.csv", index=False)
    frame[2000:].assign(label=frame.label[:2000].to_numpy()).to_csv("wrong.csv", index=False)
    Path("costs.csv").write_text(COSTS)
    return cli


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.npz"])
def test_apply_adds_the_decisions_of_the_estimators(cli, output):
    assert "Fitted vector on 667 rows" in cli(FIT).out
    cli(f"apply model test.csv -o {output}")
    read = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".npz": np.load}[Path(output).suffix]
    found, new = read(output), LOGITS[2000:]
    sets, gate = (
        each.set_params(calibrator=cb.VectorScaling()).fit(LOGITS[:2000], LABELS[:2000])
        for each in (cb.PredictionSets(0.9), cb.AutoAccept(0.1))
    )
    assert list(map(json.loads, found["prediction_set"])) == [
        NAMES[x].tolist() for x in sets.predict(new)
    ]
    np.testing.assert_array_equal(found["set_size"], sets.predict(new).sum(axis=1))
    np.testing.assert_array_equal(found["accepted"], gate.predict(new))
    actions = cb.decide(sets.predict_proba(new), TABLE)
    np.testing.assert_array_equal(cb.load("model").columns(new)["action"], actions)
    guarded = np.char.replace(actions, "=", "'=") if output == "out.csv" else actions
    assert list(found["action"]) == guarded.tolist()
    assert len(set(actions)) == 3
    assert "as far as 2,000 rows can show" in cli(f"evaluate {output}").out


def test_evaluate_checks_the_promises(cli):
    cli(FIT)
    cli("apply model test.csv -o out.parquet")
    rows = pd.read_parquet("out.parquet")
    found = json.loads(cli("evaluate test.csv --model model --json --fail-if broken-promise").out)
    sets, gate, costs = found["decisions"].values()
    covered = [x in json.loads(y) for x, y in zip(rows.label, rows.prediction_set, strict=True)]
    assert sets["coverage"]["low"] < sets["coverage"]["value"] == pytest.approx(np.mean(covered))
    assert gate["error"]["value"] == pytest.approx(
        (rows.label != rows.predicted)[rows.accepted].mean()
    )
    paid = [
        np.broadcast_to(TABLE[x], 3)[y] for x, y in zip(rows.action, LABELS[2000:], strict=True)
    ]
    assert costs["after"]["value"] == pytest.approx(np.mean(paid))
    assert costs["change"]["high"] < 0

    ran = cli(
        "evaluate wrong.csv --model model --fail-if broken-promise --html page.html", status=1
    )
    assert "That breaks the promise of 90%" in ran.text
    assert "<h2>Decisions" in Path("page.html").read_text(encoding="utf-8")
    assert "no promise" in cli("evaluate test.csv --fail-if broken-promise", status=2).err


def test_new_priors_withdraw_the_thresholds_and_keep_the_costs(cli):
    cli(FIT)
    assert "withdrawn" in cli("apply model test.csv -o out.csv --priors 5,1,1").err
    rows = pd.read_csv("out.csv")
    assert (rows.accepted.any(), set(rows.set_size), rows.action.nunique()) == (False, {3}, 3)
    assert "`fit --max-error`" in cli("apply model test.csv -o out.csv --min-confidence 0.9").out


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", " --per-class"])
def test_the_export_has_the_decisions_too(cli, flags):
    cli(FIT + flags)
    assert "in_set: bool (rows, 3)" in cli("export model -o model.onnx").out
    session, model = onnxruntime.InferenceSession("model.onnx"), cb.load("model")
    rows = LOGITS[2000:].astype(np.float32)
    in_set, accepted, action = session.run(["in_set", "accepted", "action"], {"scores": rows})
    columns = model.columns(rows)
    actions = np.array(json.loads(session.get_modelmeta().custom_metadata_map["actions"]))
    assert [NAMES[each].tolist() for each in in_set] == list(
        map(json.loads, columns["prediction_set"])
    )
    np.testing.assert_array_equal(accepted, columns["accepted"])
    np.testing.assert_array_equal(actions[action], columns["action"])

    broken = np.array([[np.nan, 9, 0], [9, np.nan, 0], [np.inf, 0, 0]], np.float32)
    in_set, accepted, action = session.run(["in_set", "accepted", "action"], {"scores": broken})
    assert (in_set.all(), accepted.any(), set(action)) == (True, False, {len(actions)})


@pytest.mark.parametrize(
    "text",
    [
        "Costs of 2026;;\n;yes;no\npay;0;1,5\nask;1;2\n",
        "no,Remarks,YES,Action,\n1.5,usual,0,pay,\n2,slow,1,ask,\n",
        ",action,yes,no\n0,pay,0,1.5\n1,ask,1,2\n",
    ],
)
def test_costs_are_read_as_people_save_them(text, tmp_path):
    (tmp_path / "costs.csv").write_text(text)
    found = read_costs(tmp_path / "costs.csv", ["no", "yes"], None)
    assert found == {"pay": {"yes": 0, "no": 1.5}, "ask": {"yes": 1, "no": 2}}


def test_costs_alone_leave_the_calibrator_all_rows(cli):
    assert "on 2,000 rows" in cli("fit fit.csv -o model --method vector --costs costs.csv").out
    expected = cb.VectorScaling().fit(LOGITS[:2000], LABELS[:2000]).predict_proba(LOGITS)
    np.testing.assert_allclose(cb.load("model").predict_proba(LOGITS), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "costs", "message"),
    [
        ("--coverage 95", "", "--coverage: must be a share between 0 and 1, such as 0.95, not 95"),
        ("--max-error 2", "", "--max-error: must be a share"),
        ("--per-class", "", "--per-class: this setting needs a coverage"),
        ("--coverage 0.999 --per-class", "", "takes 999 rows of each class"),
        ("--costs costs.csv", "action,cat\na,0\nb,1\n", "has no cost for 'dog, big', '=fox'"),
        ("--costs costs.csv", "0,1,2\n1,0,2\n", "needs a header such as action,cat,dog"),
        (
            "--costs costs.csv",
            COSTS.replace("0,9,1", "0,1,2").replace("CAT", "cow"),
            "no class 'cow'",
        ),
        ("--costs costs.csv", COSTS.replace("9", "much"), "line 2, column '=fox', has 'much'"),
        ("--costs costs.csv", COSTS.replace("=run", "feed"), "'feed' appears twice"),
        ("--costs costs.csv", COSTS.replace("9", '"1,200"'), "thousands or decimals"),
        ("--costs costs.csv", f"{COSTS}Total,5,10,6", "is not an action"),
    ],
)
def test_bad_settings_name_their_cause(cli, flags, costs, message):
    Path("costs.csv").write_text(costs)
    assert message in cli(f"fit fit.csv -o model {flags}", status=2).err
    assert not Path("model").exists()
