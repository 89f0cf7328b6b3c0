from pathlib import Path

from filelock import FileLock

from calibayes._progress import log
from calibayes.project.fingerprints import hash_code, hash_files, hash_values
from calibayes.project.params import Source
from calibayes.project.summaries import NetworkSummary
from calibayes.project.tracking.network import live_curves
from calibayes.vision.datasets import Images, ImageSource
from calibayes.vision.recipe import Recipe


def train(
    dataset: str, source: Source, recipe: Recipe, *, seed: int, data: Path, into: Path
) -> None:
    """Train DenseNet-121, from the last finished epoch if the same training was interrupted."""
    if not isinstance(source, ImageSource):
        log.info("Score files need no network")
        NetworkSummary().save(into)
        return

    from calibayes.vision.training import Trainer  # torchvision takes seconds to import

    files = [data / "train.npz", data / "validation.npz"]
    settings = {"architecture": "densenet121", **recipe.model_dump(), "seed": seed}
    key = hash_values([settings, hash_files(files), hash_code("train")])
    summary = NetworkSummary(key=key, settings=settings)
    images, validation = map(Images.load, files)

    summary.checkpoints.mkdir(parents=True, exist_ok=True)
    # Parallel experiments share this folder. The second waits, and finds the work done.
    with FileLock(summary.checkpoints / "lock"), live_curves(dataset, summary) as publish:
        trainer = Trainer(
            images, validation, recipe, seed, summary.checkpoints / "last.safetensors"
        )
        if trainer.history:
            log.info(f"Resuming after epoch {len(trainer.history)}")
        summary.history = _columns(trainer.history)
        for measures in trainer.epochs():
            log.info(
                f"Epoch {len(trainer.history)}/{recipe.epochs}: "
                f"train NLL {measures['train_nll']:.3f}, "
                f"validation accuracy {measures['validation_accuracy']:.1%}"
            )
            summary.history = _columns(trainer.history)
            publish()
        trainer.network.save(into / "densenet121.safetensors", images.classes)
        summary.save(into)


def _columns(epochs: list[dict[str, float]]) -> dict[str, list[float]]:
    rows = [{"epoch": number, **measures} for number, measures in enumerate(epochs, start=1)]
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
