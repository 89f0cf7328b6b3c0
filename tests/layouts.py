"""A few images in every layout that users have. An image's red level tells its class."""

import gzip
import hashlib
import io
import json
import pickle
import tarfile
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from PIL import Image
from scipy.io import savemat

from calibayes.vision.data.catalog import CATALOG, CIFAR10_PICKLES, CIFAR100_PICKLES, CLOTHES

NAMES = ["Zeta", "Ram C/V", "acura"]  # not in alphabetical order


def images(count, seed):

    labels = np.arange(count) % 3
    pixels = np.random.default_rng(seed).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    pixels[..., 0] = (60 + 60 * labels)[:, None, None]
    pixels[:, 0, -8:, 0] = pixels[:, 0, -8:, 1]  # so that no two are alike, even in red alone
    return pixels, labels


SPLITS = {"train": images(30, 0), "test": images(9, 1)}


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def class_folders(folder, _=None, splits=SPLITS):
    for split, (pixels, labels) in splits.items():
        for number, label in enumerate(labels):
            name = NAMES[label].replace("/", "-")
            put(folder / split / name / f"{number}.png", png(pixels[number]))
    for stray in (".DS_Store", "train/Zeta/._0.png", "train/Zeta/Thumbs.db", "__MACOSX/a/b.png"):
        put(folder / stray, b"stray")
    return [name.replace("/", "-") for name in NAMES]


def parquet(folder, _=None):
    (folder / "data").mkdir(parents=True)
    for split, (pixels, labels) in SPLITS.items():
        names = NAMES if split == "train" else NAMES[::-1]
        table = pa.table(
            {
                "image": [{"bytes": png(each), "path": None} for each in pixels],
                "label": [names.index(NAMES[label]) for label in labels],
            },
            metadata={
                "huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})
            },
        )
        for shard, part in enumerate((table[:4], table[4:])):
            pyarrow.parquet.write_table(part, folder / f"data/{split}-0000{shard}-of-00002.parquet")
    return NAMES


def _annotations(path, rows, fields, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"annotations": np.array(rows, [(name, object) for name in fields]), **more})


def cars(folder, _=None, doubled=False):
    files = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    for split, (pixels, labels) in SPLITS.items():
        for number, each in enumerate(pixels):
            put(folder.joinpath(*[f"cars_{split}"] * (1 + doubled), f"{number}.png"), png(each))
        rows = [(label + 1, f"{number}.png") for number, label in enumerate(labels)]
        _annotations(folder / files[split], rows, ("class", "fname"))
    _annotations(folder / "devkit/cars_test_annos.mat", [("0.png",), ("1.png",)], ("fname",))
    savemat(folder / "devkit/cars_meta.mat", {"class_names": np.array(NAMES, dtype=object)})
    return NAMES


def cars_in_one_folder(folder, _=None):
    rows = []
    for split, (pixels, labels) in SPLITS.items():
        for each, label in zip(pixels, labels, strict=True):
            put(folder / (name := f"car_ims/{len(rows)}.png"), png(each))
            rows.append((name, label + 1, int(split == "test")))
    fields, names = ("relative_im_path", "class", "test"), np.array(NAMES, dtype=object)
    _annotations(folder / "cars_annos.mat", rows, fields, class_names=names)
    return NAMES


def cars_in_class_folders(folder, _=None):
    class_folders(folder / "car_data/car_data")
    savemat(folder / "cars_meta.mat", {"class_names": np.array(NAMES, dtype=object)})
    return NAMES


def cifar(folder, monkeypatch, hundred=False):
    """The catalogue is told these files' checksums. CIFAR-10 is packed, and CIFAR-100 is not."""
    checksums, fine = (CIFAR100_PICKLES, "fine_") if hundred else (CIFAR10_PICKLES, "")
    batches = zip(*(np.split(each, len(checksums) - 2) for each in SPLITS["train"]), strict=True)
    parts = [
        {"data": pixels.transpose(0, 3, 1, 2).reshape(-1, 3072), f"{fine}labels": labels.tolist()}
        for pixels, labels in (*batches, SPLITS["test"])
    ]
    for name, part in zip(list(checksums), [*parts, {f"{fine}label_names": NAMES}], strict=True):
        put(folder / "unpacked" / name, content := pickle.dumps(part))
        monkeypatch.setitem(checksums, name, hashlib.md5(content).hexdigest())
    if not hundred:
        with tarfile.open(folder / CATALOG["cifar10"].remotes[0].name, "w:gz") as archive:
            archive.add(folder / "unpacked", "cifar-10-batches-py")
        (folder / "unpacked").rename(folder / ".hidden")
    return NAMES


def idx(folder, _=None, packed=True):
    for start, (pixels, labels) in zip(("train", "t10k"), SPLITS.values(), strict=True):
        for kind, array in (("images-idx3", pixels[..., 0]), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            content = header + array.astype(np.uint8).tobytes()
            name = f"{start}-{kind}-ubyte{'.gz' * packed}"
            put(folder / name, gzip.compress(content) if packed else content)
    return CLOTHES if packed else "012"


def svhn(folder, _=None):
    folder.mkdir(parents=True)
    for split, (pixels, labels) in SPLITS.items():
        arrays = {"X": np.moveaxis(pixels, 0, 3), "y": np.where(labels, labels, 10)[:, None]}
        savemat(folder / f"{split}_32x32.mat", arrays)
    return "012"


#: The data set's name, and a function that writes it and returns the names of the labels 0, 1, 2.
LAYOUTS = {
    "class folders": ("mine", class_folders),
    "Parquet": ("cifar100", parquet),
    "torchvision's cars": ("cars", cars),
    "doubled cars": ("cars", partial(cars, doubled=True)),
    "cars in one folder": ("cars", cars_in_one_folder),
    "cars in class folders": ("cars", cars_in_class_folders),
    "CIFAR-10's archive": ("cifar10", cifar),
    "CIFAR-100, unpacked": ("cifar100", partial(cifar, hundred=True)),
    "gzipped idx": ("fashion-mnist", idx),
    "plain idx": ("mnist", partial(idx, packed=False)),
    "SVHN": ("svhn", svhn),
}
