"""The tables of the thesis's study, from a frame with a row for each decoupled network."""

import numpy as np
import pandas as pd

from calibayes.study.candidate import format_setting
from calibayes.study.records import Record, Results

MEASURES = [f"{at}_{name}" for name in ("accuracy", "ece", "nll") for at in ("test", "large_k")]
#: What tells one configuration from another. `others` is any further setting that varies.
SETTINGS = ["grid", "divergence", "fit_on", "hidden", "alpha", "beta", "others"]

_SUCCESS = 0.8  # of the uncalibrated accuracy


def networks(results: Results) -> pd.DataFrame:
    """One that diverged has no measures."""
    rows = [_row(record) for record in results.records if record.selects_samples]
    return pd.DataFrame(rows, columns=[*SETTINGS, *MEASURES, "k", "holdout_nll"])


def appendix(frame: pd.DataFrame) -> pd.DataFrame:
    """Appendices A to C: each configuration's mean over seeds and, with several, its deviation."""
    measures = [*MEASURES, "k", "holdout_nll"]
    groups = frame.astype(dict.fromkeys(measures, float)).groupby(SETTINGS, sort=False)[measures]
    finished = groups.count()["k"]
    table = groups.mean().assign(seeds=finished, diverged=groups.size() - finished)
    if (groups.size() > 1).any():
        table = table.join(groups.std().add_suffix("_sd"))
    return table.reset_index()


def success_rates(frame: pd.DataFrame, uncalibrated_accuracy: float) -> pd.DataFrame:
    """Tables 5.1, 5.2, 5.4 and 5.5: the share of fits that keep 80% of the accuracy at K*."""
    kept = frame.assign(succeeded=frame.test_accuracy >= _SUCCESS * uncalibrated_accuracy)
    groups = kept.groupby(["grid", "divergence", "hidden"], sort=False).succeeded
    return groups.agg(fits="size", succeeded="mean").reset_index()


def influence_of_k(frame: pd.DataFrame) -> pd.DataFrame:
    """Table 5.3: the measures at K* and at the large K, averaged over beta and alpha."""
    groups = frame.groupby(["grid", "divergence", "fit_on", "hidden"], sort=False)
    return groups[MEASURES].mean().reset_index()


def comparison(results: Results) -> pd.DataFrame:
    """Table 5.6, chosen by holdout NLL: for each divergence and procedure the best configuration
    and the betas on either side, under the best of every other grid. One with a seed that
    diverged is left out, since its mean is of the lucky ones.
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
    # The thesis also runs alpha = 1 as Rényi's divergence, from that one's small variances.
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
