"""`AnchoredBNN` on two classes."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import minimize, minimize_scalar
from scipy.special import entr, expit, logsumexp, rel_entr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import calibayes as cb
from calibayes.calibrators.anchored.curve import posterior
from calibayes.calibrators.anchored.curve.knots import Knots
from calibayes.calibrators.anchored.curve.priors import PRIORS, Curves
from calibayes.calibrators.base import fit_rows
from calibayes.data.rows import Rows
from calibayes.gvi import renyi_divergence
from calibayes.gvi.losses import beta_loss
from calibayes.model.model import MODEL_FILE
from calibayes.storage.model_file import Format
from synthetic import overconfident

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

STORED = Path(__file__).parents[1] / "stored"
FAR = np.geomspace(100, 1e308, 50)
EVERYWHERE = np.concat([[-np.inf], -FAR[::-1], np.linspace(-99, 99, 3961), FAR])


def honest(rows, mean=0.0, seed=0):
    """Log-odds, and labels that are drawn from them."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(mean, 2, rows)
    return log_odds, (rng.random(rows) < expit(log_odds)).astype(int)


def repeated(scores, rows, events):
    labels = np.concat([np.arange(rows) < each for each in events])
    return np.repeat(np.array(scores, float), rows), labels.astype(int)


def risk(calibrator, scores):
    return calibrator.predict_proba(np.array(scores, float)[:, None])[:, 1]


def excess(risks, log_odds):
    """The mean KL divergence from the truth."""
    return np.mean(rel_entr(expit(log_odds), risks) + rel_entr(expit(-log_odds), 1 - risks))


TRUTH, LABELS = honest(2000)
NEW = honest(3000, seed=1)[0]


def test_scores_far_from_zero_get_their_rates():
    calibrator = cb.AnchoredBNN().fit(*repeated([101, 97], 200, [150, 50]))
    np.testing.assert_allclose(risk(calibrator, [101, 97]), [0.75, 0.25], atol=0.005)


@pytest.mark.parametrize("clip", [0, 1e-15, 1e-7])
def test_certain_votes_do_not_flatten_the_others(clip):
    votes, events = np.clip([0, 0.25, 0.5, 0.75, 1], clip, 1 - clip), [2, 25, 50, 75, 98]
    calibrator = cb.AnchoredBNN(scores="probabilities").fit(*repeated(votes, 100, events))
    np.testing.assert_allclose(risk(calibrator, votes), np.divide(events, 100), atol=0.03)


@pytest.mark.parametrize(
    ("scores", "events"), [([0, 1], [10, 80]), ([0.9], [30]), ([0], [30]), ([1], [97])]
)
def test_one_or_two_distinct_scores_get_their_rates(scores, events):
    calibrator = cb.AnchoredBNN(scores="probabilities").fit(*repeated(scores, 100, events))
    np.testing.assert_allclose(risk(calibrator, scores), np.divide(events, 100), atol=0.025)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e-3, 5), (1e3, 0), (1e30, 0), (1, 1e6)])
def test_the_scale_of_the_scores_does_not_matter(scale, shift):
    calibrator = cb.AnchoredBNN().fit(scale * TRUTH + shift, LABELS)
    assert excess(risk(calibrator, scale * NEW + shift), NEW) < 0.002
    assert calibrator.report_.temperature == pytest.approx(scale, rel=0.1)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.5}, {"alpha": 2}, {"robustness": 0.5}])
@pytest.mark.parametrize("bend", [np.sinh, lambda z: np.where(z > 0, 6 * z, z)])
def test_mends_what_a_line_cannot(bend, settings):
    ours = risk(cb.AnchoredBNN(**settings).fit(bend(TRUTH), LABELS), bend(NEW))
    line = LogisticRegression().fit(bend(TRUTH)[:, None], LABELS)
    assert excess(ours, NEW) < excess(risk(line, bend(NEW)), NEW) / 3


def test_calibrated_scores_lose_less_than_half_of_what_a_line_costs():
    def costs(seed):
        scores, labels = honest(200, seed=seed)
        methods = cb.AnchoredBNN(), LogisticRegression(C=1e6)
        return [excess(risk(each.fit(scores[:, None], labels), NEW), NEW) for each in methods]

    ours, line = np.mean([costs(seed) for seed in range(20)], axis=0)
    assert ours < line / 2


def test_one_event_in_a_thousand():
    truth, labels = honest(50_000, mean=-9)
    risks = risk(cb.AnchoredBNN().fit(2 * truth + 15, labels), 2 * truth + 15)
    assert risks.sum() == pytest.approx(labels.sum(), rel=0.1)
    assert excess(risks, truth) < 1e-4


