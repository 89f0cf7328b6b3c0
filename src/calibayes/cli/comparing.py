"""`calibayes compare`."""

import json
from collections.abc import Sequence
from pathlib import Path

from calibayes.calibrators.methods import METHODS
from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, open_scores
from calibayes.data.rows import Reference
from calibayes.data.tasks import CLASSES
from calibayes.execution.progress import log
from calibayes.io.ambiguity import check_apart
from calibayes.report import ranking
from calibayes.report.comparison import ComparisonReport
from calibayes.report.tables import print_sentences
from calibayes.study import comparison


def compare(
    paths: Sequence[Path],
    methods: Sequence[str],
    seed: int,
    as_json: bool,
    html: Path | None,
    flags: Labelled,
) -> None:
    labels = label_files(flags, len(paths))
    check_output(html, *paths, *labels)
    with open_scores(paths[0], flags, labels=labels[0], task=CLASSES) as file:
        data, test = file.read(), None
    if len(paths) == 2:
        like = Reference(str(paths[0]), data.classes, data.kind)
        with open_scores(paths[1], flags, like, labels[1]) as file:
            test = file.read()
        check_apart({"fit": data, "test": test})

    result = comparison.compare(methods or list(METHODS), data, test, seed)
    report = ComparisonReport(result, paths[-1].name)
    if html:
        report.to_html(html)
        log.info(f"The report is {html}")
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
        return
    headline, *rest = ranking.as_sentences(result)
    print_sentences([headline], "bold")
    print_sentences([*rest, ""])
    ranking.as_table(result).print()
