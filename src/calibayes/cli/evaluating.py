"""`calibayes evaluate`."""

import json
from pathlib import Path

from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, open_scores
from calibayes.execution.progress import log
from calibayes.metrics.assessment import Effect
from calibayes.metrics.rows import Scored
from calibayes.report.evaluation import effect_as_json
from calibayes.report.tables import measures_table, print_sentences
from calibayes.report.verdict import verdict


def evaluate(
    path: Path, model: Path | None, bins: int, as_json: bool, html: Path | None, flags: Labelled
) -> None:
    [labels] = label_files(flags, 1)
    check_output(html, path, labels, model)
    if model is None:
        with open_scores(path, flags, labels=labels) as file:
            effect = Effect.of(Scored.of(file.read_any()), bins=bins)
        about = "as they are"
    else:
        # scikit-learn takes a second to import.
        from calibayes.calibrators import base, inputs, methods, predicting

        calibrator = methods.load(model)
        with open_scores(path, flags, inputs.reference_of(calibrator, str(model)), labels) as file:
            data = file.read()
        effect = Effect.of(Scored.of(data), Scored.of(predicting.calibrate(calibrator, data)), bins)
        about = f"before and after {model.name} ({base.traits_of(calibrator).method})"
    about = f"{effect.rows:,} rows of {effect.classes:,} classes, {about}."

    if html:
        from calibayes.report.page import write_page  # and so does matplotlib

        write_page(html, path.name, about, effect)
        log.info(f"The report is {html}")
    if as_json:
        print(json.dumps(effect_as_json(effect), indent=2))
        return
    headline, *rest = verdict(effect)
    print_sentences([headline], "bold")
    print_sentences([*rest, "", about])
    measures_table(effect).print()
