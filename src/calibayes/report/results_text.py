"""What a results table means, in sentences."""

from calibayes.report.verdict import describe_changes, describe_ranking, verdict
from calibayes.study.records import Record, Results


def explain_results(results: Results) -> list[str]:
    return [*explain_selection(results), *_explain_test_results(results), *warnings_of(results)]


def explain_selection(results: Results) -> list[str]:
    close = results.within_noise
    return [
        f"Selected (*): {results.selected.name}, with the lowest NLL on the "
        f"{results.holdout_rows:,} held-out validation rows.",
        describe_ranking(results.holdout_errors, len(close), results.records[0] in close),
    ]


def warnings_of(results: Results) -> list[str]:
    lines = [f"Failed ({each.name}): {each.failure}" for each in results.records if each.failure]
    if hurt := sum(map(_k_costs_nll, results.records)):
        lines.append(
            f"For {hurt} network(s), the K with the best ECE has a far worse NLL than a large K. "
            "See `select_k.criterion: nll`."
        )
    return lines


def _explain_test_results(results: Results) -> list[str]:
    test = results.selected.test
    floor = (
        f"Its test ECE is {test['ece']:.2%}. On so many rows, noise alone gives a perfectly "
        f"calibrated model {test['ece_floor']:.2%} on average."
    )
    if not (effect := results.effect):
        return [floor]
    changes = [f"It changes {describe_changes(effect.change)}."] if effect.change else []
    return [f"On test rows: {' '.join(verdict(effect))}", *changes]


def _k_costs_nll(record: Record) -> bool:
    curve = record.selection
    nll = dict(zip(curve.get("samples", ()), curve.get("nll", ()), strict=True))
    return record.k in nll and nll[record.k] > 1.25 * nll[max(nll)]
