"""The image data sets that can be requested by name, with torchvision's URLs and checksums."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from calibayes.storage.downloads import Remote
from calibayes.vision.data.cars import read_cars
from calibayes.vision.data.collection import ImageSplits
from calibayes.vision.data.official import NUMERALS, read_cifar, read_idx, read_svhn

DIGITS = "digits"  # the small data set that ships with scikit-learn

CIFAR10_PICKLES = {
    "data_batch_1": "c99cafc152244af753f735de768cd75f",
    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "634d18415352ddfa80567beed471001a",
    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "40351d587109b95175f43aff81a1287e",
    "batches.meta": "5ff9c542aee3614f3951f8cda6e48888",
}
CIFAR100_PICKLES = {
    "train": "16019d7e3df5f24257cddd939b257f8d",
    "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
    "meta": "7973b15100ade9c7d40fb424638fde48",
}
CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


class KnownDataset(NamedTuple):
    """The reader for a data set's official files, and where those files can be downloaded."""

    read: Callable[[Sequence[Path]], ImageSplits]
    remotes: Sequence[Remote] = ()


def _cifar(archive: str, checksum: str, members: Mapping[str, str]) -> KnownDataset:
    remote = Remote(f"https://www.cs.toronto.edu/~kriz/{archive}", checksum)
    return KnownDataset(partial(read_cifar, archive=archive, members=members), [remote])


def _idx(host: str, classes: Sequence[str], *checksums: str) -> KnownDataset:
    kinds = "images-idx3", "labels-idx1"
    urls = [f"{host}/{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in kinds]
    return KnownDataset(partial(read_idx, classes=classes), list(map(Remote, urls, checksums)))


_SVHN = "http://ufldl.stanford.edu/housenumbers"

CATALOG = {
    "cifar10": _cifar(
        "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a", CIFAR10_PICKLES
    ),
    "cifar100": _cifar(
        "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85", CIFAR100_PICKLES
    ),
    "cars": KnownDataset(read_cars),  # the official download is no longer available
    "mnist": _idx(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        NUMERALS,
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": _idx(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        CLOTHES,
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
    "svhn": KnownDataset(
        read_svhn,
        [
            Remote(f"{_SVHN}/train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"),
            Remote(f"{_SVHN}/test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3"),
        ],
    ),
}
