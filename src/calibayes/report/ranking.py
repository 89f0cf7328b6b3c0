"""A ranking of the methods: in sentences, as a table, and as JSON, whose keys are public."""

from typing import Any

from calibayes.metrics.bootstrap import ERRORS_TO_RANK
from calibayes.report.evaluation_json import intervals_as_json
from calibayes.report.tables import HEADINGS, TextTable, format_measure, with_interval
from calibayes.report.verdict import describe_ranking
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.comparison import Comparison, Trial


def describe_rows(result: Comparison) -> str:
    how = "test rows" if result.folds == 1 else f"held-out rows ({result.folds} folds)"
    return f"{result.effect.rows:,} {how}"


def as_sentences(result: Comparison) -> list[str]:
    best, *others = result.entries
    close = [each.method for each in others if each.within_noise]
    return [
        f"The lowest NLL on {describe_rows(result)} is that of {best.method} (*).",
        describe_ranking(result.errors, len(close), UNCALIBRATED in close),
        *(
            f"{each.method} ran for {each.settings['epochs']} epochs, with no search over beta. "
            "The pipeline makes that search."
            for each in result.entries
            if each.settings
        ),
        *(f"Not ranked: {failure}" for failure in result.failures.values()),
    ]


def as_table(result: Comparison) -> TextTable:
    rows = [
        [
            each.method + (" *" if rank == 0 else " ~" if each.within_noise else ""),
            format_measure("nll", each.metrics["nll"].value),
            with_interval("nll", each.behind["nll"], "+") if rank else "",
            *(format_measure(name, each.metrics[name].value) for name in ("ece", "accuracy")),
            f"{each.fit_seconds:.2f}" if each.method != UNCALIBRATED else "",
        ]
        for rank, each in enumerate(result.entries)
    ]
    measures = HEADINGS["ece"], HEADINGS["accuracy"]
    return TextTable(["Method", "NLL", "Behind [95% interval]", *measures, "Fit s"], rows, best=0)


def as_json(result: Comparison) -> dict[str, Any]:
    methods = [
        vars(each) | {key: intervals_as_json(vars(each)[key]) for key in ("metrics", "behind")}
        for each in result.entries
    ]
    return {
        "rows": result.effect.rows,
        "folds": result.folds,
        "best": result.entries[0].method,
        "verdict": " ".join(as_sentences(result)),
        "methods": methods,
        "failures": result.failures,
    }


def describe_trial(trial: Trial) -> list[str]:
    """What a user should know of a new calibrator."""
    if trial.errors < ERRORS_TO_RANK:
        outcome = (
            "There are too few errors, or rows of the rarer class, to say whether that is luck."
        )
    elif trial.change.high < 0:
        outcome = "The calibrator helps."
    elif trial.change.low > 0:
        outcome = "The calibrator makes the probabilities worse: leave the scores alone."
    else:
        outcome = "That is within noise: leaving the scores alone would do as well."
    _, low, high = trial.change
    moved = f"the top class of {trial.changed:.2%} of them" if trial.changed else "no top class"
    return [
        f"On {trial.rows:,} held-out rows, the loss (NLL) is {trial.before:.4f} before and "
        f"{trial.after:.4f} after (95% interval of the change: {low:+.4f} to {high:+.4f}). "
        f"It changes {moved}.",
        outcome,
    ]
