"""Data augmentation by random crops and flips, applied to a whole batch on its device."""

import numpy as np
import torch
from torch import Tensor

from calibayes.vision.images import Indices


def draw_moves(count: int, crop: int, flip: bool, random: np.random.Generator) -> Indices:
    """Sample a random crop and flip for each of `count` images.

    Each row of the (count, 3) result holds the vertical shift, the horizontal shift, and 1 if the
    image is mirrored.
    """
    return random.integers([-crop, -crop, 0], [crop, crop, int(flip)], (count, 3), endpoint=True)


def crop_and_flip(pixels: Tensor, moves: Tensor) -> Tensor:
    """Shift and mirror (n, height, width, channels) images, filling the edges by reflection."""
    count, height, width, _ = pixels.shape
    rows = _reflected_indices(height, moves[:, :1])
    columns = _reflected_indices(width, moves[:, 1:2])
    columns = torch.where(moves[:, 2:] == 1, columns.flip(1), columns)
    images = torch.arange(count, device=pixels.device)
    return pixels[images[:, None, None], rows[:, :, None], columns[:, None, :]]


def _reflected_indices(size: int, shifts: Tensor) -> Tensor:
    places = (torch.arange(size, device=shifts.device) + shifts).abs()
    return size - 1 - (size - 1 - places).abs()
