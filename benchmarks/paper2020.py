"""Rerun the experiments of Schmid et al. (2020). Usage: paper2020.py [unemployment | simulation]"""

import cohorts
import numpy as np
import simulate
from harness import Trusting, halves, print_head, print_row, run_parts

AS_PUBLISHED = {"method": "discrete", "min_split": 10, "sampling": "bootstrap"}
VARIANTS = {
    "HD": AS_PUBLISHED | {"resample": "periods"},
    "GI": AS_PUBLISHED | {"resample": "periods", "split": "gini"},
    "HD_BA": AS_PUBLISHED,
    "GI_BA": AS_PUBLISHED | {"split": "gini"},
    "default": {"method": "discrete"},
}
PAPER = {
    "HD": (0.663, 0.198),
    "GI": (0.660, 0.201),
    "HD_BA": (0.665, 0.203),
    "GI_BA": (0.660, 0.207),
}


def unemployment():
    splits = list(halves(cohorts.unemployment(), 100, 0.8))
    print_head(
        "Unemployment: medians over 100 splits",
        "Variant",
        "C",
        "Paper's C",
        "Prediction error",
        "Paper's error",
    )
    for name, params in VARIANTS.items():
        reports = (Trusting(**params).fit(train).evaluate(test, at=4) for train, test in splits)
        values = [report.set_index("metric").value for report in reports]
        c, error = np.median(
            [(v.discrete_c, v.integrated_prediction_error) for v in values], axis=0
        )
        printed = PAPER.get(name, (np.nan, np.nan))
        print_row(name, *(f"{value:.3f}" for value in (c, printed[0], error, printed[1])))


def simulation_error(params, data, truth):
    """The paper's Err: squared error of survival, weighted by the share of times in each period."""
    train, test, periods = data[:1000], data[1000:], np.arange(1, truth.shape[1] + 1)
    model = Trusting(**params).fit(train)
    reached = periods[periods <= train.time.max()]
    survival = model.predict(test, type="survival", at=reached).to_numpy()
    survival = np.pad(survival, ((0, 0), (0, periods.size - reached.size)), "edge")
    shares = [(test.time == period).mean() for period in periods]
    return np.square(survival - truth[1000:]).mean(0) @ shares


def simulation():
    methods = VARIANTS | {"rsf": {"method": "rsf", "cuts": 0, "min_leaf": 3, "aggregate": "cumhaz"}}
    print_head("Simulation: mean Err x 100 over 5 data sets", "k", "Censoring", *methods)
    for censoring in (0.3, 0.7):
        for periods in (5, 7, 10):
            sets = [simulate.discrete_scenario(2000, periods, censoring, seed) for seed in range(5)]
            errors = (np.mean([simulation_error(p, *s) for s in sets]) for p in methods.values())
            print_row(periods, f"{censoring:.0%}", *(100 * error for error in errors))


if __name__ == "__main__":
    run_parts({"unemployment": unemployment, "simulation": simulation})
