"""What a results table means, in sentences."""

from calibayes.metrics.bootstrap import Interval
from calibayes.study.records import ERRORS_TO_RANK, Record, Results


def notes(results: Results) -> list[str]:
    lines = [
        f"Selected (*): {results.selected.name}, with the lowest NLL on the "
        f"{results.holdout_rows:,} held-out validation rows.",
        _ranking(results),
        *_on_test_rows(results),
        *(f"Failed: {record.failure}" for record in results.records if record.failure),
    ]
    if hurt := sum(map(_k_costs_nll, results.records)):
        lines.append(
            f"For {hurt} network(s), the K with the best ECE has a far worse NLL than a large K. "
            "See `select_k.criterion: nll`."
        )
    return lines


def _ranking(results: Results) -> str:
    close = results.within_noise
    if results.holdout_errors < ERRORS_TO_RANK:
        return (
            f"It makes {results.holdout_errors} error(s) there, too few to rank calibrators: "
            "take every difference as within noise (~)."
        )
    if not close:
        return "Its lead over every other row is beyond noise, at the 95% level."
    among = ", the uncalibrated model among them" * any(not each.candidate for each in close)
    return (
        f"Its lead over {len(close)} other row(s) is within noise (~), compared row by row{among}."
    )


def _on_test_rows(results: Results) -> list[str]:
    test = results.selected.test
    floor = (
        f"Its test ECE is {test['ece']:.2%}. On so many rows, noise alone gives a perfectly "
        f"calibrated model {test['ece_floor']:.2%} on average."
    )
    if not results.selected.candidate:
        return [floor]
    nll, ece = _change(results.change["nll"], ".4f"), _change(results.change["ece"], ".2%")
    return [f"On test rows it changes the NLL by {nll}, and the ECE by {ece}.", floor]


def _change(change: Interval, spec: str) -> str:
    noise = ": within noise" * (change.low <= 0 <= change.high)
    value, low, high = (f"{each:+{spec}}" for each in change)
    return f"{value} (95% interval {low} to {high}{noise})"


def _k_costs_nll(record: Record) -> bool:
    nll = dict(
        zip(record.selection.get("samples", ()), record.selection.get("nll", ()), strict=True)
    )
    return record.k in nll and nll[record.k] > 1.25 * nll[max(nll)]
