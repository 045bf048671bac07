"""Held-out accuracy beside the peers. Usage: accuracy.py [PART ...]"""

import cohorts
import numpy as np
import simulate
from harness import (
    Trusting,
    auc_and_ipa,
    deciles,
    halves,
    peer_risks,
    print_head,
    print_row,
    run_parts,
)

OURS = {"default": {}, "no-tune": {"tune": False}} | {
    m: {"method": m} for m in ("rsf", "cif", "cox")
}


def mean_scores(name, splits):
    if name in OURS:
        models = (Trusting(**OURS[name]).fit(train) for train, _, _ in splits)
        pairs = zip(models, splits, strict=True)
        risks = [model.predict(test, at=at).to_numpy() for model, (_, test, at) in pairs]
    elif (risks := peer_risks(name, splits)) is None:
        return np.nan, np.nan
    pairs = zip(risks, splits, strict=True)
    return np.mean([auc_and_ipa(risk, test, at) for risk, (_, test, at) in pairs], axis=0)


def both(scores):
    return "{:.2f} / {:.2f}".format(*scores)


def cohort_splits(name):
    data = cohorts.survset(name)
    return [(*pair, deciles(data)) for pair in halves(data, 10 if len(data) < 2000 else 4)]


def public_cohorts():
    names, table = [*OURS, "aorsf"], []
    print_head("AUC / IPA on held-out halves", "Cohort", "Rows", *names)
    for cohort in cohorts.TUNING_SET:
        splits = cohort_splits(cohort)
        table.append([mean_scores(name, splits) for name in names])
        print_row(cohort, len(splits[0][0]) + len(splits[0][1]), *map(both, table[-1]))
    print_row("Mean", "", *map(both, np.mean(table, axis=0)))


def scenarios():
    names = ["default", "cox", "aorsf", "rfsrc", "cforest", "rftvc", "coxnet"]
    print_head("IPA on simulated data", "Scenario", "Training rows", *names)
    for scenario, rows, repeats in (
        ("A", 500, 20),
        ("B", 500, 20),
        ("C", 500, 20),
        ("C", 10_000, 1),
    ):
        tests = [simulate.scenario(scenario, max(rows, 1000), 2000 + k) for k in range(repeats)]
        trains = (simulate.scenario(scenario, rows, 1000 + k) for k in range(repeats))
        splits = [(train, test, deciles(test)) for train, test in zip(trains, tests, strict=True)]
        usable = [name for name in names if rows < 1000 or name not in ("cforest", "rfsrc")]
        print_row(
            scenario, rows, *(mean_scores(n, splits)[1] if n in usable else "-" for n in names)
        )


def honesty():
    print_head(
        "Calibration and honesty of the default",
        "Data",
        "Held-out slope",
        "Out-of-bag C",
        "Held-out C",
    )
    sets = {name: cohorts.survset(name) for name in ("flchain", "support2", "Framingham")}
    noise = simulate.scenario("A", 4000, 1)
    noise[["time", "event"]] = noise[["time", "event"]].sample(frac=1, random_state=0).to_numpy()
    for name, data in (sets | {"Simulated noise": noise}).items():
        results = []
        for train, test in halves(data, 4):
            model = Trusting().fit(train)
            metrics = model.evaluate(test, at=deciles(data)).groupby("metric").value.mean()
            own = model.summary()["out_of_bag"]["harrell_c"]
            results.append((metrics.calibration_slope, own, metrics.harrell_c))
        print_row(name, *(f"{value:.3f}" for value in np.mean(results, axis=0)))


def scaling():
    """What the smaller forest for large data costs."""
    print_head("IPA on 100,000 simulated rows", "Scenario", "default", "500 trees", "no-tune")
    for scenario in "BC":
        train, test = (
            simulate.scenario(scenario, 100_000, 1),
            simulate.scenario(scenario, 50_000, 2),
        )
        models = (Trusting(**p).fit(train) for p in ({}, {"trees": 500}, {"tune": False}))
        risks = (model.predict(test, at=deciles(test)).to_numpy() for model in models)
        print_row(scenario, *(auc_and_ipa(risk, test, deciles(test))[1] for risk in risks))


if __name__ == "__main__":
    run_parts(
        {"cohorts": public_cohorts, "scenarios": scenarios, "honesty": honesty, "scaling": scaling}
    )
