"""The `train` stage, which trains the networks of an image data set."""

from pathlib import Path

from filelock import FileLock

from calibayes.execution.devices import resolve_device
from calibayes.execution.progress import log
from calibayes.project.earlier_networks import NetworkCache
from calibayes.project.launcher import stage_cache
from calibayes.project.workspace import folders, home
from calibayes.storage.atomic import write_bytes
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images
from calibayes.vision.own_code import CODE_FILE, sources_of, write_code
from calibayes.vision.recipe import Recipe
from calibayes.vision.summaries import Member, NetworkSummary


def train(
    dataset: str,
    source: ImageSource,
    recipe: Recipe,
    *,
    seed: int,
    data: Path,
    into: Path,
    device: str = "auto",
) -> None:
    """Train each network that is not yet cached, and copy all the networks to `into`.

    An interrupted training resumes after its last finished epoch.
    """
    # Loading torch and MLflow takes seconds, so score projects import this module without them.
    from calibayes.project.tracking.network import live_curves
    from calibayes.vision.job import TrainingJob
    from calibayes.vision.weights import initial_weights

    files = {split: data / f"{split}.npz" for split in ("train", "validation")}
    images, cache = Images(files["train"]), stage_cache("train")
    recipe = source.recipe(recipe).for_images(len(images), *images.shape[:2])
    weights = initial_weights(recipe, home())
    code = sources_of(recipe.architecture, *folders())
    networks, models = NetworkCache(cache, data, weights, code), []
    summary = NetworkSummary(draws=recipe.members if recipe.mc_dropout else 0)
    for number, each in enumerate(seeds := recipe.seeds(seed), start=1):
        settings = {**recipe.model_dump(exclude={"members"}), "seed": each}
        entry = networks.entry(settings)
        member = Member(key=entry.folder.name, settings=settings)
        checkpoint = entry.folder / "checkpoint.safetensors"
        job = TrainingJob(**files, recipe=recipe, seed=each, checkpoint=checkpoint, weights=weights)
        # Parallel experiments share the cache, so the lock stops them training a network twice.
        with FileLock(entry.folder / "lock"):
            is_needed = cache.needs_work(entry)
            state = "" if is_needed else " was trained before"
            log.info(f"Network {number} of {len(seeds)}{state}")
            if cache.is_forced:
                checkpoint.unlink(missing_ok=True)
            if is_needed:
                if code:
                    write_code(code, entry.folder / CODE_FILE)
                with live_curves(dataset, member) as publish:
                    for history in job.run(resolve_device(device), entry.model):
                        member.history = history
                        publish()
                entry.write(member.model_dump())
                checkpoint.unlink()
        summary.members.append(Member(**entry.read()))
        models.append(entry.model)
    for model, file in zip(models, summary.files(into), strict=True):
        write_bytes(file, model.read_bytes())
    if code:
        write_code(code, into / CODE_FILE)
    summary.save(into)
