"""Small cases that a forest alone misses. Each gives a table, and knows its own truth."""

import numpy as np
import pandas as pd

HORIZON = 10.0
SITE_EFFECTS = np.random.default_rng(30).normal(0, 1, 30)
RENEWALS, LAPSE, BETWEEN_RENEWALS, MONTHLY = (12, 24, 36), 0.116, 0.005, 0.03


def _noise(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    return pd.DataFrame(rng.standard_normal((rows, 8)).round(4)).add_prefix("x")


def _followed(rng: np.random.Generator, table: pd.DataFrame, rate: np.ndarray) -> pd.DataFrame:
    """The column `truth` is the risk at the horizon, and must be dropped before fitting."""
    time, end = rng.exponential(1 / rate), rng.uniform(0, 4 * HORIZON, len(table))
    outcome = {"time": np.minimum(time, end).round(4) + 1e-4, "event": (time <= end) * 1}
    return table.assign(**outcome, truth=-np.expm1(-rate * HORIZON))


def integer_sites(rng: np.random.Generator, rows: int = 5_000) -> pd.DataFrame:
    """Thirty sites whose numbers have no order."""
    table = _noise(rng, rows).assign(site=rng.integers(30, size=rows))
    return _followed(rng, table, 0.04 * np.exp(SITE_EFFECTS[table.site] + 0.2 * table.x0))


def far_tail(rng: np.random.Generator, rows: int = 100_000) -> pd.DataFrame:
    """Twenty times the hazard in the top 0.3% of `amount`."""
    table = _noise(rng, rows).assign(amount=rng.uniform(0, 1000, rows).round(3))
    return _followed(rng, table, 0.0126 * np.where(table.amount > 997, 20, np.exp(0.3 * table.x0)))


def rare_flag(rng: np.random.Generator, rows: int = 20_000) -> pd.DataFrame:
    """A flag on 0.5% of rows that leaves a twenty-fifth of the hazard."""
    table = _noise(rng, rows).assign(flag=(rng.random(rows) < 0.005) * 1)
    return _followed(rng, table, 0.05 * np.exp(0.3 * table.x0) / np.where(table.flag, 25, 1))


def renewals(rng: np.random.Generator, rows: int = 50_000) -> pd.DataFrame:
    """Yearly plans lapse at their renewals, and monthly plans steadily. Time is in months."""
    table = _noise(rng, rows).assign(yearly=(rng.random(rows) < 0.3) * 1)
    yearly = np.where(np.isin(np.arange(1, 49), RENEWALS), LAPSE, BETWEEN_RENEWALS)
    monthly = MONTHLY * np.exp(0.3 * table[["x0"]].to_numpy())
    leaves = rng.random((rows, 48)) < np.where(table[["yearly"]], yearly, monthly)
    time, end = np.where(leaves.any(1), leaves.argmax(1) + 1, 49), rng.integers(1, 49, rows)
    return table.assign(time=np.minimum(time, end), event=(time <= end) * 1)
