"""A forest's parameters with every choice made, and the defaults that the forests share."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, Self

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.kernels.aggregation import POOLING
from survforest_cli.kernels.growing import Search
from survforest_cli.kernels.types import (
    EVENT,
    EVENT_TIMES,
    EVERY_CHANGE,
    ONE_HAZARD,
    Array,
    Bagging,
    Rules,
    Sample,
)
from survforest_cli.kernels.workspace import Workspace, new_workspace
from survforest_cli.methods.settings import Settings
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TIME_POINTS, TimeGrid, event_time_grid

SUBSAMPLE = 0.632  # the share of distinct rows that a bootstrap sample has
# The most in one tree's bag. Rows set the time that a tree takes, and events its size.
BAG_ROWS, BAG_EVENTS = 400_000, 160_000
MOST_LEAVES = 2_500  # roughly, in one tree
SMALLEST_LEAF = 5  # rows
POOLED_TIME_POINTS = 250  # pooled counts are summed at every point, whatever the horizons
UNEQUAL_WEIGHTS = 1.5  # the ratio between cases and the rest that marks a case-control sample
# What a leaf must record, where its event times are not enough for the way that trees combine.
LEAVES = dict.fromkeys(POOLING, EVERY_CHANGE) | {"hazard": ONE_HAZARD}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ForestParameters(abc.ABC):
    """The fields are named for the options in `Settings`. A method adds its own, and its search."""

    effort: ClassVar[int] = 4  # the time that a row costs, where the oblique forest's is 1

    seed: int
    mtry: int
    min_leaf: int
    min_split: int
    sampling: str
    sample_fraction: float
    aggregate: str
    trees: int = 500
    max_depth: int = 100
    cuts: int = 0
    tries: int = 1
    min_statistic: float = 0.0
    min_leaf_events: int = 0
    min_split_events: int = 1
    resample: str = "subjects"

    @abc.abstractmethod
    def search(self, sample: Sample) -> Search:
        """A new search for one thread, which tells the grower how to split a node."""

    def workspace(self, sample: Sample) -> Workspace:
        """New scratch memory for one thread."""
        return new_workspace(sample, self.cuts, self.max_depth)

    @classmethod
    def chosen(cls, asked: Settings, columns: int, **defaults: Any) -> Self:
        """What the user gave, and otherwise these defaults or the class's own."""
        own = {field.name for field in dataclasses.fields(cls)}
        given = {name: value for name, value in asked.given().items() if name in own}
        if given.get("mtry", 0) > columns:
            raise InputError(f"--mtry {asked.mtry} is more than the {columns} encoded columns.")
        defaults |= {"seed": asked.seed, "mtry": min(defaults["mtry"], columns)}
        return cls(**defaults | given)

    @property
    def bagging(self) -> Bagging:
        return Bagging(self.seed, self.sample_fraction, self.sampling == "bootstrap")

    @property
    def rules(self) -> Rules:
        """The parameters as the kernels take them."""
        alike = {name: getattr(self, name) for name in Rules._fields if hasattr(self, name)}
        leaves = LEAVES.get(self.aggregate, EVENT_TIMES)
        return Rules(**alike, leaves=leaves)


def why_none_held_out(sampling: str, sample_fraction: float, resample: str | None) -> str | None:
    """The reason, if such bags leave no subject out."""
    if resample == "periods":
        return "no whole subject is out of bag with --resample periods"
    if (sampling, sample_fraction) == ("subsample", 1):
        return "no row is ever out of bag"
    return None


def time_grid(outcome: Outcome, asked: Settings, pools: bool = False) -> TimeGrid:
    """The grid of a continuous-time forest. It is coarser if the trees' counts are pooled."""
    pools = pools or outcome.entry is not None or _is_case_control(outcome.weight, outcome.status)
    return event_time_grid(outcome, asked.time_points, POOLED_TIME_POINTS if pools else TIME_POINTS)


def bag_defaults(
    asked: Settings, sample: Sample, sampling: str, most_rows: int = BAG_ROWS
) -> dict[str, Any]:
    """How each tree's bag is drawn. On large data it is a smaller share of the rows."""
    sampling = asked.sampling or sampling
    largest = min(most_rows / sample.step.size, BAG_EVENTS / int(np.count_nonzero(sample.status)))
    fraction = min(1.0 if sampling == "bootstrap" else SUBSAMPLE, round(largest, 6))
    return {"sampling": sampling, "sample_fraction": asked.sample_fraction or fraction}


def continuous_defaults(
    asked: Settings,
    sample: Sample,
    sampling: str = "subsample",
    aggregate: str = "survival",
    smallest_leaf: int = SMALLEST_LEAF,
) -> dict[str, Any]:
    """The defaults of a continuous-time forest that depend on the data and its design."""
    if sample.delayed and asked.aggregate in ("survival", "cumhaz"):
        raise InputError(
            f"--aggregate {asked.aggregate} cannot be used with --entry: a leaf with no one at "
            "risk would count as having no hazard. Use weighted or pooled."
        )
    if _is_case_control(sample.weight, sample.status):
        # A leaf with a few light cases and no heavy control has a risk of 1. Pooled, it is light.
        aggregate = "pooled"
    elif sample.delayed:
        aggregate = "weighted"
    bag, rows = bag_defaults(asked, sample, sampling), sample.step.size
    # Among a few rows of unequal weight, the light ones count for too much. So leaves grow with
    # the weights' coefficient of variation, up to 5.5 times, but never past a fortieth of the rows.
    variation = min(float(sample.weight.std() / sample.weight.mean()), 1.5)
    for_weights = min(round(smallest_leaf * (1 + 3 * variation)), rows // 40)
    for_size = round(rows * bag["sample_fraction"] / MOST_LEAVES / 2)
    # A subject's rows are alike, so a leaf needs more of them: up to three times as many.
    per_subject = min(rows / np.count_nonzero(np.bincount(sample.subject)), 10)
    for_subjects = round(smallest_leaf * math.sqrt(per_subject))
    min_leaf = asked.min_leaf or max(for_subjects, for_weights, for_size)
    sizes = {"mtry": math.ceil(math.sqrt(sample.columns)), "min_leaf": min_leaf}
    return bag | sizes | {"min_split": 2 * min_leaf, "aggregate": aggregate}


def _is_case_control(weight: Array, status: Array) -> bool:
    """Whether cases weigh clearly more or less than the rest, as in a case-cohort study."""
    case = status == EVENT
    if case.all() or not np.ptp(weight):
        return False
    lighter, heavier = sorted(weight[rows].mean() for rows in (case, ~case))
    return bool(heavier > UNEQUAL_WEIGHTS * lighter)


def refuse_every_cut(asked: Settings) -> None:
    """An oblique direction has too many values for every cut to be tried."""
    if asked.cuts == 0:
        raise InputError(f"--cuts must be at least 1 for --method {asked.method}.")
