"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import pandas as pd
import pytest

from release import record, surface


def test_public_names_and_signatures_are_unchanged(release):
    # The records also list the private functions that a project's scripts call.
    public = {k: v for k, v in release["python"].items() if not k.startswith("calibayes.project.")}
    assert surface.broken(public, surface.python_names()) == []


def test_flags_and_their_defaults_are_unchanged(release):
    assert surface.broken(release["flags"], surface.flags()) == []


def test_params_files_mean_the_same(release, project):
    released = release["params"]
    today = {name: surface.parsed_params(Path("presets", name)) for name in released}
    assert surface.broken(released, today) == []


def test_json_keys_are_unchanged(release, project, run_cli):
    released = release["json"]
    today = {line: surface.json_shape(json.loads(run_cli(line).out)) for line in released}
    assert surface.broken(released, today) == []


def test_apply_writes_the_same_columns(project, run_cli):
    released = pd.read_csv("applied.csv")
    run_cli(record.APPLY)
    pd.testing.assert_frame_equal(pd.read_csv("applied.csv")[released.columns], released)


@pytest.mark.parametrize(
    ("today", "faults"),
    [
        ({"f": {"a": "0, required", "b": "1, 2", "c": "keyword, None"}}, []),
        ({"f": {"a": "0, required"}}, ["/f/b: is gone"]),
        ({"f": {"a": "0, required", "b": "1, 3"}}, ["/f/b: was '1, 2', is '1, 3'"]),
        ({"f": {"a": "0, required", "b": "1, 2", "c": "required"}}, ["/f/c: is new and required"]),
    ],
)
def test_the_comparison_distinguishes_a_breaking_change_from_an_addition(today, faults):
    assert surface.broken({"f": {"a": "0, required", "b": "1, 2"}}, today) == faults
