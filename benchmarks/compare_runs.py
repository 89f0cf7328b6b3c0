"""Check `calibayes compare-runs` on LightGBM models with 5 and 600 trees, and with several seeds.

python benchmarks/compare_runs.py DATA            the sentence's outcomes on six tables
python benchmarks/compare_runs.py DATA PROJECT    three real pipeline runs in a new project

The second form prints the address of the runs' comparison page in MLflow's UI.
"""

import os
import subprocess
import sys
from collections import Counter
from itertools import combinations
from pathlib import Path

import pandas as pd
from lightgbm import LGBMClassifier
from printing import heading, row

SEEDS = range(5)
PARAMS = """
seed: {seed}
model: {{trees: {trees}}}
datasets:
  adult:
    scores: {{validation: scores/validation.csv, test: scores/test.csv}}
    by: sex
train: {{}}
fit: {{anchored: {{}}, temperature: {{}}}}
select_k: {{}}
evaluate: {{}}
"""
STAGE = """stages:
  model:
    cmd: {python} {script} {data} score ${{model.trees}} ${{seed}}
    params: [seed, model]
    outs: [scores]
"""


def scored(table, trees, seed):
    """Train on 6,000 rows, and return the next 2,000 and the rest with the model's risks."""
    frame = pd.read_parquet(table)
    features = frame.drop(columns=["label", *frame.filter(like="score_")])
    bagging = {"subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8}
    model = LGBMClassifier(
        n_estimators=trees, learning_rate=0.02, num_leaves=15, random_state=seed, **bagging
    )
    model.set_params(verbose=-1, n_jobs=1).fit(features[:6000], frame.label[:6000])
    rows = features.assign(prob=model.predict_proba(features)[:, 1], label=frame.label)
    return rows[6000:8000], rows[8000:]


def outcomes(data):
    import calibayes as cb
    from calibayes.data.rows import Rows
    from calibayes.metrics.row_losses import RowLosses
    from calibayes.report.run_comparison import ComparedRun, RunComparison

    def run(table, trees, seed):
        validation, test = scored(table, trees, seed)
        calibrator = cb.AnchoredBNN(scores="probabilities", random_state=seed)
        probs = calibrator.fit(validation.prob, validation.label).predict_proba(test.prob)
        losses = RowLosses.of(Rows.checked(probs, test.label, kind="probabilities"))
        errors = cb.metrics.ece(probs, test.label), cb.metrics.mce(probs, test.label)
        return ComparedRun(f"{trees} trees", "", losses, "", ""), errors

    columns = "NLL, 5 trees", "NLL, 600 trees", "600 win", "5 win", "600 have the higher ECE", "MCE"
    heading("Table", *columns, "Other seed, 5 trees", "Other seed, 600 trees")
    for table in sorted(data.glob("tables/*.parquet")):
        few, many = ([run(table, trees, seed) for seed in SEEDS] for trees in (5, 600))
        pairs = list(zip(few, many, strict=True))
        winners = Counter(getattr(RunComparison(a[0], b[0]).winner, "name", "") for a, b in pairs)
        losses = (sum(x[0].losses.mean("nll") for x in each) / len(SEEDS) for each in (few, many))
        misleading = (sum(b[1][at] > a[1][at] for a, b in pairs) for at in (0, 1))
        reseeded = []
        for each in (few, many):  # These comparisons are not told that only the seed differs.
            found = Counter(RunComparison(a[0], b[0]).outcome for a, b in combinations(each, 2))
            reseeded.append(f"{found['negligible']} negligible, {found['better']} better")
        wins = winners["600 trees"], winners["5 trees"]
        row(table.stem, *(f"{x:.4f}" for x in losses), *wins, *misleading, *reseeded)


def real_runs(data, project):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(*command, **options):
        environment = os.environ | {"PATH": path, "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
        return subprocess.run(command, cwd=project, env=environment, check=True, **options)

    project.mkdir()
    run("calibayes", "init", ".", "--preset", "scores", capture_output=True)
    stage = STAGE.format(python=sys.executable, script=Path(__file__).resolve(), data=data)
    pipeline = project / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().replace("\nstages:\n", f"\n{stage}"))
    for number, (trees, seed) in enumerate([(5, 0), (600, 0), (600, 1)]):
        (project / "params.yaml").write_text(PARAMS.format(trees=trees, seed=seed))
        run("dvc", "repro", capture_output=True)
        if number:
            run("calibayes", "compare-runs")
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{project}/mlflow.db")
    experiment = client.get_experiment_by_name("calibayes").experiment_id
    runs = client.search_runs([experiment], "tags.kind = 'pipeline'", order_by=["start_time"])
    ids = ",".join(f"%22{each.info.run_id}%22" for each in runs[:2])
    print(f"\nmlflow ui --backend-store-uri sqlite:///{project}/mlflow.db")
    print(f"http://127.0.0.1:5000/#/compare-runs?runs=[{ids}]&experiments=[%22{experiment}%22]")


match sys.argv[1:]:
    case [data]:
        outcomes(Path(data))
    case [data, project]:
        real_runs(Path(data).resolve(), Path(project).resolve())
    case [data, "score", trees, seed]:  # The project's own stage runs this.
        Path("scores").mkdir(exist_ok=True)
        both = scored(Path(data, "tables/adult.parquet"), int(trees), int(seed))
        for split, rows in zip(("validation", "test"), both, strict=True):
            rows[["prob", "label", "sex"]].to_csv(f"scores/{split}.csv", index_label="id")
