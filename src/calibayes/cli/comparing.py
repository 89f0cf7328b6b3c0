"""`calibayes compare`."""

import json
from collections.abc import Sequence
from pathlib import Path

from calibayes.calibrators.methods import METHODS
from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, open_scores
from calibayes.execution.progress import log
from calibayes.predictions import Reference
from calibayes.report import ranking
from calibayes.report.tables import print_sentences
from calibayes.scorefiles.ambiguity import check_apart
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
    with open_scores(paths[0], flags, labels=labels[0]) as file:
        data, test = file.read(), None
    if len(paths) == 2:
        like = Reference(str(paths[0]), data.classes, data.kind)
        with open_scores(paths[1], flags, like, labels[1]) as file:
            test = file.read()
        check_apart({"fit": data, "test": test})

    result = comparison.compare(list(dict.fromkeys(methods or METHODS)), data, test, seed)
    sentences, table = ranking.as_sentences(result), ranking.as_table(result)
    if html:
        from calibayes.report.page import Ranking, write_page  # matplotlib is slow to import

        about = f"The best method, {result.entries[0].method}, on {ranking.describe_rows(result)}."
        write_page(html, paths[-1].name, about, result.effect, Ranking(table, sentences))
        log.info(f"The report is {html}")
    if as_json:
        print(json.dumps(ranking.as_json(result), indent=2))
        return
    print_sentences(sentences[:1], "bold")
    print_sentences([*sentences[1:], ""])
    table.print()
