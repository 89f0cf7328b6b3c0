import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

import layouts
from calibayes.vision.data import catalog
from calibayes.vision.data.decoding import decode
from calibayes.vision.data.finding import find_images
from calibayes.vision.data.preparation import prepare
from calibayes.vision.data.source import ImageSource
from calibayes.vision.data.splitting import _stratified_split
from layouts import LAYOUTS, SPLITS, put

ALL = slice(None)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("CALIBAYES_DATA", str(tmp_path))

    def load(images="mine", seed=0, **settings):
        source = ImageSource(images=images, **{"validation_share": 0.3} | settings)
        return prepare(source, tmp_path / "project", seed, tmp_path / f"out{seed}")

    return load


def as_set(pixels):
    return {image.tobytes() for image in pixels}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_images_with_their_classes(layout, load, tmp_path, monkeypatch):
    name, write = LAYOUTS[layout]
    classes = np.array(list(write(tmp_path / name, monkeypatch)))
    splits = load(name)
    pixels = {split: images.pixels(ALL) for split, images in splits.items()}
    train, test = (each[..., : splits["test"].shape[2]] for each, _ in SPLITS.values())
    assert as_set(pixels["test"]) == as_set(test)
    assert as_set(pixels["train"]) ^ as_set(pixels["validation"]) == as_set(train)
    for split, images in splits.items():
        labels = pixels[split][:, -1, -1, 0] // 60 - 1
        np.testing.assert_array_equal(images.classes[images.labels], classes[labels])
    assert np.unique(splits["validation"].labels, return_counts=True)[1].tolist() == [3, 3, 3]
    if name == "cars":
        assert splits["test"].classes.tolist() == layouts.NAMES
    np.testing.assert_array_equal(np.load(tmp_path / "out0/test.npz")["pixels"], pixels["test"])


def test_splits_are_disjoint_and_the_test_split_ignores_the_seed(load):
    splits, others = (
        {k: as_set(v.pixels(ALL)) for k, v in load("digits", s).items()} for s in (0, 1)
    )
    assert sum(map(len, splits.values())) == len(set.union(*splits.values())) == 1797
    assert splits["test"] == others["test"]
    assert splits["validation"] != others["validation"]


@pytest.mark.parametrize(
    ("folders", "sizes"),
    [
        ({"": 40}, [19, 9, 12]),
        ({"train": 30, "val": 9}, [21, 9, 9]),
        ({"seg_train/seg_train": 30, "valid": 6, "Test": 9, "unlabelled": 3}, [30, 6, 9]),
    ],
)
def test_missing_splits_are_made_and_given_ones_kept(folders, sizes, load, tmp_path):
    splits = {name: layouts.images(count, count) for name, count in folders.items()}
    layouts.class_folders(tmp_path / "project/here", splits=splits)
    assert list(map(len, load("here").values())) == sizes


def test_a_class_may_be_called_train(load, tmp_path):
    layouts.class_folders(tmp_path / "mine", splits={"": layouts.images(40, 0)})
    shutil.rmtree(tmp_path / "mine/train")
    (tmp_path / "mine/Zeta").rename(tmp_path / "mine/train")
    assert load()["test"].classes.tolist() == ["Ram C-V", "acura", "train"]


@pytest.mark.parametrize(
    ("folders", "outcome"),
    [
        ("TrainSet/a TrainSet/b TestSet/a", ["a", "b"]),
        ("car bus bullet_train/steam bullet_train/diesel", ["bullet_train", "bus", "car"]),
        ("10/images 9/images", ["9", "10"]),
        ("train test", "need a folder for each class"),
        ("train/images valid/images test/images", "need a folder for each class"),
        ("data/train/a data/train/b data/test/a samples", "may not be a class"),
        ("colour/a colour/b grey/a grey/b", "may not be a class"),
        ("a b flowers/a flowers/b", "may not be a class"),
        ("train/A+ train/B+ test/A- test/B+", "'A-' is not among"),
    ],
)
def test_only_class_folders_become_classes(folders, outcome, tmp_path):
    for folder in folders.split():
        put(tmp_path / folder / "0.png", b"")
    source = ImageSource(images=str(tmp_path))
    if isinstance(outcome, list):
        assert find_images(source, tmp_path)["train"].classes == outcome
    else:
        with pytest.raises(ValueError, match=outcome):
            find_images(source, tmp_path)


def test_files_that_are_not_images_are_skipped(tmp_path, caplog):
    for name in ("a/0.png", "a/0.CR2", "b/0.png", "c/0.xml", "README.txt"):
        put(tmp_path / name, b"")
    pyarrow.parquet.write_table(pyarrow.table({"size": [1]}), tmp_path / "metadata.parquet")
    assert find_images(ImageSource(images=str(tmp_path)), tmp_path)["train"].classes == ["a", "b"]
    [warning] = (each.message for each in caplog.records if each.levelname == "WARNING")
    assert f"{tmp_path}/c holds no image" in warning


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("c/0.HEIC", r"cannot be read.*c/0\.HEIC"),
        ("a/1.dcm", r"cannot be read.*a/1\.dcm"),
        ("0.png 1.png 2.png", "3 of the 5 images .* no class"),
    ],
)
def test_images_that_would_be_lost_are_refused(names, message, tmp_path):
    for name in ("a/0.png", "b/0.png", *names.split()):
        put(tmp_path / name, b"")
    with pytest.raises(ValueError, match=message):
        find_images(ImageSource(images=str(tmp_path)), tmp_path)


