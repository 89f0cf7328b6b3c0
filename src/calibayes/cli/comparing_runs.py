"""The command `calibayes compare-runs`."""

import json
from collections.abc import Sequence

from calibayes.errors import shorten
from calibayes.execution.printing import print_sentences, print_table
from calibayes.project.tracking import comparing
from calibayes.report.run_comparison import params_table

_MAX_PARAMS, _MAX_LENGTH = 10, 30


def compare_runs(names: Sequence[str], as_json: bool) -> None:
    """Print which of two pipeline runs is better on each data set, and how their params differ."""
    datasets, params = comparing.compare_runs(names)
    if as_json:
        content = {name: each.as_json() for name, each in datasets.items()}
        print(json.dumps({"datasets": content, "params": params}, indent=2))
        return
    for name, each in datasets.items():
        print_sentences([f"{name}: " * (len(datasets) > 1) + each.sentence, ""], "bold")
        print_table(each.table())
        print()
    shown = {
        key: [value and shorten(value, _MAX_LENGTH) for value in both]
        for key, both in list(params.items())[:_MAX_PARAMS]
    }
    if shown:
        print_table(params_table([each.first.name, each.second.name], shown))
    if hidden := len(params) - len(shown):
        print(f"{hidden:,} more param(s) differ. --json lists them all.")
