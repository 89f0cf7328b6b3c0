"""Verdicts, segments and --fail-if conditions, from the command line and from Python."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax

import calibayes as cb
from synthetic import overconfident, several_labels

RANDOM = np.random.default_rng(0)
RISKS = expit(RANDOM.normal(-2, 1.3, 4000))
SITES = RANDOM.choice([1, 2, 3], 4000, p=[0.6, 0.3, 0.1])
LABELS = (RANDOM.random(4000) < np.where(SITES == 3, 0.45, 1) * RISKS).astype(int)


@pytest.fixture(autouse=True)
def _files(cli):
    rows = pd.DataFrame({"risk": RISKS, "label": LABELS, "site": SITES})
    rows.to_csv("all.csv", index=False)
    rows[SITES < 3].drop(columns="site").to_csv("good.csv", index=False)
    rows.assign(risk=expit(logit(RISKS) + 1)).to_csv("high.csv", index=False)
    rows.assign(label=np.roll(LABELS, 1)).to_csv("shuffled.csv", index=False)


def test_python_and_the_commands_give_the_same_results(cli):
    rows = pd.read_csv("high.csv", engine="pyarrow")
    cli("fit all.csv --id-column site -o model --method platt")
    for flags, model in (("", None), ("--model model", cb.load("model"))):
        printed = json.loads(cli(f"evaluate high.csv --by site --json {flags}").out)
        assert printed == cb.evaluate(rows.risk, rows.label, by=rows.site, model=model).to_dict()

    printed = json.loads(cli("compare high.csv --id-column site --method platt --json").out)
    found = cb.compare(rows.risk, rows.label, methods=["platt"], scores="probabilities")
    assert (found.best, found.verdict) == ("platt", printed["verdict"])
    assert [each["metrics"] for each in found.to_dict()["methods"]] == [
        each["metrics"] for each in printed["methods"]
    ]
    assert "All methods" in found._repr_html_()


def test_a_two_class_report_starts_with_the_positive_class(cli):
    text = cli("evaluate high.csv --by site --html page.html").text
    page = Path("page.html").read_text(encoding="utf-8")
    for shown in (text, page):
        order = ("too high", "Observed / expected", "Average precision", "twice scikit-learn")
        assert sorted(order, key=shown.index) == list(order)
        assert shown.index("site = 3") < shown.index("site = 1")


def test_a_notebook_gets_an_html_fragment_with_scoped_styles():
    part = cb.evaluate(RISKS, LABELS, by={"<i>": ["<b>"] * 4000})._repr_html_()
    assert "&lt;i&gt; = &lt;b&gt;" in part
    assert not re.search("<html|<body|<script|<b>|<i>", part)
    style = re.sub(r"/\*.*?\*/", "", part.split("<style>")[1].split("</style>")[0]).strip()
    depths = np.cumsum([{"{": 1, "}": -1}[each] for each in re.findall("[{}]", style)])
    assert style.startswith(".calibayes {")
    assert depths[:-1].min() == 1


@pytest.mark.parametrize(
    ("line", "failure"),
    [
        ("good.csv --fail-if miscalibrated --fail-if ece>0.03 --fail-if auc<70%", None),
        ("high.csv --id-column site --fail-if miscalibrated", "the model is miscalibrated."),
        ("all.csv --by site --fail-if miscalibrated", "miscalibrated in 1 segment(s)"),
        ("shuffled.csv --id-column site --fail-if miscalibrated", "the model is miscalibrated."),
        ("shuffled.csv --id-column site --fail-if uninformative", "the model is uninformative."),
        ("good.csv --fail-if hard-to-judge --fail-if AUC<=0.9", "Failed: auc is 0.7"),
        ("high.csv --id-column site --fail-if ratio<0.9 --fail-if ece>1%", "< 0.9; ece is"),
    ],
)
def test_a_failed_gate_ends_with_status_1_after_the_whole_report(line, failure, cli):
    result = cli(f"evaluate {line} --json", status=1 if failure else 0)
    assert "status" in json.loads(result.out)
    assert failure in result.err if failure else "Failed" not in result.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("good.csv --fail-if ece", "in quotes"),
        ("good.csv --fail-if ecee>0.1", "Did you mean 'ece'"),
        ("good.csv --fail-if ece>3", "Is a % missing?"),
        ("three.npz --fail-if auc<0.7", "needs two classes"),
        ("three.npz --event 1", "one of two classes"),
        ("good.csv --by site", "--by: there is no column 'site'"),
    ],
)
def test_a_gate_that_could_never_fail_is_refused(line, message, cli):
    np.savez("three.npz", **dict(zip(("logits", "labels"), overconfident(), strict=True)))
    assert message in cli(f"evaluate {line}", status=2).err


def test_fit_says_whether_the_scores_need_a_calibrator(cli):
    needless = cli("fit good.csv -o model --method temperature").text
    assert "no statistically significant difference. Use the scores without" in needless
    harmful = cli("fit good.csv -o m --method histogram --set bins=2").text
    assert "makes the probabilities worse. Use the scores without" in harmful
    text = cli("fit high.csv --id-column site -o model").text
    assert "The calibrator helps." in text
    before = cb.metrics.nll(expit(logit(RISKS) + 1), LABELS)
    assert f"4,000 held-out rows, the loss (NLL) is {before:.4f} before" in text
    assert "scales" not in text
    assert cli("evaluate high.csv --id-column site --model model").text.startswith(
        "These are the rows"
    )


def test_control_characters_in_names_are_escaped(cli):
    name = "a\x1b[2Jb"
    pd.read_csv("high.csv").assign(site=name).to_csv(f"{name}.csv", index=False)
    fitted = cli(f"fit {name}.csv -o {name} --method platt")
    evaluated = cli(f"evaluate {name}.csv --by site --model {name} --html {name}.html")
    printed = fitted.out + fitted.err + evaluated.out + evaluated.err
    assert "\x1b" not in printed
    assert r"site = a\x1b[2Jb" in printed


def test_scores_on_another_scale_can_be_fitted_but_need_a_model_to_be_evaluated(cli):
    for scores in ((999 * RISKS).round(), 1.2 * RISKS - 0.05):
        pd.DataFrame({"score": scores, "label": LABELS}).to_csv("odd.csv", index=False)
        assert "neither probabilities nor log-odds" in cli("evaluate odd.csv", 2).err
        cli("evaluate odd.csv --scores logits")
        cli("fit odd.csv -o model --method platt")
        cli("evaluate odd.csv --model model")


def test_multi_label_rows_have_segments_gates_and_costs(cli):
    rng, names = np.random.default_rng(0), ["rain", "wind", "fog"]
    probs = expit(rng.normal(-1, 1.5, (4000, 3)))
    labels = rng.random((4000, 3)) < probs * np.where(
        SITES[:, None] == 3, [1, 1, 0.5], [1, 1, 1.05]
    )
    columns = [f"{role}_{name}" for role in ("prob", "label") for name in names]
    rows = pd.DataFrame(np.c_[probs, labels], columns=columns).assign(site=SITES)
    rows.to_parquet("labels.parquet")

    ran = cli("evaluate labels.parquet --by site --json --fail-if miscalibrated", status=1)
    found = json.loads(ran.out)
    assert found == cb.evaluate(probs, labels, classes=names, by=rows.site).to_dict()
    assert "the model is miscalibrated in 1 segment(s)" in ran.err
    assert "Where site is '3', the model is miscalibrated" in found["verdict"]
    assert [each["miscalibrated_labels"] for each in found["segments"]] == [["fog"], [], []]
    assert "for 3 label(s)" in cli("evaluate labels.parquet --fail-if auc<0.9", status=1).err
    assert "multi-label" in cli("evaluate labels.parquet --event fog", status=2).err

    Path("costs.csv").write_text("action,no,yes\nignore,0,4\nwarn,1,0\n")
    cli("fit labels.parquet -o model --costs costs.csv")
    line = "evaluate labels.parquet --model model --by site"
    costs = json.loads(cli(f"{line} --json").out)["decisions"]["costs"]
    expected = np.where(probs > 0.2, ~labels, 4 * labels).sum(axis=1).mean()
    assert costs["before"]["value"] == pytest.approx(expected)
    text, page = cli(f"{line} --html page.html").text, Path("page.html").read_text("utf-8")
    for words in ("Cost after calibration", "site = 3", "wind"):
        assert words in text
        assert words in page


def test_long_tables_of_labels_are_cut_short_in_the_terminal(cli):
    logits, labels, _ = several_labels(100, 23)
    np.savez("many.npz", logits=logits, labels=labels)
    assert "to see the other 3." in cli("evaluate many.npz").text


def test_top_class_rows_have_segments_with_the_errors_of_the_full_scores(cli):
    logits, labels = overconfident(4000, 4)
    probs = softmax(logits, axis=1)
    top = {"label": labels, "predicted": probs.argmax(1), "confidence": probs.max(1), "site": SITES}
    pd.DataFrame(top).to_csv("top.csv", index=False)
    found = json.loads(cli("evaluate top.csv --by site --json").out)["segments"]
    assert len(found) == 3
    for segment in found:
        rows = int(segment["value"]) == SITES
        ece = cb.metrics.ece(probs[rows], labels[rows])
        assert segment["metrics"]["ece"]["value"] == pytest.approx(ece)


def test_a_found_segment_fails_the_gate_and_the_headlines_say_so(cli):
    line = "evaluate all.csv --features site --fail-if miscalibrated --html page.html"
    text, page = cli(line, status=1).text, Path("page.html").read_text("utf-8")
    headline = "Failed: the model is miscalibrated in 1 segment(s)."
    assert text.startswith(headline)
    assert re.search(f'"verdict failing">\\s*<p>{re.escape(headline)}', page)
    for words in ("Where site = 3, the model", "fit --features site", "Rows flagged"):
        assert words in text
        assert words in page


def test_the_terminal_shows_what_a_model_with_features_learned(cli):
    aware = cb.FeatureAware(cb.PlattScaling(scores="probabilities"))
    aware.fit(RISKS, LABELS, features={"site": SITES}).save("model")
    text = cli("evaluate all.csv --model model").text
    assert re.search(r"The calibrator learned.* site (=|>=) 3 odds x0\.", text)