def test_an_image_without_a_usual_suffix_is_read(load, tmp_path):
    layouts.class_folders(tmp_path / "mine")
    whole = as_set(load()["test"].pixels(ALL))
    for path in list(tmp_path.glob("mine/test/Zeta/*.png")):
        path.rename(path.with_suffix(""))
    assert as_set(load()["test"].pixels(ALL)) == whole


def test_no_image_is_in_two_splits(load, tmp_path):
    layouts.class_folders(tmp_path / "mine")
    for number, path in enumerate(sorted(tmp_path.glob("mine/test/Zeta/*.png"))):
        for copy in "abc":
            shutil.copy(path, tmp_path / f"mine/train/Zeta/copy-{copy}{number}.png")
    splits = load()
    train, validation, test = (as_set(each.pixels(ALL)) for each in splits.values())
    assert test == as_set(SPLITS["test"][0])
    assert (train ^ validation, train & validation) == (as_set(SPLITS["train"][0]), set())
    for images in splits.values():
        shades = images.pixels(ALL)[:, -1, -1, 0]
        assert len(set(zip(shades // 60, images.labels, strict=True))) == 3


def test_12_bit_images_are_refused_and_not_stored_nearly_black(load, tmp_path):
    for number in range(40):
        (folder := tmp_path / "mine" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("I;16", (8, 8), 100 * number).save(folder / f"{number}.png")
    with pytest.raises(ValueError, match="Stretch them"):
        load()


def test_large_images_are_not_shrunk_to_the_size_of_the_first_class(load, tmp_path):
    for number in range(210):
        (folder := tmp_path / "mine" / "ab"[number // 205]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8) if number < 205 else (99, 99), number).save(folder / f"{number}.png")
    assert load()["test"].shape == (224, 224, 3)


def test_rare_classes_are_spread_and_keep_an_image_to_train_on():
    labels = np.append(np.arange(100).repeat(3), np.arange(100, 120))
    rest, chosen = _stratified_split(np.arange(320), labels, 0.1, seed=0)
    assert len(chosen) == len(set(labels[chosen])) == 32
    assert sorted([*rest, *chosen]) == list(range(320))
    assert set(labels[rest]) == set(labels)
    labels = np.arange(3).repeat([100, 100, 2])
    assert 2 in labels[_stratified_split(np.arange(202), labels, 0.8, seed=0)[0]]


def test_cars_without_test_labels_warns_and_splits_the_training_images(load, tmp_path, caplog):
    layouts.cars(tmp_path / "cars")
    (tmp_path / "cars/cars_test_annos_withlabels.mat").unlink()
    (tmp_path / "cars/cars_train/0.png").unlink()
    assert sum(map(len, load("cars").values())) == 29
    assert "cars_test_annos_withlabels.mat is missing" in caplog.text
    assert "1 of the 30 train images are missing" in caplog.text


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned a quarter clockwise
    image = Image.new("RGB", (300, 500), "white")
    image.paste("red", (0, 250, 300, 500))
    image.save(path, "JPEG", exif=exif)


@pytest.mark.parametrize(
    ("write", "colour"),
    [
        (lambda p: Image.new("L", (9, 7), 80).save(p, "PNG"), [80, 80, 80]),
        (lambda p: Image.new("I;16", (9, 7), 80 * 257).save(p, "PNG"), [80, 80, 80]),
        (lambda p: Image.new("1", (9, 7), 1).save(p, "BMP"), [255, 255, 255]),
        (lambda p: Image.new("RGBA", (9, 7), (0, 0, 255, 51)).save(p, "PNG"), [204, 204, 255]),
        (lambda p: Image.new("P", (9, 7), 0).save(p, "GIF", transparency=0), [255, 255, 255]),
        (lambda p: Image.new("CMYK", (9, 7), (255, 0, 0, 0)).save(p, "JPEG"), [0, 255, 255]),
        (rotated, [255, 0, 0]),
    ],
)
def test_images_load_as_a_viewer_shows_them(write, colour, tmp_path):
    write(tmp_path / "image.jpg")
    pixels, faults = decode([tmp_path / "image.jpg"], (16, 16, 3))
    assert not faults
    np.testing.assert_allclose(pixels[0, 2, 2], colour, atol=3)


@pytest.mark.parametrize(("odd", "size", "side"), [(False, 40, 40), (True, None, 224)])
def test_images_are_resized_if_asked_or_if_they_differ(odd, size, side, load, tmp_path):
    layouts.class_folders(tmp_path / "mine")
    if odd:
        rotated(tmp_path / "mine/train/Zeta/large.JPG")
    assert load(size=size)["test"].shape == (side, side, 3)


def test_every_corrupt_image_is_named_and_nothing_is_written(load, tmp_path):
    layouts.class_folders(tmp_path / "mine")
    put(tmp_path / "mine/train/Zeta/cut.png", layouts.png(SPLITS["test"][0][0])[:500])
    put(tmp_path / "mine/test/acura/empty.jpg", b"")
    with pytest.raises(ValueError, match="2 image") as error:
        load()
    assert "Zeta/cut.png" in str(error.value)
    assert "acura/empty.jpg" in str(error.value)
    assert not list((tmp_path / "out0").iterdir())


def cut(name):
    return lambda folder: put(folder / name, (folder / name).read_bytes()[:-30])


def copied(name, to):
    return lambda folder: shutil.copy(folder / name, folder / to)


def bad_row(folder):
    path = folder / "data/test-00001-of-00002.parquet"
    table = pyarrow.parquet.read_table(path)
    pyarrow.parquet.write_table(table.set_column(0, "image", [[{"bytes": b"?"}] * 5]), path)


@pytest.mark.parametrize(
    ("layout", "damage", "message"),
    [
        ("class folders", lambda f: (f / "test/Zeta").rename(f / "test/Eta"), "'Eta' is not among"),
        ("class folders", shutil.rmtree, "no folder.*choices are: digits"),
        ("Parquet", cut("data/train-00000-of-00002.parquet"), "not a complete Parquet"),
        (
            "class folders",
            lambda f: shutil.copytree(f / "train", f / "val"),
            "in the data set twice",
        ),
        (
            "Parquet",
            copied("data/test-00000-of-00002.parquet", "data/test_c-0.parquet"),
            "Keep one",
        ),
        ("gzipped idx", lambda f: [layouts.idx(f / "MNIST")], "Both.*could be the data set"),
        ("Parquet", bad_row, "00002.parquet, row 4"),
        ("torchvision's cars", shutil.rmtree, "no longer be downloaded.*CALIBAYES_DATA/cars"),
        ("torchvision's cars", lambda f: shutil.rmtree(f / "devkit"), "needs the devkit"),
        ("torchvision's cars", cut("devkit/cars_train_annos.mat"), "damaged"),
        ("CIFAR-100, unpacked", cut("unpacked/test"), "official checksum.*not opened"),
        ("CIFAR-10's archive", lambda f: put(f / "cifar-10-python.tar.gz", b"<html>"), "damaged"),
        ("gzipped idx", cut("t10k-images-idx3-ubyte.gz"), "damaged"),
        ("plain idx", cut("t10k-images-idx3-ubyte"), "damaged"),
        ("SVHN", lambda f: (f / "test_32x32.mat").unlink(), "official files are missing"),
    ],
)
def test_unusable_data_gives_an_error_with_the_cause(
    layout, damage, message, load, tmp_path, monkeypatch
):
    name, write = LAYOUTS[layout]
    write(tmp_path / name, monkeypatch)
    damage(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        load(name)


def test_the_path_setting_overrides_the_data_folder(load, tmp_path):
    layouts.idx(tmp_path / "mnist")
    layouts.parquet(tmp_path / "project/there")
    assert load("mnist", path="there")["test"].classes.tolist() == layouts.NAMES


@pytest.mark.slow
def test_addresses_and_checksums_match_torchvision():
    from torchvision import datasets, models

    from calibayes.vision.weights import REMOTE

    def ours(name):
        return [remote[:2] for remote in catalog.CATALOG[name].remotes]

    for name, theirs in (("cifar10", datasets.CIFAR10), ("cifar100", datasets.CIFAR100)):
        assert ours(name) == [(theirs.url, theirs.tgz_md5)]
        pickles = [
            *theirs.train_list,
            *theirs.test_list,
            [theirs.meta[k] for k in ("filename", "md5")],
        ]
        assert list(map(list, getattr(catalog, f"{name.upper()}_PICKLES").items())) == pickles
    for name, theirs in (("mnist", datasets.MNIST), ("fashion-mnist", datasets.FashionMNIST)):
        assert ours(name) == [(theirs.mirrors[0] + file, md5) for file, md5 in theirs.resources]
    assert ours("svhn") == [tuple(datasets.SVHN.split_list[each][::2]) for each in SPLITS]
    assert list(catalog.CLOTHES) == datasets.FashionMNIST.classes
    assert REMOTE.url == models.DenseNet121_Weights.DEFAULT.url


def test_debians_fashion_mnist_loads(load):
    if not (folder := Path("/usr/share/datasets/fashion-mnist")).exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    splits = load("fashion-mnist", path=folder, validation_share=0.1)
    assert list(map(len, splits.values())) == [54_000, 6000, 10_000]
    assert splits["test"].classes[splits["test"].labels[0]] == "Ankle boot"
