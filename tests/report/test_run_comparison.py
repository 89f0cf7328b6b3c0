"""Comparing two runs by their stored losses: pairing the rows, the intervals and the sentence."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss, roc_auc_score

from calibayes.data.dependence import with_sampling
from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.errors import InputError
from calibayes.io.source import ScoreSource
from calibayes.metrics.row_losses import RowLosses
from calibayes.report.run_comparison import ComparedRun, RunComparison
from calibayes.storage.id_order import IdOrder
from calibayes.storage.splits import write_splits
from calibayes.study import pairing
from synthetic import several_labels, visits


def risks(seed, rows=1000):
    """Return calibrated log-odds and their labels."""
    random = np.random.default_rng(seed)
    log_odds = random.normal(-0.5, 2, rows)
    return log_odds, 1 * (log_odds > random.logistic(size=rows))


def blurred(log_odds, noise=1.0, seed=100):
    return log_odds + np.random.default_rng(seed).normal(0, noise, log_odds.shape)


def rows_of(log_odds, labels, kind="probabilities", **sampling):
    return with_sampling(Rows.checked(expit(log_odds), labels, kind=kind), **sampling)


def balanced(seed):
    """Return 300 rows of each class, sorted by their class."""
    log_odds, labels = risks(seed, 2000)
    rows = np.concatenate([np.flatnonzero(labels == each)[:300] for each in (0, 1)])
    return log_odds[rows], labels[rows]


def compared(first, second, **options):
    both = (ComparedRun(x, x, RowLosses.of(y), "", "") for x, y in (("a", first), ("b", second)))
    return RunComparison(*both, **options)


@pytest.fixture
def stored(tmp_path):
    """Return a function that writes a run's test rows as the pipeline does, and reads them back."""

    def store(rows, ids=None):
        write_splits(tmp_path, {"test": rows})
        RowLosses.of(rows).save(tmp_path / "losses.npz")
        losses = RowLosses.load(tmp_path / "losses.npz")
        by_id = None if ids is None else IdOrder.of([list(map(str, ids))])
        pairing.RowIdentity.of(tmp_path / "test.npz", losses, by_id).save(tmp_path / "rows.npz")
        return pairing.Tested(pairing.RowIdentity.load(tmp_path / "rows.npz"), losses)

    return store


def test_the_stored_terms_give_scikit_learns_weighted_metrics(stored):
    (log_odds, labels), weights = risks(0), np.random.default_rng(1).uniform(0.5, 3, 1000)
    losses = stored(rows_of(log_odds, labels, weights=weights)).losses
    nll = log_loss(labels, expit(log_odds), sample_weight=weights)
    auc = roc_auc_score(labels, log_odds, sample_weight=weights)
    assert [losses.mean("nll"), losses.mean("auc")] == pytest.approx([nll, auc], rel=1e-5)


def test_multi_label_metrics_are_means_over_the_known_labels(stored):
    logits, labels, _ = several_labels(600, 3, level=-1)
    labels = np.where(np.arange(1800).reshape(600, 3) % 7, labels, np.nan)
    labels[5] = np.nan
    rows, known = Rows.checked(logits, labels, kind="logits", task=MULTI_LABEL), ~np.isnan(labels)
    losses, _ = pairing.paired(stored(rows), stored(replace(rows, scores=blurred(logits))))
    aucs = [
        roc_auc_score(y[at], x[at]) for x, y, at in zip(logits.T, labels.T, known.T, strict=True)
    ]
    nll = log_loss(labels[known], expit(logits[known]))
    assert [losses.mean("nll"), losses.mean("auc")] == pytest.approx([nll, np.mean(aucs)], rel=1e-5)


def test_the_interval_of_the_auc_is_delongs():
    log_odds, labels = risks(0, 400)
    wins = [
        1.0 * np.greater.outer(x[labels == 1], x[labels == 0])
        for x in (log_odds, blurred(log_odds))
    ]
    gaps = wins[1] - wins[0]
    error = np.sqrt(sum(gaps.mean(axis).var() / gaps.shape[1 - axis] for axis in (0, 1)))
    found = compared(rows_of(log_odds, labels), rows_of(blurred(log_odds), labels))
    expected = gaps.mean() + 1.96 * error * np.array([0, -1, 1])
    assert found.differences["auc"] == pytest.approx(expected, rel=1e-3)


