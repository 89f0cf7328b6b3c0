"""`calibayes compare`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calibayes._progress import log
from calibayes.calibrators.methods import METHODS
from calibayes.cli.evaluating import intervals_as_json
from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, opened
from calibayes.predictions import Reference
from calibayes.report.tables import HEADINGS, TextTable, print_sentences, rounded, with_interval
from calibayes.report.verdict import ranking
from calibayes.study import comparison
from calibayes.study.comparison import Comparison
from calibayes.study.grid import UNCALIBRATED
from calibayes.study.procedures import check_apart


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
    with opened(paths[0], flags, labels=labels[0]) as file:
        data, test = file.read(), None
    if len(paths) == 2:
        like = Reference(str(paths[0]), data.classes, data.kind)
        with opened(paths[1], flags, like, labels[1]) as file:
            test = file.read()
        check_apart({"fit": data, "test": test})

    result = comparison.compare(list(dict.fromkeys(methods or METHODS)), data, test, seed)
    sentences, table = _sentences(result), _table(result)
    if html:
        from calibayes.report.page import Ranking, write_page  # matplotlib is slow to import

        about = f"The best method, {result.entries[0].method}, on {_rows(result)}."
        write_page(html, paths[-1].name, about, result.effect, Ranking(table, sentences))
        log.info(f"The report is {html}")
    if as_json:
        print(json.dumps(_as_json(result), indent=2))
        return
    print_sentences(sentences[:1], "bold")
    print_sentences([*sentences[1:], ""])
    table.print()


def _rows(result: Comparison) -> str:
    how = "test rows" if result.folds == 1 else f"held-out rows ({result.folds} folds)"
    return f"{result.effect.rows:,} {how}"


def _sentences(result: Comparison) -> list[str]:
    winner, *others = result.entries
    close = [each.method for each in others if each.within_noise]
    return [
        f"The lowest NLL on {_rows(result)} is that of {winner.method} (*).",
        ranking(result.errors, len(close), UNCALIBRATED in close),
        *(
            f"decoupled ran for {each.settings['epochs']} epochs, with no search over beta. "
            "The pipeline makes that search."
            for each in result.entries
            if each.method == "decoupled"
        ),
        *(f"Failed: {failure}" for failure in result.failures.values()),
    ]


def _table(result: Comparison) -> TextTable:
    rows = [
        [
            each.method + (" ~" * each.within_noise if rank else " *"),
            rounded("nll", each.metrics["nll"].value),
            with_interval("nll", each.behind["nll"], "+") if rank else "",
            *(rounded(name, each.metrics[name].value) for name in ("ece", "accuracy")),
            f"{each.fit_seconds:.2f}" if each.method != UNCALIBRATED else "",
        ]
        for rank, each in enumerate(result.entries)
    ]
    measures = HEADINGS["ece"], HEADINGS["accuracy"]
    return TextTable(["Method", "NLL", "Behind [95% interval]", *measures, "Fit s"], rows, best=0)


def _as_json(result: Comparison) -> dict[str, Any]:
    methods = [
        vars(each) | {key: intervals_as_json(vars(each)[key]) for key in ("metrics", "behind")}
        for each in result.entries
    ]
    return {
        "rows": result.effect.rows,
        "folds": result.folds,
        "best": result.entries[0].method,
        "verdict": " ".join(_sentences(result)),
        "methods": methods,
        "failures": result.failures,
    }
