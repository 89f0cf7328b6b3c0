"""Testing the guarantees of prediction sets and auto-accept, and renewing their thresholds.

The thresholds apply to the champion's unrepaired probabilities, so repairs do not affect them. They
are renewed after a broken guarantee and after a promotion, on labelled rows that the calibrator was
not fitted on, and again whenever the number of those rows has doubled.

A guarantee within segments is tested in each segment, at one shared error rate. When it breaks,
only the thresholds of the segments that broke it are renewed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import betaincinv, logsumexp

from calibayes.data.arrays import Floats
from calibayes.data.dependence import with_sampling
from calibayes.data.features import is_numeric
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.decisions.acceptance import why_none_is_accepted
from calibayes.decisions.checking import outcomes
from calibayes.decisions.fitting import set_thresholds
from calibayes.decisions.sets import miss_rates
from calibayes.errors import shorten
from calibayes.model.model import Model
from calibayes.model.policies import Acceptance, Sets, Threshold
from calibayes.monitor.step.baseline import Context, as_rows
from calibayes.monitor.step.evidence import accumulate, alarm_level, log_wealth
from calibayes.monitor.step.findings import Report
from calibayes.monitor.step.labelled import LabelledRows, Mask
from calibayes.monitor.step.origins import NO_GROUP, units_of
from calibayes.storage.tree import Stored

_FULL_SETS = ", and every prediction set lists all classes"
_BREACHES = {
    "coverage": "the prediction sets cover less than the promised {:g}% of true answers",
    "error": "more than the promised {:g}% of the automatically accepted rows are wrong",
    "intervals": "the guaranteed intervals cover less than the promised {:g}% of the outcomes",
}


@dataclass(frozen=True)
class Promises(Stored):
    """The state of the tests of the coverage and error guarantees, and of threshold renewal."""

    coverage: Floats | None = None
    error: Floats | None = None
    since: int | None = None  # The first check whose rows set thresholds, once they need renewing.
    rows: int = 0  # The number of rows that set the renewed thresholds.
    cells: Sequence[int] = ()  # The cells of `Model.within` whose thresholds are being renewed.

    def updated(self, context: Context, new: LabelledRows, found: Report) -> tuple[Self, str]:
        """Test the coverage and error guarantees on new labels, and describe any broken one."""
        model, threshold, broken = context.calibrator, context.settings.threshold, ""
        if not model.thresholds or model.is_withdrawn:
            return self, ""
        won = _bets(context, new, found) if len(new) else {}
        grown: dict[str, Any] = {x: accumulate(getattr(self, x), won[x], threshold) for x in won}
        after, sets, gate = replace(self, **grown), model.policy(Sets), model.policy(Acceptance)
        for name, rate in ("coverage", sets and sets.coverage), ("error", gate and gate.max_error):
            if (evidence := getattr(after, name)) is not None:
                found.add(None, **{f"{name}_alarm": (level := alarm_level(evidence, threshold))})
                breach = _BREACHES["intervals" if context.has_forecasts else name]
                broken = breach.format(100 * (rate or 0)) if level >= 1 else broken
        if broken:
            found.add(f"A guarantee is broken: {broken}.")
        if broken and model.within:
            cells = after._broken_cells(model, threshold)
            for name in (shorten(model.within.describe(each)) for each in cells):
                found.add_private(f"The guarantee is broken in the segment {name}.", name)
            after = replace(after, cells=sorted({*self.cells, *cells}))
        if broken and len(new):
            after = replace(after, since=int(new.arrived.min()), rows=0)
        return after, broken

    def _broken_cells(self, model: Model, threshold: float) -> list[int]:
        """Return the cells of `Model.within` that contribute most to a guarantee's alarm."""
        assert model.within
        cells = set[int]()
        for evidence in (self.coverage, self.error):
            if evidence is not None and alarm_level(evidence, threshold) >= 1:
                each = logsumexp(evidence.reshape(model.within.size - 1, -1), axis=1)
                cells |= set(
                    np.flatnonzero(
                        each >= min(each.max(), np.log(threshold * evidence.size))
                    ).tolist()
                )
        return sorted(cells)

    def renewed(self, context: Context, found: Report) -> tuple[Self, Model] | None:
        """Renew a calibrator's decision thresholds on recent labels. Return None if not due."""
        model = context.calibrator
        if not model.thresholds or (self.since is None and not model.is_withdrawn):
            return None
        if len(rows := context.labelled.since(self.since or 0)) < max(1, 2 * self.rows):
            if model.is_withdrawn:
                found.add(
                    "The calibrator has no thresholds until more labels arrive. Meanwhile no row "
                    f"is accepted automatically{_FULL_SETS if model.policy(Sets) else ''}."
                )
            return None
        fitted, cells = set_thresholds(model, _as_sampled(model, rows), context.checks), self.cells
        if model.within and model.is_withdrawn:
            cells = list(range(model.within.size))
        policies = [
            _renewed(old, x, cells)
            if isinstance(x, Threshold) and isinstance(old, Threshold)
            else x
            for old, x in zip(model.policies, fitted.policies, strict=True)
        ]
        model = fitted.with_policies(policies)
        text = f"New thresholds were set from {len(rows):,} recent labelled rows."
        found.add(text, threshold_rows=len(rows))
        if (gate := model.policy(Acceptance)) and gate.within:
            if gaps := why_none_is_accepted(gate):
                found.add_private(gaps)
        elif gate and gate.accepts_none:
            found.add(why_none_is_accepted(gate))
        return type(self)(since=self.since or 0, rows=len(rows), cells=cells), model


