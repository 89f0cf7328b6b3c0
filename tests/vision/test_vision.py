import gzip
import json
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from safetensors.numpy import save_file

import layouts
from calibayes import DivergedError
from calibayes.execution.devices import resolve_device
from calibayes.storage.atomic import write_bytes
from calibayes.vision.augmentation import crop_and_flip, draw_moves
from calibayes.vision.data.preparation import prepare
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images, writing_images
from calibayes.vision.job import TrainingJob
from calibayes.vision.network import Design, Ensemble, Network
from calibayes.vision.own_code import CODE_FILE, write_code
from calibayes.vision.recipe import Recipe
from calibayes.vision.training import Trainer
from calibayes.vision.weights import REMOTE, imagenet_file, initial_weights

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def job(tmp_path):
    for split, (pixels, labels) in layouts.SPLITS.items():
        classes = np.array(list("0123456789"))
        with writing_images(tmp_path / split, labels, classes, (32, 32, 3)) as write:
            write(pixels)

    def build(name, weights=None, **settings):
        return TrainingJob(
            train=tmp_path / "train",
            validation=tmp_path / "test",
            recipe=Recipe(**{"batch_size": 15, "stem": "7x7", "epochs": 2} | settings),
            seed=0,
            checkpoint=tmp_path / name,
            weights=weights,
        )

    return build


@pytest.fixture
def trainer(job):
    return lambda *given, **settings: job(*given, **settings).trainer(resolve_device("cpu"))


def test_the_learning_rate_rises_and_then_falls_to_zero():
    rates = [Recipe(learning_rate=1).learning_rate_at(done) for done in (0, 0.1, 0.2, 0.6, 1)]
    assert rates == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_the_stem_suits_the_images_or_is_refused():
    assert [Recipe().for_images(9, side, side).stem for side in (32, 224)] == ["3x3", "7x7"]
    with pytest.raises(ValueError, match=r"7x7 needs .* 29 pixels.*`size`"):
        Recipe(stem="7x7").for_images(9, 28, 28)


def test_an_input_size_chooses_the_stem_but_not_the_crop():
    assert Recipe(input_size=96).for_images(9, 28, 28).stem == "7x7"
    with pytest.raises(ValueError, match="side of 32 pixels"):
        Recipe(input_size=96, crop=32).for_images(9, 32, 32)


def test_adamw_has_its_own_default_rate_and_a_data_set_can_switch_back():
    general = Recipe(optimizer="adamw", input_size=96)
    assert general.learning_rate == 3e-4
    source = ImageSource(images="digits", train={"optimizer": "sgd", "input_size": 0})
    assert (source.recipe(general).optimizer, source.recipe(general).input_size) == ("sgd", 0)


def test_new_settings_at_their_defaults_keep_the_keys_of_cached_networks():
    assert Recipe().model_dump().keys().isdisjoint({"optimizer", "input_size"})


def test_the_network_enlarges_small_images_and_keeps_their_aspect_ratio():
    network, seen = Network(Design("vgg", "auto", (8, 12, 3), input_size=16), 2), []
    network.body.register_forward_pre_hook(lambda _, given: seen.append(given[0].shape))
    network.score(np.zeros((3, 8, 12, 3), np.uint8))
    assert seen == [(3, 3, 16, 24)]


def test_only_a_name_that_cannot_be_a_mistyped_file_is_sent_to_hugging_face(tmp_path):
    (tmp_path / "weights").mkdir()
    assert Recipe(weights="timm/densenet121.tv_in1k").weights_file(tmp_path) is None
    for name in ("weights/mine", "wieghts/mine.pth", "a/b/c", "../mine", "~/mine"):
        with pytest.raises(ValueError, match="or a file"):
            Recipe(weights=name).weights_file(tmp_path)


def test_weights_are_found_by_name_in_the_hubs_cache_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    recipe, folder = Recipe(weights="owner/net"), tmp_path / "models--owner--net"
    with pytest.raises(ValueError, match="could not be downloaded from Hugging Face"):
        initial_weights(recipe, tmp_path)
    write_bytes(folder / "refs/main", b"a" * 40)
    write_bytes(file := folder / "snapshots" / ("a" * 40) / "model.safetensors", b"weights")
    assert initial_weights(recipe, tmp_path) == file


