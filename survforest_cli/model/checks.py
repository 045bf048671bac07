"""Check every size and index of a model that came from a file, since the kernels check none."""

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import require
from survforest_cli.features.drift import GROUPS
from survforest_cli.features.encoding import DUMMY, SCORE, Encoding
from survforest_cli.features.profile import MOST_FEATURES
from survforest_cli.kernels.types import are_offsets, within
from survforest_cli.model.model import Model
from survforest_cli.survival.time_grid import TimeGrid


def check_model(model: Model) -> None:
    """Raise ValueError, naming the part, if anything is amiss."""
    _check_encoding(model.encoding)
    _check_grid(model.grid)
    roles, plan, normal = model.roles, model.landmarking, model.normal
    require(
        (roles.time and (roles.event or roles.no_censoring)) or (roles.start and roles.end),
        "outcome",
    )
    causes, statuses = len(model.schema.causes), model.schema.events.statuses.values()
    require(0 < causes <= limits.CAUSES and set(statuses) <= set(range(causes + 1)), "causes")
    require(
        not plan or (plan.spacing > 0 and within(np.array([*vars(plan).values()]), 0)), "landmarks"
    )
    if normal:
        require(normal.features.shape[1:] == (len(model.encoding.features), GROUPS), "drift")
        require(normal.risk.shape[1:] == (GROUPS,) and normal.edges.size < GROUPS - 1, "drift")
    for known in (model.fingerprint, model.recalibration and model.recalibration.fingerprint):
        require(not known or len(known.sketch_sizes) == len(known.chances), "fingerprint")
    described = min(len(model.encoding.features), MOST_FEATURES)
    require(len(model.training.profile) in (0, described), "the features' profile")
    model.fitted.check(model.encoding, model.grid)


def _check_encoding(encoding: Encoding) -> None:
    bins, columns = encoding.bins, encoding.columns
    by_column = (bins.source, bins.missing, encoding.kind, encoding.detail)
    require(columns and all(array.shape == (columns,) for array in by_column), "columns")
    require(bins.start.size == columns + 1 and are_offsets(bins.start, 1), "bins")
    require(bins.edge.shape == bins.code.shape == (bins.start[-1],), "edges")
    require(within(bins.source, 0, len(encoding.features) - 1), "sources")
    require(are_offsets(bins.source) and within(encoding.kind, 0, SCORE), "kinds of column")
    features = encoding.features
    require({f.kind for f in features} <= {"number", "boolean", "category"}, "kinds of feature")
    require({type(text) for f in features for text in (f.name, *f.levels)} == {str}, "names")
    require(all(f.low <= f.high and f.missing >= 0 for f in features), "ranges")
    for column in np.flatnonzero(encoding.kind == DUMMY):
        levels = encoding.features[bins.source[column]].levels
        require(0 <= encoding.detail[column] < len(levels), "levels")


def _check_grid(grid: TimeGrid) -> None:
    times = grid.times
    counts = (grid.at_risk, grid.events, grid.competing, grid.damping)
    require(times.ndim == 1 and 0 < times.size <= limits.TIME_POINTS, "times")
    require(0 <= grid.start <= times[0] and (np.diff(times) > 0).all(), "the order of times")
    require(all(array.shape == times.shape and within(array, 0) for array in counts), "counts")
    require(0 <= grid.prior <= 1, "prior")
    require(grid.events.any() and times[-1] <= grid.follow_up < np.inf, "follow-up")
