"""What services with incidents and size limits receive. All of them are servers on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from apprise.plugins import opsgenie, pagerduty

from calibayes.monitor.services import Message, Service
from monitors import batch, drop, watch, without_skill


@contextmanager
def server(refuses=lambda _: False):
    """Yield the address, and the path and body of each request that was accepted."""
    accepted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not (is_refused := refuses(body)):
                accepted.append((self.path, body))
            self.send_response(400 if is_refused else 202 if "json" not in self.path else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"requestId": f"r{len(accepted)}"}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{running.server_port}", accepted
        finally:
            running.shutdown()


@pytest.fixture
def pager(monkeypatch):
    """The events that reach PagerDuty, which refuses a summary of over 1,024 characters."""

    def is_too_long(event):
        return len(event.get("payload", {}).get("summary", "")) > 1024

    with server(is_too_long) as (address, accepted):
        for table in (pagerduty.PAGERDUTY_API_LOOKUP, opsgenie.OPSGENIE_API_LOOKUP):
            for region in table:
                monkeypatch.setitem(table, region, f"http://{address}/alerts")
        yield accepted


def actions(pager):
    return [(x["event_action"], x.get("dedup_key", "").split("-", 2)[-1]) for _, x in pager]


def shift_and_recover(cli, url):
    for rows in (batch(1, scale=9), batch(2), batch(3)):
        assert "not delivered" not in watch(cli, rows.drop(columns="label"), f"--notify {url}").err


def test_a_recovery_resolves_the_incident_and_opens_none(started, pager):
    shift_and_recover(started, "pagerduty://key@token")
    problem = "shifted-harm-unknown"
    assert actions(pager) == [("trigger", problem), ("resolve", problem)]


def test_a_url_that_always_triggers_an_incident_gets_no_message_on_recovery(started, pager):
    shift_and_recover(started, "pagerduty://key@token?action=trigger")
    assert [action for action, _ in actions(pager)] == ["trigger"]


def test_opsgenie_closes_the_alert_that_an_earlier_check_opened(started, pager):
    shift_and_recover(started, "opsgenie://key/")
    assert [path.partition("?")[0] for path, _ in pager] == ["/alerts", "/alerts/r1/close"]


@pytest.mark.parametrize("own_key", ["", "?dedup=a-b-mine"])
def test_fixing_the_input_does_not_resolve_the_incident_for_harm(own_key, started, pager):
    flags = f"--notify pagerduty://key@token{own_key}"
    for number in (1, 2):
        watch(started, without_skill(number), flags)
    drop("bad.csv", "nothing")
    watch(started, flags=flags)
    watch(started, without_skill(3), flags)
    separate = [("trigger", "harmful"), *((x, "unusable-input") for x in ("trigger", "resolve"))]
    assert actions(pager) == ([("trigger", "mine")] * 2 if own_key else separate)


def test_a_long_message_is_cut_to_the_services_limit(pager):
    assert Service("pagerduty://key@token").send(Message("Title", "é" * 5000, "failure"), "a")
    [(_, event)] = pager
    assert event["payload"]["summary"].startswith("Title\r\né")


def test_a_message_that_is_always_refused_blocks_no_later_one(started):
    with server(lambda body: "harm unknown" in body["title"]) as (address, accepted):
        flags = f"--notify json://{address}/json"
        assert "not delivered" in watch(started, batch(1, scale=9).drop(columns="label"), flags).err
        for number in (2, 3):
            found = watch(started, without_skill(number), flags)
        assert [body["title"] for _, body in accepted] == ["calibayes m: harmful"]
        assert found.err == ""


@pytest.mark.parametrize(
    ("url", "attribute"),
    [
        ("goalert://localhost/ab12cd34-ab12-4c5d-8e9f-0123456789ab", "dedup"),
        ("pagertree://int_abcdefgh", "thirdparty"),
        ("signl4://secret", "external_id"),
        ("victorops://route@key", "entity_id"),
        ("jira://key/", "alias"),
    ],
)
def test_other_pagers_take_the_incidents_key(url, attribute):
    plugin = Service(url).configured("calibayes-1")  # Nothing is sent.
    assert (plugin.action, getattr(plugin, attribute)) == ("map", "calibayes-1")