def test_crops_and_flips_are_those_of_a_padded_image():
    pixels = layouts.images(60, 0)[0][:, :, :20]
    moves = draw_moves(60, 3, True, np.random.default_rng(0))
    assert (moves.min(axis=0).tolist(), moves.max(axis=0).tolist()) == ([-3, -3, 0], [3, 3, 1])
    found = crop_and_flip(torch.from_numpy(pixels), torch.from_numpy(moves))
    for image, (down, right, flip), result in zip(pixels, moves, found, strict=True):
        crop = np.pad(image, ((3, 3), (3, 3), (0, 0)), "reflect")[3 + down :, 3 + right :][:32, :20]
        np.testing.assert_array_equal(result, crop[:, ::-1] if flip else crop)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_takes_the_best_device_and_a_missing_one_is_refused(cuda, mps, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda > 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert resolve_device("auto").type == expected
    with pytest.raises(ValueError, match=f"cuda:2 is not available.*finds {cuda}"):
        resolve_device("cuda:2")


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["auto", "bfloat16", "float16"])
def test_a_resumed_run_ends_with_the_same_network(precision, trainer, tmp_path):
    settings = {"crop": 2, "flip": True, "precision": precision, "learning_rate": 0.01}
    if precision == "float16":  # DenseNet's convolutions take minutes in float16 on a CPU
        settings["architecture"] = "mlp"
    whole = trainer("whole", **settings)
    list(whole.epochs())
    next(trainer("cut", **settings).epochs())
    resumed = trainer("cut", **settings)
    assert len(list(resumed.epochs())) == 1
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()

    images = Images(tmp_path / "test")
    resumed.network.save(tmp_path / "network", images.classes)
    logits = type(resumed.network).load(tmp_path / "network").logits(images)
    assert logits.dtype == torch.float32
    alone = whole.network.eval()(torch.from_numpy(images.pixels([4])).permute(0, 3, 1, 2) / 255)
    torch.testing.assert_close(logits[4:5], alone, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"architecture": "mlp", "adversarial": "fgsm", "loss": "brier"},
        {"architecture": "vgg", "adversarial": "vat", "mc_dropout": 0.2},
        {"architecture": "mlp", "adversarial": "random", "mc_dropout": 0.2},
        {"adversarial": "fgsm", "mc_dropout": 0.2},
        {"architecture": "vgg", "optimizer": "adamw", "input_size": 40, "mc_dropout": 0.2},
    ],
)
def test_every_kind_of_member_resumes_and_scores_an_image_alike_in_any_batch(
    settings, trainer, tmp_path
):
    before = torch.get_rng_state()
    list((whole := trainer("whole", **settings)).epochs())
    next(trainer("cut", **settings).epochs())
    list(trainer("cut", **settings).epochs())
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()
    for key in settings.keys() - {"architecture"}:
        other = trainer("none", **{k: v for k, v in settings.items() if k != key})
        assert other.run_epoch(0) != whole.history[0]["train_nll"], key

    images, draws = Images(tmp_path / "test"), 3 * ("mc_dropout" in settings)
    whole.network.save(tmp_path / "network", images.classes)
    ensemble = Ensemble([tmp_path / "network"], draws, resolve_device("cpu"))
    logits = ensemble.logits(images.batches(), 9)
    alone = ensemble.logits([images.pixels([4])], 1)
    np.testing.assert_allclose(alone, logits[:, 4:5], rtol=1e-3, atol=1e-3)
    assert len(np.unique(logits[:, 0, 0])) == max(draws, 1)
    assert torch.equal(before, torch.get_rng_state())


def test_fgsm_moves_raw_pixels_by_a_share_of_their_range(trainer, tmp_path):
    training, seen = trainer("none", architecture="mlp", adversarial="fgsm", epsilon=0.02), []
    training.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    training.run_epoch(0)
    clean, moved = seen[1].chunk(2)
    torch.testing.assert_close(255 * clean, (255 * clean).round(), atol=1e-3, rtol=0)
    torch.testing.assert_close((moved - clean).abs(), torch.full_like(clean, 0.02))


def test_dropout_keeps_each_units_mean():
    network = Network(Design("mlp", "3x3", (8, 8, 1), dropout=0.25), 2)
    network.masks = torch.Generator().manual_seed(0)
    values = network.body[3](torch.ones(500, 200))
    assert [values.mean(), (values == 0).float().mean()] == pytest.approx([1, 0.25], abs=0.01)


