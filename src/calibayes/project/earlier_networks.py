"""Keeping the networks that were trained before an upgrade of calibayes.

A network's key in the cache is a hash of its settings, its data and the training code, and every
release changes that code. `calibayes upgrade` therefore records the hashes of the earlier code
beside the hash of the new code, and `train` also looks for a network under the earlier hashes. A
later edit to the training code matches no record, so it retrains as usual.

This module chooses no result, and is left out of the stages' fingerprints.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain, product
from pathlib import Path
from typing import Any

from calibayes.execution.progress import log
from calibayes.migrations.projects import key_in_release_0_1
from calibayes.project.scaffold import Release
from calibayes.project.workspace import CACHE, STATE, home
from calibayes.storage.atomic import write_bytes, write_text
from calibayes.storage.cache import Cache, CacheEntry
from calibayes.storage.hashing import content_hash
from calibayes.vision.images import Images
from calibayes.vision.summaries import NetworkSummary

_EARLIER_SPLITS = STATE / "earlier-splits"
_TRAINED_ON = ("train", "validation")


class NetworkCache:
    """The cache's entries for the networks that are trained on one data set.

    Parameters
    ----------
    cache
        The cache of the `train` stage.
    data
        The folder that holds the data set's splits.
    weights
        The file of starting weights, if there is one.
    sources
        The source files of the user's own architecture, if there is one.
    """

    def __init__(
        self, cache: Cache, data: Path, weights: Path | None, sources: Mapping[str, Path]
    ) -> None:
        self._cache, self._data, self._splits = cache, data, _hash_splits(data)
        self._others = [weights, *([sources] if sources else [])]

    def entry(self, settings: Mapping[str, Any]) -> CacheEntry:
        """Return a network's cache entry, reusing one that an earlier calibayes release trained."""
        entry = self._entry(settings, self._splits, self._cache.context)
        if self._cache.is_forced or _has_network(entry):
            return entry
        if not (earlier := earlier_training_code(self._cache.context)):
            return entry
        for splits, code in product(self._equivalent_splits, earlier):
            first = key_in_release_0_1(settings, [*splits.values(), self._others[0]], code)
            entries = self._entry(settings, splits, code), CacheEntry(self._cache.folder / first)
            for found in filter(_has_network, entries):
                if splits != self._splits:
                    log.warning(
                        "Warning: this network is kept from before the upgrade, when images that "
                        "are repeated in a held-out split were not removed from its training "
                        "data. To train it without them, run `dvc repro --force`."
                    )
                return found
        return entry

    def _entry(self, settings: object, splits: dict[str, str], code: object) -> CacheEntry:
        inputs = content_hash([splits, *self._others])
        return Cache(self._cache.folder, code).entry(settings, inputs)

    @cached_property
    def _equivalent_splits(self) -> list[dict[str, str]]:
        """The hashes of the data splits, and of older ones that differ only in duplicate images."""
        files = (home() / _EARLIER_SPLITS / _hash_distinct_images(self._data)).glob("*.json")
        return [self._splits, *(json.loads(file.read_bytes()) for file in sorted(files))]


def earlier_training_code(code: object) -> list[str]:
    """Return the hashes of older training code whose networks stay valid for the hash `code`."""
    recorded = Release.load(home()).training_code
    return recorded[1:] if recorded[:1] == [code] else []


def cache_output_networks() -> None:
    """Copy the networks under outputs/ into the cache, and record their data splits' hashes.

    DVC deletes a stage's outputs before it runs the stage again, and a clone that pulled its
    networks has no other copy of them.
    """
    for folder in home().glob("outputs/*/network"):
        with suppress(
            FileNotFoundError, ValueError
        ):  # The outputs may be incomplete, or not yet pulled.
            summary = NetworkSummary.load(folder)
            for member, file in zip(summary.members, summary.files(folder), strict=True):
                if (entry := CacheEntry(home() / CACHE / member.key)).read() is None:
                    write_bytes(entry.model, file.read_bytes())
                    entry.write(member.model_dump())
            if summary.members:
                splits = _hash_splits(data := folder.with_name("data"))
                same = home() / _EARLIER_SPLITS / _hash_distinct_images(data)
                write_text(same / f"{content_hash(splits)}.json", json.dumps(splits))


def _has_network(entry: CacheEntry) -> bool:
    """Return whether a cache entry holds a finished network, or a checkpoint to resume from."""
    return entry.read() is not None or (entry.folder / "checkpoint.safetensors").exists()


def _hash_splits(data: Path) -> dict[str, str]:
    """Return the full SHA-256 of the training split's file and of the validation split's file."""
    return {split: content_hash(data / f"{split}.npz", digits=64) for split in _TRAINED_ON}


def _hash_distinct_images(data: Path) -> str:
    """Hash a data set's splits, ignoring images that are duplicated in a held-out split.

    `download` removes those images, which releases before 0.3.0 kept. This hash is the same either
    way, and differs after any other change to the images, their labels or the splits.
    """
    held_out, parts = set[str](), list[object]()
    for split in ("test", "validation", "train"):
        images = Images(data / f"{split}.npz")
        hashes = [hashlib.sha256(x).hexdigest() for x in chain.from_iterable(images.batches())]
        rows = [x for x in zip(hashes, images.labels.tolist(), strict=True) if x[0] not in held_out]
        parts += [images.shape, images.classes.tolist(), rows]
        held_out.update(hashes)
    return content_hash(parts)
