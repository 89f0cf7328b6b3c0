"""The `calibayes` command. Its commands and flags are public; this module is private.

Each command imports its work when it runs, so that `--help` waits for none of it.
"""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators

import calibayes
from calibayes.cli.flags import EMPTY, Deciding, Labelled, Method, Output, Reading
from calibayes.cli.monitor_flags import Watching
from calibayes.execution.terminal import run_command, say
from calibayes.extras import require_pipeline

Seed = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32))]
Share = Annotated[float | None, Parameter(validator=validators.Number(gte=0, lte=1))]

app = App(
    name="calibayes",
    help="Make a classifier's confidence trustworthy.",
    version=calibayes.__version__,
    default_parameter=Parameter(negative=()),
)


@app.command(sort_key=0)
def evaluate(
    file: Path,
    /,
    *,
    model: Path | None = None,
    by: Annotated[tuple[str, ...], EMPTY] = (),
    event: str | None = None,
    fail_if: Annotated[tuple[str, ...], EMPTY] = (),
    json: bool = False,
    html: Path | None = None,
    bins: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1000))] = 15,
    multi_label: bool = False,
    flags: Labelled = Labelled(),
) -> None:
    """Say how well calibrated a file's scores are, and what a calibrator changes.

    Parameters
    ----------
    file
        Scores and labels, as CSV, Parquet, JSON Lines, .xlsx, NumPy or torch. Without --model, a
        true label, a predicted label and a confidence per row will do.
    model
        A calibrator that was fitted on other rows.
    by
        A column whose values are segments, each with its own verdict. Repeat it for several.
    event
        With two classes, the one that the report is about. By default a lone column's, or the
        rare one.
    fail_if
        Exit with 1 if this holds: miscalibrated, uninformative, hard-to-judge, broken-promise, or
        a comparison such as 'ece>0.03' or 'auc<0.7'. Repeat it for several.
    json
        Print one JSON object instead of text.
    html
        Also write a report with diagrams to this file.
    bins
        The number of bins for the ECE.
    multi_label
        Read it as several labels a row, also if its first rows have one each.
    """
    from calibayes.cli import evaluating

    evaluating.evaluate(
        file,
        model=model,
        by=by,
        event=event,
        fail_if=fail_if,
        bins=bins,
        as_json=json,
        html=html,
        is_several=multi_label,
        flags=flags,
    )


@app.command(sort_key=1)
def fit(
    file: Path,
    /,
    *,
    output: Output,
    method: Method = "anchored",
    settings: Annotated[tuple[str, ...], Parameter(name="--set"), EMPTY] = (),
    shifted: Annotated[tuple[Path, ...], EMPTY] = (),
    seed: Seed = 0,
    multi_label: bool = False,
    deciding: Deciding = Deciding(),
    flags: Labelled = Labelled(),
) -> None:
    """Fit a calibrator to a file of scores and labels.

    Parameters
    ----------
    file
        Scores and labels, for rows that the classifier was not trained on.
    output
        Where to save the calibrator, such as calibrator.safetensors.
    method
        The default needs no tuning.
    settings
        KEY=VALUE for the method, such as preserve_predictions=true. Repeat it for several.
    shifted
        Scores and labels from another site, season or perturbation, so that `apply --adapt` can
        follow a shift. Repeat it for each file.
    seed
        For the methods that are random, and the rows that set the decisions' thresholds.
    multi_label
        Read it as several labels a row, also if its first rows have one each.
    """
    from calibayes.cli import fitting

    fitting.fit(file, output, method, settings, shifted, seed, multi_label, deciding, flags)