def test_equally_good_models_rarely_differ_although_their_rows_come_in_groups():
    significant, naive = 0, 0
    for seed in range(200):
        probs, labels, people = visits(60, 8, seed)
        both = [logit(probs) + blurred(np.zeros(60), 0.7, [seed, x])[people] for x in (1, 2)]
        plain = [Rows.checked(expit(each), labels, kind="probabilities") for each in both]
        grouped = replace(plain[1], sampling=plain[1].sampling.grouped(people))
        significant += compared(plain[0], grouped).outcome != "not significant"
        naive += compared(*plain).outcome != "not significant"
    assert significant <= 16 < 50 < naive


def test_groups_are_stored_as_numbers_that_reveal_no_id(stored):
    probs, labels, people = visits(60, 8, 0)
    rows = rows_of(logit(probs), labels, groups=9000 - 7 * people)
    np.testing.assert_array_equal(stored(rows).losses.sampling.groups, people)


def test_the_better_run_wins_in_either_position():
    log_odds, labels = risks(0)
    good, bad = rows_of(log_odds, labels), rows_of(blurred(log_odds), labels)
    gain = 1 - good.mean_loss() / bad.mean_loss()
    assert compared(good, bad).sentence.startswith(
        f"a is better than b: its test NLL is {gain:.1%}"
    )
    swapped = compared(good, bad).sentence.replace("a is better than b", "b is better than a")
    assert compared(bad, good).sentence == swapped
    reseeded = compared(good, bad, differ_only_in_seed=True)
    assert (reseeded.outcome, reseeded.winner) == ("only the seed", None)


def test_a_significant_difference_can_be_too_small_to_matter():
    log_odds, labels = risks(0, 50_000)
    found = compared(rows_of(log_odds, labels), rows_of(1.1 * log_odds, labels))
    assert found.differences["nll"].low > 0
    assert (found.outcome, found.as_json()["winner"]) == ("negligible", None)


def test_boldness_does_not_win_on_a_few_errors_but_accuracy_does():
    labels = risks(0, 200)[1]
    log_odds = blurred(6.0 * labels - 3, 0.5)
    modest, bold = rows_of(log_odds, labels), rows_of(3 * log_odds, labels)
    assert compared(modest, bold).outcome == "too few errors"
    accurate = compared(rows_of(risks(0, 200)[0], labels), bold)
    assert accurate.winner.name == "b"
    assert accurate.sentence.endswith(" to 100.0%).")  # No NLL is more than 100% lower.


def test_the_same_labels_pair_any_two_models_whatever_the_classes_are_called(stored):
    log_odds, labels = risks(0)
    named = Rows.checked(
        np.full((1000, 2), 0.5),
        np.where(labels, "a", "b"),
        kind="probabilities",
        classes=["a", "b"],
    )
    first, second = pairing.paired(stored(rows_of(log_odds, labels)), stored(named))
    assert second.minus(first)["nll"].low > 0


@pytest.mark.parametrize("ids", [np.arange(1000), np.array([f"c{x}" for x in range(1000)])])
def test_ids_pair_shuffled_rows(ids, stored):
    (log_odds, labels), order = risks(0), np.random.default_rng(1).permutation(1000)
    first, other = stored(rows_of(log_odds, labels), ids), rows_of(blurred(log_odds), labels)
    _, aligned = pairing.paired(first, stored(other.take(order), ids[order]))
    np.testing.assert_array_equal(aligned.terms["nll"], stored(other).losses.terms["nll"])


