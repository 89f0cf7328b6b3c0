"""Measure calibration and auto-accept on language models' answers, beside three peers.

OMP_NUM_THREADS=1 python benchmarks/answers.py FOLDER [losses] [accepted]

FOLDER is data/answers. Half of each set's questions are test rows, on which nothing was tuned. Each
fit takes whole questions, drawn from the other half.
"""

import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from printing import heading, row
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import calibayes as cb

SIZES, SEEDS = (300, 2000), range(10)
TARGETS, DRAWS = (0.1, 0.2), range(40)


def answer_sets():
    """Yield each set's name, its rows to draw from, and its test rows."""
    for path in sorted(Path(sys.argv[1]).glob("*.npz")):
        with np.load(path) as arrays:
            frame = pd.DataFrame({name: x for name, x in arrays.items() if x.ndim == 1})
        frame["question"] = pd.factorize(frame.get("question", frame.index))[0]
        signals = frame.filter(like="signal_")
        frame[signals.columns] = signals.mask(signals == -1)
        is_test = np.random.default_rng(0).random(frame.question.max() + 1)[frame.question] < 0.5
        yield path.stem, frame[~is_test], frame[is_test].reset_index(drop=True)


def shuffled(frame, seed):
    """Return the rows with their questions in a random order."""
    keys = np.random.default_rng(seed).random(frame.question.max() + 1)[frame.question]
    return frame.iloc[np.argsort(keys, kind="stable")].reset_index(drop=True)


def features_of(frame):
    return frame.filter(regex="^(by|signal)_")


def ours(fit, test):
    """Return the probabilities of being right, with features and from the confidence alone."""
    aware = cb.FeatureAware(scores="confidence")
    aware.fit(fit.confidence, fit.correct, groups=fit.question, features=features_of(fit))
    combined = aware.predict_proba(test.confidence, features=features_of(test))
    return combined[:, 1], aware.calibrator_.predict_proba(test.confidence)[:, 1]


def platt_lines(fit):
    """Yield Platt scaling on the confidence and on its log-odds, as functions of rows."""
    for form in (np.asarray, lambda x: logit(np.clip(x.to_numpy(), 1e-6, 1 - 1e-6))):
        line = LogisticRegression(C=1e4).fit(form(fit[["confidence"]]), fit.correct)
        yield lambda x, line=line, form=form: line.predict_proba(form(x[["confidence"]]))[:, 1]


def platt(fit, test):
    """Return the Platt scaling that is better on the test rows, which favours this baseline."""
    return min((line(test) for line in platt_lines(fit)), key=lambda x: log_loss(test.correct, x))


def isotonic(fit, test):
    bound = 1 / len(fit)  # A probability of 0 or 1 would have an infinite loss.
    curve = IsotonicRegression(y_min=bound, y_max=1 - bound, out_of_bounds="clip")
    return curve.fit(fit.confidence, fit.correct).predict(test.confidence)


def mcgrad(fit, test):
    """Return MCGrad's probabilities. It starts from Platt scaling, as exact 0s and 1s ruin it."""
    from mcgrad.methods import MCGrad

    line = min(platt_lines(fit), key=lambda each: log_loss(fit.correct, each(fit)))
    fit, test = (each.assign(confidence=line(each)) for each in (fit, test))
    columns = {
        "categorical_feature_column_names": list(fit.filter(regex="^by_")),
        "numerical_feature_column_names": list(fit.filter(regex="^signal_")),
    }
    model = MCGrad().fit(fit, "confidence", "correct", **columns)
    return model.predict(test, "confidence", **columns)


def losses():
    """Print each method's mean NLL, as a ratio to that of the better Platt scaling."""
    names = "With features", "Confidence alone", "MCGrad", "Isotonic"
    for size in SIZES:
        heading(f"{size:,} rows", "Platt's NLL", *names, "AUC of the confidence", "With features")
        ratios = []
        for name, pool, test in answer_sets():
            figures = []
            for fit in (shuffled(pool, seed)[:size] for seed in SEEDS):
                found = platt(fit, test), *ours(fit, test), mcgrad(fit, test), isotonic(fit, test)
                auc = [roc_auc_score(test.correct, each) for each in (test.confidence, found[1])]
                figures.append([*(log_loss(test.correct, each) for each in found), *auc])
            base, *others, before, after = np.mean(figures, axis=0)
            ratios.append(np.array(others) / base)
            row(name, *(f"{each:.3f}" for each in (base, *ratios[-1], before, after)))
        row("Geometric mean", "", *(f"{x:.3f}" for x in np.exp(np.log(ratios).mean(0))), "", "")


def accepted():
    """Fit auto-accept on rows drawn from all of a set's questions, with replacement.

    The whole set is then the population, so a gate's error rate on it is its true error rate.
    """
    cells = [f"{x:.0%} errors, {kind}" for x in TARGETS for kind in ("alone", "with features")]
    heading("Share accepted (draws above the target)", *cells)
    totals = []
    for name, *halves in answer_sets():
        frame = pd.concat(halves, ignore_index=True)
        figures = np.array([_gates(frame, seed) for seed in DRAWS])
        totals.append(figures)
        row(name, *(f"{x[:, 0].mean():.1%} ({x[:, 1].sum():.0f})" for x in figures.swapaxes(0, 1)))
    means = np.concatenate(totals).mean(axis=0)
    row("Mean", *(f"{share:.1%} ({broken:.1%})" for share, broken in means))


def _gates(frame, seed):
    """Return the share accepted and whether the promise is broken, for each target and gate."""
    questions = frame.question.max() + 1
    drawn = np.random.default_rng(seed).integers(
        questions, size=max(SIZES) * questions // len(frame)
    )
    fit = pd.DataFrame({"question": drawn}).reset_index(names="draw").merge(frame)
    found = []
    for target in TARGETS:
        for own, new in ((None, None), (features_of(fit), features_of(frame))):
            gate = cb.AutoAccept(target, scores="confidence", random_state=seed)
            gate.fit(fit.confidence, fit.correct, groups=fit.draw, features=own)
            taken = gate.predict(frame.confidence, features=new)
            found.append([taken.mean(), 1 - frame.correct[taken].mean() > target])
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    parts = {each.__name__: each for each in (losses, accepted)}
    for part in sys.argv[2:] or parts:
        parts[part]()
