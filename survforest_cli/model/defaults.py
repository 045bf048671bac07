"""Each method's fixed defaults, which grow with the data."""

import dataclasses
import math
from typing import Any, NamedTuple

from survforest_cli.errors import InputError
from survforest_cli.model.settings import Settings

# In one tree's sample. Rows set the time that a tree takes, and events its size.
MOST_ROWS, MOST_EVENTS = 400_000, 160_000
MOST_DISCRETE_ROWS = 200_000  # each stands for many person-periods
MOST_LEAVES = 2_500  # roughly, in one tree


class Size(NamedTuple):
    rows: int
    events: int
    columns: int
    person_periods: int
    delayed: bool
    weight_spread: float  # the weights' coefficient of variation
    outcome_sampled: bool = False  # whether the weights depend on the outcome


def with_defaults(asked: Settings, size: Size) -> Settings:
    """The settings with every choice made."""
    if size.delayed and asked.aggregate in ("survival", "cumhaz"):
        raise InputError(
            f"--aggregate {asked.aggregate} cannot be used with --entry: a leaf with no one at "
            "risk would count as having no hazard. Use weighted or pooled."
        )
    defaults = _defaults(asked, size)
    left_open = {name: value for name, value in defaults.items() if getattr(asked, name) is None}
    settings = dataclasses.replace(asked, **left_open)
    columns = size.columns + (asked.method == "discrete")
    if settings.mtry is not None and settings.mtry > columns:
        if asked.mtry is not None:
            raise InputError(f"--mtry {asked.mtry} is more than the {columns} encoded columns.")
        return dataclasses.replace(settings, mtry=columns)
    return settings


def _defaults(asked: Settings, size: Size) -> dict[str, Any]:
    if asked.method == "cox":
        return {"alpha": 0.1}
    by_bootstrap = asked.method == "rsf" or asked.resample == "periods"
    sampling = asked.sampling or ("bootstrap" if by_bootstrap else "subsample")
    fraction = 1.0 if sampling == "bootstrap" else 0.632
    most_rows = MOST_DISCRETE_ROWS if asked.method == "discrete" else MOST_ROWS
    largest = min(most_rows / size.rows, MOST_EVENTS / size.events)
    fraction = asked.sample_fraction or min(fraction, round(largest, 6))
    forest = {"trees": 500, "max_depth": 100, "sampling": sampling, "sample_fraction": fraction}
    if asked.method == "discrete":
        return forest | {
            "mtry": math.isqrt(size.columns + 1),
            "min_leaf": 1,
            "min_split": max(100, round(size.person_periods * fraction / 200)),
            "cuts": 0,
            "split": "hellinger",
            "resample": "subjects",
        }
    root = math.sqrt(size.columns)
    mtry = math.ceil({"oblique": 2 * root, "cif": max(root, 5)}.get(asked.method, root))
    # A direction with many terms fits noise, which only a larger leaf averages away.
    least = min(max(round(math.sqrt(mtry)), 5), 10) if asked.method == "oblique" else 5
    # Among a few rows of unequal weight, the light ones count for too much.
    least = max(least, min(round(least * (1 + 3 * min(size.weight_spread, 1.5))), size.rows // 40))
    min_leaf = asked.min_leaf or max(least, round(size.rows * fraction / MOST_LEAVES / 2))
    forest |= {"mtry": mtry, "min_leaf": min_leaf, "min_split": 2 * min_leaf}
    logrank = {"min_leaf_events": 1, "min_split_events": 5, "aggregate": "survival"}
    orsf = logrank | {"cuts": 25, "min_statistic": 0.455, "gamma": 0.5}
    own: dict[str, dict[str, Any]] = {
        "oblique": logrank
        | {
            "min_leaf_events": 0,
            "cuts": 2,
            "min_statistic": 6.0,
            "tries": 4,
            "step": "diagonal",
            "shrinkage": 2.0,
            "early_share": 0.5,
        },
        "orsf": orsf | {"alpha": 0.5},
        "orsf-cv": orsf | {"alpha": 0.05},
        "rsf": logrank | {"cuts": 10, "min_statistic": 0.0},
        "cif": {"significance": 0.5, "aggregate": "pooled"},
    }
    late = {"aggregate": "weighted"} if size.delayed else {}
    # A leaf with a few light cases and no heavy control has a risk of 1. Pooling weighs it lightly.
    sampled = {"aggregate": "pooled"} if size.outcome_sampled else {}
    return forest | own[asked.method] | late | sampled
