"""What a results table means, in sentences."""

from calibayes.metrics.bootstrap import ERRORS_TO_RANK
from calibayes.report.verdict import describe_changes, describe_ranking, verdict
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.records import Choice, Record, Results


def explain_results(results: Results) -> list[str]:
    return [*explain_test_results(results), *explain_selection(results), *warnings_of(results)]


def explain_selection(results: Results) -> list[str]:
    close, choice, name = results.within_noise, results.choice, results.selected.name
    holdout = f"the {results.holdout_rows:,} held-out validation rows"
    if not choice or not choice.favourite:
        return [
            f"Selected (*): {name}, with the lowest NLL on {holdout}.",
            describe_ranking(results.holdout_errors, len(close), results.records[0] in close),
            *_explain_refit(choice),
        ]
    rivals = len(results.succeeded) - 1
    is_kept = "The scores are left alone" if name == UNCALIBRATED else "It is the recommended one"
    if name != choice.favourite:
        why = (
            f"On {holdout} it beats {choice.favourite} beyond noise, allowing for the {rivals:,} "
            "candidate(s) that tried."
        )
    elif choice.errors < ERRORS_TO_RANK:
        why = f"{is_kept}, and {choice.errors} error(s) on {holdout} are too few to prefer another."
    else:
        why = f"{is_kept}, and none of the {rivals:,} other(s) beats it beyond noise on {holdout}."
    lines = [f"Selected (*): {name}. {why}", *_explain_refit(choice)]
    return [*lines, *(["Rows with ~ are not clearly worse on the holdout."] if close else [])]


def _explain_refit(choice: Choice | None) -> list[str]:
    if not choice or not choice.refit_rows:
        return []
    if not choice.threshold_rows:
        return [f"It was then fitted on all {choice.refit_rows:,} validation rows."]
    return [
        f"It was then fitted on {choice.refit_rows:,} validation rows, and the other "
        f"{choice.threshold_rows:,} set its thresholds."
    ]


def warnings_of(results: Results) -> list[str]:
    lines = [f"Failed ({each.name}): {each.failure}" for each in results.records if each.failure]
    if hurt := sum(map(_k_costs_nll, results.records)):
        lines.append(
            f"For {hurt} network(s), the K with the best ECE has a far worse NLL than a large K. "
            "See `select_k.criterion: nll`."
        )
    return lines


def explain_test_results(results: Results) -> list[str]:
    test = results.selected.test
    floor = (
        f"The selected calibrator's test ECE is {test['ece']:.2%}. On so many rows, noise alone "
        f"gives a perfectly calibrated model {test['ece_floor']:.2%} on average."
    )
    if not (effect := results.effect):
        return [floor]
    changes = [f"Calibration changes {describe_changes(effect.change)}."] if effect.change else []
    return [f"On test rows: {' '.join(verdict(effect))}", *changes]


def _k_costs_nll(record: Record) -> bool:
    curve = record.selection
    nll = dict(zip(curve.get("samples", ()), curve.get("nll", ()), strict=True))
    return record.k in nll and nll[record.k] > 1.25 * nll[max(nll)]
