"""The command `calibayes compare`."""

import json
from collections.abc import Sequence
from pathlib import Path

from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, open_scores
from calibayes.data.tasks import MULTI_LABEL
from calibayes.execution.printing import print_sentences, print_table
from calibayes.execution.progress import log
from calibayes.io.ambiguity import check_apart
from calibayes.io.shared_groups import GroupedRows, separate_groups
from calibayes.report import ranking
from calibayes.report.comparison import ComparisonReport
from calibayes.study import comparison


def compare(
    paths: Sequence[Path],
    methods: Sequence[str],
    features: Sequence[str],
    seed: int,
    as_json: bool,
    html: Path | None,
    is_multi_label: bool,
    flags: Labelled,
) -> None:
    """Rank the calibration methods on one score file or on two, and print the ranking."""
    labels = label_files(flags, len(paths))
    check_output(html, *paths, *labels)
    task = MULTI_LABEL if is_multi_label else None
    with open_scores(paths[0], flags, labels=labels[0], task=task, features=features) as file:
        data, test = file.read(), None
    if len(paths) == 2:
        like = data.reference(str(paths[0]))
        fitted = GroupedRows("fit", data, file.subjects)
        with open_scores(paths[1], flags, like, labels[1], task=data.task) as file:
            test = file.read()
        check_apart({"fit": data, "test": test})
        kept, notes = separate_groups(fitted, GroupedRows("test", test, file.subjects))
        if notes:
            log.info(" ".join(notes))
            data, test = data.take(kept[0]), test.take(kept[1])

    result = comparison.compare(methods, data, test, seed)
    report = ComparisonReport(result, paths[-1].name)
    if html:
        report.to_html(html)
        log.info(f"Wrote the HTML report to {html}")
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
        return
    headline, *rest = ranking.as_sentences(result)
    print_sentences([headline], "bold")
    print_sentences([*rest, *(test or data).sampling.describe(), ""])
    print_table(ranking.as_table(result))
