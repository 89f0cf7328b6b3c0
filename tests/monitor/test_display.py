"""What `status` prints and what the timeline draws."""

import base64
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from calibayes.monitor.charts import draw_charts
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.session import Monitor
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.monitor.timeline import render_timeline
from monitors import START, batch, fit_a_model, watch


def risks(number, rows=1000):
    random = np.random.default_rng(number)
    score = expit(random.normal(-2, 1.5, rows))
    label = (random.random(rows) < score).astype(int)
    return pd.DataFrame({"id": rows * number + np.arange(rows), "score": score, "label": label})


def charts():
    with open_ledger(Path("m/state/ledger.db")) as ledger:
        figure, _ = draw_charts(ledger.latest(200))
    return {
        axis.get_title("left"): {line.get_label(): list(line.get_ydata()) for line in axis.lines}
        for axis in figure.axes
    }


def test_status_starts_with_the_present_state_and_the_champion(started):
    watch(started, batch(1))
    found = watch(started, batch(2, scale=9))
    lines = started("status m").out.splitlines()
    assert lines[0] == f"Status     harmful. {found.summary}"
    assert lines[1].startswith(f"Champion   model {found.champion['number']} ")
    assert re.findall(r"Check (\d):", "\n".join(lines)) == ["3", "2", "1"]


def test_the_timeline_shows_events_and_the_share_of_labels(cli):
    fit_a_model(cli, risks(0))
    cli(START)
    first, second = risks(1), risks(2)
    expected = watch(cli, first).evidence["expected_events"]
    watch(cli, second.assign(label=second.label.where(second.label == 1)))
    drawn = charts()
    assert drawn["Observed and expected events"] == {
        "Observed": [first.label.sum()],
        "Expected": [expected],
    }
    share = pytest.approx((1000 + second.label.sum()) / 2000)
    assert drawn["Share of rows labelled"] == {
        "Of the recent rows": [1, share],
        "Some labels are held back": [share],
    }


def test_the_timeline_leaves_out_charts_without_data(started):
    assert list(charts()) == ["Warning signs"]  # The only check had an empty inbox.
    watch(started, batch(1).drop(columns="label"))
    assert not {"Observed and expected events", "Prediction error (lower is better)"} & {*charts()}
    signs = [name for name in charts()["Warning signs"] if not name.startswith("_")]
    assert signs == ["The scores have changed"]


def test_the_timeline_uses_no_internal_terms(started):
    for number in range(1, 5):
        watch(started, batch(number, scale=9))
    paths = MonitorPaths(Path("m"), Monitoring())
    with open_ledger(paths.ledger) as ledger:
        page = render_timeline(Monitor(Monitoring(), paths, ledger))
    before, picture, after = re.split(r'base64,([^"]+)', page)
    shown = (
        before + after + " ".join(re.findall(">([^<]+)</text", base64.b64decode(picture).decode()))
    )
    assert not paths.timeline.exists()  # Only the driver writes the page.
    assert "Replacement took over" in shown
    assert re.findall(r"(?i)\b(?:shadow|nats|wealth|NLL)\b", shown) == []


def test_the_timeline_draws_no_line_across_checks_without_labels(started):
    for rows in (batch(1), batch(2).drop(columns="label"), batch(3)):
        watch(started, rows)
    drawn = charts()
    for line in (
        drawn["Prediction error (lower is better)"]["Observed"],
        drawn["Warning signs"]["The prediction error has risen"],
    ):
        assert np.isnan(line).tolist() == [False, True, False]


def test_status_does_not_count_maturing_labels_as_missing(started):
    watch(started, batch(1), "--label-maturity 30d")
    assert "0% of the recent rows have a label that is old enough" in started("status m").text
