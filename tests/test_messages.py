"""User text in a message is shortened, and its control characters are escaped."""

import subprocess
import sys

import pytest

from calibayes.errors import BadRow, InputError, printable, quote, suggest, warn
from calibayes.execution.progress import log

NAME = "a\x1b]0;title\x07\x9b\r\u202e"
ESCAPED = r"a\x1b]0;title\x07\x9b\r\u202e"


def test_only_control_characters_are_escaped():
    assert printable(f"{NAME}\x7f\udc80\nщи é 猫") == ESCAPED + "\\x7f\\udc80\nщи é 猫"


def test_errors_warnings_and_log_lines_are_escaped(caplog, monkeypatch):
    assert str(InputError(NAME)) == ESCAPED
    assert ESCAPED in str(BadRow(NAME, 1, 2))
    with pytest.warns(UserWarning, match="title") as caught:
        warn(NAME)
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    log.warning("%s", NAME)
    assert (str(caught[0].message), caplog.messages[0]) == (ESCAPED, ESCAPED)


@pytest.mark.slow
@pytest.mark.parametrize("words", [[NAME], ["status", NAME], ["export", NAME, "-o", "x.onnx"]])
def test_command_errors_are_escaped(words, tmp_path):
    command = [sys.executable, "-c", "from calibayes.cli import main; main()", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    said = (done.stdout + done.stderr).decode()
    assert (done.returncode, printable(said)) == (2, said)
    assert r"\x1b]0;title" in said


def test_large_values_are_shortened():
    value = ["x" * 10**6]
    for _ in range(2000):
        value = [value] * 9
    names = [f"class_{number}_" for number in range(10**5)]
    for message in (quote(value), str(BadRow("Rule", 1, value)), suggest(value, names)):
        assert len(message) < 1000
    assert suggest("?", names).endswith("class_39_ and 99,960 more.")
