"""The `track` stage, which prints a summary of the results and records them in MLflow."""

import os
from pathlib import Path

from calibayes.execution.printing import print_sentences, print_table
from calibayes.execution.terminal import say
from calibayes.project.params import Params
from calibayes.project.tracking.publish import Outputs, publish
from calibayes.project.tracking.registry import register
from calibayes.project.tracking.store import where_to_look
from calibayes.project.workspace import RETRAINING_VARIABLE, home
from calibayes.report import results_table, results_text
from calibayes.report.side_by_side import comparison_files
from calibayes.storage.atomic import write_text


def track(params: Params, *, outputs: Path) -> None:
    """Print the results, and log and register them in MLflow unless MLflow already has them."""
    datasets = [Outputs.load(name, outputs / name) for name in params.datasets]
    is_retraining = RETRAINING_VARIABLE in os.environ  # A retraining's folder is temporary.
    for each in datasets:
        _print_results(each, has_files=not is_retraining)
    results = {each.name: (each.results, each.shift) for each in datasets}
    comparison = []
    for name, text in comparison_files(results).items():
        if text:
            write_text(outputs / name, text)
            comparison.append(outputs / name)
        else:
            (outputs / name).unlink(missing_ok=True)
    if is_retraining:  # The monitor registers a retrained model itself, after comparing it.
        say(f"Logged to MLflow as '{publish(params, datasets, comparison).name}', with its report.")
        return
    if Path.cwd().resolve() != home():
        name = os.environ.get("DVC_EXP_NAME", "NAME")
        say(f"This run used a temporary folder. Its paths exist after `dvc exp apply {name}`.")
    run, run_name, is_new = publish(params, datasets, comparison)
    models = [uri for each in datasets for uri in register(run, each)]
    say(f"{'Logged to' if is_new else 'Already in'} MLflow as '{run_name}'. Look next at:")
    say(f"  report   {', '.join(str(each.folder / 'report/report.html') for each in datasets)}")
    if comparison:
        say(f"  together {comparison[0]}")
    say("  runs     " + "\n           ".join(where_to_look()))
    say("  compare  calibayes compare-runs")
    say("  figures  dvc plots show")
    say("  model    " + "\n           ".join(models))
    say(f"  tables   {', '.join(str(each.folder / 'report') for each in datasets)}")


def _print_results(outputs: Outputs, has_files: bool) -> None:
    """Print a data set's verdict and best calibrators, and how to load the selected one."""
    results = outputs.results
    print_sentences([results_table.title_of(outputs.name, results)], "bold")
    print_sentences(results_text.explain_test_results(results))
    print()
    print_table(results_table.as_summary(results))
    print()
    print_sentences(results_text.explain_selection(results, results_table.summary_rows(results)))
    print_sentences(results_text.warnings_of(results, is_brief=True))
    file = outputs.folder / "calibrators" / results.selected.file_name
    if has_files and file.exists():  # The raw scores have a file only if they have decision rules.
        print(f'Use it: calibayes.load("{file}")')
