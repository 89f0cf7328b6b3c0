from pathlib import Path

from calibayes._devices import resolve
from calibayes._progress import log
from calibayes.files.atomic import write_bytes, write_npz
from calibayes.project.score_files import SPLITS
from calibayes.project.summaries import NetworkSummary
from calibayes.vision.images import Images


def logits(*, data: Path, network: Path, into: Path, device: str = "auto") -> None:
    """Write a score file per split: the network's logits, or the scores that the data set is."""
    names = [f"{split}.npz" for split in SPLITS]
    if not NetworkSummary.load(network).key:
        for name in names:
            write_bytes(into / name, (data / name).read_bytes())
    else:
        from calibayes.vision.densenet import DenseNet  # torchvision takes seconds to import

        model = DenseNet.load(network / "densenet121.safetensors").on(resolve(device))
        for name in names:
            images = Images(data / name)
            scores = model.logits(images).numpy()
            write_npz(into / name, logits=scores, labels=images.labels, classes=images.classes)
    log.info(f"Score files are in {into}")
