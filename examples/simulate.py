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


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    patients(1000, 1).to_csv(folder / "patients.csv", index=False)
    patients(500, 2).to_csv(folder / "new_patients.csv", index=False)
    customers(2000, 3).to_csv(folder / "customers.csv", index=False)
