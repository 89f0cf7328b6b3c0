"""What a results table means, in sentences."""

from calibayes.report.verdict import changes, ranking
from calibayes.study.records import Record, Results


def notes(results: Results) -> list[str]:
    return [*on_the_choice(results), *_on_test_rows(results), *warnings_of(results)]


def on_the_choice(results: Results) -> list[str]:
    close = results.within_noise
    return [
        f"Selected (*): {results.selected.name}, with the lowest NLL on the "
        f"{results.holdout_rows:,} held-out validation rows.",
        ranking(results.holdout_errors, len(close), any(not each.candidate for each in close)),
    ]


def warnings_of(results: Results) -> list[str]:
    lines = [
        f"Failed ({record.name}): {record.failure}" for record in results.records if record.failure
    ]
    if hurt := sum(map(_k_costs_nll, results.records)):
        lines.append(
            f"For {hurt} network(s), the K with the best ECE has a far worse NLL than a large K. "
            "See `select_k.criterion: nll`."
        )
    return lines


def _on_test_rows(results: Results) -> list[str]:
    test = results.selected.test
    floor = (
        f"Its test ECE is {test['ece']:.2%}. On so many rows, noise alone gives a perfectly "
        f"calibrated model {test['ece_floor']:.2%} on average."
    )
    if not results.effect or not results.effect.change:
        return [floor]
    return [f"On test rows it changes {changes(results.effect.change)}.", floor]


def _k_costs_nll(record: Record) -> bool:
    nll = dict(
        zip(record.selection.get("samples", ()), record.selection.get("nll", ()), strict=True)
    )
    return record.k in nll and nll[record.k] > 1.25 * nll[max(nll)]
