"""Sentences that explain the results table of a pipeline run."""

from calibayes.metrics.bootstrap import ERRORS_TO_RANK
from calibayes.report.verdict import describe_changes, describe_ranking, verdict
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.records import Choice, Record, Results


def explain_results(results: Results) -> list[str]:
    """Return the verdict on the test rows, why the calibrator was selected, and any warnings."""
    return [*explain_test_results(results), *explain_selection(results), *warnings_of(results)]


def explain_selection(results: Results, shown: list[Record] | None = None) -> list[str]:
    """Return sentences that say which calibrator was selected, and why.

    `shown` lists the rows of the table above the sentences, if that table is not the full one.
    """
    close, choice, name = results.within_noise, results.choice, results.selected.name
    if not choice or not choice.favourite:
        holdout = f"the {results.holdout_rows:,} held-out validation rows"
        return [
            f"Selected (*): {name}, with the lowest {results.selected.loss.upper()} on {holdout}.",
            describe_ranking(results.selected.errors, len(close), results.uncalibrated in close),
            *_explain_refit(choice),
        ]
    has_mark = bool({x.name for x in close} & {x.name for x in shown or results.records})
    tied = ["Calibrators marked ~ are not significantly worse on the held-out rows."] * has_mark
    return [f"Selected (*): {name}. {_why(results, choice)}", *_explain_refit(choice), *tied]


def _why(results: Results, choice: Choice) -> str:
    """Return the evidence on which the rule "recommended" selected a calibrator."""
    selected, rivals = results.selected, len(results.succeeded) - 1
    loss, scores = selected.loss.upper(), "forecasts" if results.has_forecasts else "scores"
    where = f"On the {results.holdout_rows:,} held-out validation rows"
    if selected.cv_loss is not None:
        where = f"In cross-validation on {choice.rows:,} validation rows"
    if selected.name != (baseline := choice.baseline or choice.favourite):
        return (
            f"{where} it is significantly better than {baseline}, after correcting for "
            f"{rivals:,} comparison(s)."
        )
    if selected.name == UNCALIBRATED:
        start, others = f"The {scores} stay unchanged.", "no calibrator"
        finding = f"{choice.favourite} does not clearly lower their {loss}, and "
        finding *= choice.favourite != UNCALIBRATED
    else:
        start, others = "It is the default choice.", "no other calibrator"
        finding = f"it lowers the {loss} of the raw {scores}, and " * bool(results.uncalibrated)
        if (raw := results.uncalibrated) and raw.behind and raw.behind.value <= 0:
            finding = f"it is about as good as the raw {scores}, and "
    if selected.errors < ERRORS_TO_RANK:
        unit = "independent outcome(s)" if results.has_forecasts else "error(s)"
        return f"{start} {where} {finding}{selected.errors} {unit} are too few to rank others."
    return f"{start} {where} {finding}{others} is significantly better."


def _explain_refit(choice: Choice | None) -> list[str]:
    if not choice or not choice.refit_rows:
        return []
    if not choice.threshold_rows:
        return [
            f"The selected calibrator was refitted on all {choice.refit_rows:,} validation rows."
        ]
    return [
        f"The selected calibrator was refitted on {choice.refit_rows:,} validation rows, and its "
        f"decision thresholds were chosen on the other {choice.threshold_rows:,}."
    ]


def warnings_of(results: Results, is_brief: bool = False) -> list[str]:
    """Return warnings for failed fits, and for a number of weight samples that harmed the NLL.

    If `is_brief` is true, only the selected calibrator's number of samples is checked.
    """
    lines = [f"Failed ({each.name}): {each.failure}" for each in results.records if each.failure]
    if hurt := sum(map(_k_costs_nll, [results.selected] if is_brief else results.records)):
        lines.append(
            f"For {hurt} network(s), the number of weight samples (K) with the best ECE has a much "
            "worse NLL than a large K. Consider setting `select_k.criterion: nll`."
        )
    return lines


def explain_test_results(results: Results) -> list[str]:
    """Return sentences that say how the selected calibrator performs on the test rows."""
    effect = results.effect
    assert effect  # the `evaluate` stage has run
    changes = [f"Calibration changes {describe_changes(effect.change)}."] if effect.change else []
    return [f"On test rows: {' '.join(verdict(effect))}", *changes]


def _k_costs_nll(record: Record) -> bool:
    """Return whether the chosen number of weight samples has over 25% more NLL than the largest."""
    curve = record.selection
    nll = dict(zip(curve.get("samples", ()), curve.get("nll", ()), strict=True))
    return record.k in nll and nll[record.k] > 1.25 * nll[max(nll)]
