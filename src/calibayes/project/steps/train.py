from pathlib import Path

from filelock import FileLock

from calibayes._devices import resolve
from calibayes._progress import log
from calibayes.project.fingerprints import hash_code, hash_files, hash_values
from calibayes.project.params import Source
from calibayes.project.summaries import NetworkSummary
from calibayes.project.tracking.network import live_curves
from calibayes.project.workspace import home
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images
from calibayes.vision.recipe import IMAGENET, Recipe


def train(
    dataset: str,
    source: Source,
    recipe: Recipe,
    *,
    seed: int,
    data: Path,
    into: Path,
    device: str = "auto",
) -> None:
    """Train DenseNet-121, from the last finished epoch if the same training was interrupted."""
    if not isinstance(source, ImageSource):
        log.info("Score files need no network")
        NetworkSummary().save(into)
        return

    from calibayes.project.torchrun import Job, epochs_in_parallel  # torchvision takes seconds
    from calibayes.vision.weights import imagenet_file

    files = {split: data / f"{split}.npz" for split in ("train", "validation")}
    images, where = Images(files["train"]), resolve(device)
    recipe = source.recipe(recipe).for_images(len(images), *images.shape[:2])
    weights = imagenet_file() if recipe.weights == IMAGENET else recipe.weights_file(home())
    settings = {"architecture": "densenet121", **recipe.model_dump(), "seed": seed}
    inputs = hash_files(filter(None, [*files.values(), weights]))
    summary = NetworkSummary(
        key=hash_values([settings, inputs, hash_code("train")]), settings=settings
    )
    checkpoint = summary.checkpoints / "last.safetensors"
    job = Job(**files, recipe=recipe, seed=seed, checkpoint=checkpoint, weights=weights)

    summary.checkpoints.mkdir(parents=True, exist_ok=True)
    # Parallel experiments share this folder. The second waits, and finds the work done.
    with FileLock(summary.checkpoints / "lock"), live_curves(dataset, summary) as publish:
        is_alone = recipe.processes == 1
        trainer = job.trainer(where if is_alone else resolve("cpu"))
        log.info(f"Training with the {recipe.stem} stem on {recipe.processes} x {where}")
        if history := list(trainer.history):
            log.info(f"Resuming after epoch {len(history)}")
        for measures in trainer.epochs() if is_alone else epochs_in_parallel(job, where):
            history.append(measures)
            log.info(
                f"Epoch {len(history)}/{recipe.epochs}: train NLL {measures['train_nll']:.3f}, "
                f"validation accuracy {measures['validation_accuracy']:.1%}"
            )
            summary.history = _columns(history)
            publish()
        trainer.restore()  # other processes may have done the work
        trainer.network.save(into / "densenet121.safetensors", images.classes)
        summary.history = _columns(history)
        summary.save(into)


def _columns(epochs: list[dict[str, float]]) -> dict[str, list[float]]:
    rows = [{"epoch": number, **measures} for number, measures in enumerate(epochs, start=1)]
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
