"""Reading CIFAR, MNIST, Fashion-MNIST and SVHN from the files that their authors publish."""

import gzip
import hashlib
import pickle
import tarfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.errors import InputError, explaining
from calibayes.vision.data.collection import Collection, ImageSplits

NUMERALS = tuple("0123456789")


def read_cifar(files: Sequence[Path], archive: str, members: Mapping[str, str]) -> ImageSplits:
    """Read the Python version of CIFAR, either from its archive or from the unpacked files.

    `members` maps each pickle's name to its MD5 checksum, in this order: the training batches, the
    test batch, and the class names. A pickle is opened only if its checksum matches.
    """
    by_name, content = {path.name: path for path in files}, {}
    if members.keys() <= by_name.keys():
        content = {name: by_name[name].read_bytes() for name in members}
    elif packed := by_name.get(archive):
        errors = tarfile.TarError, OSError, EOFError, zlib.error
        with explaining(f"{packed} is damaged", *errors), tarfile.open(packed) as tar:
            for member in tar:
                if (name := Path(member.name).name) in members and (f := tar.extractfile(member)):
                    content[name] = f.read()
    else:
        return {}

    for name, checksum in members.items():
        if hashlib.md5(content.get(name, b""), usedforsecurity=False).hexdigest() != checksum:
            raise InputError(
                f"{by_name.get(name, f'{name} in {archive}')} does not have the official checksum. "
                "A pickle can run code, so this file was not opened. Download it again."
            )
    *train, test, about = (pickle.loads(content[name], encoding="latin1") for name in members)
    classes = about.get("label_names") or about["fine_label_names"]

    def joined(batches: Sequence[Mapping[str, Any]]) -> Collection:
        pixels = np.concatenate([each["data"] for each in batches]).reshape(-1, 3, 32, 32)
        labels = np.concatenate([each.get("labels") or each["fine_labels"] for each in batches])
        return of_arrays(pixels.transpose(0, 2, 3, 1), labels, classes, archive)

    return {"train": joined(train), "test": joined([test])}


def read_idx(files: Sequence[Path], classes: Sequence[str]) -> ImageSplits:
    """Read the four IDX files of MNIST or Fashion-MNIST, which may be gzipped."""
    by_name = {path.name.removesuffix(".gz").replace(".", "-"): path for path in files}
    found = {}
    for split, start in (("train", "train"), ("test", "t10k")):
        names = f"{start}-images-idx3-ubyte", f"{start}-labels-idx1-ubyte"
        if by_name.keys() >= set(names):
            pixels, labels = (_idx_array(by_name[name]) for name in names)
            found[split] = of_arrays(pixels[..., None], labels, classes, by_name[names[1]])
    return _both(found, "train-*-ubyte.gz and t10k-*-ubyte.gz, for images and labels")


def read_svhn(files: Sequence[Path]) -> ImageSplits:
    """Read the training and test files of SVHN (Street View House Numbers)."""
    found = {}
    for path in files:
        if path.name in ("train_32x32.mat", "test_32x32.mat"):
            pixels, labels = read_mat(path, "X", "y")  # the digit 0 has the label 10
            collection = of_arrays(np.moveaxis(pixels, 3, 0), labels % 10, NUMERALS, path)
            found[path.name.partition("_")[0]] = collection
    return _both(found, "train_32x32.mat and test_32x32.mat")


def read_mat(path: Path, *names: str) -> list[NDArray[Any]]:
    """Return the named variables of a MATLAB file, or raise InputError if the file is damaged."""
    from scipy.io.matlab import MatReadError, loadmat

    cause = f"{path} is damaged, or lacks {' or '.join(names)}"
    with explaining(cause, MatReadError, OSError, ValueError, KeyError, IndexError, zlib.error):
        content = loadmat(path, squeeze_me=True)
        return [np.atleast_1d(content[name]) for name in names]


def of_arrays(
    pixels: NDArray[np.uint8], labels: NDArray[Any], classes: Sequence[str], source: object
) -> Collection:
    """Create an image collection from arrays of pixels and labels, after checking they match."""
    if labels.shape != pixels.shape[:1] or labels.max(initial=0) >= len(classes):
        raise InputError(f"The labels in {source} do not match its {len(pixels):,} images.")
    return Collection(lambda: pixels, labels.astype(np.int64), classes)


def _idx_array(path: Path) -> NDArray[np.uint8]:
    with explaining(f"{path} is damaged", OSError, EOFError, ValueError, IndexError, zlib.error):
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _both(found: ImageSplits, needed: str) -> ImageSplits:
    if len(found) == 1:
        raise InputError(f"Some of the official files are missing. The data set needs {needed}.")
    return found