@pytest.mark.slow
def test_two_processes_average_their_gradients_and_resume(job, tmp_path):
    cpu = resolve_device("cpu")
    settings = {"processes": 2, "batch_size": 30, "momentum": 0}
    first = (cut := job("cut", **settings)).epochs_in_parallel(cpu)
    next(first)
    sockets = [s for each in psutil.Process().children(True) for s in each.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    first.close()
    stepped = cut.trainer(cpu)
    assert len(stepped.history) == 1

    # The reference is one SGD step with the mean gradient of the batch's two halves.
    plain, images = job("none", **settings).trainer(cpu).network, Images(tmp_path / "train")
    order = np.random.default_rng([0, 0]).permutation(30)
    for rows in (order[::2], order[1::2]):
        logits = plain(torch.from_numpy(images.pixels(rows)).permute(0, 3, 1, 2) / 255)
        (
            torch.nn.functional.cross_entropy(logits, torch.tensor(images.labels[rows])) / 2
        ).backward()
    weight, rate = plain.body.classifier.weight, cut.recipe.learning_rate_at(0.25)
    expected = weight - rate * (weight.grad + 5e-4 * weight)
    torch.testing.assert_close(stepped.network.body.classifier.weight, expected, rtol=0, atol=1e-4)

    assert len(list(cut.epochs_in_parallel(cpu))) == 1
    list(job("whole", **settings).epochs_in_parallel(cpu))
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()


UNUSED_HEAD = """
from torch import nn

def build(shape, classes):
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, classes))
    network[0].unused = nn.Linear(2, 2)
    return network
"""


@pytest.mark.slow
def test_two_processes_train_a_network_with_unused_parameters_as_one_does(job, tmp_path):
    (tmp_path / "nets.py").write_text(UNUSED_HEAD)
    write_code({"nets.py": tmp_path / "nets.py"}, tmp_path / CODE_FILE)
    cpu, settings = resolve_device("cpu"), {"architecture": "nets:build", "learning_rate": 0.001}
    list((two := job("two", processes=2, **settings)).epochs_in_parallel(cpu))
    list((one := job("one", **settings).trainer(cpu)).epochs())
    torch.testing.assert_close(two.trainer(cpu).network.state_dict(), one.network.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("stem", ["7x7", "3x3"])
def test_imagenet_weights_are_found_and_give_torchvisions_features(
    stem, trainer, tmp_path, monkeypatch
):
    from torchvision.models import densenet121

    theirs = densenet121().eval()
    old_style = {k.replace("norm1", "norm.1"): v for k, v in theirs.state_dict().items()}
    (tmp_path / "imagenet").mkdir()
    torch.save(old_style, tmp_path / "imagenet" / REMOTE.name)
    monkeypatch.setenv("CALIBAYES_DATA", str(tmp_path))
    ours = trainer("none", imagenet_file(), stem=stem).network.eval()
    assert ours.pixel_mean.flatten().tolist() == pytest.approx([0.485, 0.456, 0.406])
    start = 0 if stem == "7x7" else 4  # the first block
    inputs = torch.rand(1, 64 if start else 3, 32, 32)
    torch.testing.assert_close(ours.body.features[start:](inputs), theirs.features[start:](inputs))


@pytest.mark.slow
def test_a_saved_network_gives_initial_weights_and_other_files_are_refused(trainer, tmp_path):
    earlier = trainer("none").network
    earlier.body.features.norm5.bias.data += 1
    earlier.save(path := tmp_path / "earlier.safetensors", np.array(["a"]))
    started = trainer("none", path).network
    assert torch.equal(started.pixel_mean, earlier.pixel_mean)
    assert (started.body.features.norm5.bias == 1).all()
    for content, message in ((torch.nn.ReLU(), "never loaded"), ({}, "holds no DenseNet-121")):
        torch.save(content, tmp_path / "other.pt")
        with pytest.raises(ValueError, match=message):
            trainer("none", tmp_path / "other.pt")


@pytest.mark.slow
def test_diverged_training_is_an_error_and_leaves_no_checkpoint(trainer, tmp_path):
    with pytest.raises(DivergedError, match=r"learning_rate=1e\+30"):
        list(trainer("last", learning_rate=1e30).epochs())
    assert not (tmp_path / "last").exists()


@pytest.mark.slow
def test_stored_networks_and_checkpoints_still_open(trainer, tmp_path):
    """Rebuild the files from their stored headers and shapes, since they take 28 and 56 MB."""
    stored = json.loads(gzip.decompress((STORED / "densenet-v1.json.gz").read_bytes()))
    for name, file in stored.items():
        arrays = {key: np.full(shape, 7, dtype) for key, (shape, dtype) in file["arrays"].items()}
        save_file(arrays, tmp_path / name, file["metadata"])

    resumed = trainer("checkpoint", stem="auto")
    assert len(resumed.history) == 1
    assert len(resumed._optimiser.state) == len(list(resumed.network.parameters()))
    for network in (resumed.network, type(resumed.network).load(tmp_path / "network")):
        assert all((array == 7).all() for array in network.arrays().values())


@pytest.mark.slow
def test_densenet_learns_the_digits(tmp_path):
    splits = prepare(ImageSource(images="digits", validation_share=0.8), tmp_path, 0, tmp_path)
    recipe, cpu = Recipe(epochs=3, batch_size=60), resolve_device("cpu")
    trainer = Trainer(splits["train"], splits["test"], recipe, 0, tmp_path / "checkpoint", cpu)
    assert list(trainer.epochs())[-1]["validation_accuracy"] > 0.6
