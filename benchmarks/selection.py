"""Compare the test NLL of the calibrator that the pipeline selects with that of other rules.

python benchmarks/selection.py FOLDER
"""

from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import SETS, geometric_mean, load
from printing import heading, row

from calibayes.calibrators.methods import fit_model
from calibayes.data.rows import Rows
from calibayes.execution.runner import Compute
from calibayes.metrics.bootstrap import ERRORS_TO_RANK
from calibayes.project.steps.fit import fit
from calibayes.project.steps.select_k import select_k
from calibayes.storage.splits import write_splits
from calibayes.study.grid import expand
from calibayes.study.procedures import read_splits
from calibayes.study.records import Results
from calibayes.study.scoring import Selection, calibrated, stored_calibrator
from calibayes.study.selection import is_significant

METHODS = "anchored", "temperature", "vector", "matrix", "platt", "histogram", "isotonic", "bbq"
CANDIDATES = [each for name in METHODS for each in expand(name, {}, name)]
#: Whether the scores are calibrated already, the validation rows, and the number of draws of them.
CASES = (False, 100, 5), (False, 500, 1), (False, None, 1), (True, 100, 2), (True, 500, 1)
FITTED, CALIBRATORS = Path("fitted"), Path("calibrators")


def already_calibrated(rows, test):
    """Return both splits with temperature-scaled scores, and labels drawn from those scores."""
    model, random = fit_model("temperature", rows), np.random.default_rng(0)
    splits = [np.log(model.calibrate(each).scores.clip(1e-30)) for each in (rows, test)]
    noisy = [logits + random.gumbel(size=logits.shape) for logits in splits]
    return [Rows.checked(x, y.argmax(1), kind="logits") for x, y in zip(splits, noisy, strict=True)]


def by_the_holdout(results, holdout):
    """Select as release 0.2.0 did: anchored, unless the holdout shows a better method."""
    found = {x.name: calibrated(stored_calibrator(x, FITTED, "cpu"), holdout) for x in results}
    losses = {name: x.task.losses(x.scores, x.labels)[0] for name, x in found.items()}
    if np.sum(found["anchored"].scores.argmax(axis=1) != holdout.labels) >= ERRORS_TO_RANK:
        for name in sorted(losses, key=lambda name: losses[name].mean()):
            if is_significant(losses["anchored"] - losses[name], len(METHODS), holdout.sampling):
                return name
    return "anchored"


def measure(rows, test):
    """Return each rule's test NLL relative to the raw scores, and whether those were selected."""

    def relative(record, folder):
        calibrator = stored_calibrator(record, folder, "cpu")
        return calibrated(calibrator, test).mean_loss() / raw

    raw = calibrated(None, test).mean_loss()
    with TemporaryDirectory() as folder, chdir(folder):
        shared = {"seed": 0, "logits": Path("logits"), "compute": Compute(workers=1)}
        write_splits(Path("logits"), {"validation": rows})
        fit(CANDIDATES, into=FITTED, **shared)
        select_k(Selection(), fitted=FITTED, into=CALIBRATORS, **shared)
        results = Results.load(CALIBRATORS)
        selected = relative(results.selected, CALIBRATORS)
        lowest = relative(min(results.succeeded, key=lambda x: x.holdout["nll"]), FITTED)
        method = by_the_holdout(results.succeeded, read_splits(Path("logits"), 0).holdout)
    if method == results.selected.name:
        earlier = selected
    elif method == "uncalibrated":
        earlier = 1
    else:
        earlier = fit_model(method, rows).calibrate(test).mean_loss() / raw
    return selected, earlier, lowest, not results.selected.candidate


heading(
    "Scores, validation rows",
    *("Selected", "Holdout alone", "`lowest`", "Selected / holdout alone", "Raw scores kept"),
)
for is_calibrated, size, draws in CASES:
    table = []
    for name in SETS[:-1]:
        rows, test = already_calibrated(*load(name)) if is_calibrated else load(name)
        orders = (np.random.default_rng(draw).permutation(len(rows)) for draw in range(draws))
        table.append([measure(rows.take(order[:size]), test) for order in orders])
    ratios, kept = np.split(np.swapaxes(table, 0, 1), [3], axis=2)
    by_set = geometric_mean(np.dstack([ratios, ratios[..., 0] / ratios[..., 1]]))
    cells = zip(geometric_mean(by_set), by_set.max(axis=0), strict=True)
    row(
        f"{'Calibrated' if is_calibrated else 'Real'}, {size or 'all'}",
        *(f"{mean:.3f} ({worst:.3f})" for mean, worst in cells),
        f"{kept.sum():.0f} of {kept.size}",
    )
