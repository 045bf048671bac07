"""Features that change: accuracy of the risk ahead, and speed. Usage: visits.py [PART ...]"""

import collections
import runpy
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from harness import HERE, Trusting, halves, measure, ours, print_head, print_row, record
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
        model = Trusting(**roles, event_value=2, censor_value=[0, 1])
        model.fit(data[data.id.isin(train)])
        for year, own in reports.items():
            report = model.evaluate(
                data[data.id.isin(test)], landmark=year * YEAR, at=[2 * YEAR, 5 * YEAR]
            )
            own.append(by_horizon(report, "observed_risk", "predicted_risk", "auc", "scaled_brier"))
    for year, own in reports.items():
        for ahead, (observed, expected, auc, ipa) in zip((2, 5), np.mean(own, axis=0), strict=True):
            print_row(year, ahead, observed / expected, 100 * auc, 100 * ipa)


def nafld(load=None):
    """nafld1, with and without the lab results of nafld2, as published."""
    print_head("nafld, 3 held-out halves", "Visits", "From year", "O/E", "AUC", "IPA")
    if not load:
        from cohorts import from_survival as load
    people, labs, reports = load("nafld1"), load("nafld2"), collections.defaultdict(list)
    roles = {"id": "id", "time": "futime", "event": "status", "exclude": "case.id"}
    for train, test in halves(people, 3):
        for visits, more in ((None, {}), (labs, {"visit_time": "days", "visit_kind": "test"})):
            model = SurvivalForest(**roles, **more).fit(train, visits=visits)
            for year in (0, 5):
                report = model.evaluate(test, visits=visits, landmark=year * YEAR, at=5 * YEAR)
                found = by_horizon(report, "observed_expected", "auc", "scaled_brier")
                reports["yes" if more else "no", year].append(found.to_numpy()[0])
    for key, found in reports.items():
        print_row(*key, *(np.mean(found, axis=0) * [1, 100, 100]))


def write_log(count, rows):
    """Accounts over four years, and a log of so many rows, with an amount for each purchase."""
    rng, first = np.random.default_rng(0), np.datetime64(LAST) - 1460
    start, x = rng.integers(1400, size=count), rng.normal(size=count).round(2)
    life = np.ceil(rng.exponential(900 * np.exp(-x / 2))).astype(int)
    seen = np.minimum(life, 1460 - start)
    left = np.where(life == seen, first + start + life, np.datetime64("NaT"))
    columns = {"customer": range(count), "joined": first + start, "left": left, "x": x}
    pd.DataFrame(columns).to_csv("c.csv", index=False)
    who = rng.choice(count, rows, p=seen / seen.sum())
    day = first + start[who] + (rng.random(rows) ** 1.2 * seen[who]).astype(int)
    kind = rng.choice(4, rows, p=[0.6, 0.25, 0.1, 0.05])
    log = {"customer": who, "seen": day}
    log["kind"] = pa.array(["login", "view", "purchase", "ticket"]).take(kind)
    log["amount"] = pa.array(rng.lognormal(3, 1, rows).round(2), mask=kind != 2)
    pyarrow.csv.write_csv(pa.table(log), "u.csv")


def by_hand(horizon=30):
    """What an analyst builds: LightGBM for one horizon, on weekly rows of rolling features."""
    import lightgbm

    accounts = pd.read_csv("c.csv", parse_dates=["joined", "left"], engine="pyarrow")
    log = pd.read_csv("u.csv", parse_dates=["seen"], engine="pyarrow")
    today = pd.Timestamp(LAST)
    weeks = (accounts.left.fillna(today) - accounts.joined).dt.days // 7 + 1
    rows = accounts.loc[accounts.index.repeat(weeks)]
    rows = rows.assign(tenure=7 * rows.groupby("customer").cumcount())
    rows["seen"] = (rows.joined + pd.to_timedelta(rows.tenure, "D")).astype("M8[s]")
    rows = rows[rows.seen <= today - pd.Timedelta(days=horizon)]
    rows = rows.sort_values("seen", ignore_index=True).assign(month=lambda own: own.seen.dt.month)
    for kind, own in log.astype({"seen": "M8[s]"}).sort_values("seen").groupby("kind"):
        by_account = own.groupby("customer").amount
        own = own.assign(last=own.seen, count=by_account.cumcount() + 1, total=by_account.cumsum())
        now = pd.merge_asof(rows[["customer", "seen"]], own, "seen", by="customer")
        rows[f"{kind}_since"] = (now.seen - now["last"]).dt.days
        for days in (7, 30, 90, 365):
            back = now[["customer"]].assign(seen=now.seen - np.timedelta64(days, "D"))
            then = pd.merge_asof(back, own, "seen", by="customer")
            rows[f"{kind}_{days}"] = count = now["count"].fillna(0) - then["count"].fillna(0)
            if own.amount.count():
                rows[f"{kind}_mean_{days}"] = (now.total - then.total.fillna(0)) / count
    leaves = rows.left <= rows.seen + pd.Timedelta(days=horizon)
    x = rows.drop(columns=["customer", "joined", "left", "seen"])
    lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(x, leaves))


def speed(count):
    """Rows of timings.csv, for so many simulated accounts with 100 rows of log each."""
    write_log(count, 100 * count)
    job, tables = f"{count:,} accounts with {100 * count:,} events", "c.csv --visits u.csv"
    roles = f"--id customer --start joined --end left --as-of {LAST} --visit-time seen"
    peer = measure([sys.executable, __file__, "by_hand"], repeats=1)
    fitting = ours(f"fit {tables} {roles} --visit-kind kind")
    record(f"fit {job}", fitting, {"pandas and lightgbm": {"fit": peer}})
    scoring = ours(f"predict c.sforest {tables} --as-of {LAST} --at 30,90 --extrapolate")
    record(f"predict {job}", scoring)


if __name__ == "__main__":
    if sys.argv[1:] == ["by_hand"]:
        by_hand()
    else:
        parts = {"backtest": backtest, "pbcseq": pbcseq, "nafld": nafld}
        in_scratch_folder(parts | {"speed": lambda: [*map(speed, (20_000, 200_000))]})
