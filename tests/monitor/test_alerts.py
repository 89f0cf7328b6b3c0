"""Notifications, against a webhook on loopback, and the Prometheus file."""

from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from calibayes.errors import InputError
from calibayes.monitor.settings import Monitoring
from calibayes.settings import validate
from monitors import START, batch, drop, watch, webhook, without_skill


def statuses(hook):
    return [each["title"].removeprefix("calibayes m: ") for each in hook.messages]


def metrics(path="m/metrics.prom"):
    families = text_string_to_metric_families(Path(path).read_text())
    return {
        (each.name, each.labels.get("status") or each.labels.get("name")): each.value
        for family in families
        for each in family.samples
    }


def test_a_change_of_status_sends_one_message_and_an_empty_check_none(started):
    with webhook() as hook:
        flags = f"--notify {hook.url}"
        found = [watch(started, rows, flags).status for rows in (batch(1), None, batch(2))]
        assert (found, hook.messages) == (["stable", "too little data", "stable"], [])
        checks = [watch(started, without_skill(number), flags) for number in range(3, 8)]
        assert statuses(hook) == ["harmful"]
        first = next(each for each in checks if each.status == "harmful")
        assert hook.messages[0]["message"].splitlines()[0] == first.summary
        assert hook.messages[0]["type"] == "failure"
        started(f"{START} {flags}")
        started("rollback 1 --folder m")
        assert statuses(hook) == ["harmful"]
    assert not [x for x in Path("m").rglob("*") if x.is_file() and b"s3cr3t" in x.read_bytes()]


def test_each_url_is_retried_until_it_has_received_every_change_once(started, monkeypatch):
    with webhook() as good, webhook() as bad:
        monkeypatch.setenv("CALIBAYES_NOTIFY", f"{good.url} {bad.url}")
        bad.is_down = True
        for rows in (batch(1, scale=9).drop(columns="label"), *map(without_skill, (2, 3))):
            error = watch(started, rows).err
            assert "URL 2 (json://...) was not delivered" in error
            assert "s3cr3t" not in error
        assert metrics()["calibayes_undelivered_urls", None] == 1
        bad.is_down = False
        assert watch(started).err + watch(started).err == ""
        assert statuses(good) == statuses(bad) == ["shifted, harm unknown", "harmful"]


def test_a_new_url_gets_only_the_current_status_and_an_omitted_url_causes_a_warning(started):
    with webhook() as early, webhook() as late:
        watch(started, flags=f"--notify {early.url}")
        assert "nobody was notified" in watch(started, batch(1, scale=9).drop(columns="label")).err
        for number in (2, 3):
            watch(started, without_skill(number))
        watch(started, flags=f"--notify {early.url} --notify {late.url}")
        assert statuses(early) == ["shifted, harm unknown", "harmful"]
        assert statuses(late) == ["harmful"]


EMAIL = "ann@customers.example"


def bad_file():
    drop("payroll.csv", f"id,label\n{EMAIL},{EMAIL}\n")


def test_rejected_input_is_notified_in_counts_only(started):
    with webhook() as hook:
        flags = f"--notify {hook.url}"
        for _ in range(2):
            bad_file()
            assert "payroll.csv" in watch(started, flags=flags).notes
        watch(started, flags=flags)
        watch(started, batch(1), flags)
        assert statuses(hook)[0] == "unusable input"
        assert statuses(hook)[-1] == "stable"
        for number in (2, 3):
            watch(started, without_skill(number), flags)
        bad_file()
        assert watch(started, flags=flags).status == "harmful"
        assert statuses(hook)[-2:] == ["harmful", "input was rejected"]
    sent = str(hook.messages) + Path("m/metrics.prom").read_text()
    assert "could not be used" in sent
    assert [each for each in ("payroll", EMAIL) if each in sent] == []


def test_a_check_with_nothing_usable_is_notified(started):
    with webhook() as hook:
        for rows in (batch(1), batch(1).round(4)):
            watch(started, rows, f"--notify {hook.url}")
        assert statuses(hook) == ["unusable input"]


def test_labels_that_are_held_back_are_mentioned_once(started):
    with webhook() as hook:
        for rows in map(batch, (1, 2, 3)):
            biased = rows.assign(label=rows.label.where(rows.label == "cat"))
            assert watch(started, biased, f"--notify {hook.url}").evidence["waiting_labels"]
        assert statuses(hook) == ["labels are held back"]
        assert hook.messages[0]["type"] == "info"


def test_the_prometheus_metrics_match_the_ledger(started):
    drop("bad.csv", "nothing")
    found = watch(started, batch(1))
    values = metrics()
    assert [key[1] for key, x in values.items() if key[0] == "calibayes_status" and x] == [
        "unusable input"
    ]
    assert values["calibayes_evidence", "loss"] == found.evidence["loss"]
    assert values["calibayes_set_aside_files", None] == 1
    watch(started, flags="--prometheus collector/m.prom")
    started("rollback 1 --folder m")
    assert metrics("collector/m.prom")["calibayes_held", None] == 1
    assert "cannot be written" in watch(started, flags="--prometheus reference.csv/m.prom").err


@pytest.mark.parametrize("url", ["s3://bucket/in", "file:///in", "simplecache::gs://bucket"])
def test_params_refuse_a_url_as_the_inbox(url):
    with pytest.raises(InputError, match=r"monitor\.inbox: must be a local path"):
        validate(Monitoring, {"inbox": url}, "monitor")


@pytest.mark.parametrize("given", ["json://s3cr3t", ["json://s3cr3t"], {"url": "json://s3cr3t"}])
def test_settings_never_show_a_url(given):
    settings = validate(Monitoring, {"notify": given}, "monitor")
    assert len(settings.notify) == 1
    assert "s3cr3t" not in repr(settings) + settings.model_dump_json()
