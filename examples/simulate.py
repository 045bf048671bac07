"""Write the simulated tables that the examples use. No real person is in them.

Usage: python simulate.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def patients(rows, seed):
    """A clinical cohort, followed for up to five years."""
    rng = np.random.default_rng(seed)
    age = rng.normal(62, 11, rows).round()
    stage = rng.choice(["I", "II", "III"], rows, p=[0.4, 0.35, 0.25])
    marker = rng.lognormal(1, 0.7, rows).round(2)
    pressure = rng.normal(130, 18, rows).round()
    smoker = rng.random(rows) < 0.3
    log_risk = 0.045 * (age - 62) + 0.5 * (stage == "II") + 1.1 * (stage == "III")
    log_risk += 0.6 * (np.log(marker) - 1) + ((pressure - 130) / 35) ** 2 + 0.5 * smoker
    failure = np.ceil(4200 * rng.weibull(1.2, rows) * np.exp(-log_risk / 1.2))
    end = np.minimum(rng.integers(300, 3500, rows), 1826)
    columns = {
        "id": [f"P{seed}{number:04d}" for number in range(rows)],
        "time": np.minimum(failure, end).astype(int),
        "event": (failure <= end).astype(int),
        "age": age.astype(int),
        "sex": rng.choice(["female", "male"], rows),
        "stage": stage,
        "marker": np.where(rng.random(rows) < 0.05, np.nan, marker),
        "pressure": pressure.astype(int),
        "smoker": np.where(smoker, "yes", "no"),
    }
    return pd.DataFrame(columns)


def customers(rows, seed):
    """Subscribers, with their tenure in whole months."""
    rng = np.random.default_rng(seed)
    plan = rng.choice(["monthly", "annual"], rows, p=[0.7, 0.3])
    logins, tickets = rng.poisson(9, rows), rng.poisson(0.8, rows)
    month = np.arange(1, 37)
    renewal = np.where((plan == "annual")[:, None], np.where(month % 12 == 0, 0.25, 0.004), 0.04)
    hazard = renewal * np.exp(0.35 * tickets - 0.12 * (logins - 9))[:, None]
    leaves = rng.random(hazard.shape) < hazard
    failure = np.where(leaves.any(1), leaves.argmax(1) + 1, 99)
    end = rng.integers(1, 37, rows)
    columns = {
        "customer": [f"{number:06d}" for number in rng.permutation(rows)],
        "tenure": np.minimum(failure, end),
        "churned": np.where(failure <= end, "yes", "no"),
        "plan": plan,
        "logins": logins,
        "tickets": tickets,
        "region": rng.choice(["EU", "NA", "APAC"], rows),
    }
    return pd.DataFrame(columns)


# A subscriber's engagement has five levels, and may move up or down every 30 days.
LOGINS, DAILY_HAZARD = np.array([1, 6, 15, 30, 55]), np.array([8, 3, 1.2, 0.5, 0.25]) / 1000
MOVES = 0.2 * np.eye(5, k=-1) + 0.12 * np.eye(5, k=1)
MOVES += np.diag(1 - MOVES.sum(1))
DAY = np.timedelta64(1, "D")
OPENED, EXPORTED = np.datetime64("2024-01-01"), np.datetime64("2026-12-31")


def subscribers(rows, seed, pace=1.0):
    """A warehouse's export: one table of customers with dates, and one of their monthly usage.

    The usage has a column `level`, which a real table would not show.
    """
    rng = np.random.default_rng(seed)
    joined = OPENED + rng.integers(0, (EXPORTED - OPENED).astype(int), rows) * DAY
    plan = rng.choice(["basic", "plus"], rows, p=[0.6, 0.4])
    level, left = rng.choice([2, 3, 4], rows), np.full(rows, np.datetime64("NaT", "D"))
    active, usage = np.arange(rows), []
    while active.size:
        today, now = joined[active] + 30 * len(usage) * DAY, level[active]
        counts = {"logins": rng.poisson(LOGINS[now]), "tickets": rng.poisson(0.5, now.size)}
        usage.append(pd.DataFrame({"customer": active, "seen": today, **counts, "level": now}))
        wait = rng.geometric(pace * DAILY_HAZARD[now] * np.where(plan[active] == "plus", 0.6, 1))
        leaves = (wait <= 30) & (today + wait * DAY <= EXPORTED)
        left[active[leaves]] = (today + wait * DAY)[leaves]
        level[active] = (rng.random((now.size, 1)) > MOVES.cumsum(1)[now, :-1]).sum(1)
        active = active[~leaves & (today + 30 * DAY <= EXPORTED)]
    columns = {"customer": np.arange(rows), "joined": joined, "left": left, "plan": plan}
    columns |= {
        "fee": np.where(plan == "plus", 29, 12),
        "region": rng.choice(["EU", "NA", "APAC"], rows),
    }
    return pd.DataFrame(columns), pd.concat(usage, ignore_index=True)


def true_risk(subscribers, usage, day, ahead):
    """For those subscribed on that day, by customer: the risk in so many days from then."""
    day = np.datetime64(day)
    now = subscribers[(subscribers.joined <= day) & ~(subscribers.left <= day)]
    last = usage[usage.seen <= day].sort_values("seen").groupby("customer").last().loc[now.customer]
    stays = 1 - DAILY_HAZARD * np.where(now[["plan"]] == "plus", 0.6, 1)
    chance, since = np.eye(5)[last.level], (day - last.seen).dt.days.to_numpy()
    for days in range(1, ahead + 1):
        chance = chance * stays
        chance = np.where(((since + days) % 30 == 0)[:, None], chance @ MOVES, chance)
    return pd.Series(1 - chance.sum(1), now.index)


def accounts(rows, seed):
    """Accounts with their dates, and a raw log of their logins and support tickets.

    An owner may lose interest, which only the log shows. Annual plans end mostly at a renewal.
    """
    rng = np.random.default_rng(seed)
    joined = OPENED + rng.integers(0, (EXPORTED - OPENED).astype(int), rows) * DAY
    annual, left = rng.random(rows) < 0.5, np.full(rows, np.datetime64("NaT", "D"))
    bored, log = np.zeros(rows, bool), []
    for today in np.arange(OPENED, EXPORTED + DAY):
        active = (joined < today) & np.isnat(left)
        bored ^= active & (rng.random(rows) < np.where(bored, 0.003, 0.002))
        renews = (today - joined).astype(int) % 365 == 0
        hazard = np.where(annual, np.where(renews, 0.1, 0.00005), 0.0005) * np.where(bored, 6, 1)
        left[active & (rng.random(rows) < hazard)] = today
        for kind, rates in {"login": (0.05, 0.005), "ticket": (0.002, 0.008)}.items():
            happens = active & np.isnat(left) & (rng.random(rows) < np.take(rates, bored))
            log += [(account, today, kind) for account in np.flatnonzero(happens)]
    plan = np.where(annual, "annual", "monthly")
    columns = {"account": np.arange(rows), "joined": joined, "left": left, "plan": plan}
    columns |= {"fee": rng.choice([12, 29], rows), "region": rng.choice(["EU", "NA", "APAC"], rows)}
    return pd.DataFrame(columns), pd.DataFrame(log, columns=["account", "seen", "type"])


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    patients(1000, 1).to_csv(folder / "patients.csv", index=False)
    patients(500, 2).to_csv(folder / "new_patients.csv", index=False)
    customers(2000, 3).to_csv(folder / "customers.csv", index=False)
    members, usage = subscribers(1500, 4)
    members.to_csv(folder / "subscribers.csv", index=False)
    usage.drop(columns="level").to_csv(folder / "usage.csv", index=False)
    for name, table in zip(("accounts", "events"), accounts(2000, 5), strict=True):
        table.to_csv(folder / f"{name}.csv", index=False)