def test_many_rows_come_close_to_the_truth():
    truth, labels = honest(300_000)
    assert excess(risk(cb.AnchoredBNN().fit(3 * truth - 1, labels), 3 * NEW - 1), NEW) < 3e-5


def test_ten_rows_leave_the_scores_much_as_they_are():
    assert excess(risk(cb.AnchoredBNN().fit(*honest(10)), NEW), NEW) < 0.1


def test_separable_rows_give_no_certainty():
    low, high = risk(cb.AnchoredBNN().fit(TRUTH[:100], TRUTH[:100] > 0), [-1e9, 1e9])
    assert 5e-4 < low < 0.01
    assert 5e-4 < 1 - high < 0.01


@pytest.mark.parametrize("label", [0, 1])
def test_one_label_alone_is_likely_but_not_certain(label):
    with pytest.warns(UserWarning, match="never appear"):
        calibrator = cb.AnchoredBNN().fit(TRUTH[:100], np.full(100, label))
    assert 0.95 < calibrator.predict_proba(TRUTH[:100])[:, label].mean() < 0.999


def test_a_weight_of_three_is_a_row_three_times():
    weights = 1 + 2 * LABELS
    weighted = cb.AnchoredBNN().fit(TRUTH, LABELS, weights)
    copied = cb.AnchoredBNN().fit(TRUTH.repeat(weights), LABELS.repeat(weights))
    np.testing.assert_allclose(risk(weighted, NEW), risk(copied, NEW), atol=1e-4)
    assert excess(risk(weighted, NEW), NEW + np.log(3)) < 0.002
    rows = Rows.checked(TRUTH, LABELS, kind="logits")
    with pytest.raises(cb.DivergedError, match=r"weights, which reach 1e\+38"):
        fit_rows(cb.AnchoredBNN(), rows.with_weights(np.full(len(rows), 1e38)))


def test_scores_against_the_labels_get_a_flat_curve_and_a_warning():
    with pytest.warns(UserWarning, match=r"AUC 0\.1\d.*swapped"):
        risks = risk(cb.AnchoredBNN().fit(-TRUTH, LABELS), np.sort(NEW))
    np.testing.assert_allclose(risks, LABELS.mean(), atol=0.02)
    assert (np.diff(risks) > 0).all()


