from typing import get_args

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import log_loss, top_k_accuracy_score

import layouts
from calibayes.metrics.scores import checked_probs
from calibayes.study.stress import against_members, measure_unfamiliar
from calibayes.vision.corruptions import SEVERITIES, Corruption, corrupt_images
from calibayes.vision.data.unlabelled import some_images


@pytest.mark.parametrize("shape", [(8, 8, 1), (20, 32, 3)])
@pytest.mark.parametrize("name", get_args(Corruption))
def test_each_severity_changes_the_images_more(name, shape, tmp_path):
    pixels = some_images("digits", tmp_path, shape, 30)
    found = [corrupt_images(pixels, name, level, np.random.default_rng(0)) for level in SEVERITIES]
    assert {(each.shape, each.dtype) for each in found} == {(pixels.shape, pixels.dtype)}
    assert (np.diff([0, *(np.abs(1.0 * each - pixels).mean() for each in found)]) > 0).all()
    assert corrupt_images(pixels[:1], name, 5, np.random.default_rng(0)).shape == (1, *shape)


def test_the_curve_over_members_matches_scikit_learn():
    random = np.random.default_rng(0)
    probs, labels = softmax(random.normal(size=(3, 200, 8)), axis=2), random.integers(8, size=200)
    curves = against_members(probs, checked_probs(probs[0], labels))
    pairs = [probs[list(each)].mean(axis=0) for each in ((0, 1), (1, 2), (2, 0))]
    assert curves["nll"][1] == pytest.approx(np.mean([log_loss(labels, each) for each in pairs]))
    for name, k in (("error", 1), ("top5_error", 5)):
        expected = 1 - top_k_accuracy_score(labels, probs.mean(axis=0), k=k)
        assert curves[name][2] == pytest.approx(expected)


def test_unfamiliar_rows_are_errors_in_an_even_mix():
    known = checked_probs([[0.99, 0.01], [0.9, 0.1], [0.7, 0.3], [0.4, 0.6]], [0, 0, 1, 1])
    found = measure_unfamiliar(known, unknown := np.array([[0.5, 0.5], [0.8, 0.2]]))
    assert found.auroc == 6 / 8
    assert found.unknown_entropy == pytest.approx(stats.entropy(unknown, axis=1).mean())
    assert (sum(found.histogram["known"]), found.histogram["unknown"][-1]) == (1, 0.5)
    accuracy = dict(zip(found.mixed["threshold"], found.mixed["accuracy"], strict=True))
    assert [accuracy[each] for each in (0, 0.75, 0.85)] == pytest.approx([3 / 8, 1 / 2, 1])


def test_unfamiliar_images_come_from_an_array_or_any_folder(tmp_path):
    pixels = layouts.images(9, 0)[0]
    np.savez(tmp_path / "some.npz", images=pixels, labels=np.arange(9))
    for number, image in enumerate(pixels):
        layouts.put(tmp_path / "loose" / f"{number}.png", layouts.png(image))
    for name in ("some.npz", "loose"):
        np.testing.assert_array_equal(some_images(name, tmp_path, (32, 32, 3), 3), pixels[::4])
        assert some_images(name, tmp_path, (8, 8, 1), 100).shape == (9, 8, 8, 1)
    np.savez(tmp_path / "some.npz", images=pixels / 255)
    with pytest.raises(ValueError, match="uint8"):
        some_images("some.npz", tmp_path, (8, 8, 1), 3)
