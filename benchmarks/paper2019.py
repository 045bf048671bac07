"""Rerun the experiments of Jaeger et al. (2019). Usage: paper2019.py [tables | seeds]

REPEATS sets the number of halvings and seeds (default 30; the paper has 100 to 250). A third as
many data sets are simulated.
"""

import os

import cohorts
import numpy as np
import pandas as pd
import simulate
from harness import Trusting, halves, print_head, print_row, run_parts, scores
from scipy import stats

REPEATS = int(os.environ.get("REPEATS", 30))
METHODS = {
    "orsf": {"method": "orsf", "trees": 1000},
    "orsf-cv": {"method": "orsf-cv", "trees": 1000},
    "cif": {"method": "cif", "trees": 1000},
    "rsf": {"method": "rsf", "trees": 1000, "cuts": 25, "aggregate": "cumhaz"},
    "lasso": {"method": "cox", "alpha": 0.9},
    "ridge": {"method": "cox", "alpha": 0.1},
    "boosted": {"method": "boosted"},
    "oblique": {},
}
# Tables 1, 2, 4 and 5: concordance error, then integrated Brier score, for the first seven above.
PAPER = {
    "A25": (
        [30.79, 30.69, 31.45, 33.90, 30.31, 30.13, 31.32],
        [8.89, 8.89, 8.93, 9.07, 8.73, 8.71, 8.82],
    ),
    "B25": (
        [31.32, 31.14, 31.92, 35.69, 31.32, 30.90, 32.41],
        [8.93, 8.93, 9.02, 9.17, 8.78, 8.74, 8.87],
    ),
    "C25": (
        [29.88, 29.86, 30.49, 32.52, 31.87, 31.63, 30.64],
        [8.91, 8.92, 8.96, 9.00, 8.93, 8.94, 8.78],
    ),
    "A50": (
        [31.00, 30.97, 31.33, 34.06, 32.90, 32.43, 31.60],
        [9.15, 9.16, 9.24, 9.27, 9.11, 9.09, 8.99],
    ),
    "B50": (
        [35.13, 35.20, 35.71, 37.75, 38.39, 38.01, 36.02],
        [11.15, 11.16, 11.16, 11.31, 11.33, 11.31, 11.14],
    ),
    "C50": (
        [37.36, 37.39, 37.44, 40.11, 39.80, 39.14, 38.15],
        [11.38, 11.39, 11.40, 11.58, 11.48, 11.45, 11.38],
    ),
    "PBC": (
        [12.25, 12.29, 12.80, 13.90, 13.72, 12.82, 12.87],
        [5.71, 5.82, 5.79, 5.77, 6.12, 5.92, 5.73],
    ),
    "GBSG2": (
        [28.10, 27.86, 28.40, 28.71, 30.30, 29.99, 28.09],
        [7.10, 7.12, 7.10, 7.21, 7.51, 7.49, 7.20],
    ),
    "MBC": (
        [29.41, 29.27, 27.99, 32.47, 39.79, 35.14, 31.28],
        [9.07, 9.08, 9.11, 9.62, 9.67, 9.33, 9.16],
    ),
}


def deaths_in_pbc():
    return cohorts.pbc().assign(event=lambda data: (data.event == 1) * 1)


def splits_of(name):
    if name in ("PBC", "GBSG2", "MBC"):
        data = deaths_in_pbc() if name == "PBC" else cohorts.survset(name.replace("MBC", "vdv"))
        return halves(data, REPEATS)
    sets = (simulate.scenario(name[0], 1500, seed, int(name[1:])) for seed in range(REPEATS // 3))
    return ((data[:500], data[500:]) for data in sets)


def errors(params, train, test):
    """At 100 times from the first to the median event time."""
    events = test.time[test.event == 1]
    at = np.linspace(events.min(), min(events.median(), train.time.max()), 100)
    model = Trusting(**params).fit(train)
    risk = model.predict(test, at=at).to_numpy()
    table = scores(risk, test, at)
    return 100 * (1 - table.concordance.iloc[-1]), 100 * table.integrated_brier.iloc[0]


def tables():
    means = {
        name: np.mean(
            [[errors(p, *split) for p in METHODS.values()] for split in splits_of(name)], 0
        )
        for name in PAPER
    }
    for which, title in enumerate(("Concordance error", "Integrated Brier score")):
        table = pd.DataFrame({name: mean[:, which] for name, mean in means.items()}, METHODS).T
        print_head(f"{title} x 100 (the paper's in brackets)", "Data", *METHODS)
        for name, row in table.iterrows():
            printed = [*(f" ({value:.2f})" for value in PAPER[name][which]), ""]
            print_row(name, *(f"{a:.2f}{b}" for a, b in zip(row, printed, strict=True)))
        rank_test(table.rank(axis=1).mean(), len(table))


def rank_test(ranks, sets):
    """Section 6: Iman and Davenport's F, and each method against orsf."""
    count = ranks.size
    chi = 12 * sets / (count * (count + 1)) * ((ranks**2).sum() - count * (count + 1) ** 2 / 4)
    f = (sets - 1) * chi / (sets * (count - 1) - chi)
    z = (ranks - ranks["orsf"]) / np.sqrt(count * (count + 1) / (6 * sets))
    print_row("Mean rank", *ranks)
    print_row("p against orsf", *(f"{p:.3f}" for p in 2 * stats.norm.sf(abs(z))))
    print(f"\nF = {f:.1f}, p = {stats.f.sf(f, count - 1, (count - 1) * (sets - 1)):.2g}")


def seeds():
    """Section 5.4, for held-out patients at the 10th, 50th and 90th percentiles of risk."""
    data = deaths_in_pbc()
    order = Trusting().fit(data).predict(data).argsort().to_numpy()
    held = data.index[order[[41, 209, 376]]]
    print_head(
        "Standard deviation over seeds of 5-year survival on PBC",
        "Trees",
        "Low risk",
        "Middle",
        "High risk",
    )
    for trees in (10, 100, 1000):
        models = (
            Trusting(method="orsf", trees=trees, seed=s).fit(data.drop(held))
            for s in range(REPEATS)
        )
        spread = np.std(
            [model.predict(data.loc[held], at=1826).risk_1826 for model in models], axis=0
        )
        print_row(trees, *(f"{value:.4f}" for value in spread))


if __name__ == "__main__":
    run_parts({"tables": tables, "seeds": seeds})
