"""Set the outputs of the preset cifar10-cpu beside the thesis's results, and test its claims.

python benchmarks/replication.py PROJECT/outputs/cifar10 DATA/published/sensitivity_study.csv

This prints the tables of docs/benchmarks/thesis.md, and draws docs/figures/beta.png.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from printing import heading, row
from scipy import stats

import calibayes as cb
from calibayes.report.study_tables import SETTINGS, networks
from calibayes.storage.splits import read_split
from calibayes.study.records import Results
from calibayes.study.scoring import calibrated, stored_calibrator

OUTPUTS, SPLITS = Path(sys.argv[1]), ("train", "validation")
RESULTS = Results.load(OUTPUTS / "evaluation")
RECORDS = {each.name: each for each in RESULTS.succeeded}
PUBLISHED_ACCURACY = 95.49  # of the uncalibrated network, from table 5.6
COLUMNS = {
    "acc_best_k": "test_accuracy",
    "acc_k20000": "large_k_accuracy",
    "ece_best_k": "test_ece",
    "ece_k20000": "large_k_ece",
}


def our_networks():
    """Return a row for each fitted network, with accuracies and ECEs in percent."""
    frame = networks(RESULTS)
    frame["name"] = [each.name for each in RESULTS.records if each.selects_samples]
    frame["seed"] = frame.groupby(SETTINGS).cumcount()
    frame[list(COLUMNS.values())] *= 100
    return frame.assign(succeeded=frame.test_accuracy >= 80 * RESULTS.uncalibrated.test["accuracy"])


def published_networks():
    """Return the thesis's networks with 32 hidden units, in the form of `our_networks`."""
    frame = pd.read_csv(sys.argv[2]).query("dataset == 'cifar10' and hidden == '32'")
    frame = frame.rename(columns=COLUMNS | {"trained_on": "fit_on"})
    frame = frame.replace({"val": "validation", "kl": "KL", "renyi": "Rényi"})
    return frame.assign(succeeded=frame.test_accuracy >= 0.8 * PUBLISHED_ACCURACY)


OURS, THEIRS = our_networks(), published_networks()
SHARED_BETAS = sorted(set(OURS.query("divergence == 'Rényi' and alpha == 0.5").beta))


def kl(frame, split=SPLITS):
    return frame[(frame.divergence == "KL") & frame.fit_on.isin(np.atleast_1d(split))]


def renyi(frame, split=SPLITS):
    return frame[(frame.divergence == "Rényi") & frame.fit_on.isin(np.atleast_1d(split))]


def sweeps(frame, split):
    """Return the networks of Rényi's divergence of order 0.5, and of KL, at the same betas."""
    both = renyi(frame, split).query("alpha == 0.5"), kl(frame, split)
    return [each[each.beta.isin(SHARED_BETAS)] for each in both]


def headline():
    """Print the calibrators that the holdout chooses, with paired differences from temperature."""
    test = read_split(OUTPUTS / "logits" / "test.npz")

    def probs(name):
        calibrator = stored_calibrator(RECORDS[name], OUTPUTS / "calibrators", "cpu")
        return calibrated(calibrator, test).probabilities

    chosen = {name: [name] for name in ("uncalibrated", "temperature", "anchored")}
    for (divergence, split), part in OURS.groupby(["divergence", "fit_on"]):
        alpha, beta = part.groupby(["alpha", "beta"]).holdout_nll.mean().idxmin()
        order = f" {alpha:g}" * (divergence != "KL")
        names = part.name[(part.alpha == alpha) & (part.beta == beta)]
        chosen[f"{divergence}{order}, beta {beta:g}, on {split}"] = list(names)
    scales, baseline = {"accuracy": 100, "ece": 100, "nll": 1}, probs("temperature")
    heading("Calibrator", "Accuracy %", "Change", "ECE %", "Change", "NLL", "Change")
    for label, names in chosen.items():
        changes = [cb.metrics.differences(probs(name), baseline, test.labels) for name in names]
        cells = []
        for measure, scale in scales.items():
            digits, found = 2 if scale > 1 else 4, scale * np.array([x[measure] for x in changes])
            mean = scale * np.mean([RECORDS[name].test[measure] for name in names])
            reach = f"[{found[:, 1].min():+.{digits}f}, {found[:, 2].max():+.{digits}f}]"
            cells += [f"{mean:.{digits}f}", reach * (label != "temperature")]
        row(label, *cells)


def by_alpha():
    """Print the ECE at K* of Rényi's divergence with beta 1, fitted on validation rows."""
    theirs, ours = (
        renyi(each, "validation").query("beta == 1").groupby("alpha").test_ece
        for each in (THEIRS, OURS)
    )
    heading("Alpha", *(f"{alpha:g}" for alpha, _ in ours))
    row("Thesis, ECE %", *(f"{each:.2f}" for each in theirs.mean()))
    row("Ours, ECE %", *(f"{each.mean():.2f} ± {each.std():.2f}" for _, each in ours))