def _renewed(old: Threshold, new: Threshold, cells: Sequence[int]) -> Threshold:
    """Return a renewed policy, in which the segments outside `cells` keep their old thresholds."""
    parts = [x if at in cells else old.parts[at] for at, x in enumerate(new.parts)]
    return replace(new, is_renewed=True, parts=parts)


def is_renewed(calibrator: Model) -> bool:
    """Return whether the monitor has replaced the calibrator's original decision thresholds."""
    return any(each.is_renewed for each in calibrator.thresholds)


def _as_sampled(model: Model, rows: LabelledRows) -> Rows:
    """Return labelled rows with their weights, groups and order, for setting thresholds."""
    plain = as_rows(model, rows.logits, rows.labels)
    if cut := model.within:
        unseen = np.array([np.nan] if is_numeric(cut) else [None])
        plain = replace(plain, features={cut.name: np.append(cut.values, unseen)[rows.within]})
    if rows.is_plain:
        return plain
    groups = units_of(rows.groups) if (rows.groups != NO_GROUP).any() else None
    return with_sampling(
        plain, rows.weights, groups, np.argsort(np.lexsort((rows.places, rows.arrived)))
    )


def _describe_sets(
    context: Context, new: LabelledRows, missed: Mask, sizes: Floats, found: Report
) -> None:
    if not context.has_forecasts:
        coverage = 1 - new.mean(missed)
        text = (
            f"The prediction set contains the true class for {coverage:.1%} of the newly labelled "
            f"rows, and lists {new.mean(sizes):.2f} classes on average."
        )
        found.add(text, coverage=coverage, set_size=new.mean(sizes))
        return
    del found.evidence["coverage"], found.evidence["width"]  # Those were of the 95% intervals.
    if len(bounded := new.take(is_finite := np.isfinite(sizes))):
        coverage, width = 1 - bounded.mean(missed[is_finite]), bounded.mean(sizes[is_finite])
        text = f"The guaranteed intervals covered {coverage:.1%}, with a mean width of {width:.4g}."
        found.add(text, coverage=coverage, width=width)
    if unbounded := len(new) - len(bounded):
        found.add(
            f"{unbounded:,} of {len(new):,} guaranteed intervals are unbounded, and count towards "
            "no coverage or width. Too few rows like theirs set the thresholds, as in a new "
            "segment. Fit again with more such rows, and adopt the result.",
            unbounded_rows=unbounded,
        )


def _bets(context: Context, new: LabelledRows, found: Report) -> dict[str, Floats]:
    """Report the coverage and auto-accept error of new rows, and each test's log gain on them."""
    # The design effect of unequal weights is measured on earlier rows too, as a batch may be tiny.
    model, rows = context.calibrator, new if new.is_plain else context.labelled.followed_by(new)
    every, is_new = (
        outcomes(model, rows.plain, rows.logits, rows.labels, rows.within),
        np.arange(len(rows)) >= len(rows) - len(new),
    )
    got, won = {name: values[is_new] for name, values in every.items()}, {}

    def bet(failed: Mask, among: Mask, limit: float) -> Floats:
        excess, counts = failed.astype(float) - limit, rows.weights / rows.dependence
        counts /= Sampling(rows.weights[among], are_counts=False).design_effect(excess[among])
        return log_wealth(excess[among & is_new], limit, counts[among & is_new])

    # The last cell holds the unseen values, for which nothing is promised.
    segments = [rows.within == at for at in range(model.within.size - 1 if model.within else 1)]
    if sets := model.policy(Sets):
        policies, bets = sets.of_segments[: len(segments)], []
        classes = max(len(each.counts) for each in policies)
        parts = rows.labels if classes > 1 else np.zeros(len(rows))
        for policy, own in zip(policies, segments, strict=True):
            # A fitted threshold's miss rate varies by chance, so the test allows for that.
            level = context.settings.level / classes / len(segments)
            limits = np.broadcast_to(betaincinv(*miss_rates(policy), 1 - level), classes)
            bets += [bet(every["missed"], own & (parts == at), x) for at, x in enumerate(limits)]
        won["coverage"] = np.array(bets)
        _describe_sets(context, new, got["missed"], got["size"], found)
        if context.has_forecasts:
            found.add(promised_coverage=sets.coverage)
    if gate := model.policy(Acceptance):
        bets = [bet(every["wrong"], every["accepted"] & own, gate.max_error) for own in segments]
        won["error"] = np.concatenate(bets)
        is_accepted, is_wrong = got["accepted"], got["accepted"] & got["wrong"]
        what = "answers" if context.has_answers else "predictions"
        text = (
            f"{is_accepted.sum():,} of the newly labelled rows are accepted automatically, and "
            f"{is_wrong.sum():,} of those {what} are wrong."
        )
        accepted = new.mean(is_accepted)
        found.add(text, accepted=accepted, accepted_error=new.mean(is_wrong) / (accepted or 1))
    return won