@app.command(sort_key=2)
def apply(
    model: Path,
    file: Path,
    /,
    *,
    output: Output,
    min_confidence: Share = None,
    adapt: bool = False,
    adapt_priors: bool = False,
    priors: str | None = None,
    flags: Reading = Reading(),
) -> None:
    """Calibrate a file's scores. Its rows keep their order and their other columns.

    Parameters
    ----------
    model
        The calibrator.
    file
        Scores, with or without labels. CSV, TSV, Parquet and .npy files may be of any size.
    output
        A .csv, .parquet or .npz file for the probabilities, predicted class, confidence and
        uncertainty.
    min_confidence
        Mark the rows under this calibrated confidence, from 0 to 1, as abstained. That proves no
        error rate: `fit --max-error` does.
    adapt
        Soften the probabilities as far as this file has shifted, and estimate its accuracy. It
        needs no labels, but a model from `fit --shifted`.
    adapt_priors
        Correct for the file's own mix of classes, if only that has changed. This needs no labels,
        but six or more classes.
    priors
        Or correct for this mix: shares or counts, as 0.7,0.2,0.1 or cat=7,dog=2,bird=1.
    """
    from calibayes.cli import applying

    applying.apply(model, file, output, min_confidence, flags, adapt, adapt_priors, priors)


@app.command(sort_key=3)
def compare(
    fit_file: Path,
    test_file: Path | None = None,
    /,
    *,
    method: Annotated[tuple[Method, ...], EMPTY] = (),
    json: bool = False,
    html: Path | None = None,
    seed: Seed = 0,
    flags: Labelled = Labelled(),
) -> None:
    """Rank every method on rows that it was not fitted on.

    Parameters
    ----------
    fit_file
        Scores and labels to fit on.
    test_file
        Scores and labels to rank on. Without it, FIT_FILE is cross-validated in five folds.
    method
        Only this method. Repeat it for several.
    json
        Print one JSON object instead of text.
    html
        Also write a report with the winner's diagrams to this file.
    seed
        For the folds, and the methods that are random.
    """
    from calibayes.cli import comparing

    paths = [fit_file, test_file] if test_file else [fit_file]
    comparing.compare(paths, method, seed, json, html, flags)


@app.command(sort_key=4)
def export(model: Path, /, *, output: Output) -> None:
    """Write a calibrator as ONNX, to serve it without calibayes or torch.

    Parameters
    ----------
    model
        An anchored, decoupled, temperature, vector, matrix, platt or multi-label calibrator.
    output
        The .onnx file. It is written only if ONNX Runtime gives the calibrator's answers.
    """
    from calibayes.cli import exporting

    exporting.export(model, output)


@app.command(sort_key=5)
def init(directory: Path, /, *, preset: str = "default") -> None:
    """Make a project that `dvc repro` runs.

    Parameters
    ----------
    directory
        Where to put it. The folder may exist; no file in it is replaced.
    preset
        The params.yaml to start from: default (digits), scores (your score files), images (your
        images), cifar10, cifar100, cars, fashion-mnist, cifar10-cpu (an hour on two cores),
        ensembles (four kinds, under shift), thesis (its whole study) or thesis-small (a part).
    """
    require_pipeline("`calibayes init`")
    from calibayes.project.scaffold import create_project

    committed = create_project(directory, preset)
    say(f"Made a project in {directory}. Its settings are in params.yaml. To run it:")
    say(f"  cd {shlex.quote(str(directory))}\n  dvc repro")
    if not committed:
        print("It lies in your git repository. Commit its files before you use `dvc exp run`.")


@app.command(sort_key=6)
def watch(
    folder: Path,
    /,
    *,
    model: Path | None = None,
    reference: Path | None = None,
    adopt: bool = False,
    interval: str | None = None,
    fail_if: Annotated[tuple[str, ...], EMPTY] = (),
    json: bool = False,
    settings: Watching = Watching(),
    flags: Labelled = Labelled(),
) -> None:
    """Check production's new batches for drift, and repair the calibrator. It needs no project.

    Parameters
    ----------
    folder
        Where the monitor keeps its files. Drop batches into FOLDER/inbox, and serve
        FOLDER/champion.safetensors. After the first call, it is all that you need to give.
    model
        The calibrator to start from.
    reference
        Scores and labels from a time when all was well, such as those that it was fitted on.
    adopt
        Switch to this --model and --reference without a trial, if they are new.
    interval
        Go on checking until this is stopped: seconds, or as in 15m, 6h or 7d.
    fail_if
        Exit with 1 at this status, such as harmful or shifted-harm-unknown. Repeat it for several.
    json
        Print one JSON object for each check instead of text.
    """
    from calibayes.cli import watching

    watching.watch(
        folder,
        model=model,
        reference=reference,
        adopt=adopt,
        interval=interval,
        fail_if=fail_if,
        as_json=json,
        flags=settings,
        reading=flags,
    )