def underconfident_from(sweep):
    """Return the beta at which the ECE first rises through 10%, by interpolation."""
    sweep = sweep.sort_values("beta")
    after = np.argmax(sweep.large_k_ece.to_numpy() > 10)
    pair = sweep.iloc[after - 1 : after + 1]
    return np.exp(np.interp(np.log(10), np.log(pair.large_k_ece), np.log(pair.beta)))


def cost_of_large_k(part, measure):
    return (part[f"large_k_{measure}"] - part[f"test_{measure}"]).mean()


def lead_of_one_half(part):
    eces = part.query("beta == 1").set_index("alpha").test_ece
    return eces[0.5] - eces.drop(0.5).min()


def statistics(frame):
    """Yield the name and the value of each statistic on which a claim rests, for one seed."""
    train, validation = (underconfident_from(kl(frame, split)) for split in SPLITS)
    yield (
        "KL: log10 of the beta at an ECE of 10%, train over validation",
        np.log10(train / validation),
    )
    yield "KL: fits that succeed, %", 100 * kl(frame).succeeded.mean()
    at_one = renyi(frame).query("beta == 1")
    yield "Rényi with beta 1: fits that succeed, %", 100 * at_one.succeeded.mean()
    value = lead_of_one_half(renyi(frame, "validation"))
    yield "Rényi on validation: ECE of alpha 0.5 minus that of the best other alpha", value
    for split in SPLITS:
        for measure, name in {"accuracy": "accuracy", "ece": "ECE", "nll": "NLL"}.items():
            if f"test_{measure}" in frame:
                value = cost_of_large_k(kl(frame, split), measure)
                yield f"KL on {split}: mean {name}, K = 20,000 minus K\\*", value
        robust, plain = sweeps(frame, split)
        if len(robust) == len(plain):
            good = [(x.succeeded & (x.large_k_ece < 3)).sum() for x in (robust, plain)]
            yield f"On {split}: betas with an ECE below 3%, Rényi minus KL", good[0] - good[1]
            value = robust.large_k_nll.mean() - plain.large_k_nll.mean()
            yield f"On {split}: mean NLL, Rényi minus KL", value
            value = cost_of_large_k(robust, "ece") - cost_of_large_k(plain, "ece")
            yield f"On {split}: rise of the ECE from K\\* to 20,000, Rényi minus KL", value


def claims():
    """Print each statistic's mean over the seeds, with Student's 95% interval."""
    published = dict(statistics(THEIRS[THEIRS.beta.isin(OURS.beta)]))
    seeds = pd.DataFrame([dict(statistics(part)) for _, part in OURS.groupby("seed")])
    heading("Statistic", "Thesis", "Ours", "95% interval")
    for name, values in seeds.items():
        mean, reach = values.mean(), stats.t.ppf(0.975, len(values) - 1) * values.sem()
        theirs = f"{published[name]:.2f}" if name in published else ""
        row(name, theirs, f"{mean:.2f}", f"[{mean - reach:.2f}, {mean + reach:.2f}]")


def draw():
    """Draw the accuracy and the ECE at K* against beta, with the range of the seeds as a band."""
    figure, axes = plt.subplots(2, 2, sharex=True, sharey="row", figsize=(10, 6.5))
    for column, split in enumerate(SPLITS):
        lines = {
            "Thesis, KL": (kl(THEIRS, split), "0.4"),
            "Ours, KL": (kl(OURS, split), "C0"),
            "Ours, Rényi 0.5": (sweeps(OURS, split)[0], "C1"),
        }
        for axis, measure in zip(axes[:, column], ("accuracy", "ece"), strict=True):
            for label, (part, colour) in lines.items():
                found = part.groupby("beta")[f"test_{measure}"].agg(["mean", "min", "max"])
                axis.plot(found["mean"], "o-", markersize=3, color=colour, label=label)
                axis.fill_between(found.index, found["min"], found["max"], color=colour, alpha=0.2)
            level = 100 * RECORDS["temperature"].test[measure]
            axis.axhline(level, color="C2", linestyle="--", label="Ours, temperature scaling")
            axis.grid(alpha=0.25)
        axes[0, column].set(title=f"Fitted on the {split} split", ylim=(90, 97.5))
        axes[1, column].set_xscale("symlog", linthresh=0.1, linscale=0.5)
        axes[1, column].set(xlabel="beta", yscale="log", ylim=(0.2, 50), xlim=(-0.03, 150_000))
    axes[0, 0].set_ylabel("Test accuracy, %")
    axes[1, 0].set_ylabel("Test ECE, %")
    axes[1, 0].yaxis.set_major_formatter("{x:g}")
    axes[0, 0].legend(loc="lower left", frameon=False)
    figure.tight_layout()
    figure.savefig(Path(__file__).parents[1] / "docs/figures/beta.png", dpi=90)


if __name__ == "__main__":
    for part in (headline, by_alpha, claims, draw):
        part()
