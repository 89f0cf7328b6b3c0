"""Sentences and tables on answers with a confidence, and on how many can be automated."""

from collections.abc import Iterable

from calibayes.metrics.automation import Automation
from calibayes.metrics.effect import Effect
from calibayes.report.tables import TextTable, percent

_TABLE_SHARES = [0.1, 0.25, 0.5, 0.75, 1]


def describe_automation(effect: Effect) -> list[str]:
    """Return the paragraphs that open a verdict on answers, with the shares to automate."""
    if not effect.automation:
        return []
    final, is_calibrated = effect.automation[-1], len(effect.automation) > 1
    guaranteed, highest = _listed(final, "guaranteed"), final.levels[-1]
    claim = f"the share of answers that can be automated with a guarantee is {guaranteed}."
    if not any(each.guaranteed for each in final.levels):
        *lower, last = (f"{each.max_error:.0%}" for each in final.levels)
        rates = f"{', '.join(lower)} or {last}"
        claim = f"no answers can be automated with a guarantee at {rates} errors."
    headline = f"After calibration, {claim}" if is_calibrated else claim.capitalize()
    command = "calibayes fit --max-error"
    source = "these rows' calibrated probabilities" if is_calibrated else "these rows"
    notes = [f"The guaranteed shares are those that {command} can prove from {source}."]
    if own := _describe_own_threshold(effect):
        headline, notes[0] = own, f"For a new threshold from these rows alone, {claim}"
    if final.provable:
        rate, share = final.provable
        notes.append(
            f"The rows can prove {100 * rate:g}% errors for about {_share(share)} of the answers."
        )
    if (before := _listed(effect.automation[0], "guaranteed")) != guaranteed:
        notes.append(f"With the raw confidence, the guaranteed share is {before}.")
    if highest.observed:
        notes.append(
            f"The best thresholds for these very rows answer {_listed(final, 'observed')}, which "
            "is optimistic for new rows."
        )
    else:
        notes.append(f"Every threshold gives these rows more than {highest.max_error:.0%} errors.")
    return [headline, " ".join(notes)]


def _describe_own_threshold(effect: Effect) -> str | None:
    """Return a sentence on what the model's auto-accept does, if the model has a threshold."""
    gate = effect.decisions.auto_accept if effect.decisions else None
    if not gate or gate.status == "withdrawn":
        return None
    start = f"The calibrator's threshold for {100 * gate.max_error:g}% errors accepts"
    if not gate.error:
        return f"{start} none of the answers."
    share = _share(gate.accepted.value)
    return f"{start} {share} of the answers, and {gate.error.value:.1%} of those are wrong."


def automation_table(effect: Effect) -> TextTable:
    """Return the guaranteed and the observed share of automated answers at each error rate."""
    rows = [
        [
            f"{name}{level.max_error:.0%} errors",
            *(f"{100 * share:.1f}" for share in (level.guaranteed, level.observed)),
            "none" if level.threshold is None else _condition(side, level.threshold),
        ]
        for name, side in _named(effect)
        for level in side.levels
    ]
    return TextTable(["Automated at", "Guaranteed %", "Observed %", "Observed threshold"], rows)


def curve_table(effect: Effect) -> TextTable:
    """Return the error rate of the most confident answers, at a few shares of all answers."""
    rows = [
        [name + _condition(side, x.threshold), f"{100 * x.answered:.1f}", percent(x.error)]
        for name, side in _named(effect)
        for x in side.at_shares(_TABLE_SHARES)
    ]
    return TextTable(["Confidence", "Answered %", "Errors % [95% interval]"], rows)


def _share(share: float) -> str:
    """Format a share in whole percent, or with a decimal if it would round to 0% or to 100%."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share < 1 - 1e-9 else f"{share:.0%}"


def _listed(found: Automation, field: str) -> str:
    """Return words such as "0% at 1% errors, 8% at 5% and 55% at 10%", for a field of `Level`."""
    first, *others, last = (
        f"{_share(getattr(each, field))} at {each.max_error:.0%}" for each in found.levels
    )
    return f"{', '.join([f'{first} errors', *others])} and {last}"


def _named(effect: Effect) -> Iterable[tuple[str, Automation]]:
    names = ["Before: ", "After: "] if len(effect.automation) > 1 else [""]
    return zip(names, effect.automation, strict=True)


def _condition(side: Automation, threshold: float) -> str:
    return f"{'<=' if side.is_descending else '>='} {str(threshold).removesuffix('.0')}"
