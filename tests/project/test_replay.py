"""The replay, as a newcomer runs it, with a network that trains in seconds."""

import json
import sys
from pathlib import Path

import pytest

from projects import new_project, run

pytestmark = pytest.mark.slow

CALIBAYES = Path(sys.executable).with_name("calibayes")
REPLAY = (sys.executable, "-m", "flows.replay")


def test_the_replay_shows_every_action_and_never_mixes_with_a_real_monitor(tmp_path):
    project = new_project(
        tmp_path,
        datasets="{d: {images: digits, validation_share: 0.4}}",
        train="{architecture: mlp, epochs: 4}",
        fit="{temperature: {}}",
        monitor="{method: temperature}",
    )
    run(project, *REPLAY)
    status = json.loads(run(project, CALIBAYES, "status", "--json", "--last", "20"))
    checks = [each["check"] for each in status["history"] if each["check"]]
    assert checks[0]["status"] == "stable"
    actions = [each["action"] for each in checks if each["action"] != "nothing"]
    assert actions == ["refit", "retrain", "correct priors"]
    assert [each["challenger"] for each in checks].count("promoted") == 2
    assert "Move that away" in run(project, *REPLAY, status=2)


def test_the_replay_needs_images(tmp_path):
    assert "needs a data set of images" in run(new_project(tmp_path), *REPLAY, status=2)
