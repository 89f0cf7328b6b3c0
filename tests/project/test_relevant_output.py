"""A project shows only the stages, tables and columns that apply to it."""

import logging
from pathlib import Path

import pytest

from calibayes.calibrators.methods import identity_model
from calibayes.data.rows import Rows
from calibayes.decisions.fitting import add_policies
from calibayes.decisions.settings import DecisionSettings
from calibayes.project.flow import applies
from calibayes.project.stage_line import showing_stage
from calibayes.project.tracking import registry
from projects import SCORES, WORKING_STAGES, run_stages, write_params, write_score_files
from synthetic import overconfident

IMAGES = "{mine: {images: digits}}"
MEMBERS = "{mine: {scores: {validation: [a.npz, b.npz], test: [c.npz, d.npz]}}}"


@pytest.mark.parametrize(
    ("blocks", "idle"),
    [
        ({"datasets": SCORES, "shift": "{}"}, {"train", "corrupt", "shift"}),
        ({"datasets": SCORES.replace("}}}", "}, shifted: {fog: a.npz}}}")}, {"train", "corrupt"}),
        ({"datasets": MEMBERS}, {"train", "corrupt"}),
        ({"datasets": IMAGES}, {"corrupt", "shift"}),
        ({"datasets": IMAGES, "train": "{members: 2}"}, {"corrupt"}),
        ({"datasets": IMAGES, "shift": "{}"}, set()),
    ],
)
def test_the_params_decide_which_stages_apply(blocks, idle, tmp_path):
    write_params(tmp_path, **blocks)
    assert {x for x in WORKING_STAGES if not applies(f"{x}@mine", tmp_path)} == idle
    assert applies("train", tmp_path)  # This would be a stage of the user's own.


def test_a_hidden_stage_is_shown_only_if_it_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with showing_stage("train@mine", is_hidden=True) as show:
        show("up to date")
    assert capsys.readouterr().out == ""
    with pytest.raises(OSError, match="full"), showing_stage("train@mine", is_hidden=True):
        raise OSError("The disk is full.")
    assert capsys.readouterr().out.split()[::3] == ["train@mine", "failed"]


def test_a_score_project_has_no_idle_message_empty_table_or_k_column(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write_score_files(tmp_path)
    write_params(tmp_path, fit="{temperature: {}}")
    caplog.set_level(logging.INFO, "calibayes")
    for stage in WORKING_STAGES:
        caplog.clear()
        run_stages([stage])
        assert bool(caplog.messages) == applies(f"{stage}@mine", tmp_path), stage

    report = Path("outputs/mine/report")
    tables = [*report.rglob("*.csv"), *report.rglob("*.md")]
    assert {each.name for each in tables} == {"results.csv", "reliability.csv", "results.md"}
    for file in (*tables, report / "report.html"):
        text = file.read_text(encoding="utf-8")
        assert not any(each in text for each in (",k,", "large_k_", "K=200 ", "K=200\n", "| K |"))
    assert all(any((report / name).iterdir()) for name in ("study", "shift"))  # as DVC requires


def test_a_model_with_decisions_is_saved_without_a_warning_on_integers(
    tmp_path, monkeypatch, recwarn
):
    monkeypatch.chdir(tmp_path)
    rows = Rows.checked(*overconfident(200), kind="logits")
    model = add_policies(identity_model(rows), rows, DecisionSettings(coverage=0.8), seed=0)
    saved = registry._save_model(registry.Servable(model, {}), tmp_path)
    assert '"long"' in (saved / "MLmodel").read_text(encoding="utf-8")
    assert not [each for each in recwarn if "integer column" in str(each.message)]