SHAPES = {
    "honest": (TRUTH, LABELS),
    "class-weighted": (TRUTH + 3, LABELS),
    "timid": (TRUTH / 5 - 2, LABELS),
    "U-shaped": (TRUTH, np.abs(TRUTH + 0.5) > 2),
    "separable": (TRUTH, TRUTH > 1),
    "masked": (np.where(TRUTH < -3, -np.inf, 30 * TRUTH), LABELS),
    "constant": (np.full(2000, 2.0), LABELS),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("preserve", [False, True])
@pytest.mark.parametrize("priors", [None, [50, 1], [1, 50]])
def test_a_higher_score_never_gets_a_lower_probability(shape, preserve, priors):
    calibrator = cb.AnchoredBNN().fit(*SHAPES[shape]).set_params(preserve_predictions=preserve)
    calibrator = calibrator.adapt_priors(priors=priors) if priors else calibrator
    probs = calibrator.predict_proba(EVERYWHERE)
    rises = np.diff(probs[:, 1])
    assert (rises >= 0).all()
    assert (np.diff(probs[:, 0]) <= 0).all()
    assert (rises[np.abs(EVERYWHERE[1:]) < 99] > 0).all()
    np.testing.assert_allclose(probs.sum(axis=1), 1)
    if preserve:
        np.testing.assert_array_equal(probs.astype(np.float32).argmax(axis=1), EVERYWHERE > 0)


def test_two_columns_are_ranked_by_their_log_odds_alone():
    logits = np.column_stack([NEW[:2000], NEW[:2000] + 3 * TRUTH])
    calibrator = cb.AnchoredBNN().fit(logits, LABELS)
    risks = calibrator.predict_proba(logits)[:, 1]
    assert roc_auc_score(LABELS, risks) == roc_auc_score(LABELS, TRUTH)
    np.testing.assert_allclose(
        risks, risk(cb.AnchoredBNN().fit(3 * TRUTH, LABELS), 3 * TRUTH), 1e-3
    )
    alone = [calibrator.predict_proba(row[None])[0, 1] for row in logits[:20]]
    np.testing.assert_array_equal(alone, risks[:20])
    assert calibrator.predict_proba(logits[:0]).shape == (0, 2)


def test_adapted_priors_multiply_the_odds():
    calibrator = cb.AnchoredBNN().fit(TRUTH, LABELS)
    odds = calibrator.predict_proba(NEW) * [0.9, 0.1] / calibrator.predict_proba(TRUTH).mean(axis=0)
    adapted = calibrator.adapt_priors(priors=[9, 1]).predict_proba(NEW)
    np.testing.assert_allclose(adapted, odds / odds.sum(axis=1, keepdims=True))


@pytest.mark.slow
@pytest.mark.parametrize("preserve", [False, True])
def test_the_exported_graph_keeps_the_order(preserve):
    from onnxruntime import InferenceSession

    from calibayes.model.onnx import to_onnx

    calibrator = cb.AnchoredBNN().fit(TRUTH + 3, LABELS).set_params(preserve_predictions=preserve)
    scores = EVERYWHERE[(np.abs(EVERYWHERE) < 1e38) | np.isinf(EVERYWHERE)].astype(np.float32)
    for each in (calibrator, calibrator.adapt_priors(priors=[1, 9])):
        risks = InferenceSession(to_onnx(each.model_).content).run(
            None, {"scores": scores[:, None]}
        )[0][:, 1]
        assert (np.diff(risks) >= 0).all()
        np.testing.assert_allclose(risks, risk(each, scores), atol=1e-6)


def test_a_costly_constraint_says_what_it_costs():
    truth, labels = honest(5000, mean=-6)
    scores, free = truth + 4.5, cb.AnchoredBNN().fit(truth + 4.5, labels)
    with pytest.warns(UserWarning, match="preserve_predictions") as caught:
        kept = cb.AnchoredBNN(preserve_predictions=True).fit(scores, labels)
    nlls = [-each.score(scores, labels) for each in (kept, free)]
    assert (
        f"{nlls[0]:.3g} with it and {nlls[1]:.3g} without, and the class 1 gets a mean probability "
        f"of {risk(kept, scores).mean():.1%} where {labels.mean():.1%} are observed"
    ) in str(caught[0].message)
    assert kept.report_.changed == 0 < free.report_.changed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [2, 3])
def test_a_cheap_constraint_is_silent(classes):
    calibrator = cb.AnchoredBNN(preserve_predictions=True).fit(*overconfident(500, classes))
    assert calibrator.report_.changed == 0


def test_more_labels_and_a_higher_alpha_leave_less_epistemic_uncertainty():
    def epistemic(rows, alpha=1):
        calibrator = cb.AnchoredBNN(alpha=alpha).fit(3 * TRUTH[:rows], LABELS[:rows])
        found = calibrator.uncertainty(3 * NEW)
        np.testing.assert_allclose(found.total, entr(calibrator.predict_proba(3 * NEW)).sum(axis=1))
        return found.epistemic.mean()

    # With d well determined weights, the mutual information is about d / (2 rows).
    assert 2 / 4000 < epistemic(2000) < 6 / 4000
    assert epistemic(2000) < epistemic(100, 2) < epistemic(100) < epistemic(100, 0.5)


def test_the_robust_loss_discounts_absurd_labels():
    wrong = np.where((np.abs(TRUTH) > 4) & (np.arange(2000) % 3 == 0), TRUTH < 0, LABELS)
    plain, robust = (
        excess(risk(cb.AnchoredBNN(robustness=each).fit(2 * TRUTH, wrong), 2 * NEW), NEW)
        for each in (0, 1)
    )
    assert robust < plain


def test_epochs_are_newton_steps():
    with pytest.warns(UserWarning, match="not converged after 1 epoch"):
        assert not cb.AnchoredBNN(epochs=1).fit(5 * TRUTH, LABELS).report_.converged
    calibrator = cb.AnchoredBNN(epochs=50).fit(5 * TRUTH, LABELS)
    assert (calibrator.report_.converged, calibrator.report_.epochs) == (True, 50)
    assert calibrator.history_["nll"][-1] == pytest.approx(
        -calibrator.score(5 * TRUTH, LABELS), rel=0.01
    )


@pytest.fixture(scope="module")
def knots():
    return Knots.of(Rows.checked(1.5 * TRUTH[:300], LABELS[:300], kind="logits"))


def test_counts_at_the_knots_keep_each_labels_number_and_mean(knots):
    np.testing.assert_allclose(knots.counts.sum(axis=1), np.bincount(LABELS[:300]))
    sums = np.bincount(LABELS[:300], 1.5 * TRUTH[:300])
    np.testing.assert_allclose(knots.counts[:, 1:-1] @ knots.scores, sums)