def test_ids_are_taken_from_the_columns_that_identify_a_row(tmp_path):
    def order_of(frame):
        frame.to_csv(tmp_path / "test.csv", index=False)
        paths = {"validation": "validation.csv", "test": "test.csv"}
        found = ScoreSource(scores=paths).load(tmp_path)
        return found.splits["test"].scores[IdOrder.of(x.tolist() for x in found.ids).order]

    log_odds, labels = risks(0)
    frame = pd.DataFrame(
        {"prob": expit(log_odds), "label": labels, "user_id": np.arange(1000) // 2}
    )
    frame["item_id"] = np.arange(1000) % 2
    frame[:500].to_csv(tmp_path / "validation.csv", index=False)
    shuffled = frame[500:].sample(frac=1, random_state=0)
    np.testing.assert_array_equal(order_of(frame[500:]), order_of(shuffled))


def test_sorted_labels_pair_only_rows_that_are_hard_for_both_models(stored):
    log_odds, labels = balanced(0)
    first, other = stored(rows_of(log_odds, labels)), rows_of(blurred(log_odds, 2), labels)
    assert len(pairing.paired(first, stored(other))[1]) == 600
    for seed in range(1, 20):
        with pytest.raises(InputError, match="sorted alike"):
            pairing.paired(first, stored(rows_of(*balanced(seed)), ids=range(600)))
    by_score = [x[np.lexsort((x, labels))] for x in (log_odds, balanced(1)[0])]
    with pytest.raises(InputError, match="sorted alike"):
        pairing.paired(*(stored(rows_of(each, labels)) for each in by_score))


def scored(labels, seed):
    return rows_of(blurred(2.0 * labels - 1, seed=seed), labels)


@pytest.mark.parametrize("pattern", [[1, 0, 0, 0, 0], [0, 0, 1, 1], [1] + [0] * 99])
@pytest.mark.parametrize("rows", [500, 20_000])
def test_labels_that_repeat_a_pattern_do_not_identify_their_rows(pattern, rows, stored):
    labels = np.resize(pattern, max(rows, 20 * len(pattern)))
    first = scored(labels, 0)
    with pytest.raises(InputError, match="may be different ones"):
        pairing.paired(stored(first), stored(scored(labels, 1)))
    similar = rows_of(blurred(logit(first.scores[:, 1])), labels)
    assert len(pairing.paired(stored(first), stored(similar))[1]) == len(labels)
    shuffled = [np.random.default_rng(x).permutation(labels) for x in range(10)]
    assert not any(stored(scored(each, 0)).identity.is_patterned for each in shuffled)


def test_equal_labels_do_not_pair_unrelated_rows_that_have_other_ids(stored):
    (log_odds, labels), ids = risks(0), np.arange(5000, 6000)
    first = stored(rows_of(log_odds, labels), ids)
    with pytest.raises(InputError, match="have different ids"):
        pairing.paired(first, stored(scored(labels, 1), ids + 1000))
    renamed = stored(rows_of(blurred(log_odds), labels), ids + 1000)
    assert len(pairing.paired(first, renamed)[1]) == 1000


def test_rows_that_each_have_their_own_set_of_labels_are_recognised(stored):
    def tagged(seed, noise):
        random = np.random.default_rng(seed)
        logits = random.normal(-1, 1.5, (300, 50))
        labels = 1.0 * (logits > random.logistic(size=logits.shape))
        return Rows.checked(blurred(logits, noise), labels, kind="logits", task=MULTI_LABEL)

    assert len(pairing.paired(stored(tagged(0, 0)), stored(tagged(0, 1)))[1]) == 300
    ids = np.arange(5000, 5300)
    with pytest.raises(InputError, match="same ids but different labels"):
        pairing.paired(stored(tagged(0, 0), ids), stored(tagged(1, 0), ids))


def test_other_rows_are_refused_with_the_cause(stored):
    (log_odds, labels), ids = risks(0), np.arange(5000, 6000)
    rows, weights = rows_of(log_odds, labels), np.random.default_rng(1).uniform(0.5, 3, 1000)
    relabelled = rows_of(log_odds, np.append(1 - labels[0], labels[1:]))
    causes = {
        "1,000 test rows, and the second has 999": stored(rows.take(slice(999))),
        "in another order": stored(rows.take(slice(None, None, -1))),
        "rows have different labels": stored(rows_of(*risks(1))),
        "different ids and labels": stored(rows_of(*risks(1)), ids + 1000),
        "same ids but different labels": stored(relabelled, ids),
        "different weights": stored(rows_of(log_odds, labels, weights=weights)),
        "the second on answers": stored(rows_of(log_odds, labels, "confidence")),
    }
    for cause, other in causes.items():
        with pytest.raises(InputError, match=cause):
            pairing.paired(stored(rows, ids), other)
    with pytest.raises(InputError, match="judge different answers"):
        pairing.paired(*(stored(rows_of(*risks(seed), "confidence")) for seed in (0, 1)))
