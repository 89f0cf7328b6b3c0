import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from calibayes._devices import resolve
from calibayes._progress import log
from calibayes.files.atomic import write_bytes
from calibayes.project.fingerprints import hash_code, hash_files, hash_values
from calibayes.project.params import Source
from calibayes.project.summaries import Member, NetworkSummary
from calibayes.project.tracking.network import live_curves
from calibayes.project.workspace import STATE, home
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images
from calibayes.vision.recipe import IMAGENET, Recipe

if TYPE_CHECKING:
    from calibayes.project.torchrun import Job

_WEIGHTS = "network.safetensors"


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
    """Train each network that was not trained before, from its last finished epoch."""
    if not isinstance(source, ImageSource):
        log.info("Score files need no network")
        NetworkSummary().save(into)
        return

    from calibayes.project.torchrun import Job  # torch takes seconds
    from calibayes.vision.weights import imagenet_file

    files = {split: data / f"{split}.npz" for split in ("train", "validation")}
    images = Images(files["train"])
    recipe = source.recipe(recipe).for_images(len(images), *images.shape[:2])
    weights = imagenet_file() if recipe.weights == IMAGENET else recipe.weights_file(home())
    inputs = [hash_files(filter(None, [*files.values(), weights])), hash_code("train")]
    summary = NetworkSummary(draws=recipe.members if recipe.mc_dropout else 0)
    for number, own_seed in enumerate(seeds := recipe.seeds(seed), start=1):
        settings = {**recipe.model_dump(exclude={"members"}), "seed": own_seed}
        member = Member(key=hash_values([settings, inputs]), settings=settings)
        checkpoint, kept = member.checkpoints / "last.safetensors", _kept(member)
        job = Job(**files, recipe=recipe, seed=own_seed, checkpoint=checkpoint, weights=weights)
        kept.mkdir(parents=True, exist_ok=True)
        # Parallel experiments share this folder. The second waits, and finds the work done.
        with FileLock(kept / "lock"):
            is_done = (kept / "summary.json").exists() and (kept / _WEIGHTS).exists()
            log.info(f"Network {number} of {len(seeds)}{' was trained before' * is_done}")
            if not is_done:
                _train(dataset, job, member, device)
        summary.members.append(Member.load(kept))
    for member, file in zip(summary.members, summary.files(into), strict=True):
        write_bytes(file, (_kept(member) / _WEIGHTS).read_bytes())
    summary.save(into)


def _kept(member: Member) -> Path:
    return home() / STATE / "networks" / member.key


def _train(dataset: str, job: "Job", member: Member, device: str) -> None:
    from calibayes.project.torchrun import epochs_in_parallel

    recipe, where = job.recipe, resolve(device)
    with live_curves(dataset, member) as publish:
        is_alone = recipe.processes == 1
        trainer = job.trainer(where if is_alone else resolve("cpu"))
        stem = f" with the {recipe.stem} stem" * (recipe.architecture == "densenet121")
        log.info(f"Training {recipe.architecture}{stem} on {recipe.processes} x {where}")
        if history := list(trainer.history):
            log.info(f"Resuming after epoch {len(history)}")
        for measures in trainer.epochs() if is_alone else epochs_in_parallel(job, where):
            history.append(measures)
            log.info(
                f"Epoch {len(history)}/{recipe.epochs}: train NLL {measures['train_nll']:.3f}, "
                f"validation accuracy {measures['validation_accuracy']:.1%}"
            )
            member.history = _columns(history)
            publish()
        trainer.restore()  # other processes may have done the work
        trainer.network.save(_kept(member) / _WEIGHTS, Images(job.train).classes)
        member.history = _columns(history)
        member.save(_kept(member))
    shutil.rmtree(member.checkpoints)


def _columns(epochs: list[dict[str, float]]) -> dict[str, list[float]]:
    rows = [{"epoch": number, **measures} for number, measures in enumerate(epochs, start=1)]
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
