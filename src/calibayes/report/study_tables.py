"""The tables of a hyperparameter study of `DecoupledBNN`, numbered as in the original thesis.

The thesis is Álvarez Balanya's, on calibrating classifiers with Bayesian neural networks.
"""

import numpy as np
import pandas as pd

from calibayes.study.candidate import format_setting
from calibayes.study.records import Record, Results

MEASURES = [f"{at}_{name}" for name in ("accuracy", "ece", "nll") for at in ("test", "large_k")]
#: The columns that identify a configuration. `others` lists any further settings that vary.
SETTINGS = ["grid", "divergence", "fit_on", "hidden", "alpha", "beta", "others"]

_SUCCESS = 0.8  # a fit succeeds if it keeps this fraction of the uncalibrated accuracy


def networks(results: Results) -> pd.DataFrame:
    """Return a data frame with the settings and metrics of each fitted `DecoupledBNN`.

    The measures are missing for a network whose training diverged.
    """
    rows = [_row(record) for record in results.records if record.selects_samples]
    return pd.DataFrame(rows, columns=[*SETTINGS, *MEASURES, "k", "holdout_nll"])


def appendix(frame: pd.DataFrame) -> pd.DataFrame:
    """Return each network configuration's metrics, averaged over seeds (thesis appendices A-C).

    With several seeds, the standard deviations are included too.
    """
    measures = [*MEASURES, "k", "holdout_nll"]
    groups = frame.astype(dict.fromkeys(measures, float)).groupby(SETTINGS, sort=False)[measures]
    finished = groups.count()["k"]
    table = groups.mean().assign(seeds=finished, diverged=groups.size() - finished)
    if (groups.size() > 1).any():
        table = table.join(groups.std().add_suffix("_sd"))
    return table.reset_index()


def success_rates(frame: pd.DataFrame, uncalibrated_accuracy: float) -> pd.DataFrame:
    """Return the fraction of `DecoupledBNN` fits that keep 80% of the uncalibrated accuracy.

    The accuracy is that at the chosen number of weight samples. This corresponds to tables 5.1,
    5.2, 5.4 and 5.5 of the thesis.
    """
    kept = frame.assign(succeeded=frame.test_accuracy >= _SUCCESS * uncalibrated_accuracy)
    groups = kept.groupby(["grid", "divergence", "hidden"], sort=False).succeeded
    return groups.agg(fits="size", succeeded="mean").reset_index()


def influence_of_k(frame: pd.DataFrame) -> pd.DataFrame:
    """Compare the mean metrics at the chosen and at a large number of weight samples.

    The means are over beta and alpha. K is the number of weight samples. This corresponds to table
    5.3 of the thesis.
    """
    groups = frame.groupby(["grid", "divergence", "fit_on", "hidden"], sort=False)
    return groups[MEASURES].mean().reset_index()


def comparison(results: Results) -> pd.DataFrame:
    """Return the configurations with the lowest held-out NLL (table 5.6 of the thesis).

    The table starts with the best calibrator of each grid that has no decoupled networks. Then, for
    each divergence and fitting split, it has the best network and those with the neighbouring
    betas. A configuration is excluded if any of its seeds diverged, because the mean over the
    remaining seeds would look too good.
    """
    leaders = results.leaders()
    plain = [
        {"grid": record.grid, "holdout_nll": record.holdout["nll"], **_measures(record)}
        for record in results.succeeded
        if not record.selects_samples and record is leaders[record.grid]
    ]
    table, parts = appendix(networks(results)).query("diverged == 0"), []
    for _, group in table.groupby(["divergence", "fit_on"], sort=False):
        best, fixed = group.loc[group.holdout_nll.idxmin()], [*set(SETTINGS) - {"beta"}]
        sweep = group[(group[fixed] == best[fixed]).all(axis=1)].sort_values("beta")
        steps = np.arange(len(sweep)) - sweep.index.get_loc(best.name)
        parts.append(sweep.assign(chosen=steps == 0)[abs(steps) <= 1])
    joined = pd.concat([pd.DataFrame(plain), *parts], ignore_index=True)
    return joined.reindex(columns=[*table.columns, "chosen"])


def _row(record: Record) -> dict[str, object]:
    assert record.candidate
    settings = record.candidate.settings
    # The thesis counts alpha = 1 as Rényi's divergence when training starts from small variances.
    is_kl = settings["alpha"] == 1 and settings["initial_log_variance"] is None
    varied = record.name.split()[1:]
    others = [each for each in varied if each.partition("=")[0] not in (*SETTINGS, "seed")]
    return {
        "grid": record.grid,
        "divergence": "KL" if is_kl else "Rényi",
        "fit_on": record.candidate.fit_on,
        "hidden": format_setting(settings["hidden"]),
        "alpha": settings["alpha"],
        "beta": settings["beta"],
        "others": " ".join(others),
        "k": record.k,
        "holdout_nll": record.holdout.get("nll"),
        **_measures(record),
    }


def _measures(record: Record) -> dict[str, float]:
    sides = {"test": record.test, "large_k": record.test_large_k}
    every = {f"{at}_{name}": value for at in sides for name, value in sides[at].items()}
    return {name: every[name] for name in MEASURES if name in every}
