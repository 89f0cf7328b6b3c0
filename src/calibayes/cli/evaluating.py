"""`calibayes evaluate`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calibayes._progress import log
from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, opened
from calibayes.metrics.assessment import Assessment, Effect
from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.rows import Scored
from calibayes.report.tables import measures_table, print_sentences
from calibayes.report.verdict import verdict


def evaluate(
    path: Path, model: Path | None, bins: int, as_json: bool, html: Path | None, flags: Labelled
) -> None:
    [labels] = label_files(flags, 1)
    check_output(html, path, labels, model)
    if model is None:
        with opened(path, flags, labels=labels) as file:
            effect = Effect.of(Scored.of(file.read_any()), bins=bins)
        about = "as they are"
    else:
        from calibayes.calibrators import load  # scikit-learn takes a second to import

        calibrator = load(model)
        with opened(path, flags, calibrator._reference(str(model)), labels) as file:
            data = file.read()
        effect = Effect.of(Scored.of(data), Scored.of(calibrator._calibrated(data)), bins)
        about = f"before and after {model.name} ({calibrator._method})"
    about = f"{effect.rows:,} rows of {effect.classes:,} classes, {about}."

    if html:
        from calibayes.report.page import write_page  # and so does matplotlib

        write_page(html, path.name, about, effect)
        log.info(f"The report is {html}")
    if as_json:
        print(json.dumps(_as_json(effect), indent=2))
        return
    headline, *rest = verdict(effect)
    print_sentences([headline], "bold")
    print_sentences([*rest, "", about])
    measures_table(effect).print()


def intervals_as_json(intervals: Mapping[str, Interval]) -> dict[str, dict[str, float]]:
    return {name: interval._asdict() for name, interval in intervals.items()}


def _as_json(effect: Effect) -> dict[str, Any]:
    content = {
        "rows": effect.rows,
        "classes": effect.classes,
        "verdict": " ".join(verdict(effect)),
        **_measures(effect.final),
    }
    if effect.after:
        content["before"] = _measures(effect.before)
        content["change"] = intervals_as_json(effect.change)
        content["changed_predictions"] = effect.changed
    return content


def _measures(measures: Assessment) -> dict[str, Any]:
    return {
        "metrics": intervals_as_json(measures.metrics),
        "mean_confidence": measures.confidence,
        "ece_floor": measures.ece_floor,
    }
