"""The replay, as a newcomer runs it, with a network that trains in seconds."""

import json
import sys

import pytest

from calibayes.project.monitor.replay import replay
from calibayes.project.params import load_params
from monitors import UP_TO_SELECTION
from projects import CALIBAYES, new_project, run, run_stages

pytestmark = pytest.mark.slow

REPLAY = (sys.executable, "-m", "flows.replay")


def pipeline_then_stop():
    """The replay asks for the pipeline first, whose stages are quicker in this process."""
    run_stages(UP_TO_SELECTION)
    raise KeyboardInterrupt


def test_the_replay_shows_every_action_and_never_mixes_with_a_real_monitor(tmp_path, monkeypatch):
    project = new_project(
        tmp_path,
        datasets="{d: {images: digits, validation_share: 0.4}}",
        train="{architecture: mlp, epochs: 4}",
        fit="{temperature: {}}",
        monitor="{method: temperature}",
    )
    monkeypatch.chdir(project)
    with pytest.raises(KeyboardInterrupt):
        replay(load_params(), pipeline_then_stop, None)
    run(project, *REPLAY)
    status = json.loads(run(project, CALIBAYES, "status", "--json", "--last", "20"))
    checks = [each["check"] for each in status["history"] if each["check"]]
    assert checks[0]["status"] == "stable"
    actions = [each["action"] for each in checks if each["action"] != "nothing"]
    assert actions == ["refit", "retrain", "correct priors"]
    assert [each["challenger"] for each in checks].count("promoted") == 2
    with pytest.raises(ValueError, match="Move that away"):
        replay(load_params(), None, None)


def test_the_replay_needs_images(tmp_path, monkeypatch):
    monkeypatch.chdir(new_project(tmp_path))
    with pytest.raises(ValueError, match="needs a data set of images"):
        replay(load_params(), None, None)
