"""Training by SGD, one epoch at a time, with a checkpoint after each."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from calibayes._errors import DivergedError
from calibayes._progress import Progress
from calibayes.files.model_file import Format
from calibayes.vision.datasets import Images
from calibayes.vision.densenet import DenseNet, as_input
from calibayes.vision.recipe import Recipe

CHECKPOINT_FILE = Format("checkpoint", version=1)


class Trainer:
    """Trains a DenseNet, from `checkpoint` if that exists.

    An epoch's batches and learning rates follow from the seed and its number alone, so a resumed
    run ends with the weights of an uninterrupted one.
    """

    def __init__(
        self, train: Images, validation: Images, recipe: Recipe, seed: int, checkpoint: Path
    ) -> None:
        self._train, self._validation = train, validation
        self._recipe, self._seed, self._checkpoint = recipe, seed, checkpoint
        self.history: list[dict[str, float]] = []
        self.network = DenseNet(len(train.classes), seed)
        self.network.normalise_for(train)
        self._batches = max(1, len(train) // recipe.batch_size)
        for layer in self.network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                # In a short epoch the usual 0.1 lags so far behind that evaluation is at chance.
                layer.momentum = min(1.0, max(0.1, 5 / self._batches))
        self._optimiser = torch.optim.SGD(
            self.network.parameters(),
            momentum=recipe.momentum,
            nesterov=recipe.momentum > 0,
            weight_decay=recipe.weight_decay,
        )
        if checkpoint.exists():
            self._restore()

    def epochs(self) -> Iterator[dict[str, float]]:
        """Run the epochs that remain. Yields each one's measures once it is safely stored."""
        while len(self.history) < self._recipe.epochs:
            train_nll = self._run_epoch(len(self.history))
            logits = self.network.logits(self._validation)
            labels = torch.from_numpy(self._validation.labels)
            measures = {
                "train_nll": train_nll,
                "validation_nll": cross_entropy(logits, labels).item(),
                "validation_accuracy": (logits.argmax(dim=1) == labels).double().mean().item(),
            }
            if not all(map(math.isfinite, measures.values())):
                raise DivergedError(
                    f"DenseNet-121 diverged in epoch {len(self.history) + 1} with {self._recipe}. "
                    "Lower train.learning_rate."
                )
            self.history.append(measures)
            self._store()
            yield measures

    def _run_epoch(self, epoch: int) -> float:
        images, recipe = self._train, self._recipe
        order = np.random.default_rng([self._seed, epoch]).permutation(len(images))
        # Leftover rows are spread over the batches: a tiny last one upsets batch normalisation.
        batches = np.array_split(order, self._batches)
        progress = Progress(f"Epoch {epoch + 1}: batch", len(batches))
        self.network.train()
        total = 0.0
        for step, rows in enumerate(batches):
            done = (epoch + (step + 0.5) / len(batches)) / recipe.epochs
            self._optimiser.param_groups[0]["lr"] = recipe.learning_rate_at(done)
            logits = self.network(as_input(images.pixels[rows]))
            loss = cross_entropy(logits, torch.from_numpy(images.labels[rows]))
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
            total += loss.item() * len(rows)
            progress.update(step + 1)
        return total / len(images)

    def _store(self) -> None:
        momenta = {
            f"momentum.{name}": self._optimiser.state[weight]["momentum_buffer"].numpy()
            for name, weight in self.network.named_parameters()
            if self._recipe.momentum > 0
        }
        arrays = {**self.network.arrays(), **momenta}
        CHECKPOINT_FILE.write(self._checkpoint, {"history": self.history}, arrays)

    def _restore(self) -> None:
        header, arrays = CHECKPOINT_FILE.read(self._checkpoint)
        self.history = header["history"]
        self.network.restore(arrays)
        for name, weight in self.network.named_parameters():
            if (stored := arrays.get(f"momentum.{name}")) is not None:
                momentum = torch.empty_like(weight).copy_(torch.from_numpy(stored))
                self._optimiser.state[weight]["momentum_buffer"] = momentum
