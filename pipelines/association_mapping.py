"""Association mapping on SIMULATED genotypes: batch gradient descent, online LMS and the normal equations.

543 individuals have 34 markers, coded 0/1/2, and a continuous trait that six of the markers affect. It
prints test MSE against training size, and draws a figure (it needs the `plot` extra).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import streamreg as sr

INDIVIDUALS, MARKERS, TESTED = 543, 34, 143
STEP, EPOCHS, TOL = 1e-6, 2000, 1e-4
SIZES = [40, 60, 100, 200, 400]


def simulate(random: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Each of two chromosomes copies the marker before it with probability 0.4, as linkage would."""
    alleles = random.random((2, INDIVIDUALS, MARKERS)) < random.uniform(0.15, 0.5, MARKERS)
    for j in range(1, MARKERS):
        alleles[..., j] = np.where(random.random((2, INDIVIDUALS)) < 0.4, alleles[..., j - 1], alleles[..., j])
    genotypes, effects = alleles.sum(axis=0), np.zeros(MARKERS)
    effects[random.choice(MARKERS, 6, replace=False)] = random.choice([-1, 1], 6) * random.uniform(0.4, 0.9, 6)
    people = pd.DataFrame(genotypes).add_prefix("m")
    return people.assign(trait=genotypes @ effects + random.normal(size=INDIVIDUALS)), effects


def textbook_lms(X: np.ndarray, y: np.ndarray, moments: sr.Moments) -> tuple[sr.LMS, list[float]]:
    """The same stopping rule as gradient descent's: the change in training MSE, which the moments give."""
    learner, curve = sr.LMS(lr=STEP, standardize=False), [np.mean(y**2)]
    while len(curve) <= EPOCHS and (len(curve) < 2 or abs(curve[-2] - curve[-1]) >= TOL):
        curve.append(moments.mse(learner.partial_fit(X, y).linear())[0])
    return learner, curve[1:]


def fit_all(train: pd.DataFrame) -> tuple[dict, dict]:
    X, y = train.drop(columns="trait").to_numpy(float), train["trait"].to_numpy()
    moments = sr.Moments().update(X, y)
    batch, (online, curve) = moments.gradient_descent(STEP, EPOCHS, TOL), textbook_lms(X, y, moments)
    models = {"batch descent": batch, "online LMS": online, "normal equations": moments.solve()}
    models["ridge (cv)"] = sr.solve(train, "trait", l2="cv").reference
    models["lasso (cv)"] = sr.solve(train, "trait", l1="cv").reference
    models["auto, one pass"] = sr.LMS().fit(X, y)
    return models, {"batch descent": batch.curve, "online LMS": curve}


def draw(curves: dict, models: dict, effects: np.ndarray, errors: pd.DataFrame, path: Path) -> None:
    figure = Figure((15, 4.4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    for (name, curve), style in zip(curves.items(), ("-", "--"), strict=True):
        left.plot(curve, style, label=name)
    left.axhline(models["normal equations"].loss, color="C2", label="normal equations")
    left.set(xlabel="epoch", ylabel="training MSE", title="Convergence, 400 individuals")
    middle.bar(range(MARKERS), effects, color="0.85", label="true effect")
    for (name, model), marker in zip(models.items(), "+x.^vs", strict=True):
        middle.plot(model.coef_, marker, markersize=4, label=name)
    middle.set(xlabel="marker", ylim=(-1, 1.1), title="Coefficients, 400 individuals")
    errors.plot(ax=right, logx=True, logy=True, style=["-", "--", *"----"])
    right.set(xlabel="training individuals", ylabel="test MSE", title="Test error (the noise is 1)")
    right.set_xticks(SIZES, map(str, SIZES))
    right.set_yticks([1, 1.5, 2, 3, 5], ["1", "1.5", "2", "3", "5"])
    right.minorticks_off()
    for axes in left, middle, right:
        axes.legend(fontsize=8, ncols=1 + 2 * (axes is middle))
    figure.suptitle("Simulated genotypes")
    figure.savefig(path, dpi=90)


def main(out: Path, splits: int = 10) -> None:
    random = np.random.default_rng(0)
    people, effects = simulate(random)
    errors = []
    for _ in range(splits):
        shuffled = people.sample(frac=1, random_state=random)
        test = shuffled[:TESTED]
        for size in SIZES:
            models, curves = fit_all(shuffled[TESTED : TESTED + size])
            X = test.drop(columns="trait").to_numpy(float)
            errors.append({"size": size} | {k: np.mean((m.predict(X) - test["trait"]) ** 2) for k, m in models.items()})
    table = pd.DataFrame(errors).groupby("size").mean()
    print(f"Test MSE on simulated data, the mean of {splits} splits:\n{table.round(2).to_string()}")
    gap = np.abs(models["batch descent"].coef_ - models["online LMS"].coef_).max()
    print(f"With 400 individuals, batch and online differ by at most {gap:.1e} in a coefficient,")
    print(f"and stop after {len(curves['batch descent'])} and {len(curves['online LMS'])} epochs.")
    draw(curves, models, effects, table, out / "association_mapping.png")


if __name__ == "__main__":
    (out := Path(sys.argv[1] if sys.argv[1:] else "out")).mkdir(exist_ok=True)
    main(out)
