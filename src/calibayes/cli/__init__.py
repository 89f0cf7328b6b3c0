"""The `calibayes` command. Its commands and flags are public, but this module is private.

Each command imports its implementation only when it runs, which keeps `--help` quick.
"""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

import calibayes
from calibayes.cli.flags import EMPTY, Deciding, Labelled, Method, Methods, Output, Reading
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
    features: Annotated[tuple[str, ...], EMPTY] = (),
    event: str | None = None,
    fail_if: Annotated[tuple[str, ...], EMPTY] = (),
    json: bool = False,
    html: Path | None = None,
    bins: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1000))] = 15,
    multi_label: bool = False,
    flags: Labelled = Labelled(),
) -> None:
    """Report how well calibrated a file's scores are, and how a calibrator changes that.

    Parameters
    ----------
    file
        A file of scores and true labels, in CSV, Parquet, JSON Lines, .xlsx, NumPy or torch format.
        It may also hold a confidence for each answer, and whether the answer was right, or
        forecasts and their outcomes, in columns such as mean,std,y or q05,q50,q95,y.
    model
        A calibrator to apply to the scores. It must have been fitted on other rows than FILE's.
    by
        A column that splits the rows into segments, such as a region. Each segment gets its own
        verdict. Repeat the flag for more columns.
    features
        Columns in which to search for the worst-calibrated segments, as comma-separated names or
        patterns. '*' means every column that has no other role. A model's own features are always
        read.
    event
        With two classes, the positive class, whose probability the report describes. The default is
        the class of the score column if there is only one, or else the rarer class.
    fail_if
        Exit with status 1 if this condition holds: miscalibrated, uninformative, hard-to-judge,
        broken-promise, or a comparison such as 'ece>0.03', 'auc<0.7' or, for answers with a
        confidence, 'guaranteed_at_5<30%'. Forecasts have the metrics coverage_50, coverage_80,
        coverage_90, coverage_95, width, interval_score, crps and mae, as in 'coverage_95<0.9'.
        Repeat the flag for more conditions.
    json
        Print one JSON object instead of text.
    html
        Also write an HTML report with reliability diagrams to this file.
    bins
        The number of bins for the expected calibration error (ECE).
    multi_label
        Read FILE as multi-label data, even if each of its first rows has exactly one label.
    """
    from calibayes.cli import evaluating

    evaluating.evaluate(
        file,
        model=model,
        by=by,
        features=features,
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
    features: Annotated[tuple[str, ...], EMPTY] = (),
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
        A file of scores and true labels, for rows that the classifier was not trained on. It may
        also hold a confidence for each answer, and whether the answer was right, or forecasts and
        their outcomes, in columns such as mean,std,y or q05,q50,q95,y.
    output
        The file to save the calibrator in, such as calibrator.safetensors.
    features
        Correct the calibrator within the segments of these columns, such as region,age. Give
        comma-separated names or patterns. '*' means every column that has no other role. New rows
        must then have the columns that turn out to matter.
    method
        The calibration method, such as temperature or isotonic. The default needs no tuning. An
        unknown name, as in `--method list`, prints the names of all methods.
    settings
        A setting of the method as KEY=VALUE, such as preserve_predictions=true. Repeat the flag for
        more settings.
    shifted
        A file of scores and labels from shifted data, such as another site or season. From these
        files the calibrator learns the correction that `apply --adapt` uses. Repeat the flag for
        more files.
    seed
        The random seed for fitting, and for choosing the rows that set the decision thresholds.
    multi_label
        Read FILE as multi-label data, even if each of its first rows has exactly one label.
    """
    from calibayes.cli import fitting

    fitting.fit(
        file, output, features, method, settings, shifted, seed, multi_label, deciding, flags
    )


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
    """Calibrate a file's scores. The output keeps the rows' order and the file's other columns.

    Parameters
    ----------
    model
        The calibrator's file, as `calibayes fit` wrote it.
    file
        A file of scores, with or without labels. CSV, TSV, Parquet and .npy files are read in
        parts, so they may be larger than memory.
    output
        The .csv, .parquet or .npz file to write. It gets each row's calibrated probabilities,
        predicted class, confidence and uncertainty, or for an answer only prob_correct. A forecast
        gets its calibrated quantiles, their median, and an interval from lower to upper.
    min_confidence
        Mark a row as abstained if its calibrated confidence is below this value, from 0 to 1. This
        guarantees no error rate. For a guarantee, use `fit --max-error`.
    adapt
        Correct the probabilities according to how far FILE has shifted from the fitted rows, and
        estimate the accuracy on FILE. This needs a model from `fit --shifted`, but no labels.
    adapt_priors
        Estimate the class proportions in FILE and correct the probabilities for them, if nothing
        else has changed. This needs six or more classes, but no labels.
    priors
        Correct the probabilities for these class proportions, given as shares or counts, such as
        0.7,0.2,0.1 or cat=7,dog=2,bird=1.
    """
    from calibayes.cli import applying

    applying.apply(model, file, output, min_confidence, flags, adapt, adapt_priors, priors)


@app.command(sort_key=3)
def compare(
    fit_file: Path,
    test_file: Path | None = None,
    /,
    *,
    method: Methods = (),
    features: Annotated[tuple[str, ...], EMPTY] = (),
    json: bool = False,
    html: Path | None = None,
    seed: Seed = 0,
    multi_label: bool = False,
    flags: Labelled = Labelled(),
) -> None:
    """Rank the calibration methods by their results on rows that they were not fitted on.

    Parameters
    ----------
    fit_file
        The file of scores and labels that the methods are fitted on.
    test_file
        The file of scores and labels that the methods are ranked on. Without this file, the methods
        are ranked by five-fold cross-validation on FIT_FILE.
    method
        Compare only this method, instead of all methods. Repeat the flag for more methods.
    features
        Also rank the default method, or each --method, with a correction by these columns. Give
        comma-separated names or patterns. '*' means every column that has no other role.
    json
        Print one JSON object instead of text.
    html
        Also write an HTML report with the best method's reliability diagrams to this file.
    seed
        The random seed for the cross-validation folds and for fitting.
    multi_label
        Read the files as multi-label data, even if each of the first rows has exactly one label.
    """
    from calibayes.cli import comparing

    paths = [fit_file, test_file] if test_file else [fit_file]
    comparing.compare(paths, method, features, seed, json, html, multi_label, flags)


@app.command(sort_key=4)
def export(
    model: Path,
    /,
    *,
    output: Output,
    dialect: Literal["sqlite", "duckdb", "postgres", "postgresql", "bigquery", "snowflake", "spark"]
    | None = None,
    table: str | None = None,
    columns: Annotated[tuple[str, ...], EMPTY] = (),
    keep: Annotated[tuple[str, ...], EMPTY] = (),
    scores: Literal["logits", "probabilities", "percentages"] | None = None,
) -> None:
    """Export a calibrator to ONNX or SQL, so that it can be used without calibayes.

    Parameters
    ----------
    model
        The calibrator's file, as `calibayes fit` wrote it.
    output
        The .onnx or .sql file to write. It is written only if it reproduces the calibrator's
        predictions on trial rows. The other flags apply only to SQL.
    dialect
        The engine that will run the query.
    table
        The table or view to read, such as sales.scores. The default is scores.
    columns
        The table's score columns, separated by commas. By default, they are those of the fit.
    keep
        The table's columns to return, separated by commas. By default, all are returned.
    scores
        The kind of scores in the table, if it holds percentages where the fit had probabilities,
        or the reverse.
    """
    from calibayes.cli import exporting

    exporting.export(model, output, dialect, table, columns, keep, scores)


@app.command(sort_key=5)
def init(directory: Path, /, *, preset: str = "default") -> None:
    """Create a project with a pipeline that trains, calibrates and evaluates under `dvc repro`.

    Parameters
    ----------
    directory
        The project's folder. The folder may already exist, and no file in it is replaced.
    preset
        The params.yaml to start from: default (digits), scores (your score files), images (your
        images), cifar10, cifar100, cars, fashion-mnist, cifar10-cpu (two hours, no GPU),
        ensembles (ensembles of networks, compared on corrupted images), thesis (the whole study of
        Álvarez Balanya's thesis) or thesis-small (a part of that study).
    """
    require_pipeline("`calibayes init`")
    from calibayes.project.scaffold import create_project

    committed = create_project(directory, preset)
    say(f"Created a project in {directory}. Its settings are in params.yaml. To run it:")
    say(f"  cd {shlex.quote(str(directory))}\n  dvc repro")
    if not committed:
        print("The project is inside your git repository. Commit its files before `dvc exp run`.")


@app.command(sort_key=5)
def compare_runs(
    first: str | None = None, second: str | None = None, /, *, json: bool = False
) -> None:
    """Say which of two pipeline runs is better on the same test rows, with paired intervals.

    Parameters
    ----------
    first
        A run's name in MLflow, or the start of its id. RUN/DATASET selects one of its data sets. By
        default, the last two runs are compared.
    second
        The run to compare with FIRST. The default is the latest other run.
    json
        Print one JSON object instead of text.
    """
    require_pipeline("`calibayes compare-runs`")
    from calibayes.cli import comparing_runs

    comparing_runs.compare_runs([each for each in (first, second) if each is not None], json)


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
    """Check new production batches for drift and repair the calibrator, without a project.

    Parameters
    ----------
    folder
        The folder where the monitor keeps its files. Put new batches in FOLDER/inbox, and serve the
        current calibrator, FOLDER/champion.safetensors. After the first call, no other argument is
        needed.
    model
        The calibrator that the monitor starts with.
    reference
        A file of scores and labels from a period without drift, such as the file that the
        calibrator was fitted on. New batches are compared with this file.
    adopt
        If --model or --reference differs from the monitor's, switch to it without first testing it
        on new labels.
    interval
        Keep running, and check at this interval: a number of seconds, or a duration such as 15m, 6h
        or 7d.
    fail_if
        Exit with status 1 if the monitor has this status, such as harmful or shifted-harm-unknown.
        Repeat the flag for more statuses.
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
    """Show the monitor's status, its latest checks, the served model and the earlier models.

    Parameters
    ----------
    folder
        The folder that `calibayes watch` uses. Omit this argument inside a project.
    last
        The number of recent checks and other events to show.
    fail_if
        Exit with status 1 if the monitor has this status, such as harmful or shifted-harm-unknown.
        Repeat the flag for more statuses.
    json
        Print one JSON object instead of text.
    """
    from calibayes.cli import operating

    operating.status(folder, last, json, fail_if)


@app.command(sort_key=8)
def rollback(version: int | None = None, *, folder: Path | None = None) -> None:
    """Serve an earlier model and its network again, and keep it until `calibayes release`.

    Parameters
    ----------
    version
        The model's number as `calibayes status` shows it, which is not its version in MLflow. By
        default, the latest promotion of a new model is undone.
    folder
        The folder that `calibayes watch` uses. Omit this argument inside a project.
    """
    from calibayes.cli import operating

    operating.roll_back(folder, version)


@app.command(sort_key=9)
def release(folder: Path | None = None) -> None:
    """Allow the monitor to change the served model again after a rollback.

    Parameters
    ----------
    folder
        The folder that `calibayes watch` uses. Omit this argument inside a project.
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
    """Delete old batches, rows, models, networks and cached fits that are no longer needed.

    Parameters
    ----------
    folder
        The folder that `calibayes watch` uses. Omit this argument inside a project.
    keep_days
        Keep everything that is newer than this many days. Rejected files, and rows whose labels
        have not arrived, are always kept.
    keep_models
        Also keep this many previously served models for a rollback, however old they are.
    dry_run
        List what would be deleted, without deleting anything.
    """
    from calibayes.cli import operating

    operating.prune(folder, keep_days, keep_models, dry_run)


@app.command(sort_key=11)
def recover(folder: Path | None = None, *, reference: Path | None = None) -> None:
    """Rebuild a monitor's damaged state, keeping the served model and all readable history.

    Parameters
    ----------
    folder
        The folder that `calibayes watch` uses. Omit this argument inside a project.
    reference
        A file of scores and labels from a period without drift. It is needed only if every stored
        state of the monitor is damaged.
    """
    from calibayes.cli import recovering

    recovering.recover(folder, reference)


@app.command(sort_key=10)
def adopt() -> None:
    """Make the monitor serve the pipeline's selected model, without testing it on new labels."""
    require_pipeline("`calibayes adopt`")
    from calibayes.project.monitor import checking
    from calibayes.project.params import load_params

    say(" ".join(checking.adopt(load_params()).notes))


@app.command(sort_key=12)
def check_device(device: str = "auto", /) -> None:
    """Check that a GPU gives the same results as the CPU, and time both. Nothing is downloaded.

    Parameters
    ----------
    device
        The device to check: auto, cpu, mps, cuda, or one GPU such as cuda:1. The command exits with
        status 1 if a result differs.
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
    """Run the command that the command line names."""
    run_command(app)
