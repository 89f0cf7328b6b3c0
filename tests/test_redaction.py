"""Secrets are removed from what is printed or logged, and everything else stays."""

import sys

import pytest

from calibayes import redaction
from calibayes.errors import InputError, TransientError, quote, shorten
from calibayes.project.params import load_params
from calibayes.redaction import redact, redact_settings
from projects import run, write_params

SECRET = "hunter2XY"


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered", set())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql://me:{}@host/db", None),
        ("postgresql+psycopg://me@corp:{}@host:5432/db", None),
        ("mysql://me:p@ss/w#{}@host/db", "mysql://me:***@host/db"),
        ("See redis://:{}@host, and http://host:80/a@b.", None),
        ("postgresql://me:12345/{}@host/db", "postgresql://me:***@host/db"),
        ("sqlplus me/{}@host:1521/db", None),
        ("{{'password': 12345678, 'rows': 60000}}", "{'password': ***, 'rows': 60000}"),
        ("s3:/key:{}@bucket/a.csv", None),
        ("git+https://{}@git.example/repo", None),
        ("https://host/a.csv?sv=1&sig={}&se=2", None),
        ("https://host/?access_token={}&X-Amz-Signature={}&key={}", None),
        ("jdbc:sqlserver://host;user=me;password={};encrypt=true", None),
        ("jdbc:oracle:thin:me/{}@host:1521/db", None),
        ("me:{}@tcp(host:3306)/db", None),
        ("Driver=x;PWD={{a;{}}};Server=y", "Driver=x;PWD=***;Server=y"),
        ("AccountName=a;AccountKey={};", None),
        ("host=db password='a {}' user=me", "host=db password=*** user=me"),
        ("PGPASSWORD={} psql --api-key {} --db-password={} -u me:{}", None),
        ("--options=password={}", None),
        ("curl -H 'Authorization: Bearer {}' -H 'X-Api-Key: {}'", None),
        ('{{"clientSecret": "{}", "a": "b"}}', '{"clientSecret": ***, "a": "b"}'),
        ("Logged in with token: {}", None),
        ("Unused: ['slack://{}', 'tgram://{}']", None),
        ("https://hooks.slack.com/{}", None),
        ("https://discord.com/api/webhooks/{}", None),
        ("https://api.telegram.org/bot12:{}/send", "https://api.telegram.org/bot***/send"),
    ],
)
def test_a_secret_is_recognised_by_its_context(text, expected):
    redacted = redact(text.format(*[SECRET] * 4))
    assert redacted == (expected or text.replace("{}", "***"))
    assert redact(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "mlflow ui --backend-store-uri sqlite:///mlflow.db",
        "http://127.0.0.1:5000/#/experiments/1/runs?workflowType=machine_learning",
        "models:/churn@champion, train@digits, sub/dvc.yaml:fit@a, ann@example.org",
        "abfss://container@account.example/a s3://bucket/key=3/a.parquet",
        "max_tokens=5 pad_token=x tokenizer=bert --token-limit 9 sort_key=id password_file=a",
        "password_reset: 93%",
        "db.password: unknown key.",
        "URL 2 (json://...) was not delivered",
    ],
)
def test_other_text_stays(text):
    assert redact(text) == text


def test_settings_lose_only_their_secrets():
    def settings(secret, pin):
        return {
            "db": {"password": pin, "port": 5432, "urls": [f"mysql://me:{secret}@host"]},
            "credentials": {"prod": [secret]},
            "args": ["--token", secret, "--rows", "5"],
            "costs": {"pass": 0, "fail": 5},
            "use_auth": True,
            "secrets.yaml:db.login": secret,
            "tokens": {"api": secret},
            "datasets": {"token_classification": {"scores": "validation.csv"}},
            "password_reset.optimiser": "adam",
        }

    assert redact_settings(settings(SECRET, 123456)) == settings("***", "***")


def test_a_secret_of_the_environment_is_found_anywhere(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:pass%2Fword1@host")
    monkeypatch.setenv("MY_TOKEN", SECRET)
    assert redact(f"Denied: pass/word1, {SECRET}.") == "Denied: ***, ***."


@pytest.mark.parametrize("padding", [60, 85, 170, 182])
def test_cutting_a_text_exposes_no_part_of_a_secret(padding):
    text = f"{'x' * padding} s3://me:{SECRET}@{'host' * 50}"
    for shown in (quote(text), shorten(text), str(InputError(text)), str(TransientError(text))):
        assert SECRET[:3] not in shown


@pytest.mark.parametrize(
    "line",
    [
        "watch m --notify json://127.0.0.1/a slack://{}/b",
        "watch m --notify json://127.0.0.1/a https://127.0.0.1/{}",
        "watch m --notify json://127.0.0.1/a 127.0.0.1/{}",
        "watch m --notfy=https://127.0.0.1/{}",
        "watch m --horizon slack://{}",
        "watch m --interval slack://{}",
        "watch m --notify json://127.0.0.1/a --model slack://{}/b --reference b",
        "wach m --notify slack://{}",
        "status slack://{}",
        "evaluate s3://me:{}@bucket/a.csv --bins 0",
    ],
)
def test_a_mistake_on_the_command_line_prints_no_token(line, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = run_cli(line.format(SECRET), status=2)
    assert printed.err
    assert SECRET not in printed.out + printed.err


@pytest.mark.parametrize(
    ("monitor", "message"),
    [
        ("{notify: 'https://127.0.0.1/%s'}", "put the URLs in the variable CALIBAYES_NOTIFY"),
        ("{notify: [{url: %s}], horizon: 0}", "horizon"),
        ("{password: %s, a: [}", r"not valid YAML: .*\(line 7, column"),
        ("{password: %s, password: b}", 'duplicate key "password"'),
    ],
)
def test_a_fault_in_params_quotes_no_secret(monitor, message, tmp_path):
    with pytest.raises(InputError, match=message) as error:
        load_params(write_params(tmp_path, monitor=monitor % "Qx81token"))
    assert "Qx81token" not in str(error.value)


def test_tracebacks_and_other_libraries_logs_are_redacted(tmp_path):
    script = (
        "import logging, sys\n"
        "from calibayes.execution.terminal import set_up_terminal\n"
        "set_up_terminal()\n"
        "logging.error('At %s', sys.argv[1], exc_info=OSError(sys.argv[1]))\n"
        "raise OSError(sys.argv[1])"
    )
    output = run(tmp_path, sys.executable, "-c", script, f"mysql://me:{SECRET}@host", status=1)
    assert output.count("mysql://me:***@host") == 3
    assert SECRET not in output
