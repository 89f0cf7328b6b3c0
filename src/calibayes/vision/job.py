"""Running the whole training of one network, in this process or distributed over several."""

from collections.abc import Iterator
from pathlib import Path

import torch
from pydantic import BaseModel

from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.execution.torchrun import run_in_group, work_in_group
from calibayes.vision.images import Images
from calibayes.vision.recipe import Recipe
from calibayes.vision.training import EpochMeasures, Trainer


class TrainingJob(BaseModel, defer_build=True):
    """A description of one network's training that can be sent to other processes as JSON."""

    train: Path
    validation: Path
    recipe: Recipe
    seed: int
    checkpoint: Path
    weights: Path | None

    def run(self, device: torch.device, into: Path) -> Iterator[dict[str, list[float]]]:
        """Train the network and save it to `into`, yielding the training curves after each epoch.

        Training resumes from the checkpoint if there is one.
        """
        recipe, is_alone = self.recipe, self.recipe.processes == 1
        trainer = self.trainer(device if is_alone else torch.device("cpu"))
        stem = f" with the {recipe.stem} stem" if recipe.architecture == "densenet121" else ""
        log.info(f"Training {recipe.architecture}{stem} on {recipe.processes} x {device}")
        if history := list(trainer.history):
            log.info(f"Resuming after epoch {len(history)}")
            yield _as_curves(history)
        for measures in trainer.epochs() if is_alone else self.epochs_in_parallel(device):
            history.append(measures)
            log.info(
                f"Epoch {len(history)}/{recipe.epochs}: train NLL {measures['train_nll']:.3f}, "
                f"validation accuracy {measures['validation_accuracy']:.1%}"
            )
            yield _as_curves(history)
        trainer.restore()  # after distributed training, only the checkpoint has the new weights
        trainer.network.save(into, Images(self.train).classes)

    def trainer(self, device: torch.device) -> Trainer:
        """Create the `Trainer` that trains this job's image network on a device."""
        splits = Images(self.train), Images(self.validation)
        return Trainer(*splits, self.recipe, self.seed, self.checkpoint, device, self.weights)

    def epochs_in_parallel(self, device: torch.device) -> Iterator[EpochMeasures]:
        """Run the remaining epochs in several processes, and yield each epoch's metrics.

        On CUDA, each process uses its own GPU.
        """
        count = self.recipe.processes
        available = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device.type, count)
        available = available if device.index is None else 1
        if count > available:
            raise InputError(
                f"train.processes: {count} processes need {count} GPUs, but `device` provides "
                f"{available}. Choose GPUs with CUDA_VISIBLE_DEVICES."
            )
        return run_in_group(__name__, self.model_dump_json(), count, device.type)


def _as_curves(epochs: list[EpochMeasures]) -> dict[str, list[float]]:
    rows = [{"epoch": number, **measures} for number, measures in enumerate(epochs, start=1)]
    return {name: [row[name] for row in rows] for name in rows[0]}


if __name__ == "__main__":
    work_in_group(lambda job, device: TrainingJob.model_validate_json(job).trainer(device).epochs())
