"""The table of methods. It imports none of them until one is needed, so that --help is quick."""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from survforest_cli.methods.interface import Learner, Method


class Entry(NamedTuple):
    """A method's file in this folder, and the options that it takes besides --seed."""

    file: str
    options: str
    has_coefficients: bool = False  # which `importance --kind negation` reverses
    linear: bool = False  # whether it is one regression, to which no clocks or trees are added

    def load(self) -> "Method":
        return pkgutil.resolve_name(f"{__package__}.{self.file}:")


FOREST = "trees mtry min_leaf min_split max_depth sampling sample_fraction"
CONTINUOUS = f"{FOREST} aggregate time_points"
LOGRANK = f"{CONTINUOUS} cuts min_leaf_events min_split_events min_statistic"

METHODS = {
    "oblique": Entry("oblique", f"{LOGRANK} tune tries step shrinkage early_share", True),
    "orsf": Entry("orsf", f"{LOGRANK} alpha gamma", True),
    "orsf-cv": Entry("orsf", f"{LOGRANK} alpha gamma", True),
    "rsf": Entry("rsf", LOGRANK),
    "cif": Entry("cif", f"{CONTINUOUS} significance"),
    "discrete": Entry("discrete", f"{FOREST} tune cuts split resample intervals"),
    "boosted": Entry("boosted", "time_points increasing decreasing"),
    "cox": Entry("cox", "alpha knots penalty time_points", True, linear=True),
}

# The kinds of learner, by their names in the model file.
LEARNERS = {
    "forest": "forest.fitted:Forest",
    "cox": "cox_fitted:Cox",
    "clocks": "clocks.fitted:Clocks",
}


def learner_class(kind: str) -> "type[Learner]":
    """The class of a learner of this kind."""
    return pkgutil.resolve_name(f"{__package__}.{LEARNERS[kind]}")
