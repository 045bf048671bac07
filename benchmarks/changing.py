"""Accuracy on simulated subjects whose state changes. Usage: changing.py [WORLD ...]

A subject is either well or troubled. The state is hidden, sets the hazard, and leaves rows in a
log. The truth is the exact risk given the log, so only a perfect model explains 100% of it.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import print_head, print_row

from survforest_cli import SurvivalForest

DAYS = 1300
DATES = pd.date_range("2021-03-01", periods=2 * DAYS)
TODAY = str(DATES[DAYS - 1].date())


class Kind(NamedTuple):
    chances: tuple[float, float]  # of a row on a day when one is due, if well and if troubled
    every: int = 1  # days
    shift: float | None = None  # of its value when troubled, in standard deviations


class World(NamedTuple):
    subjects: int
    horizon: int
    moves: tuple[float, float]  # the daily chances of becoming troubled, and of recovering
    harm: float  # the hazard ratio of trouble
    kinds: dict[str, Kind]
    hazard: Callable  # when well, from the subjects, their tenures and the date


def two_cycles(rows, tenure, date):
    half_yearly, monthly = np.where(tenure % 182, 5e-5, 0.05), np.where(tenure % 30, 1e-4, 0.015)
    return np.where(rows.plan == "a", half_yearly, monthly)


def anniversaries(rows, tenure, date):
    due = (rows.joined.dt.day == date.day) & (rows.joined.dt.month == date.month)
    return np.where(rows.plan == "a", np.where(due, 0.08, 3e-5), 4e-4)


def wave(rows, tenure, date):
    """Smooth seasons, a risky start, and one bad month that must not come back."""
    once = 2.5 if (date.year, date.month) == (2022, 10) else 1
    return (
        3e-4 * once * np.exp(np.cos(date.day_of_year / 58.1) / 2) * (1 + 2 * np.exp(-tenure / 60))
    )


WORLDS = {
    "cycles": World(12_000, 14, (0.01, 0.02), 5, {"usage": Kind((1, 1), 7, -1)}, two_cycles),
    "calendar": World(9000, 60, (0.003, 0.005), 5, {"login": Kind((0.1, 0.02))}, anniversaries),
    "emergencies": World(
        5000, 14, (0.001, 0.08), 120,
        {"emergency": Kind((0.0002, 0.3)), "checkup": Kind((0.7, 0.7), 90, 1)}, lambda *_: 2e-4,
    ),
    "clicks": World(
        5000, 60, (0.003, 0.005), 7,
        {"click": Kind((0.6, 0.45)), "spend": Kind((0.2, 0.2), 1, -0.5)}, lambda *_: 2e-4,
    ),
    "wave": World(10_000, 45, (0.01, 0.02), 6, {"usage": Kind((0.9, 0.9), 14, -1.5)}, wave),
    "clinic": World(
        1000, 180, (0.001, 0), 10,
        {name: Kind((0.9, 0.9), 120, shift) for name, shift in zip("pqr", (2, 1, 0), strict=True)},
        lambda *_: 1.5e-4,
    ),
}  # fmt: skip


def simulate(world, seed=0):
    """The subjects, their log, and the true risks of those who are still there."""
    rng, count = np.random.default_rng(seed), world.subjects
    start, end = rng.integers(DAYS, size=count), np.full(count, -1)
    rows = pd.DataFrame({"id": range(count), "joined": DATES[start]})
    rows = rows.assign(plan=rng.choice(["a", "b"], count), x=rng.normal(size=count).round(2))
    rows["noise"] = rng.normal(size=count).round(2)
    (worsens, recovers), log = world.moves, []
    moves = np.array([[1 - worsens, worsens], [recovers, 1 - recovers]])
    state, belief = np.zeros(count, int), np.tile([1.0, 0], (count, 1))

    def hazards(day):
        well = world.hazard(rows, np.maximum(day - start, 1), DATES[day]) * np.exp(0.3 * rows.x)
        return np.outer(well, [1, world.harm]).clip(max=0.9)

    for day in range(DAYS):
        on, hazard = (start < day) & (end < 0), hazards(day)
        state = np.where(on, rng.random(count) < moves[state, 1], state)
        belief[on] = (belief @ moves * (1 - hazard))[on]
        end[on & (rng.random(count) < hazard[np.arange(count), state])] = day
        for name, (chances, every, shift) in world.kinds.items():
            due = np.flatnonzero((start <= day) & (end < 0) & ((day - start) % every == 0))
            seen = rng.random(due.size) < np.take(chances, state[due])
            belief[due] *= np.where(seen[:, None], chances, np.subtract(1, chances))
            who, value = due[seen], np.nan
            if shift is not None:
                value = rng.normal(shift * state[who]).round(2)
                belief[who] *= np.exp(-np.square(value[:, None] - [0, shift]) / 2)
            log.append(pd.DataFrame({"id": who, "seen": DATES[day], "kind": name, "value": value}))
        belief /= belief.sum(1, keepdims=True)
    for day in range(DAYS, DAYS + world.horizon):
        belief = belief @ moves * (1 - hazards(day))
    rows["left"] = DATES[end].where(end >= 0)
    return rows, pd.concat(log, ignore_index=True), pd.Series(1 - belief.sum(1))[end < 0]


def main(names):
    print_head("Simulated subjects who change", "World", "Explained, %", "Predicted / true")
    roles = {"id": "id", "start": "joined", "end": "left", "visit_time": "seen"}
    for name in names or WORLDS:
        world = WORLDS[name]
        rows, log, truth = simulate(world)
        model = SurvivalForest(**roles, visit_kind="kind", as_of=TODAY).fit(rows, visits=log)
        risks = model.predict(rows, visits=log, as_of=TODAY, at=world.horizon, extrapolate=True)
        risk = risks.iloc[truth.index, -1]
        explained = 100 * (1 - np.square(risk - truth).mean() / truth.var())
        print_row(name, explained, risk.mean() / truth.mean())


if __name__ == "__main__":
    main(sys.argv[1:])
