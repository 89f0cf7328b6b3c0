import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import softmax
from scipy.stats import binomtest

import calibayes as cb
from calibayes.metrics.effect import Effect
from calibayes.metrics.groups import Groups
from calibayes.metrics.rows import Scored
from calibayes.metrics.scores import checked_probs
from calibayes.report.figures import draw_lines
from calibayes.report.page import render_page
from synthetic import draw_labels, overconfident

NAMES = ["<script>alert(1)</script>", r"$\frac{ & $5", "猫\x07"]
LOGITS, LABELS = overconfident(1000)
PROBS = softmax(LOGITS, axis=1)


def scored(probs, labels=LABELS, classes=None):
    return Scored.of(checked_probs(probs, labels, classes))


def test_the_page_is_self_contained_and_escapes_names(recwarn):
    sides = (checked_probs(softmax(LOGITS / t, axis=1), LABELS, NAMES) for t in (1, 3))
    page = render_page("<b>.csv", "About", effect := Effect.of(*sides))
    assert page == render_page("<b>.csv", "About", effect)
    assert not re.search("<script|<b>|://|href", re.sub('"data:[^"]*"', "", page))
    assert "&lt;script&gt;" in page
    images = [base64.b64decode(each) for each in re.findall('base64,([^"]*)', page)]
    assert len(images) == 4
    assert {NAMES[1], "猫"} <= set(map(str.strip, ElementTree.fromstring(images[-1]).itertext()))
    assert not recwarn.list


def test_bands_are_clopper_pearson_intervals():
    bins = Groups.by_confidence(scored(PROBS[:60], LABELS[:60]).forecasts)
    assert {0, 1} <= set(bins.accuracy)
    for share, accuracy, *band in zip(bins.share, bins.accuracy, bins.low, bins.high, strict=True):
        exact = binomtest(round(60 * share * accuracy), round(60 * share)).proportion_ci()
        assert band == pytest.approx(exact, abs=1e-9)


def test_the_worst_class_is_chosen_by_significance_and_not_by_the_largest_gap():
    calibrated = softmax(np.random.default_rng(0).normal(scale=2, size=(3000, 4)) - [0, 0, 0, 9], 1)
    labels = draw_labels(calibrated, np.random.default_rng(1))
    sharpened = np.where(
        (calibrated.argmax(axis=1) == 1)[:, None], softmax(3 * np.log(calibrated), 1), calibrated
    )
    sharpened[0], labels[0] = [0.1, 0.1, 0.1, 0.7], 0
    assert Groups.worst_classes(scored(sharpened, labels)).names[0] == "1"


def test_the_verdict_warns_of_true_classes_that_were_rounded_to_zero():
    zeros = int((PROBS.round(2)[np.arange(1000), LABELS] == 0).sum())
    assert f"In {zeros} row(s)" in cb.evaluate(PROBS.round(2), LABELS).verdict
    assert "row(s)" not in cb.evaluate(PROBS, LABELS).verdict


def test_a_line_keeps_its_colour_when_other_lines_are_missing():
    both, one = Figure().subplots(2)
    line, names = ([1, 2], [3, 4]), ["single", "ensemble"]
    draw_lines(both, "nll", dict.fromkeys(names, line), among=names)
    draw_lines(one, "nll", {"ensemble": line}, among=names)
    assert both.lines[0].get_color() != both.lines[1].get_color() == one.lines[0].get_color()


def test_the_figures_draw_the_metrics_on_the_axis_given():
    diagram, histogram, curve, classes = Figure().subplots(4)
    assert cb.plots.reliability(PROBS, LABELS, ax=diagram, bins=10) is diagram
    cb.plots.confidence_histogram(PROBS, LABELS, ax=histogram, bins=10)
    confidence, accuracy = diagram.lines[-1].get_xydata().T
    shares = np.array([bar.get_height() for bar in histogram.patches])
    assert shares @ abs(accuracy - confidence) == pytest.approx(cb.metrics.ece(PROBS, LABELS, 10))
    assert all(
        abs(b.get_center()[0] - c) < 0.05
        for b, c in zip(histogram.patches, confidence, strict=True)
    )

    x, y = cb.plots.accuracy_by_threshold(PROBS, LABELS, ax=curve).lines[0].get_xydata().T
    np.testing.assert_allclose(y, cb.metrics.threshold_curve(PROBS, LABELS, x).accuracy)
    cb.plots.worst_classes(PROBS, LABELS, ax=classes, classes=["a", "b", NAMES[1]])
    classes.figure.draw_without_rendering()  # This fails if the last name is parsed as TeX.
    assert {each.get_text() for each in classes.get_yticklabels()} == {"a", "b", NAMES[1]}