@app.command(sort_key=7)
def status(
    folder: Path | None = None,
    *,
    last: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10**6))] = 5,
    fail_if: Annotated[tuple[str, ...], EMPTY] = (),
    json: bool = False,
) -> None:
    """Show the monitor's last checks, its status, its champion and the versions to go back to.

    Parameters
    ----------
    folder
        The folder of `calibayes watch`. Leave it out in a project.
    last
        The number of checks and other events.
    fail_if
        Exit with 1 at this status, such as harmful or shifted-harm-unknown. Repeat it for several.
    json
        Print one JSON object instead of text.
    """
    from calibayes.cli import operating

    operating.status(folder, last, json, fail_if)


@app.command(sort_key=8)
def rollback(version: int | None = None, *, folder: Path | None = None) -> None:
    """Serve an earlier champion, with its network, and hold it until `calibayes release`.

    Parameters
    ----------
    version
        A model's number in `calibayes status`, which is not MLflow's. Without it, the last
        promotion is undone.
    folder
        The folder of `calibayes watch`. Leave it out in a project.
    """
    from calibayes.cli import operating

    operating.roll_back(folder, version)


@app.command(sort_key=9)
def release(folder: Path | None = None) -> None:
    """Let the monitor change the champion again, after a rollback.

    Parameters
    ----------
    folder
        The folder of `calibayes watch`. Leave it out in a project.
    """
    from calibayes.cli import operating

    operating.release(folder)


@app.command(sort_key=11)
def prune(
    folder: Path | None = None,
    *,
    keep_days: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=36_500))] = 90,
    keep_models: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 5,
    dry_run: bool = False,
) -> None:
    """Remove old batches, rows, models, networks and cached fits that nothing needs any more.

    Parameters
    ----------
    folder
        The folder of `calibayes watch`. Leave it out in a project.
    keep_days
        Keep all that is younger. Rejected input and rows that await their labels stay anyway.
    keep_models
        Also keep this many earlier champions for a rollback, however old they are.
    dry_run
        Only say what would be removed.
    """
    from calibayes.cli import operating

    operating.prune(folder, keep_days, keep_models, dry_run)


@app.command(sort_key=11)
def recover(folder: Path | None = None, *, reference: Path | None = None) -> None:
    """Rebuild a monitor's damaged state, keeping the champion and all history that is readable.

    Parameters
    ----------
    folder
        The folder of `calibayes watch`. Leave it out in a project.
    reference
        Scores and labels from a time when all was well. Needed only if no stored state is whole.
    """
    from calibayes.cli import recovering

    recovering.recover(folder, reference)


@app.command(sort_key=10)
def adopt() -> None:
    """Make the pipeline's selected model the monitor's champion, without a trial."""
    require_pipeline("`calibayes adopt`")
    from calibayes.project.monitor import champions
    from calibayes.project.params import load_params

    say(" ".join(champions.adopt(load_params()).notes))


@app.command(sort_key=12)
def check_device(device: str = "auto", /) -> None:
    """Compare every accelerated path's answers with the CPU's, and time both. It downloads nothing.

    Parameters
    ----------
    device
        auto, cpu, mps, cuda, or one GPU such as cuda:1. It exits with 1 if an answer differs.
    """
    require_pipeline("`calibayes check-device`")
    from calibayes.cli import checking_device

    checking_device.check(device)


@app.command(sort_key=13)
def upgrade(file: Path | None = None, /) -> None:
    """Upgrade the project in this folder, or a pickle file, to the installed release of calibayes.

    In a project, this renews dvc.yaml, stages/ and flows/, and saves a copy of each file that you
    edited. Your params, your own stages, the trained networks, MLflow's runs and the monitor's
    history are kept.

    Parameters
    ----------
    file
        A pickle or joblib file of an estimator, to convert instead of a project. Loading a pickle
        can run any code, so convert only files that you trust.
    """
    if file:
        from calibayes.migrations.pickles import upgrade_pickle

        say(upgrade_pickle(file))
    else:
        require_pipeline("Upgrading a project")
        from calibayes.project.upgrade import upgrade_project

        say("\n".join(upgrade_project()))


def main() -> None:
    run_command(app)
