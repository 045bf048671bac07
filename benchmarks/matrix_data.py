"""The sizes and shapes of data that matrix.py times."""

import functools
from typing import NamedTuple

import cohorts
import numpy as np
import pandas as pd
import simulate
from harness import halves


class Case(NamedTuple):
    """`fit` is timed on the whole. The other commands use a model of `train` on `new`."""

    whole: pd.DataFrame
    train: pd.DataFrame
    new: pd.DataFrame


def simulated(rows, change=None, columns=25):
    train, new = (
        simulate.speed_data(count, seed, columns).pipe(change or pd.DataFrame)
        for count, seed in ((min(rows, 10_000), 1), (rows, 2))
    )
    return Case(train if rows <= 10_000 else new, train, new)


def with_sites(data):
    sites = np.random.default_rng(0).integers(0, 1000, len(data))
    return data.assign(site=[f"s{number}" for number in sites])


def with_rare_events(data):
    end = np.quantile(data.time[data.event == 1], 0.02 / data.event.mean())
    return data.assign(event=data.event * (data.time <= end), time=data.time.clip(upper=end))


def cohort(name):
    data = cohorts.nafld1() if name == "nafld1" else cohorts.survset(name)
    return Case(data, *next(halves(data, 1)))


def in_periods(case):
    """At most 24 periods of equal length."""
    last = case.whole.time.max()
    if last <= 24 and not (case.whole.time % 1).any():
        return case
    return Case(*(d.assign(time=np.ceil(24 * d.time / last).clip(1, 24).astype(int)) for d in case))


SIZES = {"1k": 1000, "10k": 10_000, "100k": 100_000, "1M": 1_000_000}
CASES = {
    **{name: functools.partial(simulated, rows) for name, rows in SIZES.items()},
    "wide": functools.partial(simulated, 300, columns=20_000),
    "levels": functools.partial(simulated, 10_000, with_sites),
    "rare": functools.partial(simulated, 10_000, with_rare_events),
    "ties": functools.partial(simulated, 10_000, lambda data: simulate.in_periods(data, 6)),
    **{n: functools.partial(cohort, n) for n in ("support2", "flchain", "nafld1", "hdfail")},
}
