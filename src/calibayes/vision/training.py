"""Training an image classifier by SGD or AdamW, with a checkpoint after each epoch."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.functional import cross_entropy

from calibayes.ensembles.objectives import CLASS_SCORES, AdversarialObjective
from calibayes.errors import DivergedError, InputError
from calibayes.execution.devices import to_device
from calibayes.execution.progress import Progress
from calibayes.storage.model_file import Format, reporting_damage
from calibayes.vision.augmentation import crop_and_flip, draw_moves
from calibayes.vision.images import Images, Indices
from calibayes.vision.network import Design, Network, as_input, cuda_arithmetic
from calibayes.vision.own_code import CODE_FILE, is_own
from calibayes.vision.recipe import Recipe
from calibayes.vision.weights import start_from

CHECKPOINT_FILE = Format("checkpoint", version=1)

EpochMeasures = dict[str, float]

#: The prefix in a checkpoint of each tensor that an optimiser keeps for a weight.
_STATE = {"momentum_buffer": "momentum", "exp_avg": "mean", "exp_avg_sq": "square", "step": "step"}


class Trainer:
    """Trains one network, and resumes from the file `checkpoint` if that file exists.

    An epoch's batches, crops, dropout masks and learning rates depend only on the seed and the
    epoch number. A resumed run therefore ends with the same weights as an uninterrupted run. On
    CUDA, this requires the `deterministic` setting.

    In distributed training, each process takes a part of every batch, and the first process also
    validates and writes the checkpoint.
    """

    def __init__(
        self,
        train: Images,
        validation: Images,
        recipe: Recipe,
        seed: int,
        checkpoint: Path,
        device: torch.device,
        weights: Path | None = None,
    ) -> None:
        self._train, self._validation, self._device = train, validation, device
        self._recipe = recipe = recipe.for_images(len(train), *train.shape[:2])
        self._seed, self._checkpoint = seed, checkpoint
        self._batches = max(1, len(train) // recipe.batch_size)
        self.history: list[EpochMeasures] = []
        score = CLASS_SCORES[recipe.loss]
        self._objective = AdversarialObjective(score, recipe.adversarial, recipe.epsilon)
        self._noise = torch.Generator(device)
        self.network = self._new_network(weights).on(device)
        self._optimiser = _new_optimiser(recipe, self.network)
        self._dtype = _training_dtype(recipe.precision, device)
        # float16 has a narrow range, so small gradients are scaled up to avoid underflow.
        self._scaler = torch.GradScaler(device.type, enabled=self._dtype == torch.float16)
        if checkpoint.exists():
            self.restore()

        self._model: nn.Module = self.network
        self._rank, self._processes = 0, 1
        if distributed.is_available() and distributed.is_initialized():
            # A user's network may have unused parameters, such as those of an auxiliary head.
            self._model = nn.parallel.DistributedDataParallel(
                self.network, find_unused_parameters=is_own(recipe.architecture)
            )
            self._rank, self._processes = distributed.get_rank(), distributed.get_world_size()

    def epochs(self) -> Iterator[EpochMeasures]:
        """Run the remaining epochs, and yield each one's metrics once its checkpoint is saved."""
        while len(self.history) < self._recipe.epochs:
            try:
                measures = {"train_nll": self.run_epoch(len(self.history)), **self._validate()}
            except torch.OutOfMemoryError:
                raise InputError(
                    f"{self._device} ran out of memory. Lower train.batch_size or the images' size."
                ) from None
            if not all(map(math.isfinite, measures.values())):
                raise DivergedError(
                    f"The network diverged in epoch {len(self.history) + 1} with {self._recipe}. "
                    "Lower train.learning_rate."
                )
            self.history.append(measures)
            if self._rank == 0:
                self._save_checkpoint()
            yield measures

    def run_epoch(self, epoch: int) -> float:
        """Train for one epoch, and return the mean NLL of the training images.

        The NLL is summed on the device, so the CPU can read the next batch while the device works.
        """
        count, recipe = len(self._train), self._recipe
        random = np.random.default_rng([self._seed, epoch])
        # Batches have equal sizes, because batch normalisation works badly on a tiny last batch.
        batches = np.array_split(random.permutation(count), self._batches)
        moves = draw_moves(count, recipe.crop, recipe.flip, random)
        progress = Progress(f"Epoch {epoch + 1}: batch", len(batches), seconds=30)
        total = torch.zeros((), device=self._device)
        self._noise.manual_seed(seed := int(random.integers(2**62)) + self._rank)
        gpus = [self._device] if self._device.type == "cuda" else []
        with cuda_arithmetic(self._device, exact=recipe.deterministic), torch.random.fork_rng(gpus):
            torch.manual_seed(seed + 1)  # seeds any dropout layers in a user's own network
            for step, batch in enumerate(batches):
                done = (epoch + (step + 0.5) / len(batches)) / recipe.epochs
                self._optimiser.param_groups[0]["lr"] = recipe.learning_rate_at(done)
                rows = batch[self._rank :: self._processes]
                loss, nll = self._summed_losses(rows, moves[rows])
                self._optimiser.zero_grad()
                # torch averages the gradients over the processes, so undo that division here.
                self._scaler.scale(loss * (self._processes / len(batch))).backward()
                self._scaler.step(self._optimiser)
                self._scaler.update()
                total += nll
                progress.update(step + 1)
        return self._sum_over_processes(total).item() / count

    def _summed_losses(self, rows: Indices, moves: Indices) -> tuple[Tensor, Tensor]:
        """Return a batch's summed training loss, and the summed NLL of its unperturbed images."""
        device, pixels = self._device, to_device(self._train.pixels(rows), self._device)
        if moves.any():
            pixels = crop_and_flip(pixels, to_device(moves, device))
        inputs, labels = as_input(pixels), to_device(self._train.labels[rows], device)
        if self._recipe.adversarial != "none":
            # In evaluation mode, an image's gradient does not depend on the rest of its batch.
            self.network.eval().masks = None
            inputs = self._objective.inputs(self.network, inputs, labels, self._noise)
        if self.network.masks is not self._noise:
            self.network.train().masks = self._noise
        is_mixed = self._dtype != torch.float32
        with torch.autocast(device.type, self._dtype) if is_mixed else nullcontext():
            logits = self._model(inputs).float()
        nll = cross_entropy(logits.detach()[: len(rows)], labels, reduction="sum")
        return self._objective.losses(logits, labels).sum(), nll

    def _validate(self) -> EpochMeasures:
        values = torch.zeros(2)
        if self._rank == 0:
            logits = self.network.logits(self._validation)
            labels = torch.from_numpy(self._validation.labels)
            values[0] = cross_entropy(logits, labels)
            values[1] = (logits.argmax(dim=1) == labels).sum()
        nll, right = self._sum_over_processes(values.to(self._device)).tolist()
        return {"validation_nll": nll, "validation_accuracy": right / len(self._validation)}

    def _sum_over_processes(self, values: Tensor) -> Tensor:
        if self._processes > 1:
            distributed.all_reduce(values)
        return values

    def _new_network(self, weights: Path | None) -> Network:
        recipe, shape = self._recipe, self._train.shape
        design = Design(
            recipe.architecture, recipe.stem, shape, recipe.mc_dropout, recipe.input_size
        )
        code = self._checkpoint.with_name(CODE_FILE)
        network = Network(design, len(self._train.classes), self._seed, code)
        if weights:
            start_from(network, weights)
        else:
            network.normalise_for(self._train)
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                # With few batches, the default momentum of 0.1 updates the statistics too slowly.
                layer.momentum = min(1.0, max(0.1, 5 / self._batches))
        return network

    def _save_checkpoint(self) -> None:
        state = {
            f"{_STATE[key]}.{name}": tensor.cpu().numpy()
            for name, weight in self.network.named_parameters()
            for key, tensor in self._optimiser.state[weight].items()
            if tensor is not None
        }
        header = {"history": self.history, "scaler": self._scaler.state_dict()}
        CHECKPOINT_FILE.write(self._checkpoint, header, {**self.network.arrays(), **state})

    def restore(self) -> None:
        """Load the weights, the optimiser's state and the training history from the checkpoint."""
        header, arrays = CHECKPOINT_FILE.read(self._checkpoint)
        with reporting_damage(self._checkpoint):
            self.history = header["history"]
            self.network.restore(arrays)
        if scaler := header.get("scaler"):
            self._scaler.load_state_dict(scaler)
        for name, weight in self.network.named_parameters():
            for key, prefix in _STATE.items():
                if (stored := arrays.get(f"{prefix}.{name}")) is not None:
                    like = torch.empty(()) if key == "step" else torch.empty_like(weight)
                    self._optimiser.state[weight][key] = like.copy_(torch.tensor(stored))


def _new_optimiser(recipe: Recipe, network: Network) -> torch.optim.Optimizer:
    """Create the recipe's optimiser. The training loop sets its learning rate at each step."""
    weights, momentum, decay = network.parameters(), recipe.momentum, recipe.weight_decay
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(weights, betas=(momentum, 0.999), weight_decay=decay)
    return torch.optim.SGD(weights, momentum=momentum, nesterov=momentum > 0, weight_decay=decay)


def _training_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the floating-point type for training.

    "auto" means bfloat16 on CUDA, float16 on GPUs that lack bfloat16, and float32 elsewhere.
    """
    if precision == "auto" and device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bfloat16" if is_native else "float16"
    return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(precision, torch.float32)
