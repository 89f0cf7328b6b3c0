"""The members that score an image: networks, or draws of one network's dropout."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from calibayes.execution.progress import Progress
from calibayes.vision.images import Pixels
from calibayes.vision.network import Network


class Ensemble:
    def __init__(self, files: Sequence[Path], draws: int, device: torch.device) -> None:
        """With `draws` of 0, each network is one member, without dropout."""
        networks = [Network.load(file).on(device) for file in files]
        self._members = [(each, draw) for each in networks for draw in range(draws) or [None]]

    def logits(self, batches: Iterable[Pixels], count: int) -> NDArray[np.float32]:
        """(members, count, classes)."""
        progress, done, parts = Progress("Scoring image", count, seconds=30), 0, []
        for pixels in batches:
            parts.append(torch.stack([each.score(pixels, draw) for each, draw in self._members]))
            progress.update(done := done + len(pixels))
        return torch.cat(parts, dim=1).cpu().numpy()
