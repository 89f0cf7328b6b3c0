"""Decoding an image data set once, into the train, validation and test files for training."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from joblib import cpu_count

from calibayes.data.class_names import checked_classes
from calibayes.data.containers import short_list
from calibayes.errors import InputError
from calibayes.execution.progress import Progress, log
from calibayes.execution.workers import mapping_ahead
from calibayes.vision.data.collection import Collection
from calibayes.vision.data.decoding import common_shape, decode, uses_at_most_12_of_16_bits
from calibayes.vision.data.finding import find_images
from calibayes.vision.data.source import ImageSource
from calibayes.vision.data.splitting import plan_splits
from calibayes.vision.images import Images, Pixels, writing_images

_BYTES_AT_ONCE = 2**21


def prepare(source: ImageSource, project: Path, seed: int, into: Path) -> dict[str, Images]:
    """Write train.npz, validation.npz and test.npz for a data set, and return them by split.

    If any image is corrupt, none of the files is written.
    """
    found = find_images(source, project)
    plan, classes = plan_splits(found, source, seed), checked_classes(found["train"].classes)
    if len(classes) < 2:
        raise InputError("The images have only one class, but a classifier needs two or more.")
    if uses_at_most_12_of_16_bits(found["train"].items()):
        raise InputError(
            "The images have 16 bits, but no value is above 4,095, so reducing them to 8 bits "
            "would leave them nearly black. Stretch them to the full range, or save them as 8 bits."
        )
    shape = common_shape(found["train"].items(), source.size)
    count = sum(len(each.labels) for each in found.values())
    size = f"{count * math.prod(shape) / 1e6:,.1f} MB"
    log.info(f"Storing {count:,} images at {shape[1]}x{shape[0]} pixels ({size})")
    log.info(f"The classes are {short_list(classes.tolist())}")

    faults: list[str] = []
    seen: dict[str, list[int]] = {split: [] for split in plan}
    with ExitStack() as stack:
        writers = {
            split: stack.enter_context(
                writing_images(into / f"{split}.npz", found[name].labels[rows], classes, shape)
            )
            for split, (name, rows) in plan.items()
        }
        for name, collection in found.items():
            own = {split: rows for split, (origin, rows) in plan.items() if origin == name}
            start, progress = 0, Progress(f"Decoding {name} image", len(collection.labels))
            for pixels, bad in _decode_in_order(collection, shape):
                for split, rows in own.items():
                    first, last = np.searchsorted(rows, [start, start + len(pixels)])
                    writers[split](part := pixels[rows[first:last] - start])
                    seen[split] += (hash(image.tobytes()) for image in part)
                faults += bad
                progress.update(start := start + len(pixels))
        if faults:
            shown = faults if len(faults) <= 20 else [*faults[:20], "..."]
            heading = f"{len(faults):,} image(s) cannot be read. Fix or remove them:"
            raise InputError("\n  ".join([heading, *shown]))
        _check_apart(seen)
    _remove_repeats(into / "train.npz", seen["train"], seen["validation"] + seen["test"])
    _remove_repeats(into / "validation.npz", seen["validation"], seen["test"])
    return {split: Images(into / f"{split}.npz") for split in plan}


def _decode_in_order(
    collection: Collection, shape: tuple[int, int, int]
) -> Iterator[tuple[Pixels, list[str]]]:
    """Yield batches of decoded images in order. Image files are decoded in worker processes."""
    items, size = iter(collection.items()), int(np.clip(_BYTES_AT_ONCE // math.prod(shape), 1, 64))
    batches = iter(lambda: list(islice(items, size)), [])
    first = next(batches)
    with mapping_ahead(1 if isinstance(first[0], np.ndarray) else cpu_count()) as mapping:
        yield from mapping(partial(decode, shape=shape), chain([first], batches))


def _check_apart(seen: Mapping[str, list[int]]) -> None:
    """Raise InputError if two splits mostly hold the same images, given a hash of each image.

    A few repeats are normal in public data sets, but many repeats suggest a copied folder.
    """
    for held_out, other in (("validation", "train"), ("test", "train"), ("test", "validation")):
        shared = len(set(seen[held_out]).intersection(seen[other]))
        if shared > len(seen[held_out]) / 2 or set(seen[other]) <= set(seen[held_out]):
            raise InputError(
                f"{shared:,} of the {held_out} images are in the {other} split too. Is a folder "
                "or a file in the data set twice?"
            )


def _remove_repeats(path: Path, hashes: list[int], held_out: list[int]) -> None:
    """Rewrite a split without the images that also appear in a held-out split.

    Such repeats would make the results on the held-out split look too good.
    """
    kept = np.flatnonzero(~np.isin(hashes, held_out))
    if len(kept) == len(hashes):
        return
    images = Images(path)
    with writing_images(path, images.labels[kept], images.classes, images.shape) as write:
        for pixels in images.batches(kept):
            write(pixels)
    log.info(f"Removed {len(hashes) - len(kept):,} {path.stem} image(s) repeated in another split")
