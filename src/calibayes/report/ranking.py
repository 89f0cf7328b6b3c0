"""A ranking of calibration methods as sentences, as a table, and as JSON with public keys."""

from typing import Any

from calibayes.metrics.bootstrap import ERRORS_TO_RANK
from calibayes.report.evaluation_json import intervals_as_json
from calibayes.report.tables import HEADINGS, TextTable, format_measure, with_interval
from calibayes.report.verdict import HELPS, describe_outcome, describe_ranking
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.comparison import Comparison, MethodResult, Trial

_RATINGS_NOTE = "The ratings themselves are not probabilities, so they have no NLL to rank."


def describe_rows(result: Comparison) -> str:
    """Return a phrase for the rows that the methods were ranked on, such as "400 test rows"."""
    how = "test rows" if result.folds == 1 else f"held-out rows ({result.folds} folds)"
    return f"{result.effect.rows:,} {how}"


def as_sentences(result: Comparison) -> list[str]:
    """Return sentences that name the best method and say how certain that result is."""
    best, *others = result.entries
    close = [each.method for each in others if each.within_noise]
    return [
        f"The method with the lowest NLL on {describe_rows(result)} is {best.method} (*).",
        describe_ranking(result.errors, len(close), UNCALIBRATED in close),
        *([] if result.effect.before.states_probabilities else [_RATINGS_NOTE]),
        *(
            f"{each.method} ran for {each.settings['epochs']} epochs, with no search over beta. "
            "The DVC pipeline can search over beta."
            for each in result.entries
            if each.settings
        ),
        *(f"A method could not be ranked: {failure}" for failure in result.failures.values()),
        *_describe_skipped(result),
    ]


def _describe_skipped(result: Comparison) -> list[str]:
    if not result.skipped:
        return []
    size = f"{result.effect.classes:,} {'labels' if result.effect.labels else 'classes'}"
    return [
        f"These methods are left out, because they are slow with {size}: "
        f"{', '.join(result.skipped)}. To rank one of them, name it with --method (methods in "
        "Python)."
    ]


def as_table(result: Comparison) -> TextTable:
    """Return the ranking as a table. The best method is marked *, and statistical ties with ~."""
    rows = [
        [
            each.method + (" *" if rank == 0 else " ~" if each.within_noise else ""),
            format_measure("nll", each.metrics["nll"].value),
            with_interval("nll", each.behind["nll"], "+") if rank else "",
            format_measure("ece", each.metrics["ece"].value),
            _skill_cell(each, result),
            f"{each.fit_seconds:.2f}" if each.method != UNCALIBRATED else "",
        ]
        for rank, each in enumerate(result.entries)
    ]
    measures = HEADINGS["ece"], "AUC" if result.effect.final.answers else HEADINGS["accuracy"]
    return TextTable(["Method", "NLL", "Behind [95% interval]", *measures, "Fit s"], rows, best=0)


def _skill_cell(entry: MethodResult, result: Comparison) -> str:
    """Return a method's accuracy, or its AUC for answers, whose accuracy no method changes."""
    if result.effect.final.answers:
        return f"{entry.auc.value:.3f}" if entry.auc else "none"
    return format_measure("accuracy", entry.metrics["accuracy"].value)


def as_json(result: Comparison) -> dict[str, Any]:
    """Return the ranking as the object that `calibayes compare --json` prints."""
    methods = [
        intervals_as_json(vars(each))
        | {key: intervals_as_json(vars(each)[key]) for key in ("metrics", "behind")}
        for each in result.entries
    ]
    return {
        "rows": result.effect.rows,
        "folds": result.folds,
        "best": result.entries[0].method,
        "verdict": " ".join(as_sentences(result)),
        "methods": methods,
        "failures": result.failures,
        "skipped": result.skipped,
    }


def describe_trial(trial: Trial) -> list[str]:
    """Return sentences that say how a newly fitted calibrator performed on held-out rows."""
    if trial.are_ratings:
        return [*_describe_ratings(trial), *_describe_features(trial)]
    if trial.are_forecasts:
        _, low, high = trial.change
        return [
            f"On {trial.rows:,} held-out rows, the CRPS is {trial.before:.4g} before and "
            f"{trial.after:.4g} after calibration (95% interval of the change: {low:+.3g} to "
            f"{high:+.3g}).",
            describe_outcome(trial.change, "forecasts"),
        ]
    outcome = describe_outcome(trial.change)
    if trial.errors < ERRORS_TO_RANK:
        what = "right answers, wrong answers" if trial.are_answers else "errors, rare-class rows"
        outcome = f"There are too few {what} or groups to judge the calibrator."
    elif outcome != HELPS:
        outcome += " Use the scores without the calibrator."
    _, low, high = trial.change
    changed = f"{trial.changed:.2%}" if trial.changed else "none"
    changes = "" if trial.are_answers else f" The calibrator changes {changed} of the predictions."
    return [
        f"On {trial.rows:,} held-out rows, the loss (NLL) is {trial.before:.4f} before and "
        f"{trial.after:.4f} after calibration (95% interval of the change: {low:+.4f} to "
        f"{high:+.4f}).{changes}",
        outcome,
        *_describe_features(trial),
    ]


def _describe_ratings(trial: Trial) -> list[str]:
    """Return sentences that compare a calibrator of ratings with one probability for all rows."""
    _, low, high = trial.change
    outcome = "These rows do not show that the probabilities tell right answers from wrong ones."
    if high < 0 and trial.errors >= ERRORS_TO_RANK:
        outcome = "The probabilities tell right answers from wrong ones."
    return [
        f"The calibrator turns the ratings into probabilities. On {trial.rows:,} held-out rows, "
        f"their loss (NLL) is {trial.after:.4f}, against {trial.before:.4f} for giving every "
        f"answer the same probability (95% interval of the change: {low:+.4f} to {high:+.4f}).",
        outcome,
    ]


def _describe_features(trial: Trial) -> list[str]:
    """Return sentences that compare a feature-aware calibrator with one of the scores alone."""
    if trial.by_features is None:
        return []
    _, low, high = trial.by_features
    outcome = "The features make no significant difference."
    if trial.errors < ERRORS_TO_RANK:
        outcome = "The rows are too few to judge the features."
    elif high < 0:
        outcome = "The features help."
    elif low > 0:
        outcome = "The features make the calibrator worse. Fit it without them."
    return [
        f"From the scores alone, the loss is {trial.alone:.4f}. The features change it by between "
        f"{low:+.4f} and {high:+.4f} (95% interval). {outcome}"
    ]
