"""Features that change: accuracy of the risk ahead, and speed. Usage: visits.py [PART ...]"""

import runpy
import sys
import time

import numpy as np
import pandas as pd
from harness import HERE, Timing, halves, measure, ours, print_head, print_row, record, run_peer
from speed import in_scratch_folder

from survforest_cli import SurvivalForest, evaluate_scored

SIMULATE = runpy.run_path(HERE.parent / "examples" / "simulate.py")
DAY, LAST, YEAR, SPLITS = "2026-06-30", "2026-12-31", 365, 20
DATES = {"id": "customer", "start": "joined", "end": "left"}


def by_horizon(report, *names):
    return report.dropna(subset="time").pivot(index="time", columns="metric", values="value")[
        [*names]
    ]


def backtest():
    print_head(
        "A backtest on 20,000 simulated subscribers", "Days", "O/E", "AUC", "The truth's AUC"
    )
    later, found = {"landmark": DAY, "as_of": LAST, "at": [30, 180]}, []
    for seed in range(3):
        customers, whole = SIMULATE["subscribers"](20_000, seed)
        usage = whole.drop(columns="level")
        model = SurvivalForest(**DATES, as_of=DAY, visit_time="seen").fit(customers, visits=usage)
        truth = {f"risk_{h}": SIMULATE["true_risk"](customers, whole, DAY, h) for h in later["at"]}
        best = by_horizon(evaluate_scored(customers.assign(**truth), **DATES, **later), "auc")
        own = by_horizon(
            model.evaluate(customers, visits=usage, **later), "observed_expected", "auc"
        )
        found.append(np.c_[own, best])
    for days, row in zip(later["at"], np.mean(found, axis=0), strict=True):
        print_row(days, *(f"{value:.3f}" for value in row))


def pbcseq():
    """As published, with a transplant as censoring."""
    print_head(f"pbcseq, {SPLITS} held-out halves", "From year", "Years ahead", "O/E", "AUC", "IPA")
    import cohorts  # which needs the public data sets

    data, reports = cohorts.from_survival("pbcseq"), {0: [], 1: [], 2: [], 4: []}
    roles = {"id": "id", "time": "futime", "event": "status", "visit_time": "day"}
    for train, test in halves(data.id.unique(), SPLITS):
        model = SurvivalForest(**roles, event_value=2, censor_value=[0, 1])
        model.fit(data[data.id.isin(train)])
        for year, own in reports.items():
            report = model.evaluate(
                data[data.id.isin(test)], landmark=year * YEAR, at=[2 * YEAR, 5 * YEAR]
            )
            own.append(by_horizon(report, "observed_risk", "predicted_risk", "auc", "scaled_brier"))
    for year, own in reports.items():
        for ahead, (observed, expected, auc, ipa) in zip((2, 5), np.mean(own, axis=0), strict=True):
            print_row(year, ahead, observed / expected, 100 * auc, 100 * ipa)


def landmark_rows(customers, usage, spacing=180):
    """What one would build by hand: a row every so many days, with the last visit before it."""
    day = pd.Timestamp(LAST)
    lived = (customers.left.fillna(day) - customers.joined).dt.days
    rows = customers.loc[customers.index.repeat(-(-lived // spacing))]
    rows = rows.assign(so_far=spacing * rows.groupby("customer").cumcount())
    rows = rows.assign(
        seen=rows.joined + pd.to_timedelta(rows.so_far, "D"), time=lived - rows.so_far
    )
    rows = pd.merge_asof(rows.sort_values("seen"), usage.sort_values("seen"), "seen", by="customer")
    return rows.assign(event=rows.left.notna() * 1).drop(
        columns=["customer", "joined", "left", "seen"]
    )


def speed(count):
    """Rows of timings.csv, for so many simulated subscribers with 25 visits each."""
    customers, usage = SIMULATE["subscribers"](count, 1, pace=0.3)
    usage = usage.drop(columns="level")
    between = usage.sample(25 * count - len(usage), random_state=0)
    usage = pd.concat([usage, between.assign(seen=between.seen + pd.Timedelta("1D"))])
    customers.to_csv("c.csv", index=False)
    usage.sample(frac=1, random_state=0).to_csv("u.csv", index=False)
    job = f"{count:,} subscribers with {25 * count:,} visits"
    began = time.perf_counter()
    tables = (
        pd.read_csv("c.csv", parse_dates=["joined", "left"]),
        pd.read_csv("u.csv", parse_dates=["seen"]),
    )
    rows = landmark_rows(*tables)
    building = time.perf_counter() - began
    rows.to_csv("rows.csv", index=False)
    boosting = run_peer("lightgbm", [{"train": "rows.csv", "tasks": []}], 300)
    peers = {
        "pandas and lightgbm": {
            k: t._replace(seconds=t.seconds + building) for k, t in boosting.items()
        }
    }
    roles = f"--id customer --start joined --end left --as-of {LAST} --visit-time seen"
    record(f"fit {job}", ours(f"fit c.csv --visits u.csv {roles}"), peers)
    ready = customers.merge(usage.drop_duplicates("customer").drop(columns="seen"))
    ready.to_csv("ready.csv", index=False)
    reading = "from survforest_cli.io.reading import *; read_table('u.csv', Reading(), 2)"
    plain = (
        ours("predict c.sforest ready.csv --at 30,90").seconds
        + measure([sys.executable, "-c", reading]).seconds
    )
    scoring = ours(
        f"predict c.sforest c.csv --visits u.csv --as-of {LAST} --at 30,90 --extrapolate"
    )
    record(
        f"predict {job}",
        scoring,
        {"reading the visits, and a plain predict": {"fit": Timing(plain)}},
    )


if __name__ == "__main__":
    in_scratch_folder(
        {"backtest": backtest, "pbcseq": pbcseq, "speed": lambda: [*map(speed, (20_000, 200_000))]}
    )
