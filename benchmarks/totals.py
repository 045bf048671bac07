"""How often does the 95% range of `predict --totals` hold what then happens, in simulated books?

    python benchmarks/totals.py [--method cox] [--studies 40] [--designs plain,season]

Each study fits a model to a new sample of dated subscriptions, and forecasts new books from its
last day. The result is each design's coverage, in percent.
"""

import argparse
import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from survforest_cli import SurvivalForest

HORIZONS = [30, 90, 365]
BOOKS = {"small": 200, "large": 20_000}  # of subscriptions that ever began
PLANS = {"basic": (0.6, 1.0), "plus": (0.3, 0.6), "trial": (0.1, 2.0)}  # share, and hazard ratio
REGIONS, DAYS = 30, 4 * 365


class Design(NamedTuple):
    swing: float = 0  # of the season, to either side
    shocks: float = 0  # the spread of the months' own log hazards
    renewals: bool = False  # a quarter of one plan leaves on each anniversary, and a cause competes
    visits: bool = False


DESIGNS = {
    "plain": Design(),
    "season": Design(swing=0.4),
    "shocks": Design(shocks=0.15),
    "renewals": Design(renewals=True),
    "visits": Design(visits=True),
    "visits+season": Design(swing=0.4, visits=True),
}


class World:
    """One business, whose regions and months differ in ways that are drawn once."""

    def __init__(self, rng, design):
        self.rng, self.design = rng, design
        self.today = np.datetime64("2024-01-01") + rng.integers(365)
        self.days = self.today + np.arange(-DAYS, max(HORIZONS) + 2)
        month = self.days.astype("M8[M]").astype(int)
        season = 1 + design.swing * np.cos(2 * np.pi * month / 12)
        self.clock = np.cumsum(season * rng.lognormal(0, design.shocks, month.max() + 1)[month])
        self.regions = rng.lognormal(0, 0.2, REGIONS)

    def subscriptions(self, count):
        """With the dates on which they will end, past today too."""
        rng, (shares, ratios) = self.rng, np.transpose([*PLANS.values()])
        plan, region = rng.choice(len(PLANS), count, p=shares), rng.integers(REGIONS, size=count)
        usage, start = rng.normal(size=count), rng.integers(DAYS, size=count)
        rate = ratios[plan] * self.regions[region] * np.exp(0.5 * usage + 0.5 * (usage > 1)) / 900
        end = np.searchsorted(self.clock, self.clock[start] + rng.exponential(1 / rate))
        moves = np.full(count, np.inf)
        if self.design.renewals:
            end = np.minimum(end, start + 365 * np.where(plan == 1, rng.geometric(0.25, count), 99))
            moves = start + np.ceil(rng.exponential(2000 * np.exp(0.3 * usage)))
        columns = {
            "id": np.arange(count),
            "joined": self.days[start],
            "left": self.days[np.minimum(end, moves).clip(max=self.days.size - 1).astype(int)],
            "reason": np.where(moves < end, "moved", "quit"),
            "plan": np.array([*PLANS])[plan],
            "region": np.char.add("r", region.astype(str)),
            "usage": usage,
            "noise": rng.normal(size=count),
            "revenue": rng.lognormal(3, 0.8, count),
        }
        return pd.DataFrame(columns)

    def visits(self, table):
        """Readings that say nothing, but that make the model one of features that change."""
        rows = table.loc[table.index.repeat(3)]
        seen = rows.joined + pd.to_timedelta(self.rng.integers(DAYS, size=len(rows)), "D")
        visits = pd.DataFrame(
            {"id": rows.id, "seen": seen, "mood": self.rng.normal(size=len(rows))}
        )
        return visits[(seen < rows.left) & (seen <= self.today)]


def study(seed, design, method, rows):
    """Whether each range held: for each book and horizon, in all and by group."""
    with_visits = DESIGNS[design].visits
    world = World(np.random.default_rng(seed), DESIGNS[design])
    today, train = str(world.today), world.subscriptions(rows)
    roles = {"id": "id", "start": "joined", "end": "left", "as_of": today, "exclude": ["revenue"]}
    roles |= {"event": "reason", "event_value": "quit"}
    roles |= {"competing": "moved"} if DESIGNS[design].renewals else {}
    roles |= {"visit_time": "seen"} if with_visits else {}
    model = SurvivalForest(method=method, jobs=1, **roles)
    model.fit(train, visits=world.visits(train) if with_visits else None)
    for size, count in BOOKS.items():
        book = world.subscriptions(count).query("left > @today").assign(all="")
        visits = world.visits(book) if with_visits else None
        asked = {"at": HORIZONS, "as_of": today, "extrapolate": True, "value": "revenue"}
        for by in ("all", "plan", "region") if size == "large" else ("all", "plan"):
            groups = dict([*book.groupby(by)])
            for line in model.predict(book, visits, totals=True, by=by, **asked).itertuples():
                group = groups[getattr(line, by)]
                gone = group.revenue[
                    (group.left <= world.today + int(line.time)) & (group.reason == "quit")
                ]
                cell = {"design": design, "book": size, "by": by, "time": line.time}
                yield cell | {
                    "events": line.events_low <= len(gone) <= line.events_high,
                    "value": line.value_lost_low <= gone.sum() <= line.value_lost_high,
                }


def coverage(designs, method, studies, rows=4000):
    """One row for each range that was given."""
    runs = (study(seed, design, method, rows) for design in designs for seed in range(studies))
    return pd.DataFrame(line for run in runs for line in run)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="oblique")
    parser.add_argument("--studies", type=int, default=40)
    parser.add_argument("--rows", type=int, default=4000, help="in each training sample")
    parser.add_argument("--designs", default=",".join(DESIGNS))
    options = parser.parse_args()
    logging.disable()
    held = coverage(options.designs.split(","), options.method, options.studies, options.rows)
    table = held.pivot_table(["events", "value"], ["design", "book", "by"], "time", margins=True)
    print((100 * table.astype(float)).round(1).to_string())