@pytest.mark.parametrize("robustness", [0, 0.3, 1])
def test_the_loss_and_its_slope_match_torch(knots, robustness):
    heights = torch.tensor(knots.positions, requires_grad=True)
    log_probs = torch.stack([0 * heights, heights]).log_softmax(dim=0)[None, :, None]
    loss = sum(
        beta_loss(log_probs, torch.tensor(label), robustness)[0, 0] @ torch.tensor(rows)
        for label, rows in enumerate(knots.counts)
    )
    loss.backward()
    arguments = knots.positions, knots.counts, robustness
    assert posterior.total_loss(*arguments) == pytest.approx(loss.item())
    np.testing.assert_allclose(posterior.loss_derivatives(*arguments)[0], heights.grad, atol=1e-9)


def test_the_mode_and_the_evidence_match_scipy_and_plain_sampling(knots):
    curves = Curves(knots)
    mode = posterior.find_mode(curves, knots.counts, 0, 100)

    def objective(flat):
        heights = curves.heights(flat.reshape(mode.weights.shape))
        return posterior.total_loss(heights, knots.counts, 0).sum() + flat @ flat / 2

    lowest = minimize(objective, np.zeros(mode.weights.size), method="L-BFGS-B").fun
    assert objective(mode.weights.ravel()) == pytest.approx(lowest, abs=0.01)

    draws = np.random.default_rng(0).standard_normal((len(PRIORS), 10_000, curves.size))
    losses = posterior.total_loss(curves.heights(draws), knots.counts, 0)
    sampled = logsumexp(-losses, axis=1) - np.log(10_000)
    # The last prior's centre is too far from these labels for plain sampling to find them.
    np.testing.assert_allclose(posterior.log_evidence(mode)[:-1], sampled[:-1], atol=0.5)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 1, 3])
@pytest.mark.parametrize("curvature", [0.1, 30])
def test_each_variance_minimises_the_objective(alpha, curvature):
    def objective(v):
        zero = torch.zeros((), dtype=torch.float64)
        return curvature * v / 2 + renyi_divergence(zero, v, 0.0, 1.0, alpha).item()

    best = minimize_scalar(objective, bounds=(1e-6, 1), options={"xatol": 1e-9}).x
    assert posterior.variances(np.array(curvature), alpha) == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize(
    "name", ["v2-two-classes.safetensors", "v2-two-classes.pickle", "v3-two-classes.safetensors"]
)
def test_stored_networks_and_curves_still_give_their_answers(name):
    path, answers = (
        STORED / f"anchored-{name}",
        json.loads((STORED / "two-classes.json").read_text()),
    )
    calibrator = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else cb.load(path)
    found = {
        "plain": risk(calibrator, answers["scores"]),
        "adapted": risk(calibrator.adapt_priors(priors=[4, 1]), answers["scores"]),
        "epistemic": calibrator.uncertainty(answers["scores"]).epistemic,
    }
    for key, values in found.items():
        np.testing.assert_allclose(values, answers[path.stem][key], atol=1e-9)


def test_a_curve_is_saved_whole_and_not_for_older_releases(tmp_path):
    calibrator = cb.AnchoredBNN().fit(TRUTH, LABELS)
    calibrator.save(tmp_path / "model")
    assert MODEL_FILE.read(tmp_path / "model")[0]["format_version"] >= 3
    loaded = cb.load(tmp_path / "model")
    assert loaded.report_ == calibrator.report_
    np.testing.assert_array_equal(risk(loaded, NEW), risk(calibrator, NEW))


@pytest.mark.parametrize(
    ("name", "change"),
    [("heights", np.flip), ("knots", np.diff), ("reach", np.zeros_like), ("scales", np.diff)],
)
def test_a_curve_that_no_fit_gives_is_called_damaged(name, change, tmp_path):
    header, arrays = MODEL_FILE.read(STORED / "anchored-v3-two-classes.safetensors")
    Format("calibrator", 3).write(tmp_path / "model", header, arrays | {name: change(arrays[name])})
    with pytest.raises(ValueError, match="damaged"):
        cb.load(tmp_path / "model")


@pytest.mark.slow
def test_a_fit_needs_no_torch():
    code = (
        "import sys, calibayes as cb; cb.AnchoredBNN().fit([-2.0, 1.0, 3.0], [0, 1, 1]); "
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
