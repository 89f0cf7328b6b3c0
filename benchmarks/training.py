"""Compare the training throughput with a bare PyTorch loop over float tensors in memory.

python benchmarks/training.py [DEVICE]

The pipeline's training loop reads its images from disk, and crops and flips them. The bare loop
does none of that work.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torchvision.models import densenet121

from calibayes.execution.devices import resolve_device
from calibayes.vision.images import Images, writing_images
from calibayes.vision.recipe import Recipe
from calibayes.vision.training import Trainer

DEVICE = resolve_device(sys.argv[1] if sys.argv[1:] else "auto")
CASES = (("7x7", 32, 128, 6), ("3x3", 32, 32, 2), ("7x7", 224, 8, 3))  # stem, size, batch, steps


def bare_epoch(images, stem, batch_size):
    model = densenet121(num_classes=10)
    if stem == "3x3":
        model.features.conv0 = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False)
        model.features.pool0 = torch.nn.Identity()
    model.to(DEVICE, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True)
    inputs = torch.from_numpy(images.pixels(slice(None))).to(DEVICE).permute(0, 3, 1, 2) / 255
    labels = torch.from_numpy(images.labels).to(DEVICE)

    def epoch(_):
        for x, y in zip(inputs.split(batch_size), labels.split(batch_size), strict=True):
            optimiser.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, enabled=DEVICE.type == "cuda"):
                loss = cross_entropy(model(x), y)
            loss.backward()
            optimiser.step()
        return loss.item()

    return epoch


def seconds(epoch, number):
    start = time.perf_counter()
    epoch(number)
    return time.perf_counter() - start


print(
    "| Stem | Pixels | Batch | Images per second | Bare loop | Ratio |\n|:--|--:|--:|--:|--:|--:|"
)
for stem, size, batch_size, steps in CASES:
    count = batch_size * steps * (1 if DEVICE.type == "cpu" else 20)
    with TemporaryDirectory() as folder:
        path, shape, rng = Path(folder, "images.npz"), (size, size, 3), np.random.default_rng(0)
        with writing_images(path, np.arange(count) % 10, np.array([*"0123456789"]), shape) as write:
            write(rng.integers(256, size=(count, *shape), dtype=np.uint8))
        images = Images(path)
        recipe = Recipe(stem=stem, batch_size=batch_size, learning_rate=0.01, crop=4, flip=True)
        ours = Trainer(images, images, recipe, 0, Path(folder, "none"), DEVICE).run_epoch
        loops = ours, bare_epoch(images, stem, batch_size)
        turns = [[seconds(each, number) for each in loops] for number in range(6)]
    own, bare = count / np.median(turns[1:], axis=0)
    print(
        f"| {stem} | {size} | {batch_size} | {own:.3g} | {bare:.3g} | {own / bare:.2f} |",
        flush=True,
    )
