"""Training one network to the end, in this process or in several."""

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


class TrainingJob(BaseModel):
    train: Path
    validation: Path
    recipe: Recipe
    seed: int
    checkpoint: Path
    weights: Path | None

    def run(self, device: torch.device, into: Path) -> Iterator[dict[str, list[float]]]:
        """Train from the checkpoint on, and save the network. Yields the curves as they grow."""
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
        trainer.restore()  # other processes may have done the work
        trainer.network.save(into, Images(self.train).classes)

    def trainer(self, device: torch.device) -> Trainer:
        splits = Images(self.train), Images(self.validation)
        return Trainer(*splits, self.recipe, self.seed, self.checkpoint, device, self.weights)

    def epochs_in_parallel(self, device: torch.device) -> Iterator[EpochMeasures]:
        """As `Trainer.epochs`, in `recipe.processes` processes, one to a GPU."""
        count = self.recipe.processes
        most = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device.type, count)
        if count > most or device.index is not None:
            raise InputError(
                f"train.processes: each of the {count} needs a GPU, and `device` gives "
                f"{most if device.index is None else 1}. To choose some, set CUDA_VISIBLE_DEVICES."
            )
        return run_in_group(__name__, self.model_dump_json(), count, device.type)


def _as_curves(epochs: list[EpochMeasures]) -> dict[str, list[float]]:
    rows = [{"epoch": number, **measures} for number, measures in enumerate(epochs, start=1)]
    return {name: [row[name] for row in rows] for name in rows[0]}


if __name__ == "__main__":
    work_in_group(lambda job, device: TrainingJob.model_validate_json(job).trainer(device).epochs())
